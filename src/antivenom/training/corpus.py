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
from antivenom.core.spaces import ImageSpace, SeriesSpace, Tokenizer, TokenSpace, sample_inputs
from antivenom.core.target import Target
from antivenom.core.vocabulary import END, UNKNOWN, Bytes, Vocabulary
from antivenom.data.classification import classes_of
from antivenom.data.dataset import Dataset
from antivenom.data.encoding import encode_image
from antivenom.data.labels import in_order
from antivenom.data.pictures import decode, fit
from antivenom.data.records import TRAIN, Notes, Picture, Record, Series
from antivenom.data.series import aligned, centre_and_spread, channel_names, filled
from antivenom.data.supply import Supply
from antivenom.training.splits import split

MOST_EVENTS, MOST_CLASSES = 8192, 10_000
_DEFAULT_IMAGE_LIMIT, _PIECE_WINDOWS, _PEEKED = 64, 4, 16


@dataclass(frozen=True)
class Side:
    items: list[Tensor]  # token ids, (length, channels) series, or images as bytes
    labels: Tensor | None

    def rows(self, index: Tensor) -> "Side":
        return Side([self.items[row] for row in index.tolist()], None if self.labels is None else self.labels[index])

    def sample(self, count: int, seed: int) -> "Side":
        return self.rows(torch.randperm(len(self.items), generator=torch.Generator().manual_seed(seed))[:count])

    def supply(self) -> Supply:
        return Supply(self.items, self.labels)

    def images(self) -> Tensor:
        images = torch.stack(self.items)
        return images if images.is_floating_point() else images / 255


@dataclass(frozen=True)
class Corpus:
    goal: Goal
    sides: dict[str, Side]
    layout: dict[str, Any]  # fields of the Blueprint
    digest: str


def read_corpus(dataset: Dataset, recipe: Recipe, target: Target | None = None) -> Corpus:
    """For a new model or, with `target`, in the vocabulary, channels, image shape and classes that it already has."""
    kind, notes, space = dataset.kind, dataset.notes, target and target.space
    goal = target.goal if target else recipe.goal
    goal = goal or (Goal.CLASSIFY if kind is Kind.IMAGES or _has_labels(dataset) else Goal.NEXT)
    layout: dict[str, Any] = _image_layout(dataset, recipe) if kind is Kind.IMAGES and not target else {}
    records = _labelled(dataset) if goal is Goal.CLASSIFY or kind is Kind.IMAGES else _cut(dataset, recipe.length)
    if kind is Kind.IMAGES:
        size = layout.get("image_size", 0)
        frame = space if isinstance(space, ImageSpace) else ImageSpace((3, size, size))
        records = (record._replace(value=_pixels(record.value, frame)) for record in records)
    # The windows of a log are not pieces of one item: each has its own label.
    whole_items = goal is Goal.CLASSIFY and not any(source.part.is_log for source in dataset.sources)
    sides, digest = split(records, recipe.seed, notes, whole_items)
    if kind is Kind.IMAGES:
        items = _images(sides, layout)
    elif kind is Kind.SERIES:
        items = _series(sides, layout, notes, space if isinstance(space, SeriesSpace) else None)
    else:
        tokenizer = space.tokenizer if isinstance(space, TokenSpace) else _new_tokenizer(sides[TRAIN], kind, layout)
        items = _tokens(sides, tokenizer, recipe.length if goal is Goal.NEXT else None, notes)
    if not all(items.values()):
        raise InputError(f"{dataset.name} is too short to learn from and hold some out. Supply more data.")
    labels: dict[str, Tensor] = {}
    if goal is Goal.CLASSIFY:
        met = {record.label for side in sides.values() for record in side}
        index = _known_classes(dataset, met, target, layout) if target else _new_classes(dataset, met, sides, layout)
        labels = {name: torch.tensor([index[record.label] for record in side]) for name, side in sides.items()}
    if kind is not Kind.IMAGES:
        layout["trained_length"] = max(map(len, items[TRAIN]))
    return Corpus(goal, {name: Side(items[name], labels.get(name)) for name in sides}, layout, digest)


