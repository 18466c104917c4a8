"""A file or folder as one stream of records of one kind."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from antivenom.core.choices import Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.data.files import File, list_files, within_memory
from antivenom.data.folders import placed
from antivenom.data.formats.tables import TABLES
from antivenom.data.labels import LabelFile, is_label_file, label_file_for
from antivenom.data.records import (
    TEST,
    VALIDATION,
    Notes,
    Part,
    Record,
    Series,
    plain_name,
    split_in,
)
from antivenom.data.selection import parts_of

LOG_WINDOW = 20  # lines
_FEW_FILES = 100
_WITHHELD = "-1"


@dataclass(frozen=True)
class Source:
    file: File
    part: Part
    split: str | None
    folder: str | None  # of its class
    labels: LabelFile | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    sources: Sequence[Source]
    notes: Notes
    class_folders: Sequence[str] = ()  # in the order that training code gives them, empty ones too
    withholds_labels: Callable[[], bool] = bool

    @property
    def label_file(self) -> LabelFile | None:
        return next((source.labels for source in self.sources if source.labels), None)

    def records(self) -> Iterator[Record]:
        """The items as the files hold them, long ones in pieces."""
        self.notes.counts.clear()
        return (record for source in self.sources for record in self._records(source))

    def examples(self) -> Iterator[Record]:
        """The same, but with a log's lines gathered into windows."""
        self.notes.counts.clear()
        for source in self.sources:
            records = self._records(source)
            yield from self._windows(records) if source.part.is_log else records

    def held_out(self) -> "Dataset":
        """The test files, else the validation files, else all. Labelled files come before unlabelled ones."""
        declared = [source for source in self.sources if source.split in (TEST, VALIDATION)]
        labelled = (s for s in declared if any(record.label for record in islice(self._records(s), 1)))
        usable = declared if len(declared) > _FEW_FILES else list(labelled) or declared
        for split in (TEST, VALIDATION):
            if 0 < len(sources := [source for source in usable if source.split == split]) < len(self.sources):
                self.notes.say(f"Only the {split} split is used.")
                return replace(self, sources=sources)
        return self

    def _records(self, source: Source) -> Iterator[Record]:
        index, labels = -1, source.labels
        with within_memory(source.file):
            for record in source.part.records():
                index += not record.continues
                label, split = record.label or source.folder, record.split or source.split
                if labels is not None:
                    label = labels.find(index, record.name, source.file.plain)
                    self.notes.count(f"Items that {labels.file.name} gives no label", not (label or record.continues))
                if label == _WITHHELD and _is_test(split, source) and self.withholds_labels():
                    self.notes.say(f"The label {_WITHHELD} in the test split is read as no label.")
                    label = None
                yield Record(record.value, label, record.name, record.continues, split)
        if labels is not None and labels.ordered is not None and len(labels.ordered) != index + 1:
            raise InputError(
                f"{labels.file} has {len(labels.ordered):,} labels, but {source.file} has {index + 1:,} items. "
                "Give a table of ids or file names, and labels."
            )

    def _windows(self, lines: Iterator[Record]) -> Iterator[Record]:
        """A window has the label of its most unusual line."""
        self.notes.say(f"Logs are cut into windows of {LOG_WINDOW} lines.")
        first = True
        while window := list(islice(lines, LOG_WINDOW)):
            labels = {line.label for line in window if line.label is not None}
            label = min(labels, key=lambda name: (is_normal(name), name), default=None)
            yield Record(" ".join(line.value for line in window), label, None, not first, window[0].split)
            first = False


def is_normal(label: str) -> bool:
    return label in ("normal", "0", "false", "benign", "ok", "success", "no", "-")


