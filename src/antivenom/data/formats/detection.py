"""Choosing a file's reader: by its suffix or, for plain text, by its first lines."""

import re
from collections.abc import Sequence

from antivenom.core.choices import Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.files import File
from antivenom.data.formats import arrays, logs, nucleotides, plain, signals
from antivenom.data.formats.cells import Numbers, is_value
from antivenom.data.formats.headings import KNOWN_NAMES
from antivenom.data.formats.layouts import table_part
from antivenom.data.formats.separators import guess_separator
from antivenom.data.formats.tables import TABLES, open_table
from antivenom.data.pictures import IMAGE_SUFFIXES
from antivenom.data.records import Notes, Part, plain_name

_SAVE_AS = dict.fromkeys((".xlsx", ".xls", ".ods"), "CSV") | dict.fromkeys((".pdf", ".docx", ".doc"), "plain text")
_SAVE_AS |= dict.fromkeys((".h5", ".hdf5", ".mat", ".pkl", ".pt", ".arrow"), "NumPy or Parquet")
_SAVE_AS |= dict.fromkeys((".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".zip"), "a folder, or a single zip or gzip")
_DOCUMENTS = {".md", ".markdown", ".rst", ".tex", ".html", ".htm", ".xml", ".srt", ".vtt", ".yaml", ".yml", ".toml"}
_DOCUMENTS |= {".py", ".js", ".c", ".h", ".cpp", ".java", ".go", ".rs", ".sh", ".sql"}
_LINES_JUDGED = 100


def is_foreign(file: File) -> bool:
    """Whether it is plainly no data of ours, so that a folder can be read without it."""
    if file.suffix in (".txt", ".log", ".npy", ".npz", *TABLES):
        return False
    if file.suffix in _SAVE_AS or file.suffix in IMAGE_SUFFIXES:
        return True
    with file.open() as stream:
        return b"\0" in stream.read(4096)


def open_part(file: File, data: Data, notes: Notes) -> Part:
    suffix = file.suffix
    if suffix in _SAVE_AS:
        raise InputError(f"antivenom does not read {suffix} files such as {file}. Save it as {_SAVE_AS[suffix]}.")
    if suffix in TABLES:
        return table_part(open_table(file, notes), data, notes)
    if suffix in (".npy", ".npz"):
        return (arrays.array_part if suffix == ".npy" else arrays.archive_part)(file, data, notes)
    if suffix == ".hea":
        return signals.wfdb_part(file, data, notes)
    start = [line for line in file.head() if line.strip()][:_LINES_JUDGED]
    if suffix == ".ts" and (data.kind != Kind.TEXT or "@data" in start):
        return signals.ts_part(file, data, notes)
    if suffix in nucleotides.FASTA | nucleotides.FASTQ or _looks_like_reads(start):
        fastq = suffix in nucleotides.FASTQ or (bool(start) and start[0].startswith("@"))
        as_text = data.kind == Kind.TEXT and not _looks_like_reads(start)
        return nucleotides.nucleotide_part(file, fastq, notes, as_text)
    return _plain_part(file, start, data, notes)


def _plain_part(file: File, start: list[str], data: Data, notes: Notes) -> Part:
    kind, named = data.kind, data.columns or data.time_column or data.id_column or data.rows
    as_text = kind == Kind.TEXT or (not kind and file.suffix in _DOCUMENTS)
    if not start or (as_text and not named):
        return plain.text_part(file)
    if kind == Kind.DNA or (not kind and nucleotides.looks_like_dna(start)):
        return plain.lines_part(file, Kind.DNA, lambda line, where: nucleotides.as_dna(line, where, notes))
    if kind != Kind.SERIES and not named and plain.looks_like_events(start) and (kind or not _is_grid(start)):
        if not kind:
            notes.say("Lines of whole numbers are taken for events. If they are readings, pass --kind series.")
        return plain.lines_part(file, Kind.EVENTS, plain.event_list)
    if named or kind == Kind.SERIES or _looks_like_table(start):
        return table_part(open_table(file, notes), data, notes)
    if file.suffix == ".log" or logs.looks_like_log(start):
        return logs.log_part(file, start, notes)
    return plain.lines_part(file, Kind.EVENTS, plain.event_list) if kind == Kind.EVENTS else plain.text_part(file)


def _looks_like_reads(start: Sequence[str]) -> bool:
    return len(start) > 1 and start[0].startswith((">", "@")) and nucleotides.looks_like_dna(start[1:2])


def _is_grid(start: Sequence[str]) -> bool:
    """Events come in ragged lines, and seldom with tabs."""
    return "\t" in start[0] and len({line.count("\t") for line in start}) == 1


def _looks_like_table(start: Sequence[str]) -> bool:
    """Prose has commas too, so a table needs columns of numbers or a familiar heading."""
    if (guess := guess_separator(start)) is None:
        return len(start) > 1 and all(map(Numbers().is_number, start[1:]))
    separator, rows = guess[0], [cells[:50] for _, cells in guess[1]]
    longest = None if separator == "\t" else 2  # words in a cell
    lower = rows[len(rows) // 2 :]  # below any title and header
    return any(map(_is_heading, rows[:5])) or sum(_is_data(cells, longest) for cells in lower) >= 0.8 * len(lower)


def _is_heading(cells: Sequence[str]) -> bool:
    names = len(cells) > 1 and all(re.fullmatch(r"[\w()%/-]*(\.\w+)?", cell.strip()) for cell in cells)
    return names and any(plain_name(cell) in KNOWN_NAMES for cell in cells)


def _is_data(cells: Sequence[str], most_words: int | None) -> bool:
    numbers = Numbers()
    words = [cell for cell in cells if not (is_value(cell) or numbers.is_gap(cell))]
    phrases = most_words is not None and any(len(cell.split()) > most_words for cell in words)
    return any(map(is_value, cells)) and 2 * len(words) <= len(cells) and not phrases
