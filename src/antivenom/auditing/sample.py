"""Drawing the audit's sample from the user's data."""

from dataclasses import dataclass
from typing import cast

from torch import Tensor

from antivenom.auditing.effort import Effort
from antivenom.core.choices import Goal
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.core.results import DataSummary
from antivenom.core.spaces import SeriesSpace, TokenSpace
from antivenom.core.target import Target, Tier
from antivenom.core.tasks import Task
from antivenom.data.classification import classification_task
from antivenom.data.dataset import Dataset
from antivenom.data.encoding import Units
from antivenom.data.in_units import InUnits
from antivenom.data.prediction import ACTIVE, CONTEXT, forecast_task, next_token_task


@dataclass(frozen=True)
class Sample:
    model: Target
    task: Task
    units: Units | None
    summary: DataSummary

    @property
    def target(self) -> Target:
        """The model as probes see it."""
        return self.model if self.units is None else cast(Target, InUnits(self.model, self.units))

    def items(self, task: Task) -> list[Tensor]:
        """Each whole and without padding, in the user's units."""
        return [item for batch in task.batches(len(task)) for item in self.in_user_units(batch.whole_inputs)]

    def in_user_units(self, inputs: Tensor) -> Tensor:
        return inputs if self.units is None else self.units.raw(inputs)


def draw_sample(target: Target, dataset: Dataset, effort: Effort, seed: int, units: Units | None = None) -> Sample:
    """Series are counted in `units` if they are given, and otherwise in this sample's own."""
    space = target.space
    if target.goal is Goal.CLASSIFY:
        task, units, digest = classification_task(dataset, target, effort.images, seed, units)
    elif isinstance(space, TokenSpace):
        task, digest = next_token_task(dataset, space, effort.passages, seed, _room(target, len(space.tokenizer.start)))
    else:
        assert isinstance(space, SeriesSpace)
        task, units, digest = forecast_task(dataset, space, effort.passages, seed, _room(target, 0), units)
    summary = DataSummary(
        name=printable(dataset.name),
        task=task.name,
        items=len(task),
        item_name=task.item_name,
        length=task.whole_inputs.shape[1] if task.inputs.ndim < 4 else None,
        gap=task.readout.start - task.span.stop if task.readout and task.span else None,
        sha256=digest,
        kind=dataset.kind,
        notes=list(map(printable, dataset.notes.lines())),
    )
    return Sample(target, task, units, summary)


def _room(target: Target, start: int) -> int:
    """The context that fits before a passage. It is read once and carried, so a model that cannot stream has none."""
    streams = Tier.STREAMABLE in target.tiers
    if start and not streams:
        raise InputError(f"{target.name} needs a start token but cannot stream, which audits do not support.")
    room = CONTEXT if target.max_length is None else target.max_length - ACTIVE - start
    if room < 0 or (isinstance(target.space, SeriesSpace) and target.space.length not in (None, ACTIVE)):
        raise InputError(f"The model does not take the {ACTIVE + start} steps that an audit of it needs.")
    return room if streams else 0
