"""Which column of a table plays which part."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from antivenom.core.errors import InputError
from antivenom.data.formats.cells import Numbers
from antivenom.data.formats.table import Row, Table
from antivenom.data.records import Notes, label_of, name_of


@dataclass
class Roles:
    table: Table
    numbers: Numbers
    id: int | None = None
    time: int | None = None
    label: int | None = None
    variable: int | None = None
    values: list[int] = field(default_factory=list)

    @property
    def taken(self) -> dict[int, str]:
        named = {"id": self.id, "time": self.time, "label": self.label, "channel name": self.variable}
        return {column: role for role, column in named.items() if column is not None}

    def described(self, value_role: str) -> dict[str, str]:
        roles = dict.fromkeys(self.values, str(value_role)) | self.taken
        return {name: roles.get(column, "not used") for column, name in enumerate(self.table.columns)}

    def label_in(self, cells: Sequence[Any]) -> str | None:
        return None if self.label is None else label_of(cells[self.label])

    def id_in(self, cells: Sequence[Any]) -> str | None:
        return None if self.id is None else name_of(cells[self.id])

    def one_label(self, labels: Sequence[str | None], notes: Notes) -> str | None:
        distinct = set(labels) - {None}
        notes.count("Items whose rows differ in label, left unlabelled", len(distinct) > 1)
        return distinct.pop() if len(distinct) == 1 else None

    def groups(self, limit: int | None) -> Iterator[tuple[str | None, list[Row], bool]]:
        """Each id's rows, at most `limit` at a time, and whether more of them came before.

        Ids may be interleaved, so a first pass counts their rows; then only unfinished groups are held.
        """
        if self.id is None:
            rows, later = self.table.rows(), False
            while piece := list(islice(rows, limit)):
                yield None, piece, later
                later = True
            return
        left: Counter[str | None] = Counter()
        for line, cells in self.table.rows():
            if (name := self.id_in(cells)) is None:
                raise InputError(f"{self.table.where(line, self.id)} is empty. Every row needs its id.")
            left[name] += 1
        held: dict[str | None, list[Row]] = defaultdict(list)
        for row in self.table.rows():
            held[name := self.id_in(row[1])].append(row)
            if len(held[name]) == left[name]:
                yield name, held.pop(name), False
