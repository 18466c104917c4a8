"""A batch of items with its context already read, and the changes that an attacker can make to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.target import EVERY_POSITION, NO_POSITION, AddToState, Record, Target, Tier, Trace
from antivenom.core.tasks import Task


@dataclass(frozen=True)
class Change:
    embeddings: Tensor
    edits: Sequence[AddToState] = ()
    tokens: Tensor | None = None  # if the embeddings are those of real tokens
    flags: dict[str, Tensor] = field(default_factory=dict)  # per row, what held the search back


@dataclass(frozen=True)
class Scene:
    target: Target
    task: Task
    carry: Carry | None

    @cached_property
    def embeddings(self) -> Tensor:
        return self.target.embed(self.task.inputs)

    @cached_property
    def clean_output(self) -> Tensor:
        return self.output(self.embeddings)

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

    def after_span(self) -> "Scene":
        """The same scene with its span already read. One without a span, or that cannot stream, stays as it is."""
        task = self.task
        if task.span is None or task.readout is None or Tier.STREAMABLE not in self.target.tiers:
            return self
        cut = task.span.stop
        carry = self.target.run(task.inputs[:, :cut], carry=self.carry, positions=NO_POSITION).carry
        readout = range(task.readout.start - cut, task.readout.stop - cut)
        return Scene(self.target, replace(task, inputs=task.inputs[:, cut:], span=None, readout=readout), carry)

    def damage(self, embeddings: Tensor, edits: Sequence[AddToState] = ()) -> Tensor:
        return self.task.damage(self.output(embeddings, edits))

    def trace_span(self, embeddings: Tensor, record: Record | None = None) -> Trace:
        """Reads the span alone, which is all that an objective on states or step sizes needs."""
        span, record = embeddings[:, self.span], record or Record()
        return self.target.run(carry=self.carry, embeddings=span, record=record, positions=NO_POSITION).trace
