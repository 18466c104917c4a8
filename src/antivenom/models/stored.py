"""A checkpoint's tensors, each read from disk only when asked for, so that a file may be larger than memory."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.models.loading import locate
from antivenom.models.weight_file import WRAPPERS, check_weight_file, unpickle, weight_files

_DEEPEST, _MOST_ENTRIES = 16, 1_000_000
_COPY = re.compile(r"(^|[_\W])(ema|avg|averaged?|swa|shadow|teacher|momentum|best|old|ref|reference|target)($|[_\W])")
_TRAINING_STATE = re.compile(r"optim|opt($|_)|(lr_)?sched|scaler|amp$|callbacks|loops|rng", re.IGNORECASE)
_CONTAINERS = re.compile(r"^((state_dict|model_state_dict|model_state|net|weights|params)\.)+")
Readers = dict[str, Callable[[], Tensor]]


class StoredWeights(Mapping[str, Tensor]):
    """Nested entries are joined with dots. Of several copies of a model, only the main one is kept."""

    def __init__(self, source: str | Path) -> None:
        path, readers = Path(source), Readers()
        for file in [path] if path.is_file() else weight_files(locate(source, weights=True)):
            check_weight_file(file)
            readers |= _safetensors(file) if file.suffix == ".safetensors" else _pickled(file)
        self.name, self.notes = path.resolve().name if path.exists() else str(source), list[str]()
        self._readers = self._main_copy(readers)
        if not self._readers:
            raise InputError(f"{source} holds no tensors.")

    def __getitem__(self, name: str) -> Tensor:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def _main_copy(self, readers: Readers) -> Readers:
        groups: dict[str, Readers] = defaultdict(dict)
        for name, reader in readers.items():
            groups[_plain(name).partition(".")[0]][_plain(name)] = reader
        if sum(map(len, groups.values())) < len(readers):  # two copies, under names that would become one
            return readers
        everything = {name for group in groups.values() for name in group}
        for top, group in list(groups.items()):
            inner = [_plain(name.partition(".")[2]) for name in group]
            others = everything - group.keys()
            tails = others | {_plain(name.partition(".")[2]) for name in others} if _COPY.search(top) else set()
            if 2 * sum(name in tails for name in inner) > len(inner):
                self.notes.append(f"The file holds several copies of the model. The main one is used, not {top!r}.")
            elif _TRAINING_STATE.match(top) and not any("A_log" in name or "A_real" in name for name in group):
                self.notes.append(f"The training state under {top!r} is not examined.")
            else:
                continue
            everything -= groups.pop(top).keys()
        return {name: reader for group in groups.values() for name, reader in group.items()}


def _plain(name: str) -> str:
    return WRAPPERS.sub("", _CONTAINERS.sub("", name))


def _safetensors(file: Path) -> Readers:
    opened = safetensors.safe_open(file, "pt", backend="pread")
    return {name: partial(opened.get_tensor, name) for name in opened.keys()}  # noqa: SIM118


def _pickled(file: Path) -> Readers:
    """The zip format says where each tensor lies. The one before torch 1.6 can only be read whole."""
    found = dict(_tensors_in(unpickle(file, "meta" if zipfile.is_zipfile(file) else "cpu"), file))
    return {
        name: partial(_read_at, file, tensor) if tensor.is_meta else tensor.detach for name, tensor in found.items()
    }


def _tensors_in(content: object, file: Path) -> Iterator[tuple[str, Tensor]]:
    waiting, seen = [((), content)], 0
    while waiting:
        path, value = waiting.pop()
        if (seen := seen + 1) > _MOST_ENTRIES or len(path) > _DEEPEST:
            raise InputError(f"{file} has over {_MOST_ENTRIES:,} entries, or nests them over {_DEEPEST} deep.")
        if isinstance(value, Tensor):
            yield ".".join(path), value
        elif isinstance(value, dict | list | tuple):
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            inner = [
                ((*path, str(key)), each) for key, each in entries if isinstance(each, Tensor | dict | list | tuple)
            ]
            waiting += reversed(inner)  # type: ignore[arg-type]


def _read_at(file: Path, outline: Tensor) -> Tensor:
    offset = getattr(outline.untyped_storage(), "_checkpoint_offset", None)
    if not outline.numel():
        return torch.empty(outline.shape, dtype=outline.dtype)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(outline.shape, outline.stride(), strict=True))
    if offset is None or max(extent, outline.numel() // 1024) * outline.itemsize > file.stat().st_size:
        raise InputError(f"{file} declares a tensor of shape {tuple(outline.shape)} that it does not hold.")
    with file.open("rb") as opened:
        opened.seek(offset + outline.storage_offset() * outline.itemsize)
        opened.readinto(content := bytearray(extent * outline.itemsize))
    return torch.frombuffer(content, dtype=outline.dtype).as_strided(outline.shape, outline.stride())
