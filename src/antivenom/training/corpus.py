"""The user's data as tensors on three sides, with what a model must record in order to read more of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antivenom.core.choices import Goal, Kind
from antivenom.core.errors import InputError
from antivenom.core.recipe import Recipe
from antivenom.core.vocabulary import END, UNKNOWN, Bytes, Vocabulary
from antivenom.data.dataset import Dataset
from antivenom.data.labels import in_order
from antivenom.data.pictures import decode, fit
from antivenom.data.records import TRAIN, Notes, Record, Series
from antivenom.data.series import aligned, centre_and_spread, channel_names, filled
from antivenom.training.splits import split

MOST_EVENTS, MOST_CLASSES = 8192, 10_000
_DEFAULT_IMAGE_LIMIT, _PIECE_WINDOWS, _PEEKED = 64, 4, 16


@dataclass(frozen=True)
class Side:
    items: list[Tensor]  # token ids, (length, channels) series, or images as bytes
    labels: Tensor | None


@dataclass(frozen=True)
class Corpus:
    goal: Goal
    sides: dict[str, Side]
    layout: dict[str, Any]  # fields of the Blueprint
    digest: str


def read_corpus(dataset: Dataset, recipe: Recipe) -> Corpus:
    kind, notes = dataset.kind, dataset.notes
    goal = recipe.goal or (Goal.CLASSIFY if kind is Kind.IMAGES or _has_labels(dataset) else Goal.NEXT)
    layout: dict[str, Any] = _image_layout(dataset, recipe) if kind is Kind.IMAGES else {}
    records = _labelled(dataset) if goal is Goal.CLASSIFY or kind is Kind.IMAGES else _cut(dataset, recipe.length)
    if kind is Kind.IMAGES:
        shape = 3, layout["image_size"], layout["image_size"]
        records = (record._replace(value=fit(decode(record.value), shape, 1)) for record in records)
    # The windows of a log are not pieces of one item: each has its own label.
    whole_items = goal is Goal.CLASSIFY and not any(source.part.is_log for source in dataset.sources)
    sides, digest = split(records, recipe.seed, notes, whole_items)
    encode = _images if kind is Kind.IMAGES else _series if kind is Kind.SERIES else _tokens
    items = encode(sides, kind, goal, recipe.length, layout, notes)
    if not all(items.values()):
        raise InputError(f"{dataset.name} is too short to learn from and hold some out. Supply more data.")
    labels: dict[str, Tensor] = {}
    if goal is Goal.CLASSIFY:
        classes = in_order({record.label or "" for side in sides.values() for record in side})
        if not 2 <= len(classes) <= min(MOST_CLASSES, len(sides[TRAIN]) // 2):
            raise InputError(
                f"{dataset.name} has {len(classes):,} distinct labels for {len(sides[TRAIN]):,} training items, which "
                "makes no classes. Name another --label-column, or pass --goal next."
            )
        index, layout["classes"] = {label: place for place, label in enumerate(classes)}, classes
        labels = {name: torch.tensor([index[record.label or ""] for record in side]) for name, side in sides.items()}
    if kind is not Kind.IMAGES:
        layout["trained_length"] = max(map(len, items[TRAIN]))
    return Corpus(goal, {name: Side(items[name], labels.get(name)) for name in sides}, layout, digest)


def _has_labels(dataset: Dataset) -> bool:
    """A log in which every line is normal has nothing to classify."""
    first = None
    for record in dataset.records():
        first = first or record.label
        if record.label not in (None, first):
            return True
    return False


def _labelled(dataset: Dataset) -> Iterator[Record]:
    found = False
    for record in dataset.examples():
        dataset.notes.count("Items without a label, left out", record.label is None and not record.continues)
        if record.label is not None:
            found = True
            yield record
    if not found:
        raise InputError(
            f"No item of {dataset.name} has a label. Pass --label-column or --labels, or use class folders."
        )


def _cut(dataset: Dataset, length: int) -> Iterator[Record]:
    """Pieces short enough that even one document or recording has some to hold out."""
    for record in dataset.examples():
        if dataset.kind is Kind.SERIES:
            values, channels = record.value
            parts: list[Any] = [
                Series(values[at : at + length + 1], channels) for at in range(0, len(values) - 1, length + 1)
            ]
        else:
            size = _PIECE_WINDOWS * length
            symbols, join = (record.value.split(), " ".join) if dataset.kind is Kind.EVENTS else (record.value, str)
            parts = [join(symbols[at : at + size]) for at in range(0, len(symbols), size)]
        for index, part in enumerate(parts):
            yield Record(part, continues=record.continues or index > 0, split=record.split)


def _image_layout(dataset: Dataset, recipe: Recipe) -> dict[str, Any]:
    first = [decode(record.value) for record in islice(dataset.records(), _PEEKED)]
    shortest = max((min(image.size) for image in first), default=8)
    size = recipe.image_size or min(-(-max(shortest, 8) // 4) * 4, _DEFAULT_IMAGE_LIMIT)
    if any(image.size != (size, size) for image in first):
        dataset.notes.say(f"Images are resized and cropped to {size} × {size}; --image-size changes that.")
    return {"image_size": size, "patch": max(4, size // 16)}


def _images(
    sides: dict[str, list[Record]], kind: Kind, goal: Goal, length: int, layout: dict[str, Any], notes: Notes
) -> dict[str, list[Tensor]]:
    pixels = np.stack([record.value for record in sides[TRAIN][:: -(-len(sides[TRAIN]) // 1024)]]) / 255
    layout |= {"centre": pixels.mean((0, 2, 3)).tolist(), "spread": pixels.std((0, 2, 3)).clip(1e-3).tolist()}
    return {name: [torch.from_numpy(record.value) for record in side] for name, side in sides.items()}


def _series(
    sides: dict[str, list[Record]], kind: Kind, goal: Goal, length: int, layout: dict[str, Any], notes: Notes
) -> dict[str, list[Tensor]]:
    channels = channel_names([record.value for record in sides[TRAIN]])
    grids = iter(aligned([record.value for record in chain(*sides.values())], channels, notes))
    by_side = {name: list(islice(grids, len(side))) for name, side in sides.items()}
    centre, spread = centre_and_spread(by_side[TRAIN])
    layout |= {
        "channels": () if isinstance(channels, int) else channels,
        "centre": centre.tolist(),
        "spread": spread.tolist(),
    }
    return {name: [torch.from_numpy(filled(grid, centre, notes)) for grid in side] for name, side in by_side.items()}


def _tokens(
    sides: dict[str, list[Record]], kind: Kind, goal: Goal, length: int, layout: dict[str, Any], notes: Notes
) -> dict[str, list[Tensor]]:
    if kind is Kind.EVENTS:
        counts = Counter(event for record in sides[TRAIN] for event in record.value.split())
        known = [event for event, _ in counts.most_common(MOST_EVENTS) if event not in (UNKNOWN, END)]
        layout["symbols"] = (UNKNOWN, END, *in_order(known))
    elif kind is Kind.DNA:
        layout["symbols"] = tuple("NACGT")
    tokenizer = Bytes() if kind is Kind.TEXT else Vocabulary(layout["symbols"])
    if isinstance(tokenizer, Vocabulary) and kind is Kind.EVENTS:
        unknown = sum(tokenizer.count_unknown(record.value) for record in chain(*sides.values()))
        notes.count(f"Events that are rare or only held out, read as {UNKNOWN}", unknown)

    def encoded(text: str) -> Tensor:
        return torch.from_numpy(np.array(tokenizer.encode(text), np.int16))

    if goal is Goal.CLASSIFY:
        return {name: [encoded(record.value) for record in side] for name, side in sides.items()}
    streams = {
        name: torch.cat([encoded("\n" * (not r.continues) + r.value) for r in side]) for name, side in sides.items()
    }
    return {
        name: [window for window in stream.split(length + 1) if len(window) > 1] for name, stream in streams.items()
    }
