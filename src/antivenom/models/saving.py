"""Saving a loaded model of any family, such that `load` reads it back."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.core.files import read_within, require_writable, write_atomically
from antivenom.models.module_target import ModuleTarget
from antivenom.models.provenance import Provenance

WEIGHTS, CONFIG = "model.safetensors", "config.json"
_LARGEST_COMPANION = 2**28
_COMPANIONS = (CONFIG, "*_config.json", "tokenizer.*", "vocab.*", "merges.txt", "*_tokens*.json")


def companions_in(folder: Path) -> dict[str, bytes]:
    """The files beside the weights that say how to build the model and prepare its input."""
    files = (file for pattern in _COMPANIONS for file in folder.glob(pattern) if file.is_file())
    return {file.name: read_within(file, _LARGEST_COMPANION, "a file beside the weights") for file in files}


def claim_folder(out: Path, but: str = "") -> None:
    """Nothing is ever overwritten, least of all the model that was given."""
    require_writable(out)
    if held := next((file for file in out.iterdir() if not file.name.startswith(".") and file.name != but), None):
        raise InputError(f"{out} is not empty: it holds {held.name}. Choose another --out.")


def distinct_weights(module: nn.Module) -> dict[str, Tensor]:
    """A tied tensor comes once, under its first name."""
    named = {id(tensor): (name, tensor) for name, tensor in reversed(module.state_dict(keep_vars=True).items())}
    return dict(named.values())


def save_weights(module: nn.Module, provenance: Provenance, folder: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in distinct_weights(module).items()}
    write_atomically(folder / WEIGHTS, safetensors.torch.save(tensors, provenance.as_metadata()))


def save_target(target: ModuleTarget, folder: Path) -> None:
    """The weights go last, so that a folder that has them is whole."""
    for name, content in target.companions.items():
        write_atomically(folder / name, content)
    save_weights(target.module, target.provenance, folder)
