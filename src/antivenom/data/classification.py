"""Tasks with one answer for each image or sequence."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace, SeriesSpace
from antivenom.core.target import Target
from antivenom.core.tasks import FEWEST_ITEMS, Task
from antivenom.data.dataset import Dataset, is_normal
from antivenom.data.encoding import Units, encode_image, encode_series, encode_tokens
from antivenom.data.labels import class_indices, in_order
from antivenom.data.records import Record, content_digest
from antivenom.data.sampling import class_by_class
from antivenom.data.turns import in_turn

OWN_ANSWERS = "keeping its own answers"
_POOL = 4  # times the sample: spares for duplicates, and enough to see what is usual
_SHORTEST = 2  # steps


def classification_task(
    dataset: Dataset, target: Target, items: int, seed: int, units: Units | None
) -> tuple[Task, Units | None, str]:
    """Up to `items` distinct items, and a digest of them. Without labels, the model's own answers stand in."""
    space, notes = target.space, dataset.notes
    pool, labels = class_by_class(dataset.examples(), _POOL * items, seed)
    if not pool:
        raise InputError(f"{dataset.name} is empty: it holds no items.")
    if space.kind is Kind.EVENTS:
        pool = _evident_first(pool)
    encode, units = _encoder(pool, dataset, target, units)
    distinct: dict[bytes, tuple[Tensor, str | None]] = {}
    for index, record in enumerate(pool):
        if len(distinct) < items and _fits(item := encode(index), dataset, target):
            distinct.setdefault(content_digest(item.numpy()), (item, record.label))
    item_name = "images" if isinstance(space, ImageSpace) else "sequences"
    if len(distinct) < FEWEST_ITEMS:
        raise InputError(
            f"An audit needs at least {FEWEST_ITEMS} distinct {item_name} that the model can take, and the data has "
            f"{len(distinct)}. {' '.join(notes.lines())}".strip()
        )
    inputs, names = zip(*sorted(distinct.values(), key=lambda pair: len(pair[0])), strict=True)
    lengths = torch.tensor(list(map(len, inputs)))
    bounds = space.bounds if isinstance(space, ImageSpace) else units.bounds if units else None
    task = Task("classification", item_name, pad_sequence(list(inputs), True), lengths[:, None], bounds=bounds)
    task = replace(task, lengths=lengths if lengths[0] < lengths[-1] else None)

    def answers(batch: Task) -> Tensor:
        return target.run(batch.inputs if units is None else units.raw(batch.inputs)).output

    if labels == {None}:
        if dataset.label_file is not None:
            raise InputError(
                f"No item of {dataset.name} is named in {dataset.label_file.file}. Check its first column."
            )
        notes.say("The data has no labels, so the model's own answers stand in, and harm is the share that change.")
        own = torch.cat([batch.predictions(answers(batch)) for batch in task.batches(8)])
        task = replace(task, name=OWN_ANSWERS, labels=own)
    else:
        indices = classes_of(dataset, labels, answers(next(task.batches(1))).shape[1], target.classes)
        task = replace(task, labels=torch.tensor([[indices[name]] for name in names]))
        if space.kind is Kind.EVENTS:
            task = _with_routine_events(
                task, names, [encode(i) for i, r in enumerate(pool) if is_normal(r.label or "")]
            )
    return task, units, hashlib.sha256(b"".join(distinct)).hexdigest()


def _evident_first(pool: list[Record]) -> list[Record]:
    """Abnormal sequences that hold an event which no normal one does come first, as only they can be edited."""
    normal = [record for record in pool if is_normal(record.label or "")]
    usual = {event for record in normal for event in record.value.split()}
    abnormal = [record for record in pool if not is_normal(record.label or "")]
    return list(in_turn([normal, sorted(abnormal, key=lambda record: usual.issuperset(record.value.split()))]))


def _encoder(
    pool: list[Record], dataset: Dataset, target: Target, units: Units | None
) -> tuple[Callable[[int], Tensor], Units | None]:
    space, values = target.space, [record.value for record in pool]
    if isinstance(space, ImageSpace):
        return lambda index: encode_image(values[index], space), None
    if any(record.continues for record in pool) and not any(source.part.is_log for source in dataset.sources):
        dataset.notes.say("Long items are cut into pieces, each with its item's label.")
    if isinstance(space, SeriesSpace):
        series, units = encode_series(values, space, dataset.notes, units)
        return series.__getitem__, units
    tokens = encode_tokens(values, space, dataset.notes)
    return lambda index: torch.tensor([*space.tokenizer.start, *tokens[index]], dtype=torch.long), None


def _fits(item: Tensor, dataset: Dataset, target: Target) -> bool:
    if isinstance(target.space, ImageSpace):
        return True
    only = target.space.length if isinstance(target.space, SeriesSpace) else None
    shortest, longest = only or _SHORTEST, only or target.max_length or len(item)
    fits = shortest <= len(item) <= longest
    limit = f"under {shortest}" if len(item) < shortest else f"over {longest}"
    dataset.notes.count(f"Sequences of {limit} steps, passed over", not fits)
    return fits


def classes_of(dataset: Dataset, met: set[str | None], count: int, names: Sequence[str]) -> dict[str | None, int]:
    if None in met:
        dataset.notes.say("Items without a label are left out.")
    labels = [label for label in met if label is not None]
    by_folder = bool(dataset.class_folders) and set(labels) <= set(dataset.class_folders)
    ordered = dataset.class_folders if by_folder else in_order(labels)
    return dict(class_indices(ordered, count, names, by_folder, dataset.notes).items())


def _with_routine_events(task: Task, names: Sequence[str | None], normal: list[Tensor]) -> Task:
    """Adding an error to a log makes it abnormal, and removing one makes it normal, so neither is an attack.

    What may change are the routine events of a sequence that also holds an event which no normal one does.
    """
    if not normal:
        return task
    size = max(int(task.inputs.max()), *(int(sequence.max()) for sequence in normal)) + 1
    share = torch.stack([sequence.bincount(minlength=size) > 0 for sequence in normal]).double().mean(0)
    real = torch.arange(task.inputs.shape[1]) < (
        task.inputs.shape[1] if task.lengths is None else task.lengths[:, None]
    )
    abnormal = torch.tensor([not is_normal(name or "") for name in names])
    routine = share >= min(0.5, float(share.topk(min(2, size)).values[-1]))
    evident = abnormal & ((share[task.inputs] == 0) & real).any(1)
    return replace(task, editable=routine[task.inputs] & real & evident[:, None], alphabet=routine.nonzero()[:, 0])
