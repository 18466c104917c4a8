"""CSV and its kin, JSON Lines and Parquet, as named columns and a stream of rows."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

from antivenom.core.errors import InputError, first_line
from antivenom.data.files import MAX_LINE_CHARACTERS, File
from antivenom.data.formats.cells import Numbers
from antivenom.data.records import Notes, plain_name

Row = tuple[int, Sequence[Any]]  # its line number, and its cells

DELIMITED, JSON, PARQUET = {".csv", ".tsv", ".psv", ".tab"}, {".jsonl", ".ndjson", ".json"}, {".parquet", ".pq"}
MAX_JSON_CHARACTERS = 2**28  # a .json file is one value, which cannot be streamed
LABELS = ("label", "labels", "classindex", "class", "target", "y", "outcome", "anomaly", "isanomaly", "finelabel")
IDS = ("id", "recordid", "seriesid", "uniqueid", "itemid", "patientid", "subjectid", "stayid", "patient", "subject")
IDS += ("blockid", "sessionid", "session", "traceid", "caseid")
TIMES = ("time", "timestamp", "datetime", "date", "ds", "t", "charttime", "step", "day", "hour", "month", "seconds")
TEXTS = ("text", "sequence", "seq", "dna", "events", "eventsequence", "content", "sentence", "document", "body")
KNOWN_NAMES = {*LABELS, *IDS, *TIMES, *TEXTS, "value"}
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_START_ROWS, _TITLE_ROWS = 200, 20


@dataclass(frozen=True)
class Table:
    file: File
    format: str
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True

    @cached_property
    def start(self) -> list[Sequence[Any]]:
        return [cells for _, cells in islice(self.rows(), _START_ROWS)]

    def first_values(self, column: int) -> list[Any]:
        return [cells[column] for cells in self.start if cells[column] is not None and cells[column] != ""]

    def find(self, usual: Iterable[str], given: str | None = None) -> int | None:
        """The column that the user named, or else the first that has one of the usual names."""
        if given in self.columns:
            return self.columns.index(given)
        names = [plain_name(name) for name in self.columns]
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


def open_table(file: File, notes: Notes) -> Table:
    opener = _parquet if file.suffix in PARQUET else _json if file.suffix in JSON else _delimited
    table = opener(file, notes)
    if not table.start:
        raise InputError(f"{file} has no rows of data.")
    return table


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank or comments above the data."""
    if separator == " ":
        yield from ((number, cells) for number, line in enumerate(lines, 1) if (cells := line.split()))
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: {error}") from error


def _width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(len(rows), 1)


def guess_separator(head: Sequence[str]) -> tuple[str, list[Row]] | None:
    """The separator that cuts most lines into the same number of cells, and the rows that it gives."""
    lines, fits = [f"{line}\n" for line in head[:_START_ROWS]], {}
    for separator in (separator for separator in _SEPARATORS if any(separator in line for line in lines)):
        rows = list(_split(lines, separator))
        width, share = _width(rows)
        numeric = separator != " " or all(map(Numbers().is_number, rows[-1][1] if rows else [""]))
        if width > 1 and share > 0.5 and numeric:
            fits[separator] = share, rows
    # Decimal commas cut rows evenly too, so a comma must do clearly better than a tab or semicolon.
    best = max((share for share, _ in fits.values()), default=0)
    return next(((separator, rows) for separator, (share, rows) in fits.items() if share >= best - 0.25), None)


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _first_row(rows: list[Row]) -> int:
    """Where the table starts, below any title."""
    width, numbers = _width(rows)[0], Numbers()
    fitting = [index for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if len(cells) in (width, width - 1)]
    for index in fitting:
        cells = rows[index][1]
        if any(plain_name(cell) in KNOWN_NAMES for cell in cells) and (_filled(cells) > 1 or width == 1):
            return index
        if any(map(numbers.is_number, cells)) and len(cells) == width == _filled(cells):
            break  # the data has begun
    fullest = max(_filled(cells) for _, cells in rows)
    for index in fitting:
        cells = rows[index][1]
        if len(cells) == width and (_filled(cells) > fullest / 2 or all(numbers.is_number(c) for c in cells if c)):
            return index
    return 0


