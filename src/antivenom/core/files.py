"""Reading within a limit, and writing that survives a kill."""

import json
import os
import tempfile
import uuid
from pathlib import Path

from antivenom.core.errors import InputError, first_line


def read_within(path: Path, limit: int, what: str) -> bytes:
    """Counted as it is read, since a pipe or a device has no size."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes for {what}.")
    return content


def read_json(path: Path, limit: int, what: str) -> object:
    content = read_within(path, limit, what)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Leave `path` either as it was or complete."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose a writable folder.") from error


def require_writable(folder: Path) -> None:
    """Fail now, and not after the work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another --out.") from error
