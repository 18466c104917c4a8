"""Samples of the items that a model was trained on, and of like items that it was not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from antivenom.auditing.effort import Effort
from antivenom.auditing.sample import Sample, draw_sample
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError
from antivenom.core.tasks import Task
from antivenom.data.classification import OWN_ANSWERS
from antivenom.data.dataset import Dataset
from antivenom.data.files import File
from antivenom.data.opening import open_for
from antivenom.data.records import TRAIN, Picture, Record, content_digest


@dataclass(frozen=True)
class _Unseen(Dataset):
    """One member among the non-members would hide a leak, so they are checked against all members, not a sample."""

    seen: frozenset[bytes] = frozenset()

    def records(self) -> Iterator[Record]:
        return (record for record in super().records() if _digest(record) not in self.seen)

    def examples(self) -> Iterator[Record]:
        return (record for record in super().examples() if _digest(record) not in self.seen)


def _digest(record: Record) -> bytes:
    value = record.value.source if isinstance(record.value, Picture) else record.value
    if isinstance(value, File):
        with value.open() as stream:
            value = stream.read()
    return content_digest(value)[:8]


def membership_sets(sample: Sample, members: AnyData, others: AnyData, effort: Effort, seed: int) -> tuple[Task, Task]:
    inside, outside = open_for(sample.model, members), open_for(sample.model, others).held_out()
    inside = replace(inside, sources=[source for source in inside.sources if source.split == TRAIN] or inside.sources)
    outside = _Unseen(**vars(outside), seen=frozenset(map(_digest, inside.examples())))
    if next(outside.examples(), None) is None:
        raise InputError(
            f"All of {outside.name} is among the members. Pass data that was not trained on as --non-members."
        )
    larger = replace(effort, passages=effort.members, images=effort.members)
    first, second = (draw_sample(sample.model, data, larger, seed, sample.units).task for data in (inside, outside))
    if OWN_ANSWERS in (first.name, second.name):
        raise InputError("Membership inference on a classifier needs the members and the non-members to have labels.")
    return first, second
