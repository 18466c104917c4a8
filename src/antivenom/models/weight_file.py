"""One safetensors or PyTorch file, read without running anything in it."""

import pickle
from pathlib import Path

import safetensors
import torch

from antivenom.core.errors import InputError, first_line

_ZIP, _LFS_POINTER = b"PK", b"version https://git-lfs"


def check_weight_file(file: Path) -> None:
    try:
        with file.open("rb") as opened:
            start = opened.read(len(_LFS_POINTER))
        if not start:
            raise InputError(f"The weights file {file} is empty. Copy or download it again.")
        if start == _LFS_POINTER:
            raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
        if file.suffix == ".safetensors":
            safetensors.safe_open(file, "pt")
        elif start.startswith(_ZIP) and (unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file)):
            raise InputError(
                f"{file} holds pickled objects ({', '.join(sorted(unsafe))}), and loading them could run code. "
                "Save the weights alone, as safetensors."
            )
    except (OSError, RuntimeError, pickle.UnpicklingError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The weights file {file} is truncated or damaged ({first_line(error)}). Copy or download it again."
        ) from error
