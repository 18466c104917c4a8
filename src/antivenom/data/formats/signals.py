"""Series in their fields' own formats: sktime's .ts, and WFDB."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from antivenom.core.choices import Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError, first_line
from antivenom.data.files import File
from antivenom.data.formats.cells import Numbers
from antivenom.data.records import PIECE_STEPS, Notes, Part, Record, Series, label_of


def ts_part(file: File, data: Data, notes: Notes) -> Part:
    """Below a header, a series on each line: channels separated by colons, then the label."""
    tagged = (line.lower().split() for line in file.head() if line.strip().startswith("@"))
    tags = {tag: "".join(values[:1]) for tag, *values in tagged}
    if "@data" not in tags:
        raise InputError(f"{file} is not a .ts file of series: it has no @data line.")
    if tags.get("@timestamps") == "true":
        raise InputError(f"{file} has time stamps. Save it as a long table of id, time, variable and value.")
    labelled, regression = (tags.get(tag) == "true" for tag in ("@classlabel", "@targetlabel"))
    if regression:
        notes.say("Regression targets are not used.")
    numbers = Numbers(["0.5"], data.missing)

    def records() -> Iterator[Record]:
        for number, line in enumerate(map(str.strip, file.lines()), 1):
            if not line or line.startswith(("@", "#", "%")):
                continue
            channels, where = line.split(":"), lambda _, number=number: f"{file}, line {number}"
            answer = channels.pop() if labelled or regression else None
            if not channels:
                raise InputError(f"{file}, line {number}, has no label after a colon, which its header promises.")
            columns = [numbers.read(cells.split(","), where) for cells in channels]
            values = np.full((max(map(len, columns)), len(columns)), np.nan)
            for channel, column in enumerate(columns):
                values[: len(column), channel] = column
            yield Record(Series(values, ()), label_of(answer) if labelled else None)

    return Part(Kind.SERIES, "sktime .ts", records)


def wfdb_part(file: File, data: Data, notes: Notes) -> Part:
    try:
        import wfdb
    except ImportError as error:
        raise InputError(f"Reading {file} needs the wfdb package, which the `bio` extra installs.") from error
    if not file.is_loose:
        raise InputError(f"{file} is a WFDB record inside an archive. Unpack it.")
    # An absolute path, so that wfdb cannot take it for the address of a remote record.
    record = str(file.path.resolve().with_suffix(""))

    def read(reader: Any, **options: Any) -> Any:
        try:
            return reader(record, **options)
        except Exception as error:  # wfdb raises bare Exceptions, among others
            raise InputError(f"Cannot read the WFDB record {file}: {first_line(error)}") from error

    header = read(wfdb.read_header)
    if not header.n_signals:
        raise InputError(f"The WFDB record {file} has no signals.")
    notes.say(f"Sampled at {header.fs:g} Hz, in physical units.")
    length = header.n_frames  # a header may leave it out

    def records() -> Iterator[Record]:
        if file.path.with_suffix(".atr").is_file():
            for symbol, count in Counter(read(wfdb.read_annotations, annotator="atr").symbol).most_common():
                notes.count(f"Annotations {symbol!r}, not used", count)
        for start in range(0, length or 1, PIECE_STEPS):
            stop = min(start + PIECE_STEPS, length) if length else None
            piece = read(wfdb.read_record, layout="uniform", start=start, stop=stop)
            names = tuple(signal.name for signal in piece.metadata.signals)
            distinct = all(names) and len(set(names)) == len(names)
            values = Numbers(missing=data.missing).read(piece.signals.values, lambda _: str(file))
            yield Record(Series(values, names if distinct else ()), continues=start > 0)

    return Part(Kind.SERIES, "WFDB", records)
