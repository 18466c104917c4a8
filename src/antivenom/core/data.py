"""How users name their data. This module imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from antivenom.core.choices import DateOrder, Kind, Rows, choose


@dataclass
class Data:
    """A file or folder, with whatever must be said to read it. docs/data.md explains each option."""

    path: str | Path
    _: KW_ONLY
    kind: Kind | str | None = None
    columns: Sequence[str] = ()
    label_column: str | None = None
    labels: str | Path | None = None
    id_column: str | None = None
    time_column: str | None = None
    rows: Rows | str | None = None
    dates: DateOrder | str | None = None
    missing: Sequence[str] = ()
    step: str | None = None

    def __post_init__(self) -> None:
        self.kind = self.kind and choose(Kind, self.kind)
        self.rows = self.rows and choose(Rows, self.rows)
        self.dates = self.dates and choose(DateOrder, self.dates)
        self.columns, self.missing = _strings(self.columns), _strings(self.missing)


def _strings(given: Any) -> tuple[str, ...]:
    return (str(given),) if isinstance(given, str | int | float) else tuple(map(str, given or ()))


class LabelledImages(NamedTuple):
    images: Any  # (count, channels, height, width)
    labels: Any  # (count,)


class LabelledSequences(NamedTuple):
    sequences: Sequence[Any]  # strings, or arrays of (length, channels)
    labels: Sequence[Any]


AnyData = str | Path | Data | LabelledImages | LabelledSequences


def as_data(data: str | Path | Data) -> Data:
    return data if isinstance(data, Data) else Data(data)
