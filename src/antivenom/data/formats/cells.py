"""Numbers and times as people and spreadsheets write them."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
from dateutil import parser

from antivenom.core.choices import DateOrder
from antivenom.core.errors import InputError

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "."}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[., '\u00a0\u202f])\d{3}((?P=mark)\d{3})*(?P<rest>[.,]\d+)?")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_ELAPSED = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d\d")
_DATE = re.compile(
    r"(\d{4}-\d\d|\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|\d\d?:\d\d)"
    r"([T ,:][-+:., \d]*+)?(Z|UTC|[AP]M)?"
)
_FILE_NAME = re.compile(r".+\.(png|jpe?g|bmp|gif|tiff?|webp|txt|csv|npy|fa|fasta)", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2([1-9]\d{3})(?: (\d\d?):(\d\d)(?::(\d\d))?)?")
_LONGEST_DATE = 100  # characters
_UNITS = {"": 1, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Numbers:
    """Reads the numbers of one file. `start` holds its first cells, which show whether a comma is its decimal mark."""

    def __init__(self, start: Iterable[object] = (), missing: Sequence[str] = ()) -> None:
        marks = {_decimal_mark(cell.strip()) for cell in start if isinstance(cell, str)}
        self._mark = "," if "," in marks else "." if "." in marks else None
        self._gaps = _GAPS | {cell.strip().casefold() for cell in missing}
        self._codes = [float(cell) for cell in missing if re.fullmatch(r"[-+]?\d+(\.\d*)?", cell.strip())]

    def is_gap(self, cell: object) -> bool:
        return cell is None or (isinstance(cell, str) and cell.strip().casefold() in self._gaps)

    def is_number(self, cell: object) -> bool:
        try:
            return not self.is_gap(cell) and not math.isnan(self._one(cell, self._mark or "."))
        except (ValueError, TypeError, OverflowError):
            return False

    def read(self, cells: Sequence[object] | np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        """Float64, with NaN in the gaps. `where` names the place of a cell, by its index."""
        try:
            values = np.array(cells, float) if self._mark != "," else self._each(cells, where)
        except (ValueError, TypeError, OverflowError):
            values = self._each(cells, where)
        if values.ndim > 1 and not isinstance(cells, np.ndarray):  # its cells are lists
            values = self._each(cells, where)
        for index in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)[:1]:
            raise InputError(f"{where(int(index))} holds {values.flat[index]}, which no model can take.")
        if self._codes:
            values[np.isin(values, self._codes)] = np.nan
        return values

    def _each(self, cells: Sequence[object] | np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                values[index] = math.nan if self.is_gap(cell) else self._one(cell, self._mark)
            except (ValueError, TypeError, OverflowError):
                raise InputError(
                    f"{where(index)}: cannot tell what number {str(cell)[:40]!r} is. "
                    "Write a plain number or, if it marks a gap, pass it as --missing."
                ) from None
        return values

    @staticmethod
    def _one(cell: object, mark: str | None) -> float:
        if not isinstance(cell, str):
            return float(cell)  # type: ignore[arg-type]
        text = cell.strip().replace("−", "-")
        if (mark == "." and "," not in text) or (mark == "," and "." not in text):
            try:  # the usual cell, at a fifth of the cost
                return float(text.replace(",", "."))
            except ValueError:
                pass
        if negative := _ACCOUNTANTS_NEGATIVE.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        mark = _decimal_mark(text) or mark or ("." if "," not in text else None)
        if mark is None:
            raise ValueError("1,234 may be a thousand or a little over one")
        if (grouped := _GROUPED.fullmatch(text)) and grouped["mark"] != mark:
            text = text.replace(grouped["mark"], "")
        return float(text.replace(mark, "."))


def _decimal_mark(text: str) -> str | None:
    """The decimal mark, if this cell alone settles it."""
    if grouped := _GROUPED.fullmatch(text):
        repeated = {",": ".", ".": ","}.get(grouped["mark"]) if text.count(grouped["mark"]) > 1 else None
        return grouped["rest"][0] if grouped["rest"] else repeated
    return plain[1] if (plain := re.fullmatch(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?", text)) else None


_NUMBERS = Numbers()


def date_order(cells: Iterable[object], where: str) -> DateOrder:
    """Whether 01/02/2024 is in February, judged from all the dates in its column."""
    example = None
    for cell in cells:
        if not (found := _DAY_AND_MONTH.match(str(cell).strip())):
            continue
        first, mark, second = int(found[1]), found[2], int(found[3])
        if first > 12 or second > 12 or mark == ".":
            return DateOrder.MONTH_FIRST if second > 12 else DateOrder.DAY_FIRST
        example = example or (cell if first != second else None)
    if example:
        raise InputError(f"{where}: {example!r} could be day or month first. Pass --dates day-first or month-first.")
    return DateOrder.DAY_FIRST


def is_date(cell: object) -> bool:
    """Whether it is plainly a date or a time of day."""
    return isinstance(cell, date | time) or (isinstance(cell, str) and bool(_DATE.fullmatch(cell.strip())))


def is_value(cell: str) -> bool:
    """A number, a date or a file's name, which neither titles nor prose are made of."""
    return _NUMBERS.is_number(cell) or is_date(cell) or bool(_FILE_NAME.fullmatch(cell))


def starts_with_day_or_month(cell: object) -> bool:
    return isinstance(cell, str) and bool(_DAY_AND_MONTH.match(cell.strip()))


@functools.lru_cache(2**14)
def seconds(cell: object, order: DateOrder | None) -> float:
    """A date, a time of day or a time elapsed, in seconds. Raises ValueError if it is none of them."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if not isinstance(cell, datetime):
        text = cell.isoformat() if isinstance(cell, date | time) else str(cell).strip()
        if elapsed := _ELAPSED.fullmatch(text):
            return 3600 * int(elapsed[1]) + 60 * int(elapsed[2]) + float((elapsed[3] or "0").replace(",", "."))
        try:
            cell = datetime.fromisoformat(text)
        except ValueError:
            cell = _spelt_date(text, order)
    return (cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH).total_seconds()


def _spelt_date(text: str, order: DateOrder | None) -> datetime:
    parts = _DAY_AND_MONTH.match(text)
    day_first = bool(parts) and order is DateOrder.DAY_FIRST
    if numeric := _NUMERIC_DATE.fullmatch(text):  # the general parser takes twenty times as long
        first, second, year, hour, minute, past = (int(part or 0) for part in numeric.group(1, 3, 4, 5, 6, 7))
        day, month = (first, second) if day_first else (second, first)
        return datetime(year, month, day, hour, minute, past, tzinfo=UTC)
    if len(text) > _LONGEST_DATE:
        raise ValueError("too long for a date")
    moment = parser.parse(text, default=datetime(2000, 1, 1), dayfirst=day_first)
    if parts and moment.day != int(parts[1 if day_first else 3]):  # the parser swaps them when it must
        raise ValueError(f"the other dates are {order}")
    return moment


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS or not float(found[1]):
        raise InputError(f"--step takes a number above zero with ms, s, min, h, d or no unit, not {text!r}.")
    return float(found[1]) * _UNITS[found[2]]
