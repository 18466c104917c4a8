"""A file or folder as one stream of records of one kind."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from antivenom.core.choices import Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.files import File, list_files
from antivenom.data.formats.detection import TABLES, is_foreign, open_part
from antivenom.data.formats.plain import text_part
from antivenom.data.labels import LabelFile, is_label_file, label_file_for
from antivenom.data.pictures import IMAGE_SUFFIXES
from antivenom.data.records import (
    TEST,
    VALIDATION,
    Notes,
    Part,
    Picture,
    Record,
    Series,
    label_of,
    plain_name,
    split_in,
)

LOG_WINDOW = 20  # lines
_FEW_FILES, _FEW_IMAGES = 100, 10
_MOST = 0.75  # of a folder's files, for the rest to count as strays
_ABOUT_THE_DATA = re.compile(r"(.*[-_])?readme|licen[sc]e(-[a-z]+)?|notice|sha256sums", re.I)
_SIDECAR = re.compile(r"(dataset_(infos?|dict)|state)\.json|.*\.(fai|gzi|md5|vocab)|thumbs\.db|desktop\.ini", re.I)
_WRAPPERS = ("data", "dataset", "images", "imgs", "img")  # folders that are not classes
_PARSED_LOG = re.compile(r"_(structured|templates)\.csv$")  # as Loghub's parsers write beside a log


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
        for record in source.part.records():
            index += not record.continues
            label = record.label or source.folder
            if labels is not None:
                label = labels.find(index, record.name, source.file.plain)
                self.notes.count(f"Items that {labels.file.name} gives no label", not (label or record.continues))
            yield Record(record.value, label, record.name, record.continues, record.split or source.split)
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
    if not (parts := _parts(files, reading, notes)):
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
    sources, folders = _placed(parts, path)
    if label_files := [LabelFile(file, data, notes) for file in label_sources]:
        sources, folders = [replace(s, labels=label_file_for(s.file, label_files)) for s in sources], []
    if folders:
        notes.say("An item without a label of its own takes the name of its subfolder.")
    return Dataset(path.resolve().name, kind, sources, notes, folders)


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


def _parts(files: list[File], data: Data, notes: Notes) -> dict[File, Part]:
    if images := _images(files, data):
        return {file: Part(Kind.IMAGES, "image files", partial(_picture, file)) for file in images}
    parts = _opened(_data_files(files) if len(files) > 1 else files, data, notes)
    if len({part.kind for part in parts.values()}) < 2:
        return parts
    kind = _main_kind(parts, data)
    prose = {file.suffix for file, part in parts.items() if part.format == "text"} if kind is Kind.TEXT else set()
    notes.clear()  # of what was said about the files now left out
    return {
        file: open_part(file, data, notes) if part.kind is kind else text_part(file)
        for file, part in parts.items()
        if part.kind is kind or file.suffix in prose  # among documents, one that is all numbers is a document too
    }


def _images(files: list[File], data: Data) -> list[File]:
    """The image files, if they are the data."""
    images = [file for file in files if file.suffix in IMAGE_SUFFIXES]
    if data.kind or not images:
        return images if data.kind == Kind.IMAGES else []
    if 2 * len(images) < len(files):
        return []
    tables = [file for file in files if file.suffix in TABLES and not _SIDECAR.fullmatch(file.plain.name)]
    beside = len(images) <= _FEW_IMAGES and len({file.plain.parent for file in images}) == 1
    if tables and beside and not data.labels:  # they may be plots of the table
        raise InputError(
            f"{data.path} holds both images and {tables[0].name}. Name that file, pass it as --labels, or pass --kind."
        )
    return images


def _data_files(files: list[File]) -> list[File]:
    if headers := [file for file in files if file.suffix == ".hea"]:
        return headers
    names = {file.name for file in files}

    def is_extra(file: File) -> bool:
        parsed = _PARSED_LOG.search(file.name) and _PARSED_LOG.sub("", file.name) in names
        return bool(parsed or _ABOUT_THE_DATA.fullmatch(file.plain.stem) or _SIDECAR.fullmatch(file.plain.name))

    return [file for file in files if not is_extra(file) and not is_foreign(file)]


def _opened(files: list[File], data: Data, notes: Notes) -> dict[File, Part]:
    """A stray that cannot be read, such as a settings file among documents, is left out."""
    suffixes, parts = Counter(file.suffix for file in files), {}
    usual = [suffix for suffix, count in suffixes.items() if count >= _MOST * len(files)]
    for file in files:
        try:
            parts[file] = open_part(file, data, notes)
        except InputError:
            if not usual or file.suffix in usual:
                raise
    return parts


def _main_kind(parts: dict[File, Part], data: Data) -> Kind:
    kinds = Counter(part.kind for part in parts.values())
    if data.kind and Kind(data.kind) in kinds:
        return Kind(data.kind)
    (kind, count), (other, _) = kinds.most_common(2)
    if count < _MOST * len(parts):
        one, another = (next(file for file, part in parts.items() if part.kind is each) for each in (kind, other))
        raise InputError(f"{one} holds {kind}, but {another} holds {other}. Name one of them, or pass --kind.")
    return kind


def _picture(file: File) -> Iterator[Record]:
    yield Record(Picture(file, str(file)))


def _belongs_to_record(file: File, parts: dict[File, Part]) -> bool:
    return file.suffix in (".dat", ".atr") and File(file.path.with_suffix(".hea"), f"{file.name[:-4]}.hea") in parts


def _is_split(folder: str) -> bool:
    return folder.isalpha() and split_in(folder) is not None


def _wrappers(files: Sequence[File]) -> tuple[str, ...]:
    """The folders around all the data: one that was zipped, or one such as data/."""
    trails = {file.plain.parts[:-1] for file in files}
    zipped, depth = any(file.member for file in files), 0
    for level in zip(*trails, strict=False):
        around_splits = all(trail[depth + 1 :] and _is_split(trail[depth + 1]) for trail in trails)
        if len(set(level)) > 1 or _is_split(level[0]) or not (zipped or around_splits or level[0].lower() in _WRAPPERS):
            break
        depth += 1
    return files[0].plain.parts[:depth]


def _placed(parts: dict[File, Part], path: Path) -> tuple[list[Source], list[str]]:
    """Splits and classes, from the folders between `path` and each file."""
    files = list(parts)
    wrappers, images = _wrappers(files), files[0].suffix in IMAGE_SUFFIXES
    trails = {file: file.plain.parts[len(wrappers) : -1] for file in files}
    tops = sorted({trail[0] for trail in trails.values() if trail})
    in_splits = bool(tops) and all(map(_is_split, tops))
    classes = {file: next(iter(trail[in_splits:]), None) for file, trail in trails.items()}
    folders = {folder for folder in classes.values() if folder}
    if images and folders and not any(file.member for file in files):
        root = path.joinpath(*wrappers, *tops[:in_splits])
        folders |= {sub.name for sub in root.iterdir() if sub.is_dir() and not sub.name.startswith((".", "__MACOSX"))}
    if not images and (len(folders) < 2 or sum(map(bool, classes.values())) < _MOST * len(files)):
        folders = set()
    splits = {file: None if images or len(files) == 1 else split_in(file.plain.stem) for file in files}
    if in_splits:
        splits |= {file: split_in(trail[0]) for file, trail in trails.items() if trail}
    elif 2 * sum(map(bool, splits.values())) < len(files):
        splits = dict.fromkeys(files)  # one contract may well be about a test
    sources = [Source(file, parts[file], splits[file], label_of(classes[file]) if folders else None) for file in files]
    return sources, [label_of(folder) or folder for folder in sorted(folders)]
