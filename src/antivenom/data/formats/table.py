"""Named columns and a stream of rows, whatever format holds them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from antivenom.core.errors import InputError
from antivenom.data.files import File
from antivenom.data.records import plain_name

Row = tuple[int, Sequence[Any]]  # its line number, and its cells
START_ROWS = 200  # from which a table's layout is judged


@dataclass(frozen=True)
class Table:
    file: File
    format: str
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True

    @cached_property
    def start(self) -> list[Sequence[Any]]:
        return [cells for _, cells in islice(self.rows(), START_ROWS)]

    @cached_property
    def _plain_names(self) -> list[str]:
        return [plain_name(name) for name in self.columns]

    def first_values(self, column: int) -> list[Any]:
        return [cells[column] for cells in self.start if cells[column] is not None and cells[column] != ""]

    def find(self, usual: Iterable[str], given: str | None = None) -> int | None:
        """The column that the user named, or else the first that has one of the usual names."""
        if given in self.columns:
            return self.columns.index(given)
        names = self._plain_names
        for name in usual if given is None else [plain_name(given)]:
            if names.count(name) > 1:
                raise InputError(f"{self.file} has two columns named {name!r}. Rename one.")
            if name in names:
                return names.index(name)
        if given is not None:
            raise InputError(f"{self.file} has no column {given!r}. Its columns are: {self.listing}.")
        return None

    @property
    def listing(self) -> str:
        return ", ".join(name[:40] for name in self.columns[:30]) + (", …" if len(self.columns) > 30 else "")

    def where(self, line: int, column: int) -> str:
        return f"{self.file}, {'row' if self.format == 'Parquet' else 'line'} {line}, column {self.columns[column]!r}"
