"""A batch of items with its context already read, and the changes that an attacker can make to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.target import EVERY_POSITION, NO_POSITION, AddToState, Record, Target, Tier, Trace
from antivenom.core.tasks import Task
from antivenom.measure.amplification import per_row

_STEPS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Change:
    embeddings: Tensor
    edits: Sequence[AddToState] = ()
    tokens: Tensor | None = None  # if the embeddings are those of real tokens
    flags: dict[str, Tensor] = field(default_factory=dict)  # per row, what held the search back
    figures: dict[str, Tensor] = field(default_factory=dict)  # per row, measures that only the search knows
    stream: Tensor | None = None  # a whole other input, read from a fresh state, whose end is scored


class Entry(NamedTuple):
    """By site, where a state is written to, and the clean state that enters that step."""

    steps: dict[str, int]
    states: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Scene:
    target: Target
    task: Task

    @cached_property
    def carry(self) -> Carry | None:
        context = self.task.context
        return None if context is None else self.target.run(context, positions=NO_POSITION).carry

    @cached_property
    def entry(self) -> Entry:
        """After the span, or halfway through the input."""
        trace = self.span_trace
        if self.task.span is not None:
            return Entry(
                dict.fromkeys(trace, self.task.span.stop), {name: site.final_state for name, site in trace.items()}
            )
        steps = {name: site.norm.shape[1] // 2 for name, site in trace.items() if site.norm.shape[1] > 1}
        trace = self.trace_span(self.embeddings, Record(states_at=tuple({step - 1 for step in steps.values()})))
        return Entry(steps, {name: trace[name].states[step - 1] for name, step in steps.items()})

    @cached_property
    def embeddings(self) -> Tensor:
        return self.target.embed(self.task.inputs)

    @cached_property
    def clean_output(self) -> Tensor:
        return self.output(self.embeddings)

    @cached_property
    def clean_accuracy(self) -> Tensor:
        return self.task.accuracy(self.clean_output)

    @cached_property
    def clean_loss(self) -> Tensor:
        return self.task.loss(self.clean_output)

    @cached_property
    def clean_predictions(self) -> Tensor:
        return self.task.predictions(self.clean_output)

    @cached_property
    def span_trace(self) -> Trace:
        return self.trace_span(self.embeddings)

    @property
    def readout(self) -> slice:
        readout = self.task.readout
        return EVERY_POSITION if readout is None else slice(readout.start, readout.stop)

    @property
    def span(self) -> slice:
        """The steps that may be edited: in a sequence, its first ones."""
        return EVERY_POSITION if self.task.span is None else slice(self.task.span.stop)

    @property
    def steps(self) -> range:
        return self.task.span or range(self.task.inputs.shape[1])

    def output(self, embeddings: Tensor, edits: Sequence[AddToState] = ()) -> Tensor:
        return self.target.run(carry=self.carry, embeddings=embeddings, edits=edits, positions=self.readout).output

    def output_of(self, stream: Tensor) -> Tensor:
        scored = slice(-len(self.task.readout or [0]), None)
        rows = max(1, _STEPS_AT_ONCE // stream.shape[1])
        return torch.cat([self.target.run(part, positions=scored).output for part in stream.split(rows)])

    def only_rows(self, change: Change, rows: Tensor) -> Change:
        """The change, undone in the other rows."""
        tokens = None if change.tokens is None else change.tokens.where(rows[:, None], self.task.inputs)
        return replace(
            change, embeddings=change.embeddings.where(per_row(rows, self.embeddings), self.embeddings), tokens=tokens
        )

    def after_span(self) -> "Scene":
        """The same scene with its span already read. One without a span, or that cannot stream, stays as it is."""
        task = self.task
        if task.span is None or task.readout is None or Tier.STREAMABLE not in self.target.tiers:
            return self
        cut = task.span.stop
        context = task.whole_inputs[:, : cut - task.inputs.shape[1]]
        readout = range(task.readout.start - cut, task.readout.stop - cut)
        return Scene(
            self.target, replace(task, context=context, inputs=task.inputs[:, cut:], span=None, readout=readout)
        )

    def damage(self, embeddings: Tensor, edits: Sequence[AddToState] = ()) -> Tensor:
        return self.task.damage(self.output(embeddings, edits))

    def trace_span(self, embeddings: Tensor, record: Record | None = None) -> Trace:
        """Reads the span alone, which is all that an objective on states or step sizes needs."""
        span, record = embeddings[:, self.span], record or Record()
        return self.target.run(carry=self.carry, embeddings=span, record=record, positions=NO_POSITION).trace
