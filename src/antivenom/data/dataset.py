"""A file or folder as one stream of records of one kind."""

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
from antivenom.data.formats.detection import is_foreign, open_part
from antivenom.data.labels import LabelFile, is_label_file
from antivenom.data.pictures import IMAGE_SUFFIXES
from antivenom.data.records import TEST, VALIDATION, Notes, Part, Picture, Record, label_of, split_in

LOG_WINDOW = 20  # lines
_FEW_FILES = 100
_ABOUT_THE_DATA = re.compile(r"(.*[-_])?readme|licen[sc]e(-[a-z]+)?|notice|sha256sums", re.I)
_PARSED_LOG = re.compile(r"_(structured|templates)\.csv$")  # as Loghub's parsers write beside a log


@dataclass(frozen=True)
class Source:
    file: File
    part: Part
    split: str | None
    folder: str | None  # of its class


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    sources: Sequence[Source]
    notes: Notes
    label_file: LabelFile | None = None
    class_folders: Sequence[str] = ()  # in the order that training code gives them, empty ones too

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
        for record in source.part.records():
            label = record.label or source.folder
            if self.label_file is not None:
                label = self.label_file.find(record.name, source.file.plain)
            yield Record(record.value, label, record.name, record.continues, record.split or source.split)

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
    path, notes = Path(data.path), Notes()
    if path.suffix.lower() in (".dat", ".atr", "") and not path.is_dir() and path.with_suffix(".hea").is_file():
        path = path.with_suffix(".hea")  # a WFDB record goes by any of its files, or by their stem
    files, label_source = _without_label_file(list_files(path), data)
    if label_source is not None:
        data = replace(data, labels=label_source.path)
    label_file = label_source and LabelFile(label_source, data, notes)
    parts = _parts(files, replace(data, label_column=None) if label_file else data, notes)
    if not parts:
        raise InputError(f"{path} is empty, or holds no files of data.")
    if unread := [file.name for file in files if file not in parts and not _belongs_to_record(file, parts)]:
        notes.say(f"Not read: {', '.join(unread[:5])}" + (f" and {len(unread) - 5:,} more." if unread[5:] else "."))
    sources, folders = _placed(parts, path)
    kind = sources[0].part.kind
    if data.kind and data.kind != kind and not (data.kind == Kind.TEXT and kind.is_tokens):
        raise InputError(f"{path} holds {kind}, not {data.kind}.")
    if folders and not label_file:
        notes.say("An item without a label of its own takes the name of its subfolder.")
    return Dataset(path.resolve().name, kind, sources, notes, label_file, () if label_file else folders)


def _without_label_file(files: list[File], data: Data) -> tuple[list[File], File | None]:
    if data.labels:
        given = Path(data.labels)
        given = given if given.exists() or not Path(data.path).is_dir() else Path(data.path) / given
        return [file for file in files if file.path.resolve() != given.resolve()], File(given, given.name)
    found = [file for file in files if is_label_file(file)] if len(files) > 1 else []
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} both look like labels. Name one's folder, or pass --labels.")
    return [file for file in files if file not in found], next(iter(found), None)


def _parts(files: list[File], data: Data, notes: Notes) -> dict[File, Part]:
    images = [file for file in files if file.suffix in IMAGE_SUFFIXES]
    if images and (data.kind == Kind.IMAGES or (not data.kind and 2 * len(images) >= len(files))):
        return {file: Part(Kind.IMAGES, "image files", partial(_picture, file)) for file in images}
    if len(files) > 1:
        names = {file.name for file in files}
        derived = {file for file in files if _PARSED_LOG.search(file.name) and _PARSED_LOG.sub("", file.name) in names}
        files = [file for file in files if file.suffix == ".hea"] or [
            file
            for file in files
            if not (file in derived or _ABOUT_THE_DATA.fullmatch(file.plain.stem) or is_foreign(file))
        ]
    parts = {file: open_part(file, data, notes) for file in files}
    kinds = Counter(part.kind for part in parts.values()).most_common()
    if len(kinds) < 2:
        return parts
    (kind, count), (other, _) = kinds[:2]
    if count < 0.75 * len(parts) and data.kind not in dict(kinds):
        one, another = (next(file for file, part in parts.items() if part.kind is each) for each in (kind, other))
        raise InputError(f"{one} holds {kind}, but {another} holds {other}. Name one of them, or pass --kind.")
    kind = Kind(data.kind) if data.kind in dict(kinds) else kind
    return {file: part for file, part in parts.items() if part.kind is kind}


def _picture(file: File) -> Iterator[Record]:
    yield Record(Picture(file, str(file)))


def _belongs_to_record(file: File, parts: dict[File, Part]) -> bool:
    return file.suffix in (".dat", ".atr") and File(file.path.with_suffix(".hea"), f"{file.name[:-4]}.hea") in parts


def _placed(parts: dict[File, Part], path: Path) -> tuple[list[Source], list[str]]:
    """Splits and classes, from the folders between `path` and each file."""
    trails = {file: list(file.plain.parts[:-1]) for file in parts}
    in_archive = any(file.member for file in parts)
    while in_archive and len({(*trail, None)[0] for trail in trails.values()}) == 1 and all(trails.values()):
        trails = {file: trail[1:] for file, trail in trails.items()}  # the folder that was zipped
    in_splits = all(trail and trail[0].isalpha() and split_in(trail[0]) for trail in trails.values())
    images = next(iter(parts)).suffix in IMAGE_SUFFIXES
    classes = {file: (*trail[in_splits:], None)[0] for file, trail in trails.items()}
    folders = {folder for folder in classes.values() if folder}
    if images and folders and not in_archive:
        root = path / next(iter(trails.values()))[0] if in_splits else path
        folders |= {sub.name for sub in root.iterdir() if sub.is_dir() and not sub.name.startswith((".", "__MACOSX"))}
    if not images and (len(folders) < 2 or None in classes.values()):
        folders = set()
    sources = []
    for file, part in parts.items():
        by_name = None if images or len(parts) == 1 or folders else split_in(file.plain.stem)
        split = split_in(trails[file][0]) if in_splits else by_name
        sources.append(Source(file, part, split, label_of(classes[file]) if folders else None))
    if not in_splits and 2 * sum(source.split is not None for source in sources) < len(sources):
        sources = [replace(source, split=None) for source in sources]  # one contract may well be about a test
    return sources, [label_of(folder) or folder for folder in sorted(folders)]
