"""CSV and its kin as people save them: below a title, with or without a header, above a row of totals."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from antivenom.core.errors import InputError
from antivenom.data.files import File
from antivenom.data.formats.cells import is_date, is_value
from antivenom.data.formats.headings import KNOWN_NAMES, TEXTS
from antivenom.data.formats.separators import SEPARATORS, WHOLE_LINE, guess_separator, split_rows, usual_width
from antivenom.data.formats.table import START_ROWS, Row, Table
from antivenom.data.records import Notes, plain_name

MAX_COLUMNS = 2**20
_START_CHARACTERS, _TITLE_ROWS = 2**20, 20
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "average", "mean", "summe", "gesamt"}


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
    width = usual_width(rows)[0]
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
        if max(map(line.count, "\t;,|")) >= MAX_COLUMNS:
            raise InputError(f"{file} has over {MAX_COLUMNS:,} columns. Save it as NumPy.")
        lines.append(line.rstrip("\n"))
        size, filled = size + len(line), filled + (not line.isspace())
        if filled >= START_ROWS or (size > _START_CHARACTERS and filled > 2):
            break
    return lines


def _without_totals(rows: Iterator[Row], notes: Notes) -> Iterator[Row]:
    """A row of totals is among the last, holds only figures, and has a name that no other row has."""
    held: list[Row] = []
    names = set[str]()
    for row in rows:
        name = (row[1][0] or next(filter(None, row[1])))[:40].strip(" :").casefold()
        if name in _TOTALS:
            is_new = name not in names
            names.add(name)
            if is_new and _only_figures(row[1]):
                held.append(row)
                continue
        if held:
            yield from held
            held.clear()
        yield row
    for _, cells in held:
        notes.say(f"A last row named {next(filter(None, cells)).strip()[:40]!r} is taken for totals, and skipped.")


def _only_figures(cells: Sequence[str]) -> bool:
    figures = [cell for cell in cells if cell][1:]
    return len(cells) > 1 and all(cell.startswith(("=", "#")) or not re.search(r"[^\W\d]{2}", cell) for cell in figures)


def delimited_table(file: File, notes: Notes) -> Table:
    head = _first_lines(file)
    if _is_one_column(head):
        separator = WHOLE_LINE
    else:
        separator, _ = guess_separator(head) or ("\t" if file.suffix == ".tsv" else ",", None)
    if not (start := list(split_rows((f"{line}\n" for line in head), separator))):
        raise InputError(f"{file} is empty.")
    start = [start[0], *_without_totals(iter(start[1:]), Notes())]
    top = _first_row(start)
    (top_line, first), below = start[top], start[top + 1 :]
    header = _is_header(first, below, notes)
    if top:
        notes.say(f"Lines above the table were skipped, such as {' '.join(start[0][1]).strip()[:60]!r}.")
    names = [cell.strip() for cell in first] if header else [str(index + 1) for index in range(len(first))]
    if header and len(names) == usual_width(start[top:])[0] - 1 and all(cells[-1].strip() for _, cells in below):
        names = ["", *names]  # R writes no heading for row names

    def rows() -> Iterator[Row]:
        try:
            below_title = (line if number >= top_line else "\n" for number, line in enumerate(file.lines(), 1))
            below_header = islice(split_rows(below_title, separator, strict=True), header, None)
            for line, cells in _without_totals(below_header, notes):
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

    return Table(file, f"table with {SEPARATORS.get(separator, 'one column')}", tuple(names), rows, header)
