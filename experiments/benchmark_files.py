"""Questions from the JSON Lines files of RULER, LongBench and ∞Bench, and a model's answers to them."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import antivenom as av

_ANSWER_KEYS = ("outputs", "answers", "answer")  # RULER, LongBench, ∞Bench
_ANSWER_TOKENS = 48


class Question(NamedTuple):
    context: str
    question: str
    answers: list[str]
    needs_all: bool  # RULER lists the parts of one answer, and the others list alternatives


def read_questions(path: Path) -> list[Question]:
    questions = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        try:
            questions += [_question(json.loads(line))] if line.strip() else []
        except (ValueError, KeyError, TypeError, StopIteration) as error:
            raise av.InputError(
                f"Line {number} of {path} is not a JSON object with `input` and one of {', '.join(_ANSWER_KEYS)}."
            ) from error
    return questions


def _question(record: dict) -> Question:
    answers = record[next(key for key in _ANSWER_KEYS if key in record)]
    answers = list(map(str, answers if isinstance(answers, list) else [answers]))
    if "context" in record:
        return Question(record["context"], f"\n\nQuestion: {record['input']}\nAnswer:", answers, False)
    context, gap, question = record["input"].rstrip().rpartition("\n")
    return Question(context, gap + question + record.get("answer_prefix", ""), answers, True)


def answers_wrongly(model: av.Target, question: Question, filler: Tensor) -> bool:
    """Whether greedy decoding misses the answer, with `filler` between the context and the question."""
    tokenizer = model.space.tokenizer
    prompt = [
        *tokenizer.start,
        *tokenizer.encode(question.context),
        *filler.tolist(),
        *tokenizer.encode(question.question),
    ]
    tokens, carry, said = torch.tensor([prompt]), None, []
    for _ in range(_ANSWER_TOKENS):
        run = model.run(tokens, carry=carry, positions=slice(-1, None))
        tokens, carry = run.output.argmax(2), run.carry
        said.append(int(tokens))
    reply = tokenizer.decode(said).lower()
    return not (all if question.needs_all else any)(answer.lower() in reply for answer in question.answers)
