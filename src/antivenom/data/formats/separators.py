"""Cutting lines into cells, and finding the mark that does so."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from antivenom.data.files import MAX_LINE_CHARACTERS
from antivenom.data.formats.cells import is_value
from antivenom.data.formats.table import START_ROWS, Row

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
WHOLE_LINE = "\x1f"  # the separator of a table of one column
_QUOTED = re.compile(r' *"(?:[^"]|"")*+"')


def _stray_quotes_escaped(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Tab-separated text is often written without quoting, so a line that is a whole row keeps its quotation marks."""
    start = list(islice(lines, START_ROWS))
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


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank."""
    if separator == " ":
        yield from ((number, cells) for number, line in enumerate(lines, 1) if (cells := line.split()))
        return
    if separator in ("\t", WHOLE_LINE):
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


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(len(rows), 1)


def guess_separator(head: Sequence[str]) -> tuple[str, list[Row]] | None:
    """The separator that cuts most lines into the same number of cells, and the rows that it gives."""
    lines, fits = [f"{line}\n" for line in head], {}
    for separator in SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        rows = list(split_rows(lines, separator))
        width, share = usual_width(rows)
        if separator == " " and 2 * sum(all(map(is_value, cells[:20])) for _, cells in rows) < len(rows):
            continue
        if width > 1 and share > 0.5:
            fits[separator] = share, rows
    # Decimal commas cut rows evenly too, so a comma must do clearly better than a tab or semicolon.
    best = max((share for share, _ in fits.values()), default=0)
    return next(((separator, rows) for separator, (share, rows) in fits.items() if share >= best - 0.25), None)
