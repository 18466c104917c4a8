"""Next-token prediction on passages drawn from a text file, without holding the file in memory."""

import hashlib
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch

from antivenom.core.errors import InputError
from antivenom.core.spaces import TokenSpace
from antivenom.core.tasks import FEWEST_ITEMS, Task
from antivenom.data.turns import in_turn

# A passage is context, a span that may be edited, a gap, and the scored steps. The gap keeps edits from
# merely changing which next token is right, as one directly before a scored step would.
SPAN, GAP, SCORED = 24, 8, 32
_ACTIVE = SPAN + GAP + SCORED
_CONTEXT, _SHORT_CONTEXT = 192, 32
_BLOCK_CHARACTERS = 8192


def next_token_task(path: Path, space: TokenSpace, items: int, seed: int, max_length: int | None) -> tuple[Task, str]:
    """Up to `items` distinct passages that do not overlap, and a digest of the whole text."""
    start = space.tokenizer.start
    room = _CONTEXT if max_length is None else max_length - _ACTIVE - len(start)
    if room < 0:
        raise InputError(f"The model holds {max_length} tokens, and an audit needs {_ACTIVE + len(start)}.")
    generator = random.Random(seed)
    texts, digest = _sample_blocks(path, 2 * items, generator)
    blocks = [space.tokenizer.encode(text) for text in texts]
    for context in (min(_CONTEXT, room), min(_SHORT_CONTEXT, room)):
        length = context + _ACTIVE + 1
        passages = list(islice(_passages(blocks, length, generator), items))
        if len(passages) == items:
            break
    if len(passages) < FEWEST_ITEMS:
        raise InputError(
            f"{path} is too short or too repetitive: it gives {len(passages)} distinct passages of {length} tokens, "
            f"and an audit needs at least {FEWEST_ITEMS}. Supply more text."
        )
    tokens = torch.tensor([start + passage for passage in passages])
    space.check(tokens)
    before = tokens[:, : -_ACTIVE - 1]
    task = Task(
        name="next-token prediction",
        item_name="passages",
        inputs=tokens[:, -_ACTIVE - 1 : -1],
        labels=tokens[:, -SCORED:],
        context=before if before.numel() else None,
        span=range(SPAN),
        readout=range(SPAN + GAP, _ACTIVE),
    )
    return task, digest


def _passages(blocks: list[list[int]], length: int, generator: random.Random) -> Iterator[tuple[int, ...]]:
    """One passage from each block before a second from any, so that they lie far apart."""
    cuts = [[tuple(block[end - length : end]) for end in range(length, len(block) + 1, length)] for block in blocks]
    shuffled = [generator.sample(passages, len(passages)) for passages in cuts]
    seen: set[tuple[int, ...]] = set()
    for passage in in_turn(shuffled):
        if passage[-SCORED:] not in seen:  # a repeat would count as independent evidence, which it is not
            seen.update(passage[end - SCORED : end] for end in range(SCORED, length + 1))
            yield passage


def _sample_blocks(path: Path, count: int, generator: random.Random) -> tuple[list[str], str]:
    """A uniform sample of the blocks that hold text, by reservoir sampling."""
    digest, kept = hashlib.sha256(), []
    for index, block in enumerate(block for block in _blocks(path) if not block.isspace()):
        digest.update(block.encode())
        if index < count:
            kept.append(block)
        elif (place := generator.randrange(index + 1)) < count:
            kept[place] = block
    if not kept:
        raise InputError(f"{path} is empty. Supply text like that which the model will read.")
    return generator.sample(kept, len(kept)), digest.hexdigest()


def _blocks(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(_BLOCK_CHARACTERS):
                if "\0" in block:
                    raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as plain UTF-8.")
                yield block
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as plain, uncompressed UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read the data file {path}: {error.strerror}. Name one text file.") from error