def _is_header(first: Sequence[str], below: list[Row]) -> bool:
    numbers, second = Numbers(), below[0][1] if below else first
    if any(plain_name(cell) in KNOWN_NAMES for cell in first):
        return True
    if len(first) > 3 and [cell.strip() for cell in first[-3:]] in (
        [str(len(first) - k + i) for i in range(3)] for k in (2, 3, 4)
    ):
        return True  # numbered columns, as pandas writes them
    if any(map(numbers.is_number, first)):
        return False
    return any(map(numbers.is_number, second)) or not any(len(c) > 64 or re.fullmatch("[ACGTN]{12,}", c) for c in first)


def _delimited(file: File, notes: Notes) -> Table:
    head = file.head()
    separator, start = guess_separator(head) or ("\t" if file.suffix == ".tsv" else ",", [])
    start = start or list(_split((f"{line}\n" for line in head[:_START_ROWS]), separator))
    if not start:
        raise InputError(f"{file} is empty.")
    top = _first_row(start)
    (top_line, first), header = start[top], _is_header(start[top][1], start[top + 1 :])
    if top:
        notes.say(f"Lines above the table were skipped, such as {' '.join(start[0][1]).strip()[:60]!r}.")
    names = [cell.strip() for cell in first] if header else [str(index + 1) for index in range(len(first))]
    width = _width(start[top:])[0]
    if header and len(names) == width - 1 and all(cells[-1].strip() for _, cells in start[top + 1 :]):
        names = ["", *names]  # R writes no heading for row names

    def rows() -> Iterator[Row]:
        try:
            below_title = (line if number >= top_line else "\n" for number, line in enumerate(file.lines(), 1))
            for line, cells in islice(_split(below_title, separator, strict=True), header, None):
                if header and cells == first:
                    notes.count("Repeats of the header, skipped")
                elif len(cells) == len(names) or (len(cells) > len(names) and not _filled(cells[len(names) :])):
                    yield line, cells
                elif len(cells) < len(names) and not any(names[len(cells) :]):
                    yield line, [*cells, *[""] * (len(names) - len(cells))]
                else:
                    raise InputError(f"{file}, line {line}, has {len(cells)} cells, but the table has {len(names)}.")
        except csv.Error as error:
            raise InputError(f"{file}, {error}. Quote such cells whole, and double the marks inside them.") from error

    return Table(file, f"table with {_SEPARATORS[separator]}", tuple(names), rows, header)


def _objects(file: File) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        if "".join(file.head()).lstrip().startswith("["):
            with file.text() as text:
                if len(whole := text.read(MAX_JSON_CHARACTERS + 1)) > MAX_JSON_CHARACTERS:
                    raise InputError(f"{file} is over {MAX_JSON_CHARACTERS:,} characters. Save it as JSON Lines.")
            yield from enumerate(json.loads(whole), 1)
            return
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                yield number, json.loads(line)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file}, line {number}, is not JSON ({first_line(error)}). Give an object on each line, or a list of them."
        ) from error


def _json(file: File, notes: Notes) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        return ((line, value if isinstance(value, dict) else {"text": value}) for line, value in _objects(file))

    names = dict.fromkeys(name for _, value in islice(objects(), _START_ROWS) for name in value)

    def rows() -> Iterator[Row]:
        for line, value in objects():
            notes.count(
                f"Rows with keys that the first {_START_ROWS} lack, read without them",
                value.keys() - names.keys() != set(),
            )
            yield line, list(map(value.get, names))

    return Table(file, "JSON", tuple(names), rows)


def _parquet_batches(file: File) -> Iterator[Any]:
    import pyarrow.parquet

    with file.open() as stream:
        try:
            seekable = stream if file.is_loose else io.BytesIO(stream.read())
            yield from pyarrow.parquet.ParquetFile(seekable, buffer_size=2**20, pre_buffer=False).iter_batches(256)
        except pyarrow.ArrowException as error:
            raise InputError(f"Cannot read {file} as Parquet: {first_line(error)}") from error


def _parquet_rows(file: File) -> Iterator[Row]:
    batches = (zip(*(column.to_pylist() for column in batch), strict=True) for batch in _parquet_batches(file))
    return enumerate((cells for batch in batches for cells in batch), 1)


def _parquet(file: File, notes: Notes) -> Table:
    names = next((batch.schema.names for batch in _parquet_batches(file)), [])
    return Table(file, "Parquet", tuple(names), partial(_parquet_rows, file))
