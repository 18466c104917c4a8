"""Series from tables: one to a row, or a row for each step (wide) or for each reading (long)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from antivenom.core.choices import DateOrder, Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.formats.cells import date_order, duration, seconds, starts_with_day_or_month
from antivenom.data.formats.headings import IDS
from antivenom.data.formats.roles import Roles
from antivenom.data.formats.table import Row
from antivenom.data.records import PIECE_STEPS, Notes, Part, Record, Series, folded, plain_name

_MOST_GAPS_PER_STEP = 10  # beyond this, times are taken as irregular, not as a grid with holes
MAX_VALUES = 2**28


def series_by_row(roles: Roles) -> Part:
    table = roles.table

    def records() -> Iterator[Record]:
        for line, cells in table.rows():
            where = lambda index, line=line: table.where(line, roles.values[index])  # noqa: E731
            values = roles.numbers.read([cells[column] for column in roles.values], where)
            yield Record(Series(without_padding(values[:, None]), ()), roles.label_in(cells), roles.id_in(cells))

    return Part(Kind.SERIES, f"{table.format}, a series in each row", records, roles.described("step"))


def without_padding(values: np.ndarray) -> np.ndarray:
    """In a grid of series, the shorter ones end in gaps."""
    return values[: np.flatnonzero(~np.isnan(values).all(1)).max(initial=0) + 1]


def series_by_step(roles: Roles, data: Data, notes: Notes) -> Part:
    table, long = roles.table, roles.variable is not None
    if data.step and roles.time is None:
        raise InputError(
            f"{table.file} has no times to apply --step to. Pass --time-column with one of: {table.listing}."
        )
    name, count = Counter(table.columns[column] for column in roles.values).most_common(1)[0]
    if count > 1:
        raise InputError(f"{table.file} has two columns named {name!r}. Rename one.")
    reader = _StepReader(roles, data, notes)
    described = roles.described("reading" if long else "channel") | {table.columns[c]: "time" for c in reader.clock}
    return Part(Kind.SERIES, f"{'long' if long else 'wide'} {table.format}", reader.records, described)


@dataclass
class _StepReader:
    roles: Roles
    data: Data
    notes: Notes
    spellings: dict[str, str] = field(default_factory=dict)  # the first of each channel's name

    @cached_property
    def clock(self) -> list[int]:
        """The time's columns: one, or a date beside a time of day."""
        table, time = self.roles.table, self.roles.time
        day = table.find(["date"])
        if time is None:
            return []
        return [day, time] if day is not None and day != time and ":" in str(table.start[0][time])[:3] else [time]

    @cached_property
    def order(self) -> DateOrder | None:
        table, column = self.roles.table, self.clock[0]
        if self.data.dates:
            return DateOrder(self.data.dates)
        if not any(map(starts_with_day_or_month, table.first_values(column)[:5])):
            return None
        return date_order(
            (cells[column] for _, cells in table.rows()), f"{table.file}, column {table.columns[column]!r}"
        )

    def records(self) -> Iterator[Record]:
        roles, latest = self.roles, -np.inf
        for name, rows, continues in roles.groups(PIECE_STEPS * (1 if roles.variable is None else 16)):
            times = self._times(rows)
            if continues and self.clock and times.min() < latest:
                raise InputError(f"{roles.table.file} is too long to be sorted while it is read. Sort it by time.")
            latest = times.max()
            label = None if roles.label is None else roles.one_label([roles.label_in(c) for _, c in rows], self.notes)
            yield Record(self._series(rows, self._steps(times)), label, name, continues)

    def _column(self, rows: list[Row], column: int) -> np.ndarray:
        return self.roles.numbers.read(
            [cells[column] for _, cells in rows], lambda index: self.roles.table.where(rows[index][0], column)
        )

    def _times(self, rows: list[Row]) -> np.ndarray:
        if not self.clock:
            return np.arange(len(rows), dtype=float)
        column, first = self.clock[0], rows[0][1]
        compact = plain_name(self.roles.table.columns[column]) == "date" and len(str(first[column]).strip()) == 8
        if len(self.clock) == 1 and self.roles.numbers.is_number(first[column]) and not compact:
            times = self._column(rows, column)
        else:
            cells: list[Any] = [
                c[column] if len(self.clock) == 1 else f"{c[column]} {c[self.clock[1]]}" for _, c in rows
            ]
            times = np.array([self._seconds(cell) for cell in cells])
        for index in np.flatnonzero(np.isnan(times))[:1]:
            line, cells_of_row = rows[index]
            raise InputError(
                f"{self.roles.table.where(line, column)}: {str(cells_of_row[column])[:40]!r} is not a time like the "
                "others. Correct it, or name another --time-column."
            )
        return times

    def _seconds(self, cell: object) -> float:
        order = self.order
        try:
            return seconds(cell, order)
        except (ValueError, TypeError, ArithmeticError):
            return np.nan

    def _steps(self, times: np.ndarray) -> np.ndarray:
        """The step at which each row falls."""
        elapsed = times - times.min()
        if self.data.step:
            return np.floor(elapsed / duration(self.data.step) + 1e-6).clip(max=MAX_VALUES).astype(int)
        distinct, ranks = np.unique(elapsed, return_inverse=True)
        if len(distinct) < 3:
            return ranks
        intervals = np.diff(distinct)
        multiples = intervals / np.quantile(intervals, 0.5, method="lower")
        whole = multiples.round()
        if whole.min() < 1 or np.abs(multiples - whole).max() > 0.15 or whole.mean() > _MOST_GAPS_PER_STEP:
            self.notes.count("Series with uneven times, read as one step for each time (--step would space them)")
            return ranks
        self.notes.count("Steps absent from evenly timed series, kept as gaps", whole.sum() - len(whole))
        return np.concatenate([[0], whole.cumsum()]).astype(int)[ranks]

    def _series(self, rows: list[Row], steps: np.ndarray) -> Series:
        roles = self.roles
        values = np.concatenate([self._column(rows, column) for column in roles.values])
        if roles.variable is None:
            names = [roles.table.columns[column] for column in roles.values]
            channels, steps = np.arange(len(names)).repeat(len(rows)), np.tile(steps, len(names))
        else:
            cells = (row[roles.variable] for _, row in rows)
            names, channels = self._variables(["" if cell is None else str(cell) for cell in cells])
        length, known = int(steps.max()) + 1, ~np.isnan(values) & (channels >= 0)
        if length * max(len(names), 1) > MAX_VALUES:
            raise InputError(
                f"A series in {roles.table.file} would hold over {MAX_VALUES:,} values. Use a longer --step."
            )
        places = (steps * len(names) + channels)[known]
        counts, sums = (np.bincount(places, weights, length * len(names)) for weights in (None, values[known]))
        shared = counts[counts > 1].sum()
        if 2 * shared > counts.sum() and self._may_mix_series:
            raise InputError(
                f"Most rows of {roles.table.file} share their time with another. Pass --id-column with the column that "
                f"tells the series apart ({roles.table.listing}), or --step to average them."
            )
        self.notes.count("Readings that share a step with another of their channel, averaged", shared)
        means = np.where(counts > 0, sums / counts.clip(1), np.nan).reshape(length, len(names))
        return Series(means, tuple(names) if roles.table.has_header else ())

    @property
    def _may_mix_series(self) -> bool:
        roles = self.roles
        spare = roles.variable is None or "not used" in roles.described("reading").values()
        return spare and not self.data.step

    def _variables(self, cells: list[str]) -> tuple[list[str], np.ndarray]:
        """The channels' names, and each row's channel, or −1."""
        named = {}
        for cell, count in Counter(cells).items():
            if plain_name(cell) in IDS:
                self.notes.say(f"{cell.strip()!r} is taken for an identifier, not a channel.")
            elif not cell.strip():
                self.notes.count("Readings without a channel name, skipped", count)
            else:
                named[cell] = self.spellings.setdefault(folded(cell), cell.strip())
        index = {name: channel for channel, name in enumerate(sorted(set(named.values())))}
        return list(index), np.array([index[named[cell]] if cell in named else -1 for cell in cells])
