"""The files at a path, whether loose, gzipped or in a zip archive."""

import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from antivenom.core.errors import InputError, first_line

MAX_FILES = 5_000_000
MAX_LINE_CHARACTERS = 2**28  # the longest human chromosome fits on one
_MAX_EXPANSION, _ALWAYS_EXPANDED = 200, 2**28
_HEAD_CHARACTERS = 2**16
_DAMAGED = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, NotImplementedError)


@dataclass(frozen=True)
class File:
    path: Path  # on disk, or that of its archive
    name: str  # below the path that the user gave, with forward slashes
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}/{self.member[1].filename}"

    @property
    def gzipped(self) -> bool:
        return self.name.lower().endswith((".gz", ".bgz"))

    @cached_property
    def plain(self) -> PurePosixPath:
        """Its name once unpacked."""
        return PurePosixPath(self.name.rpartition(".")[0] if self.gzipped else self.name)

    @cached_property
    def suffix(self) -> str:
        return self.plain.suffix.lower()

    @property
    def is_loose(self) -> bool:
        return self.member is None and not self.gzipped

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with within_memory(self), ExitStack() as stack:
                stream: Any = self.path.open("rb") if self.member is None else self.member[0].open(self.member[1])
                stack.enter_context(stream)
                if self.gzipped:
                    stream = stack.enter_context(gzip.open(stream))
                yield stream if self.is_loose else io.BufferedReader(_Bounded(stream, self))
        except UnicodeError as error:
            raise InputError(f"{self} is not UTF-8 text. Save it as UTF-8.") from error
        except _DAMAGED as error:
            raise InputError(f"Cannot read {self}: {getattr(error, 'strerror', None) or first_line(error)}.") from error

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.open() as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:
            yield text

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            while line := text.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"{self} has a line over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                yield self.checked(line)

    def head(self) -> list[str]:
        """Its first lines, of which the last is cut short only if there are few."""
        with self.text() as text:
            start = self.checked(text.read(_HEAD_CHARACTERS))
        lines = start.split("\n")
        return lines[:-1] if len(start) == _HEAD_CHARACTERS and len(lines) > 1 else lines

    def checked(self, text: str) -> str:
        if "\0" in text:
            raise InputError(f"{self} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
        return text


@contextmanager
def within_memory(file: File) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(f"{file} holds more at once than fits in memory. Cut it into smaller parts.") from error


def _most_unpacked(packed: int) -> int:
    return max(_ALWAYS_EXPANDED, _MAX_EXPANSION * packed)


def _bomb(file: File) -> InputError:
    return InputError(f"{file} unpacks to over {_MAX_EXPANSION} times its size. Unpack it yourself.")


class _Bounded(io.RawIOBase):
    """Unpacked bytes, up to a limit that only a decompression bomb reaches."""

    def __init__(self, stream: Any, file: File) -> None:
        packed = file.path.stat().st_size if file.member is None else file.member[1].compress_size
        self._stream, self._file, self._limit = stream, file, _most_unpacked(packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        if self._stream.tell() > self._limit:
            raise _bomb(self._file)
        return count


def _refuse_gzip_bomb(file: File) -> None:
    """Judged by its start, since parsing all that the limit allows would take minutes. Damage is left to the reader."""
    with suppress(*_DAMAGED), file.path.open("rb") as packed:
        start = gzip.open(io.BytesIO(packed.read(_ALWAYS_EXPANDED // _MAX_EXPANSION)))  # noqa: SIM115
        if start.seek(_ALWAYS_EXPANDED + 1) > _ALWAYS_EXPANDED:
            raise _bomb(file)


def _unpacked_size(member: File, archive: zipfile.ZipFile, info: zipfile.ZipInfo, most: int) -> int:
    with suppress(*_DAMAGED):
        if member.gzipped:
            with archive.open(info) as packed, gzip.open(packed) as stream:
                return stream.seek(most + 1)
    return info.file_size


def list_files(path: Path) -> list[File]:
    """In a fixed order, without hidden files."""
    if os.path.isdir(path):  # noqa: PTH112 (Path's can raise)
        loose = [File(path / name, name) for name in sorted(_names_below(path))]
    else:
        with (file := File(path, path.name)).open():
            loose = [file]
    files = []
    for file in loose:
        if file.gzipped:
            _refuse_gzip_bomb(file)
        if file.suffix == ".zip":
            files += [member for member in members_of(file) if not any(map(is_hidden, member.plain.parts))]
        else:
            files.append(file)
    return files


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "lost+found"))


def _names_below(root: Path) -> Iterator[str]:
    """Links are followed, but not back to a folder that they lie in, which glob and os.walk would do for ever."""
    pending, count = [("", frozenset[tuple[int, int]]())], 0
    while pending:
        prefix, above = pending.pop()
        try:
            status = (root / prefix).stat()
            if (identity := (status.st_dev, status.st_ino)) in above:
                continue
            with os.scandir(root / prefix) as entries:
                for entry in (entry for entry in entries if not is_hidden(entry.name)):
                    if (count := count + 1) > MAX_FILES:
                        raise InputError(f"{root} holds over {MAX_FILES:,} files. Name a part of it.")
                    if entry.is_dir():
                        pending.append((f"{prefix}{entry.name}/", above | {identity}))
                    elif entry.is_file():
                        yield prefix + entry.name
        except OSError as error:
            raise InputError(f"Cannot list the files in {str(root / prefix)[:200]}: {error.strerror}.") from error


def members_of(file: File) -> list[File]:
    with file.open() as stream:
        source = file.path if file.is_loose else io.BytesIO(stream.read())
    try:
        archive = zipfile.ZipFile(source)
    except (*_DAMAGED, ValueError) as error:
        raise InputError(f"The archive {file} is cut off or damaged: {first_line(error)}.") from error
    members, room = [], _most_unpacked(file.path.stat().st_size)
    for info in sorted(archive.infolist(), key=lambda info: info.filename):
        if info.flag_bits & 1:
            raise InputError(f"{file} is encrypted. Unpack it yourself.")
        if info.filename and not info.is_dir():
            members.append(File(file.path, str(file.plain.parent / info.filename.lstrip("/")), (archive, info)))
            if (room := room - _unpacked_size(members[-1], archive, info, room)) < 0:
                raise _bomb(file)
    return members
