"""The files at a path, whether loose, gzipped or in a zip archive."""

import glob
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from antivenom.core.errors import InputError, first_line

MAX_FILES = 5_000_000
MAX_LINE_CHARACTERS = 2**28  # the longest human chromosome fits on one
_MAX_EXPANSION, _ALWAYS_EXPANDED = 200, 2**28
_HEAD_CHARACTERS = 2**16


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

    @property
    def plain(self) -> PurePosixPath:
        """Its name once unpacked."""
        return PurePosixPath(self.name.rpartition(".")[0] if self.gzipped else self.name)

    @property
    def suffix(self) -> str:
        return self.plain.suffix.lower()

    @property
    def is_loose(self) -> bool:
        return self.member is None and not self.gzipped

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                stream: Any = self.path.open("rb") if self.member is None else self.member[0].open(self.member[1])
                stack.enter_context(stream)
                if self.gzipped:
                    stream = stack.enter_context(gzip.open(stream))
                yield stream if self.is_loose else io.BufferedReader(_Bounded(stream, self))
        except UnicodeError as error:
            raise InputError(f"{self} is not UTF-8 text. Save it as UTF-8.") from error
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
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


class _Bounded(io.RawIOBase):
    """Unpacked bytes, up to a limit that only a decompression bomb reaches."""

    def __init__(self, stream: Any, file: File) -> None:
        packed = file.path.stat().st_size if file.member is None else file.member[1].compress_size
        self._stream, self._file, self._limit = stream, file, max(_ALWAYS_EXPANDED, _MAX_EXPANSION * packed)
        self._refuse_beyond(0 if file.member is None else file.member[1].file_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._refuse_beyond(self._stream.tell())
        return count

    def _refuse_beyond(self, size: int) -> None:
        if size > self._limit:
            raise InputError(f"{self._file} unpacks to over {_MAX_EXPANSION} times its size. Unpack it yourself.")


def list_files(path: Path) -> list[File]:
    """In a fixed order, without hidden files."""
    if os.path.isdir(path):  # noqa: PTH112 (Path's can raise)
        # Unlike Path's, this glob follows links and passes over hidden folders.
        names = list(islice(glob.iglob("**/*", root_dir=path, recursive=True), MAX_FILES + 1))  # noqa: PTH207
        if len(names) > MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} files. Name a part of it.")
        loose = [File(path / name, Path(name).as_posix()) for name in sorted(names) if (path / name).is_file()]
    else:
        with (file := File(path, path.name)).open():
            if file.suffix != ".zip":
                return [file]
        loose = [file]
    files = (member for file in loose for member in (members_of(file) if file.suffix == ".zip" else [file]))
    return [file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.plain.parts)]


def members_of(file: File) -> list[File]:
    try:
        archive = zipfile.ZipFile(file.path)
    except (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(f"Cannot read the archive {file}: {first_line(error)}.") from error
    members = sorted((info for info in archive.infolist() if not info.is_dir()), key=lambda info: info.filename)
    if any(info.flag_bits & 1 for info in members):
        raise InputError(f"{file} is encrypted. Unpack it yourself.")
    return [File(file.path, str(file.plain.parent / info.filename.lstrip("/")), (archive, info)) for info in members]
