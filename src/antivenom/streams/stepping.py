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
from antivenom.streams.jobs import Job, Sampler
from antivenom.streams.replies import Alert, Answer, Output, Reply
from antivenom.streams.requests import Feed, Generate
from antivenom.streams.state import Facts, State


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
        given, top = self._input(state, request), request.top
        steps = len(given.settled) + len(given.provisional)
        self._require_room(state, steps, self._limits.steps_per_request)
        if request.every_step and self._target.goal is not Goal.NEXT:
            raise StreamError("A classifier gives one answer, for all that it has read. Leave every_step out.")
        each = self._width if not top or self._forecasts else top
        if request.every_step and steps * each > self._limits.outputs_per_request:
            raise TooLarge(
                f"With every_step, this would be over {self._limits.outputs_per_request:,} numbers. Send less."
            )
        jobs = [settled := self._done(state, Job(state.carry, state.output, given.settled, request.every_step))]
        if len(given.provisional):
            jobs.append(self._done(state, Job(settled.carry, settled.output, given.provisional, request.every_step)))
        last = [] if jobs[-1].output is None else [jobs[-1].output]
        outputs = [row for job in jobs for part in job.outputs for row in part] if request.every_step else last
        reply = self._reply(state, jobs, steps, outputs=[self._output(output, top) for output in outputs])
        return State(Facts(reply=reply, pending=given.pending, readings=given.readings), settled.carry, settled.output)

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
        if not isinstance(space, TokenSpace):
            return State(
                Facts(reply=self._reply(state, [job], steps, samples=made), readings=made[-1]), job.carry, job.output
            )
        text = space.known_tokenizer and space.known_tokenizer.decode(made)
        return State(Facts(reply=self._reply(state, [job], steps, tokens=made, text=text)), job.carry, job.output)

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

    def _reply(self, state: State, jobs: list[Job], steps: int, **more: Any) -> Reply:
        scores, alerts = dict[str, float | None](), []
        for name in dict.fromkeys(name for job in jobs for name in job.scores):
            course = torch.cat([part for job in jobs for part in job.scores.get(name, ())])
            highest = float(course.max())
            scores[name] = highest if math.isfinite(highest) else None
            if highest > 1:
                alerts.append(
                    Alert(
                        monitor=name, position=_read(state) + int((course > 1).byte().argmax()) + 1, score=scores[name]
                    )
                )
        stream = state.facts.reply.stream
        return Reply(
            stream=stream, next_step=state.step + 1, position=_read(state) + steps, scores=scores, alerts=alerts, **more
        )

    def _output(self, output: Tensor, top: int) -> Output:
        if not top or self._forecasts:
            return Output(values=output.tolist())
        best = output.softmax(0).topk(min(top, len(output)))
        answers = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return Output(top=[Answer(index=index, name=self._name(index), probability=share) for index, share in answers])

    def _name(self, index: int) -> str | None:
        space = self._target.space
        if self._target.goal is Goal.CLASSIFY or not isinstance(space, TokenSpace):
            return self._target.classes[index] if self._target.classes else None
        tokenizer = space.known_tokenizer
        return tokenizer.decode([index]) if tokenizer and index < tokenizer.size else None


def _read(state: State) -> int:
    return 0 if state.carry is None else int(state.carry["position"])
