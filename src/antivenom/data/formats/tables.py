"""Opening a table by its suffix, and the formats that name their columns themselves: JSON and Parquet."""

import io
import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from antivenom.core.errors import InputError, first_line
from antivenom.data.files import File
from antivenom.data.formats.delimited import delimited_table
from antivenom.data.formats.table import START_ROWS, Row, Table
from antivenom.data.records import Notes, encodable

DELIMITED, JSON, PARQUET = {".csv", ".tsv", ".psv", ".tab"}, {".jsonl", ".ndjson", ".json"}, {".parquet", ".pq"}
TABLES = DELIMITED | JSON | PARQUET
MAX_JSON_CHARACTERS = 2**28  # a .json file is one value, which cannot be streamed


def open_table(file: File, notes: Notes) -> Table:
    opener = _parquet if file.suffix in PARQUET else _json if file.suffix in JSON else delimited_table
    table = opener(file, notes)
    if not table.start or not table.columns:
        raise InputError(f"{file} has no rows of data.")
    return table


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

    names = dict.fromkeys(name for _, value in islice(objects(), START_ROWS) for name in value)

    def rows() -> Iterator[Row]:
        for line, value in objects():
            if not value.keys() <= names.keys():
                notes.count(f"Rows with keys that the first {START_ROWS} lack, read without them")
            cells = list(map(value.get, names))
            mended = [encodable(cell) if isinstance(cell, str) else cell for cell in cells]
            notes.count("Rows with half of a Unicode character, read as ?", mended != cells)
            yield line, mended

    return Table(file, "JSON", tuple(map(encodable, names)), rows)


def _parquet_batches(file: File) -> Iterator[tuple[list[str], list[list[Any]]]]:
    """The columns' names, and their cells."""
    import pyarrow.parquet

    with file.open() as stream:
        seekable = stream if file.is_loose else io.BytesIO(stream.read())
        try:
            for batch in pyarrow.parquet.ParquetFile(seekable, buffer_size=2**20, pre_buffer=False).iter_batches(256):
                yield batch.schema.names, [column.to_pylist() for column in batch]
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:  # such as a date that Python cannot hold
            raise InputError(f"Cannot read {file} as Parquet: {first_line(error)}") from error


def _parquet_rows(file: File) -> Iterator[Row]:
    return enumerate((cells for _, columns in _parquet_batches(file) for cells in zip(*columns, strict=True)), 1)


def _parquet(file: File, notes: Notes) -> Table:
    names, _ = next(_parquet_batches(file), ([], []))
    return Table(file, "Parquet", tuple(names), partial(_parquet_rows, file))
