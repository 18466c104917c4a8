"""CSV and its kin, JSON Lines and Parquet, as named columns and a stream of rows."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from typing import Any

from antivenom.core.errors import InputError, first_line
from antivenom.data.files import MAX_LINE_CHARACTERS, File
from antivenom.data.formats.cells import Numbers, is_date
from antivenom.data.records import Notes, encodable, plain_name

Row = tuple[int, Sequence[Any]]  # its line number, and its cells

DELIMITED, JSON, PARQUET = {".csv", ".tsv", ".psv", ".tab"}, {".jsonl", ".ndjson", ".json"}, {".parquet", ".pq"}
MAX_JSON_CHARACTERS = 2**28  # a .json file is one value, which cannot be streamed
LABELS: tuple[str, ...] = (
    "label",
    "labels",
    "classindex",
    "class",
    "target",
    "y",
    "outcome",
    "anomaly",
    "isanomaly",
    "finelabel",
)
LABELS += ("sentiment", "category")
IDS: tuple[str, ...] = (
    "id",
    "recordid",
    "seriesid",
    "uniqueid",
    "itemid",
    "patientid",
    "subjectid",
    "stayid",
    "patient",
    "subject",
)
IDS += ("blockid", "sessionid", "session", "traceid", "caseid")
TIMES = ("time", "timestamp", "datetime", "date", "ds", "t", "charttime", "step", "day", "hour", "month", "seconds")
TEXTS = ("text", "sequence", "seq", "dna", "events", "eventsequence", "content", "sentence", "document", "body")
KNOWN_NAMES = {*LABELS, *IDS, *TIMES, *TEXTS, "value"}
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_WHOLE_LINE = "\x1f"  # the separator of a table of one column
_START_ROWS, _START_CHARACTERS, _TITLE_ROWS = 200, 2**20, 20
_QUOTED = re.compile(r' *"(?:[^"]|"")*+"')
_FILE_NAME = re.compile(r".+\.(png|jpe?g|bmp|gif|tiff?|webp|txt|csv|npy|fa|fasta)", re.IGNORECASE)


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
    if not table.start or not table.columns:
        raise InputError(f"{file} has no rows of data.")
    return table


def _stray_quotes_escaped(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Tab-separated text is often written without quoting, so a line that is a whole row keeps its quotation marks."""
    start = list(islice(lines, _START_ROWS))
    counts = Counter(line.count(separator) for line in start if line.strip())
    usual, in_cell = max(counts, key=lambda count: (counts[count], count), default=0), False
    for line, following in pairwise(chain(start, lines, [separator * usual])):
        if quotes := line.count('"'):
            runs_on = quotes % 2 == 1 and (not usual or following.count(separator) != usual)
            if in_cell or line.count(separator) != usual or (runs_on and f'{separator}"' in separator + line):
                in_cell ^= quotes % 2 == 1
            else:
                line = separator.join(map(_quoted, line.rstrip("\n").split(separator))) + "\n"
        yield line


def _quoted(cell: str) -> str:
    return cell if '"' not in cell or _QUOTED.fullmatch(cell) else '"' + cell.replace('"', '""') + '"'


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank."""
    if separator == " ":
        yield from ((number, cells) for number, line in enumerate(lines, 1) if (cells := line.split()))
        return
    if separator in ("\t", _WHOLE_LINE):
        lines = _stray_quotes_escaped(iter(lines), separator)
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


def is_value(cell: str) -> bool:
    """A number, a date or a file's name, which neither titles nor prose are made of."""
    return Numbers().is_number(cell) or is_date(cell) or bool(_FILE_NAME.fullmatch(cell))


def guess_separator(head: Sequence[str]) -> tuple[str, list[Row]] | None:
    """The separator that cuts most lines into the same number of cells, and the rows that it gives."""
    lines, fits = [f"{line}\n" for line in head], {}
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        rows = list(_split(lines, separator))
        width, share = _width(rows)
        if separator == " " and 2 * sum(all(map(is_value, cells[:20])) for _, cells in rows) < len(rows):
            continue
        if width > 1 and share > 0.5:
            fits[separator] = share, rows
    # Decimal commas cut rows evenly too, so a comma must do clearly better than a tab or semicolon.
    best = max((share for share, _ in fits.values()), default=0)
    return next(((separator, rows) for separator, (share, rows) in fits.items() if share >= best - 0.25), None)


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _recurs(cells: Sequence[str], others: list[Row]) -> bool:
    """Whether a cell comes again in its column, as a label does and a heading does not."""
    rows = (row for _, row in others if row != cells)
    return any(cell.strip() and cell == other for row in rows for cell, other in zip(cells, row, strict=False))


