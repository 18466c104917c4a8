"""Dividing examples among training, validation and test, with no item on two sides."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from antivenom.core.errors import InputError
from antivenom.data.records import TEST, TRAIN, VALIDATION, Notes, Record, Series, content_digest

MAX_VALUES = 2**29  # characters, readings or pixel values held in memory; more are sampled
_OVERHEAD = 256  # of one record, in the same units
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, {VALIDATION: 2000, TEST: 5000}
_SIDES = (TRAIN, VALIDATION, TEST)


class _Example(NamedTuple):
    rank: int  # random, and the same for duplicates
    order: int
    digest: bytes
    record: Record


def split(records: Iterable[Record], seed: int, notes: Notes, whole_items: bool) -> tuple[dict[str, list[Record]], str]:
    """The three sides, and a digest of them. With `whole_items`, the pieces of a long item stay together."""
    examples = _sampled(records, seed, notes, whole_items)
    declared = {example.record.split for example in examples}
    # A lone validation file is all that the user holds out, so it is the test.
    meaning = {VALIDATION: TEST} if VALIDATION in declared and TEST not in declared else {}
    meaning = dict.fromkeys(_SIDES, TRAIN) if declared.isdisjoint({TRAIN, None}) and len(declared) == 1 else meaning
    if declared == {VALIDATION, TEST}:
        meaning = {VALIDATION: TRAIN}
        notes.say("There is no training file, so the validation file is trained on.")
    side_of: dict[int, str] = {}
    for example in examples:
        side = meaning.get(given := example.record.split or TRAIN, given)
        side_of[example.rank] = max(side, side_of.get(example.rank, TRAIN), key=_SIDES.index)
    labels = {example.rank: example.record.label for example in examples}
    for side in (TEST, VALIDATION):
        if side not in side_of.values():
            side_of |= dict.fromkeys(_carved(side_of, labels, _MOST_HELD_OUT[side]), side)
    sides: dict[str, dict[tuple[bytes, str | None], Record]] = {side: {} for side in _SIDES}
    home: dict[bytes, str] = {}
    for example in sorted(examples, key=lambda example: -_SIDES.index(side_of[example.rank])):
        side = home.setdefault(example.digest, side_of[example.rank])
        sides[side].setdefault((example.digest, example.record.label), example.record)
    notes.count("Duplicates, kept once and on one side only", len(examples) - sum(map(len, sides.values())))
    if not all(sides.values()):
        raise InputError(
            f"There are {len(side_of)} distinct items, too few in all or in each class to hold some out. Supply "
            "more data."
        )
    digest = hashlib.sha256(ascii([list(kept) for kept in sides.values()]).encode()).hexdigest()
    return {side: list(kept.values()) for side, kept in sides.items()}, digest


def _carved(side_of: dict[int, str], labels: dict[int, str | None], most: int) -> list[int]:
    """The same share of each class."""
    by_label = defaultdict(list)
    for rank in sorted(rank for rank, side in side_of.items() if side == TRAIN):
        by_label[labels[rank]].append(rank)
    share = min(_HELD_OUT_SHARE, most / max(sum(map(len, by_label.values())), 1))
    return [rank for ranks in by_label.values() for rank in ranks[: round(share * len(ranks))]]


def _sampled(records: Iterable[Record], seed: int, notes: Notes, whole_items: bool) -> list[_Example]:
    """All, or if they do not fit, those of highest rank. They stay in their order."""
    kept: list[_Example] = []
    held = rank = 0
    for order, record in enumerate(records):
        digest = content_digest(record.value)
        if not (whole_items and record.continues):
            rank = int.from_bytes(hashlib.sha256(digest + seed.to_bytes(8)).digest()[:8])
        heapq.heappush(kept, _Example(rank, order, digest, record))
        held += _size(record)
        while held > MAX_VALUES:
            held -= _size(heapq.heappop(kept).record)
            notes.count("Examples left out at random, to fit in memory")
    return sorted(kept, key=lambda example: example.order)


def _size(record: Record) -> int:
    value = record.value
    return _OVERHEAD + (
        len(value) if isinstance(value, str) else (value.values if isinstance(value, Series) else value).nbytes
    )
