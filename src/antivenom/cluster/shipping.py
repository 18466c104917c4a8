"""Files and packages that travel with a job."""

import importlib
import io
import pickle
import site
import sys
import sysconfig
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from antivenom.core.errors import InputError, first_line


@dataclass(frozen=True)
class Shipped:
    """A file or folder that a job reads, as `Path(shipped)`. On a worker that is a copy, which ends with the job."""

    path: str | Path

    def __fspath__(self) -> str:
        return str(self.path)


def source_of(package: str | ModuleType) -> Path:
    """The folder of a top-level package, or the file of a top-level module."""
    name = (package if isinstance(package, str) else package.__name__).partition(".")[0]
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"Cannot send the package {name!r} to the workers: {first_line(error)}.") from error
    if (source := _source(module)) is None:
        raise InputError(f"Cannot send {name!r} to the workers, since it has no source file.")
    return source


def own_packages(classes: Iterable[type]) -> list[str]:
    """The uninstalled packages that define these classes, and whatever was imported from beside them."""
    installed = {
        Path(path) for path in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    }
    sources = {
        name: source
        for name, module in list(sys.modules.items())
        if "." not in name and name != "antivenom" and (source := _source(module)) and source.parent not in installed
    }
    homes = {sources[name].parent for kind in classes if (name := kind.__module__.partition(".")[0]) in sources}
    return [name for name, source in sources.items() if source.parent in homes and source.stem == name]


def _source(module: ModuleType) -> Path | None:
    source = next(iter(getattr(module, "__path__", ())), getattr(module, "__file__", None))
    return None if source is None else Path(source).absolute()


def archived(path: Path) -> memoryview:
    """Links are followed, since what they lead to is not on the worker either."""
    archive = io.BytesIO()
    try:
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(path, path.name, filter=lambda entry: None if entry.name.endswith("/__pycache__") else entry)
    except OSError as error:
        raise InputError(f"Cannot send {error.filename or path} to the workers: {error.strerror}.") from error
    return archive.getbuffer()


def unpacked(archive: bytes, folder: Path) -> Path:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return next(folder.iterdir())


def packed(job: Callable[[], Any]) -> tuple[bytes, list[Path]]:
    """The job with a number in place of each `Shipped` inside it, and the paths that those numbers stand for."""
    from ray import cloudpickle

    paths: dict[Path, int] = {}

    class Packer(cloudpickle.CloudPickler):
        def persistent_id(self, part: object) -> int | None:
            if not isinstance(part, Shipped):
                return None
            path = Path(part).absolute()
            return paths.setdefault(path.resolve() if path.name == ".." else path, len(paths))

    Packer(content := io.BytesIO()).dump(job)
    return content.getvalue(), list(paths)


def opened(job: bytes, copies: Sequence[Path]) -> Callable[[], Any]:
    class Opener(pickle.Unpickler):
        def persistent_load(self, number: int) -> Shipped:
            return Shipped(copies[number])

    return Opener(io.BytesIO(job)).load()


@contextmanager
def importable(sources: Sequence[Path]) -> Iterator[None]:
    """A worker outlives the copies, so it forgets what it imported from them."""
    before, names = list(sys.path), {source.stem for source in sources}

    def forget() -> None:
        for module in [module for module in sys.modules if module.partition(".")[0] in names]:
            del sys.modules[module]

    forget()
    sys.path[:0] = [str(source.parent) for source in sources]
    try:
        yield
    finally:
        sys.path[:] = before
        forget()