def open_dataset(data: Data) -> Dataset:
    path, notes = _record_header(Path(data.path)), Notes()
    files, label_sources = _without_label_files(list_files(path), data)
    # The labels are in another file, so no column of the data is taken for them.
    reading = replace(data, labels=label_sources[0].path, label_column=None) if label_sources else data
    if not (parts := parts_of(files, reading, notes)):
        raise InputError(f"{path} is empty, or holds no files of data.")
    kind = next(iter(parts.values())).kind
    if data.kind and data.kind != kind and not (data.kind == Kind.TEXT and kind.is_tokens):
        raise InputError(f"{path} holds {kind}, not {data.kind}.")
    _refuse_idle_options(reading, list(parts.values()))
    if data.columns:
        parts = {file: _with_channels(part, data.columns, file) for file, part in parts.items()}
    if unread := [file for file in files if file not in parts and not _belongs_to_record(file, parts)]:
        more = f" and {len(unread) - 5:,} more" if unread[5:] else ""
        notes.say(f"Not read: {', '.join(file.name for file in unread[:5])}{more}.")
        if kind is Kind.IMAGES and not label_sources and any(file.suffix in TABLES for file in unread):
            notes.say("A table of labels can be passed as --labels.")
    places, folders = placed(list(parts), path)
    sources = [Source(file, part, *places[file]) for file, part in parts.items()]
    if label_files := [LabelFile(file, data, notes) for file in label_sources]:
        sources, folders = [replace(s, labels=label_file_for(s.file, label_files)) for s in sources], []
    if folders:
        notes.say("An item without a label of its own takes the name of its subfolder.")
    sources = [each for source in sources for each in _by_split(source)]
    as_written = Dataset(printable(path.resolve().name), kind, sources, notes, folders)
    return replace(as_written, withholds_labels=cache(partial(_withholds_labels, as_written)))


def _by_split(source: Source) -> list[Source]:
    """So that an audit can leave out the training items of a file that holds several splits."""
    if not source.part.splits or source.labels:
        return [source]
    return [replace(source, part=part, split=split or source.split) for split, part in source.part.splits.items()]


def _withholds_labels(dataset: Dataset) -> bool:
    """Benchmarks write -1 for a test item whose label is secret. Where others have it too, it is a class."""
    counts = dataset.notes.counts.copy()  # of the pass that is under way
    try:
        tested, others = set[str | None](), set[str | None]()
        for source in dataset.sources:
            for record in dataset._records(source):
                (tested if _is_test(record.split, source) else others).add(record.label)
                if _WITHHELD in others:
                    return False
        return bool(others - {None}) or tested <= {_WITHHELD, None}
    finally:
        dataset.notes.counts = counts


def _is_test(split: str | None, source: Source) -> bool:
    return (split or split_in(source.file.plain.stem)) == TEST


def _record_header(path: Path) -> Path:
    """A WFDB record goes by any of its files, or by their stem."""
    if path.suffix.lower() not in (".dat", ".atr", "") or os.path.isdir(path):  # noqa: PTH112 (Path's can raise)
        return path
    header = path.with_suffix(".hea")
    return header if os.path.isfile(header) else path  # noqa: PTH113


def _without_label_files(files: list[File], data: Data) -> tuple[list[File], list[File]]:
    if data.labels:
        given = Path(data.labels)
        given = given if given.exists() or not Path(data.path).is_dir() else Path(data.path) / given
        resolved = given.resolve()
        return [file for file in files if file.path.resolve() != resolved], [File(given, given.name)]
    found = {file: None for file in files if len(files) > 1 and is_label_file(file, data)}
    return [file for file in files if file not in found], list(found)


def _refuse_idle_options(data: Data, parts: list[Part]) -> None:
    roles, kind = {role for part in parts for role in part.columns.values()}, parts[0].kind
    idle = {
        "--column": data.columns and not roles and kind is not Kind.SERIES,
        "--label-column": data.label_column and "label" not in roles,
        "--id-column": data.id_column and "id" not in roles,
        "--time-column": data.time_column and "time" not in roles,
        "--dates": data.dates and "time" not in roles,
        "--step": data.step and "time" not in roles,
        "--rows": data.rows and kind is not Kind.SERIES and parts[0].format != "NumPy",
        "--missing": data.missing and kind is not Kind.SERIES and "event" not in roles,
    }
    if option := next((option for option, is_idle in idle.items() if is_idle), None):
        raise InputError(f"{option} does not apply to {data.path}, which is read as {kind} ({parts[0].format}).")


def _with_channels(part: Part, chosen: Sequence[str], file: File) -> Part:
    """Where there is no table, --column picks channels, by name or by their number from 0."""

    def records() -> Iterator[Record]:
        for record in part.records():
            names = record.value.names
            index = {plain_name(name): channel for channel, name in enumerate(names)}
            if absent := [name for name in chosen if plain_name(name) not in index]:
                raise InputError(f"{file} has no channel {absent[0]!r}. Its channels are: {', '.join(names[:30])}.")
            kept = list(dict.fromkeys(index[plain_name(name)] for name in chosen))
            yield record._replace(value=Series(record.value.values[:, kept], tuple(names[each] for each in kept)))

    return part if part.columns else replace(part, records=records)


def _belongs_to_record(file: File, parts: dict[File, Part]) -> bool:
    return file.suffix in (".dat", ".atr") and File(file.path.with_suffix(".hea"), f"{file.name[:-4]}.hea") in parts