def _has_known_heading(cells: Sequence[str], others: list[Row]) -> bool:
    known = sum(plain_name(cell) in KNOWN_NAMES for cell in cells)
    return known > 1 or (known == 1 and not _recurs(cells, others))


def _first_row(rows: list[Row]) -> int:
    """Where the table starts, below any title."""
    width = _width(rows)[0]
    fitting = {index: cells for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if len(cells) in (width, width - 1)}
    for index, cells in fitting.items():
        heads_rows = index == 0 or index + 1 < len(rows)
        if heads_rows and _has_known_heading(cells, rows) and (_filled(cells) > 1 or width == 1):
            return index
        if any(map(is_value, cells)) and len(cells) == width == _filled(cells):
            break  # the data has begun
    fullest = max(_filled(cells) for _, cells in rows)
    for index, cells in fitting.items():
        only_values = all(is_value(cell) for cell in cells if cell.strip())
        if len(cells) == width and (_filled(cells) > fullest / 2 or only_values):
            return index
    return 0


def _names_steps(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether a row ends in dates, in years, or in column numbers as pandas writes them."""
    last = [cell.strip() for cell in first[-3:]]
    if len(first) <= 3 or not all(map(is_value, last)):
        return False
    if all(map(is_date, last)):
        return not is_date(second[-1])
    starts = (*range(len(first) - 4, len(first) - 1), *range(1900, 2100))
    return any(last == [str(start), str(start + 1), str(start + 2)] for start in starts)


def _is_header(first: Sequence[str], below: list[Row], notes: Notes) -> bool:
    second = below[0][1] if below else first
    if _has_known_heading(first, below) or _names_steps(first, second):
        return True
    if any(map(is_value, first)) or _recurs(first, below):
        return False
    if any(map(is_value, second)):
        return True
    if any(len(cell.split()) > 4 or len(cell) > 64 or re.fullmatch("[ACGTN]{12,}", cell.upper()) for cell in first):
        return False
    notes.say(f"The first row is taken for column names: {', '.join(first)[:60]!r}.")
    return True


def _is_one_column(head: Sequence[str]) -> bool:
    """Under a lone heading, commas belong to the text, or are decimal marks."""
    heading, *below = [line.strip() for line in head if line.strip()] or [""]
    if not below or not re.fullmatch(r'"?\w+"?', heading):
        return False
    if plain_name(heading) in TEXTS:  # unless it is a title, above the true header
        return "\t" not in below[0] and not KNOWN_NAMES & set(map(plain_name, re.split("[,;|]", below[0])))
    return all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in below)


def _first_lines(file: File) -> list[str]:
    """Whole lines, since a row that is cut short has too few cells."""
    lines: list[str] = []
    size = filled = 0
    for line in file.lines():
        lines.append(line.rstrip("\n"))
        size, filled = size + len(line), filled + (not line.isspace())
        if filled >= _START_ROWS or (size > _START_CHARACTERS and filled > 2):
            break
    return lines


def _delimited(file: File, notes: Notes) -> Table:
    head = _first_lines(file)
    if _is_one_column(head):
        separator = _WHOLE_LINE
    else:
        separator, _ = guess_separator(head) or ("\t" if file.suffix == ".tsv" else ",", None)
    if not (start := list(_split((f"{line}\n" for line in head), separator))):
        raise InputError(f"{file} is empty.")
    top = _first_row(start)
    (top_line, first), below = start[top], start[top + 1 :]
    header = _is_header(first, below, notes)
    if top:
        notes.say(f"Lines above the table were skipped, such as {' '.join(start[0][1]).strip()[:60]!r}.")
    names = [cell.strip() for cell in first] if header else [str(index + 1) for index in range(len(first))]
    if header and len(names) == _width(start[top:])[0] - 1 and all(cells[-1].strip() for _, cells in below):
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

    return Table(file, f"table with {_SEPARATORS.get(separator, 'one column')}", tuple(names), rows, header)


def _objects(file: File) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        first, *others = [line.strip() for line in file.head() if line.strip()] or [""]
        if first.startswith("[") and not (first.endswith("]") and others):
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
            if not value.keys() <= names.keys():
                notes.count(f"Rows with keys that the first {_START_ROWS} lack, read without them")
            cells = list(map(value.get, names))
            mended = [encodable(cell) if isinstance(cell, str) else cell for cell in cells]
            notes.count("Rows with half of a Unicode character, read as ?", mended != cells)
            yield line, mended

    return Table(file, "JSON", tuple(map(encodable, names)), rows)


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
    names: list[str] = next((batch.schema.names for batch in _parquet_batches(file)), [])
    return Table(file, "Parquet", tuple(names), partial(_parquet_rows, file))
