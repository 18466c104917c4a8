"""Everything that a stream needs in order to resume."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from antivenom.core.errors import InputError, first_line
from antivenom.core.files import write_atomically

_FORMAT = {"format": "antivenom-carry", "version": "1"}


class Carry(Mapping[str, Tensor]):
    """States, convolution tails, attention keys and values, and position, each with the batch first.

    Reading gives a copy and running never writes, so any number of branches can resume from one Carry.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = dict(tensors)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name].clone()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def shared(self) -> dict[str, Tensor]:
        """Without copies, for code that never writes to a tensor."""
        return dict(self._tensors)

    def split(self, prefix: str) -> tuple["Carry", dict[str, Tensor]]:
        """The rest, and the part that a wrapper keeps under `prefix`."""
        own = {name: tensor for name, tensor in self._tensors.items() if name.startswith(prefix)}
        return Carry({name: tensor for name, tensor in self._tensors.items() if name not in own}), own

    def rows(self, index: Tensor) -> "Carry":
        """The streams at `index`, which may repeat."""
        return Carry({name: tensor[index] for name, tensor in self._tensors.items()})

    def row(self, index: int) -> "Carry":
        """One stream, copied, so that it holds neither the others' memory nor padding to their length."""
        one = {name: tensor[index, None] for name, tensor in self._tensors.items()}
        read = slice(int(one["position"]) if "position" in one else None)
        return Carry({name: (t[:, :, read] if _grows(name) else t).clone() for name, t in one.items()})

    @staticmethod
    def joined(carries: Sequence["Carry"]) -> "Carry":
        """Several streams as one batch."""
        return Carry({name: _joined(name, [carry._tensors[name] for carry in carries]) for name in carries[0]})

    def emptied(self) -> "Carry":
        """As many streams that have read nothing."""
        return Carry({name: (t[:, :, :0] if _grows(name) else t).clone().zero_() for name, t in self._tensors.items()})

    @cached_property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors.values())

    def is_finite(self) -> bool:
        return all(np.isfinite(tensor.numpy(force=True)).all() for tensor in self._tensors.values())

    def save(self, path: str | Path) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.items()}
        _refuse_non_finite(tensors, path)
        write_atomically(Path(path), safetensors.torch.save(tensors, _FORMAT))

    @classmethod
    def load(cls, path: str | Path) -> "Carry":
        try:
            with safetensors.safe_open(path, "pt", backend="pread") as file:
                metadata = file.metadata()
                tensors = file.get_tensors()
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read the saved state {path}: {first_line(error)}") from error
        if metadata != _FORMAT:
            raise InputError(f"{path} is not a saved state that this release of antivenom can read.")
        _refuse_non_finite(tensors, path)
        return cls(tensors)


def holds_attention(carry: Carry | None) -> bool:
    return any(map(_grows, carry or ()))


def _grows(name: str) -> bool:
    return name.startswith("attention.")


def _joined(name: str, parts: list[Tensor]) -> Tensor:
    if _grows(name):
        longest = max(part.shape[2] for part in parts)
        parts = [torch.nn.functional.pad(part, (0, 0, 0, longest - part.shape[2])) for part in parts]
    if all(part.ndim == 3 and not part.is_contiguous() and part.mT.is_contiguous() for part in parts):
        return torch.cat([part.mT for part in parts]).mT  # the kernels' layout
    return torch.cat(parts)


def _refuse_non_finite(tensors: Mapping[str, Tensor], path: str | Path) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"The state for {path} holds NaN or Inf in {name}. Start the stream afresh.")
