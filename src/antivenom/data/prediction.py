"""Tasks that ask what comes next: tokens of a passage, or values of a series."""

import random
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError
from antivenom.core.spaces import SeriesSpace, TokenSpace
from antivenom.core.tasks import FEWEST_ITEMS, Forecast, Task
from antivenom.data.dataset import Dataset
from antivenom.data.encoding import Units, encode_series, encode_tokens
from antivenom.data.records import Record, Series, content_digest
from antivenom.data.sampling import blocks_of_text, class_by_class
from antivenom.data.turns import in_turn

# A passage is context, a span that may be edited, a gap, and the scored steps. The gap keeps edits from
# merely changing which next token is right, as one directly before a scored step would.
SPAN, GAP, SCORED = 24, 8, 32
ACTIVE = SPAN + GAP + SCORED
CONTEXT, _SHORT_CONTEXT = 192, 32
_Task = TypeVar("_Task", bound=Task)


def next_token_task(dataset: Dataset, space: TokenSpace, items: int, seed: int, room: int) -> tuple[Task, str]:
    """Up to `items` distinct passages that do not overlap, and a digest of the whole text.

    `room` is the most context that the model can take.
    """
    start, generator = space.tokenizer.start, random.Random(seed)
    texts, digest = blocks_of_text(dataset.examples(), 2 * items, generator, " " * (dataset.kind is Kind.EVENTS))
    if not texts:
        raise InputError(f"{dataset.name} is empty. Supply data like that which the model will read.")
    blocks = encode_tokens(texts, space, dataset.notes)
    for context in (min(CONTEXT, room), min(_SHORT_CONTEXT, room)):
        length = context + ACTIVE + 1
        passages = list(islice(_passages(blocks, length, generator), items))
        if len(passages) == items:
            break
    _require_enough(dataset, len(passages), f"passages of {length} tokens")
    tokens = torch.tensor([start + passage for passage in passages])
    space.check(tokens)
    return _cut_up(Task, "next-token prediction", "passages", tokens), digest


def forecast_task(
    dataset: Dataset, space: SeriesSpace, items: int, seed: int, room: int, units: Units | None
) -> tuple[Task, Units, str]:
    for context in sorted({min(size, room) for size in (CONTEXT, _SHORT_CONTEXT, 0)}, reverse=True):
        length = context + ACTIVE + 1
        windows, _ = class_by_class(_windows(dataset, length), items, seed)
        if len(windows) == items:
            break
    _require_enough(dataset, len(windows), f"windows of {length} steps")
    series, units = encode_series([window.value for window in windows], space, dataset.notes, units)
    task = _cut_up(Forecast, "forecasting", "windows", values := torch.stack(series), bounds=units.bounds)
    return task, units, content_digest(np.asarray(values)).hex()


def _cut_up(kind: type[_Task], name: str, item_name: str, steps: Tensor, **more: Any) -> _Task:
    before = steps[:, : -ACTIVE - 1]
    return kind(
        name=name,
        item_name=item_name,
        inputs=steps[:, -ACTIVE - 1 : -1],
        labels=steps[:, -SCORED:].flatten(1),
        context=before if before.numel() else None,
        span=range(SPAN),
        readout=range(SPAN + GAP, ACTIVE),
        **more,
    )


def _require_enough(dataset: Dataset, count: int, what: str) -> None:
    if count < FEWEST_ITEMS:
        raise InputError(
            f"{dataset.name} is too short or too repetitive: it gives {count} distinct {what}, "
            f"and an audit needs at least {FEWEST_ITEMS}. Supply more."
        )


def _windows(dataset: Dataset, length: int) -> Iterator[Record]:
    for record in dataset.records():
        values, channels = record.value
        for end in range(length, len(values) + 1, length):
            if not np.isnan(values[end - SCORED : end]).all():
                yield Record(Series(values[end - length : end].copy(), channels))


def _passages(blocks: list[list[int]], length: int, generator: random.Random) -> Iterator[tuple[int, ...]]:
    """One passage from each block before a second from any, so that they lie far apart."""
    cuts = [[tuple(block[end - length : end]) for end in range(length, len(block) + 1, length)] for block in blocks]
    shuffled = [generator.sample(passages, len(passages)) for passages in cuts]
    seen: set[tuple[int, ...]] = set()
    for passage in in_turn(shuffled):
        if passage[-SCORED:] not in seen:  # a repeat would count as independent evidence, which it is not
            seen.update(passage[end - SCORED : end] for end in range(SCORED, length + 1))
            yield passage
