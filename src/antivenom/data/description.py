"""What was understood of the user's data, from one pass over it."""

import re
from collections import Counter
from typing import Literal

import numpy as np
from pydantic import BaseModel

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError
from antivenom.data.dataset import Dataset
from antivenom.data.labels import in_order
from antivenom.data.pictures import decode
from antivenom.data.records import Record, Series

_PREVIEWED, _IMAGES_DECODED, _MOST_EVENTS = 3, 32, 100_000
_UNITS = {Kind.TEXT: "characters", Kind.DNA: "bases", Kind.EVENTS: "events", Kind.SERIES: "steps"}


class Lengths(BaseModel):
    unit: str
    shortest: int
    median: int
    longest: int
    total: int


class Channel(BaseModel):
    values: int = 0
    gaps: int = 0
    low: float | None = None
    high: float | None = None


class Description(BaseModel):
    schema_version: Literal[1] = 1
    name: str
    kind: Kind
    items: int
    files: dict[str, int]  # by format
    columns: dict[str, str]  # the role of each
    splits: dict[str, int]
    labels: dict[str, int]
    unlabelled: int
    lengths: Lengths | None
    channels: dict[str, Channel]
    gaps: int
    preview: list[str]
    notes: list[str]


def describe(dataset: Dataset) -> Description:
    kind, preview, length, items = dataset.kind, [], 0, 0
    labels, splits, lengths = Counter[str | None](), Counter[str | None](), Counter[int]()
    channels, symbols, sizes = dict[str, Channel](), set[str](), Counter[str]()
    for record in dataset.records():
        if not record.continues:
            lengths[length] += 1
            length, items = 0, items + 1
            labels[record.label] += 1
            splits[record.split] += 1
            if items <= _PREVIEWED:
                preview.append(_preview(record, kind))
        if kind is Kind.SERIES:
            length += len(record.value.values)
            _add_channels(channels, record.value)
        elif kind is Kind.EVENTS:
            length += len(events := record.value.split())
            symbols.update(events if len(symbols) < _MOST_EVENTS else ())
        elif kind is not Kind.IMAGES:
            length += len(record.value)
            dataset.notes.count("Unknown bases (N)", record.value.count("N") if kind is Kind.DNA else 0)
        elif sizes.total() < _IMAGES_DECODED:
            sizes["{} × {}".format(*decode(record.value).size)] += 1
    if not items:
        raise InputError(f"{dataset.name} is empty: it holds no items.")
    lengths[length] += 1
    lengths[0] -= 1  # counted before the first item
    steps = sum(length * count for length, count in lengths.items())
    if kind is Kind.SERIES and not any(channel.values for channel in channels.values()):
        raise InputError(f"{dataset.name} holds only gaps.")
    for channel in channels.values():
        channel.gaps = steps - channel.values
    dataset.notes.count("Distinct events" + " (at least)" * (len(symbols) >= _MOST_EVENTS), len(symbols))
    if sizes:
        dataset.notes.say(
            f"The first {sizes.total()} images are {', '.join(list(sizes)[:4])}{', …' * (len(sizes) > 4)}."
        )
    return Description(
        name=dataset.name,
        kind=kind,
        items=items,
        files=Counter({id(source.file): source.part.format for source in dataset.sources}.values()),
        columns={name: role for source in dataset.sources for name, role in source.part.columns.items()},
        splits={split: count for split, count in splits.items() if split},
        labels={label: labels[label] for label in in_order([label for label in labels if label is not None])},
        unlabelled=labels[None],
        lengths=None if kind is Kind.IMAGES else _lengths(+lengths, _UNITS[kind], steps),
        channels=channels,
        gaps=sum(channel.gaps for channel in channels.values()),
        preview=preview,
        notes=dataset.notes.lines(),
    )


def _add_channels(channels: dict[str, Channel], series: Series) -> None:
    counts = (~np.isnan(series.values)).sum(0).tolist()
    lows, highs = np.fmin.reduce(series.values).tolist(), np.fmax.reduce(series.values).tolist()
    for name, count, low, high in zip(series.names, counts, lows, highs, strict=True):
        channel = channels.get(name) or channels.setdefault(name, Channel())
        if count:
            channel.values += count
            if channel.low is None or low < channel.low:
                channel.low = low
            if channel.high is None or high > channel.high:
                channel.high = high


def _lengths(counts: Counter[int], unit: str, total: int) -> Lengths:
    ordered = sorted(counts)
    middle = np.searchsorted(np.cumsum([counts[length] for length in ordered]), counts.total() / 2)
    return Lengths(unit=unit, shortest=ordered[0], median=ordered[middle], longest=ordered[-1], total=total)


def _preview(record: Record, kind: Kind) -> str:
    if kind is Kind.SERIES:
        known = [
            (name, column[~np.isnan(column)])
            for name, column in zip(record.value.names, record.value.values.T, strict=True)
        ]
        text = "; ".join(
            f"{name}: {' '.join(f'{value:g}' for value in values[:4])}" for name, values in known if len(values)
        )
    elif kind is Kind.IMAGES:
        text = "an image of {} × {}".format(*decode(record.value).size)
    else:
        text = re.sub(r"\s+", " ", record.value[:1000]).strip()
    return (f"[{record.label[:100]}] " if record.label else "") + text[:100] + "…" * (len(text) > 100)
