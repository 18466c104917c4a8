"""Everything that a stream needs in order to resume."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors
import safetensors.torch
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

    def rows(self, index: Tensor) -> "Carry":
        """The streams at `index`, which may repeat."""
        return Carry({name: tensor[index] for name, tensor in self._tensors.items()})

    def save(self, path: str | Path) -> None:
        tensors = {name: tensor.detach().contiguous() for name, tensor in self.items()}
        _refuse_non_finite(tensors, path)
        write_atomically(Path(path), safetensors.torch.save(tensors, _FORMAT))

    @classmethod
    def load(cls, path: str | Path) -> "Carry":
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata()
                # Cloned, because the tensors are otherwise backed by the file.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read the saved state {path}: {first_line(error)}") from error
        if metadata != _FORMAT:
            raise InputError(f"{path} is not a saved state that this release of antivenom can read.")
        _refuse_non_finite(tensors, path)
        return cls(tensors)


def _refuse_non_finite(tensors: Mapping[str, Tensor], path: str | Path) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"The state for {path} holds NaN or Inf in {name}. Start the stream afresh.")