def _new_classes(
    dataset: Dataset, met: set[str | None], sides: dict[str, list[Record]], layout: dict[str, Any]
) -> dict[str | None, int]:
    layout["classes"] = classes = in_order({label or "" for label in met})
    if not 2 <= len(classes) <= min(MOST_CLASSES, len(sides[TRAIN]) // 2):
        raise InputError(
            f"{dataset.name} has {len(classes):,} distinct labels for {len(sides[TRAIN]):,} training items, which "
            "makes no classes. Name another --label-column, or pass --goal next."
        )
    return {label: place for place, label in enumerate(classes)}


def _known_classes(
    dataset: Dataset, met: set[str | None], target: Target, layout: dict[str, Any]
) -> dict[str | None, int]:
    count = target.run(sample_inputs(target.space, 1, target.max_length)).output.shape[1]
    index = classes_of(dataset, met, count, target.classes)
    names = {place: label for label, place in index.items()}
    layout["classes"] = target.classes or [names.get(place, str(place)) for place in range(count)]
    return index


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


def _pixels(image: Picture | Tensor, space: ImageSpace) -> np.ndarray:
    """As bytes where that loses nothing, since they take a quarter of the memory."""
    if isinstance(image, Tensor) or space.bounds != (0, 1):
        return encode_image(image, space).numpy()
    return fit(decode(image), space.shape, space.crop_share, space.resampling)


def _images(sides: dict[str, list[Record]], layout: dict[str, Any]) -> dict[str, list[Tensor]]:
    pixels = np.stack([record.value for record in sides[TRAIN][:: -(-len(sides[TRAIN]) // 1024)]])
    pixels = pixels / 255 if pixels.dtype == np.uint8 else pixels
    layout |= {"centre": pixels.mean((0, 2, 3)).tolist(), "spread": pixels.std((0, 2, 3)).clip(1e-3).tolist()}
    return {name: [torch.from_numpy(record.value) for record in side] for name, side in sides.items()}


def _series(
    sides: dict[str, list[Record]], layout: dict[str, Any], notes: Notes, space: SeriesSpace | None
) -> dict[str, list[Tensor]]:
    channels = space.channels if space else channel_names([record.value for record in sides[TRAIN]])
    grids = iter(aligned([record.value for record in chain(*sides.values())], channels, notes))
    by_side = {name: list(islice(grids, len(side))) for name, side in sides.items()}
    centre, spread = centre_and_spread(by_side[TRAIN])
    layout |= {
        "channels": () if isinstance(channels, int) else channels,
        "centre": centre.tolist(),
        "spread": spread.tolist(),
    }
    before = centre if space is None or space.fill is None else space.fill
    return {name: [torch.from_numpy(filled(grid, before, notes)) for grid in side] for name, side in by_side.items()}


def _new_tokenizer(records: list[Record], kind: Kind, layout: dict[str, Any]) -> Tokenizer:
    if kind is Kind.TEXT:
        return Bytes()
    layout["symbols"] = tuple("NACGT")
    if kind is Kind.EVENTS:
        counts = Counter(event for record in records for event in record.value.split())
        known = [event for event, _ in counts.most_common(MOST_EVENTS) if event not in (UNKNOWN, END)]
        layout["symbols"] = (UNKNOWN, END, *in_order(known))
    return Vocabulary(layout["symbols"])


def _tokens(
    sides: dict[str, list[Record]], tokenizer: Tokenizer, window: int | None, notes: Notes
) -> dict[str, list[Tensor]]:
    """Each item whole or, with `window`, all run together and cut to that length."""
    if isinstance(tokenizer, Vocabulary) and tokenizer.kind is Kind.EVENTS:
        unknown = sum(tokenizer.count_unknown(record.value) for record in chain(*sides.values()))
        notes.count(f"Events that are rare or only held out, read as {UNKNOWN}", unknown)

    def encoded(text: str, start: tuple[int, ...] = ()) -> Tensor:
        dtype = np.int16 if tokenizer.size < 2**15 else np.int32
        return torch.from_numpy(np.array([*start, *tokenizer.encode(text)], dtype))

    if window is None:
        return {name: [encoded(record.value, tokenizer.start) for record in side] for name, side in sides.items()}
    streams = {
        name: torch.cat([encoded("\n" * (not r.continues) + r.value) for r in side]) for name, side in sides.items()
    }
    return {name: [piece for piece in stream.split(window + 1) if len(piece) > 1] for name, stream in streams.items()}
