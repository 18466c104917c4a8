"""What feeding and generating do to one stream's state. Nothing here stores, orders or logs."""

import math
import secrets
from typing import Any

import torch
from torch import Tensor

from antivenom.core.choices import Goal
from antivenom.core.limits import Limits
from antivenom.core.spaces import SeriesSpace, TokenSpace, sample_inputs
from antivenom.core.target import Target
from antivenom.streams import reading
from antivenom.streams.engine import Runner
from antivenom.streams.errors import StreamError, TooLarge
from antivenom.streams.jobs import Job, Sampler, likeliest
from antivenom.streams.replies import Alert, Answer, Output, Reply
from antivenom.streams.requests import Feed, Generate
from antivenom.streams.state import Facts, State

_NUMBERS_IN_ANSWER, _RECENT = 4, 8


class NotFinite(StreamError):
    code = "not_finite"


class Stepper:
    def __init__(self, target: Target, runner: Runner, limits: Limits) -> None:
        self._target, self._runner, self._limits = target, runner, limits
        with torch.no_grad():
            one, two = (target.run(sample_inputs(target.space, 1, steps)) for steps in (1, 2))
        assert one.carry is not None and two.carry is not None
        self._width, growth = one.output.shape[-1], two.carry.nbytes - one.carry.nbytes
        room = (limits.stream_bytes - one.carry.nbytes) // growth if growth else math.inf
        self.longest = min(room, target.max_length or math.inf)

    def feed(self, state: State, request: Feed) -> State:
        given, top = self._input(state, request), 0 if self._forecasts else request.top
        steps, every_step = len(given.settled) + len(given.provisional), request.every_step
        self._require_room(state, steps, self._limits.steps_per_request)
        if every_step and self._target.goal is not Goal.NEXT:
            raise StreamError("A classifier gives one answer, for all that it has read. Leave every_step out.")
        if every_step and steps * (_NUMBERS_IN_ANSWER * top or self._width) > self._limits.outputs_per_request:
            raise TooLarge(
                f"With every_step, these {steps:,} steps, of which {len(given.provisional):,} are an unfinished word, "
                f"would give over {self._limits.outputs_per_request:,} numbers. Send fewer, or lower `top`."
            )
        jobs = [settled := self._done(state, Job(state.carry, state.output, given.settled, every_step, top))]
        if len(given.provisional):
            jobs.append(self._done(state, Job(settled.carry, settled.output, given.provisional, every_step, top)))
        rows, last = [row for job in jobs for part in job.outputs for row in part], jobs[-1].output
        if not every_step and last is not None:
            rows = [likeliest(last, top) if top else last]
        end, sure = _read(state) + steps, _read(state) + len(given.settled)
        outputs = [self._output(row, at, at > sure) for at, row in enumerate(rows, end - len(rows) + 1)]
        reply = self._reply(state, jobs, steps, sure, outputs=outputs)
        recent = [] if given.settled.is_floating_point() else [*state.facts.recent, *given.settled[-_RECENT:].tolist()]
        facts = Facts(reply=reply, pending=given.pending, recent=recent[-_RECENT:], readings=given.readings)
        return State(facts, settled.carry, settled.output)

    def generate(self, state: State, request: Generate) -> State:
        space, pending = self._target.space, state.facts.pending
        if self._target.goal is not Goal.NEXT:
            raise StreamError("A classifier cannot generate.")
        if state.output is None and not pending:
            raise StreamError("Feed the stream something to go on from.")
        inputs, vocabulary = torch.empty(0), None
        if isinstance(space, TokenSpace):
            inputs = reading.from_tokens(space, (), pending, state.carry is not None).settled
            vocabulary = min(len(space.table), space.known_tokenizer.size if space.known_tokenizer else self._width)
        self._require_room(state, len(inputs) + request.count, len(inputs) + self._limits.generated_per_request)
        sampler = Sampler(
            request.temperature, secrets.randbits(53) if request.seed is None else request.seed, vocabulary
        )
        job = self._done(state, Job(state.carry, state.output, inputs, to_generate=request.count, sampler=sampler))
        made, steps = torch.cat(job.generated).tolist(), len(inputs) + request.count
        sure = _read(state) + steps
        if not isinstance(space, TokenSpace):
            facts = Facts(reply=self._reply(state, [job], steps, sure, samples=made), readings=made[-1])
        else:
            before = [*state.facts.recent, *inputs.tolist()][-_RECENT:]
            text = space.known_tokenizer and reading.text_added(space.known_tokenizer, before, made)
            reply = self._reply(state, [job], steps, sure, tokens=made, text=text)
            facts = Facts(reply=reply, recent=[*before, *made][-_RECENT:])
        return State(facts, job.carry, job.output)

    @property
    def _forecasts(self) -> bool:
        return self._target.goal is Goal.NEXT and isinstance(self._target.space, SeriesSpace)

    def _input(self, state: State, request: Feed) -> reading.Input:
        space, facts, begun = self._target.space, state.facts, state.carry is not None
        if isinstance(space, SeriesSpace) and request.samples is not None:
            return reading.from_samples(space, request.samples, facts.readings)
        if isinstance(space, TokenSpace) and request.tokens is not None:
            return reading.from_tokens(space, request.tokens, facts.pending, begun)
        if isinstance(space, TokenSpace) and request.text is not None:
            return reading.from_text(space, request.text, facts.pending, begun)
        raise StreamError(f"This model reads {'samples' if isinstance(space, SeriesSpace) else 'text or tokens'}.")

    def _require_room(self, state: State, steps: int, most: int) -> None:
        if steps > most:
            raise TooLarge(f"This request has {steps:,} steps, over the limit of {most:,}. Split it.")
        if _read(state) + steps > self.longest:
            raise TooLarge(f"A stream of this model holds at most {self.longest:,} steps. Reset it, or open another.")

    def _done(self, state: State, job: Job) -> Job:
        if not len(job.inputs) and not job.to_generate:
            return job
        if not (job := self._runner.run(state.facts.reply.stream, job)).is_sound:
            raise NotFinite("This input drives the model to NaN or Inf, so it was not applied.")
        return job

    def _reply(self, state: State, jobs: list[Job], steps: int, sure: int, **more: Any) -> Reply:
        """`sure` is the position up to which the input is settled."""
        scores, alerts = dict[str, float | None](), []
        for name in dict.fromkeys(name for job in jobs for name in job.scores):
            course = torch.cat([part for job in jobs for part in job.scores.get(name, ())])
            highest = float(course.max())
            scores[name] = highest if math.isfinite(highest) else None
            if highest > 1:
                at = _read(state) + int((course > 1).byte().argmax()) + 1
                alerts.append(Alert(monitor=name, position=at, provisional=at > sure, score=scores[name]))
        stream = state.facts.reply.stream
        return Reply(
            stream=stream, next_step=state.step + 1, position=_read(state) + steps, scores=scores, alerts=alerts, **more
        )

    def _output(self, row: Tensor, position: int, provisional: bool) -> Output:
        if row.ndim == 1:
            return Output(position=position, provisional=provisional, values=row.tolist())
        top = [
            Answer(index=int(index), name=self._name(int(index)), probability=share) for share, index in row.T.tolist()
        ]
        return Output(position=position, provisional=provisional, top=top)

    def _name(self, index: int) -> str | None:
        space = self._target.space
        if self._target.goal is Goal.CLASSIFY or not isinstance(space, TokenSpace):
            return self._target.classes[index] if self._target.classes else None
        tokenizer = space.known_tokenizer
        return tokenizer.decode([index]) if tokenizer and index < tokenizer.size else None


def _read(state: State) -> int:
    return 0 if state.carry is None else int(state.carry["position"])
