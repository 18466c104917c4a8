"""Which of a folder's files are the data."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from antivenom.core.choices import Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.files import File, within_memory
from antivenom.data.formats.detection import is_foreign, open_part
from antivenom.data.formats.plain import text_part
from antivenom.data.formats.tables import TABLES
from antivenom.data.pictures import IMAGE_SUFFIXES
from antivenom.data.records import Notes, Part, Picture, Record

_FEW_IMAGES = 10
MOST = 0.75  # of a folder's files, for the rest to count as strays
_ABOUT_THE_DATA = re.compile(r"(.*[-_])?readme|licen[sc]e(-[a-z]+)?|notice|sha256sums", re.I)
_SIDECAR = re.compile(r"(dataset_(infos?|dict)|state)\.json|.*\.(fai|gzi|md5|vocab)|thumbs\.db|desktop\.ini", re.I)
_PARSED_LOG = re.compile(r"_(structured|templates)\.csv$")  # as Loghub's parsers write beside a log


def parts_of(files: list[File], data: Data, notes: Notes) -> dict[File, Part]:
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
    usual = [suffix for suffix, count in suffixes.items() if count >= MOST * len(files)]
    for file in files:
        try:
            with within_memory(file):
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
    if count < MOST * len(parts):
        one, another = (next(file for file, part in parts.items() if part.kind is each) for each in (kind, other))
        raise InputError(f"{one} holds {kind}, but {another} holds {other}. Name one of them, or pass --kind.")
    return kind


def _picture(file: File) -> Iterator[Record]:
    yield Record(Picture(file, str(file)))
