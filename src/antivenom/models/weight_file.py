"""One safetensors or PyTorch file, read without running anything in it."""

import argparse
import os
import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError, first_line
from antivenom.core.files import read_json

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # in the order that transformers prefers
MAX_INDEX_BYTES, _INDEX = 2**26, ".index.json"
_MAX_EXPANSION = 20  # torch does not compress, and weights hardly shrink when someone else does
_ZIP, _LFS_POINTER = b"PK", b"version https://git-lfs"
# Training scripts save their options beside the weights. A Namespace only holds attributes.
_HARMLESS = [argparse.Namespace]
_MAIN_ENTRIES = ("model", "state_dict", "model_state_dict")
WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+")  # from data-parallel training, torch.compile and Lightning


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load, each checked by itself so that a message can name the broken one."""
    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds an adapter. Merge it into the weights and save that, or it would be left out."
        )
    unindexed = (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)
    if not (files := _declared_files(folder) or next(filter(None, unindexed), [])):
        raise InputError(f"{folder} has no weights: expected model.safetensors or pytorch_model.bin.")
    for file in files:
        check_weight_file(file)
    return files


def _declared_files(folder: Path) -> list[Path]:
    """In the order that transformers prefers. Going by pattern instead, a decoy could be inspected in their place."""
    chosen = _entry(folder / "config.json", "transformers_weights") if (folder / "config.json").is_file() else None
    usual = (pattern.replace("*", "") + index for pattern in WEIGHT_FILES for index in ("", _INDEX))
    if not (name := chosen or next((name for name in usual if (folder / name).is_file()), None)):
        return []
    file = _file_in(folder, name, folder / "config.json")
    if not file.name.endswith(_INDEX):
        return [file]
    if not isinstance(shards := _entry(file, "weight_map"), dict) or not shards:
        raise InputError(f"{file} is not an index of shards: it has no weight_map.")
    return [_file_in(folder, name, file) for name in sorted(set(map(str, shards.values())))]


def _entry(file: Path, key: str) -> object:
    entries = read_json(file, MAX_INDEX_BYTES, "a model's JSON")
    return entries.get(key) if isinstance(entries, dict) else None


def _file_in(folder: Path, name: object, named_by: Path) -> Path:
    given = Path(str(name))
    if given.is_absolute() or ".." in given.parts or not os.path.isfile(folder / given):  # noqa: PTH113 (Path's can raise)
        raise InputError(f"{named_by} names the weights file {str(name)[:200]}, which is missing from its folder.")
    return folder / given


def check_weight_file(file: Path) -> None:
    try:
        with file.open("rb") as opened:
            start = opened.read(len(_LFS_POINTER))
        if not start:
            raise InputError(f"The weights file {file} is empty. Copy or download it again.")
        if start == _LFS_POINTER:
            raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
        if file.suffix == ".safetensors":
            safetensors.safe_open(file, "pt", backend="pread")
        elif start.startswith(_ZIP):
            _check_archive(file)
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"The weights file {file} does not fit in the memory that this process may use.") from error
    except Exception as error:  # zipfile, pickle, torch and safetensors each have their own
        raise InputError(
            f"The weights file {file} is truncated or damaged ({first_line(error)}). Copy or download it again."
        ) from error


def _check_archive(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > max(2**28, _MAX_EXPANSION * file.stat().st_size):
            raise InputError(f"{file} unpacks to over {_MAX_EXPANSION} times its size. Save it as safetensors.")
    with torch.serialization.safe_globals([*_HARMLESS]):
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    if unsafe:
        raise InputError(
            f"{file} holds pickled objects ({', '.join(sorted(unsafe))}), and loading them could run code. "
            "Save the weights alone, as safetensors."
        )


def unpickle(file: Path, device: str) -> object:
    try:
        with torch.serialization.safe_globals([*_HARMLESS]):
            return torch.load(file, device, weights_only=True)
    except Exception as error:  # unpickling other kinds of file fails in many ways
        raise InputError(f"{file} is not a PyTorch or safetensors file of plain weights.") from error


def read_weight_file(file: Path) -> dict[str, Tensor]:
    """The tensors by name. Of a training checkpoint these are the model's, not its moving average's."""
    check_weight_file(file)
    is_pickle = file.suffix != ".safetensors"
    content = unpickle(file, "cpu") if is_pickle else safetensors.torch.load_file(file, backend="pread")
    entries = [content.get(entry) for entry in _MAIN_ENTRIES] if isinstance(content, dict) else []
    for weights in (*entries, content):
        if isinstance(weights, dict) and all(isinstance(tensor, Tensor) for tensor in weights.values()):
            return {WRAPPERS.sub("", str(name)): tensor for name, tensor in weights.items()}
    raise InputError(f"{file} holds no weights, at its top level or under {', '.join(_MAIN_ENTRIES)}.")


def load_strictly(module: nn.Module, weights: dict[str, Tensor], source: Path) -> nn.Module:
    expected = module.state_dict()
    refuse_mismatch(
        source,
        missing=expected.keys() - weights.keys(),
        misshapen=[name for name in expected.keys() & weights.keys() if expected[name].shape != weights[name].shape],
        unexpected=weights.keys() - expected.keys(),
        broken=non_finite(weights.items()),
    )
    module.load_state_dict(
        {name: weights[name].to(like.dtype, copy=True) for name, like in expected.items()}, assign=True
    )
    return module


def non_finite(tensors: Iterable[tuple[str, Tensor]]) -> list[str]:
    return [name for name, t in tensors if t.numel() and not all(end.isfinite() for end in t.detach().aminmax())]


def refuse_mismatch(
    source: Path,
    missing: Collection[str],
    misshapen: Collection[str],
    unexpected: Collection[str],
    broken: Collection[str],
) -> None:
    problems = {
        "lacks the tensor": missing,
        "has the wrong shape for": misshapen,
        "has the unexpected tensor": unexpected,
        "holds NaN or Inf in": broken,
    }
    for problem, names in problems.items():
        if names:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(
                f"The checkpoint {source} {problem} {min(names)}{others}. It is damaged, or is of another variant."
            )
