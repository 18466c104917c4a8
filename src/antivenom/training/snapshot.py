"""All that a training run needs in order to go on after a kill, in one safetensors file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import safetensors
import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn
from torch.optim import Optimizer

from antivenom.core.errors import InputError, first_line
from antivenom.core.files import write_atomically
from antivenom.core.recipe import Progress
from antivenom.training.ranks import is_first
from antivenom.training.team import from_first


class Record(BaseModel):
    schema_version: Literal[1] = 1
    key: str
    step: int = 0
    kept_step: int = 0
    seconds: float = 0
    recent: list[float] = []  # losses since the last validation
    history: list[Progress] = []


class Snapshot:
    def __init__(self, path: Path | None, key: str) -> None:
        self.path, self.record, self.best = path, Record(key=key), dict[str, Tensor]()

    def save(self, module: nn.Module, optimisers: Sequence[Optimizer]) -> None:
        if self.path is None or not is_first():
            return
        groups = {"now": module.state_dict(), "best": self.best}
        for index, optimiser in enumerate(optimisers):
            groups |= {f"{index}.{place}": state for place, state in optimiser.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": t.cpu().contiguous() for group, named in groups.items() for name, t in named.items()
        }
        write_atomically(self.path, safetensors.torch.save(tensors, {"record": self.record.model_dump_json()}))

    def restore(self, module: nn.Module, optimisers: Sequence[Optimizer]) -> None:
        if (saved := from_first(self._read)) is None:
            return
        record, groups = saved
        self.record, self.best = record, groups.pop("best", {})
        module.load_state_dict(groups.pop("now"))
        for index, optimiser in enumerate(optimisers):
            state = {
                int(group.partition(".")[2]): named for group, named in groups.items() if group.startswith(f"{index}.")
            }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _read(self) -> tuple[Record, dict[str, dict[str, Tensor]]] | None:
        if self.path is None or not self.path.exists():
            return None
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(self.path, "pt", backend="pread") as file:
                record = Record.model_validate_json((file.metadata() or {}).get("record", ""))
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (OSError, safetensors.SafetensorError, ValidationError) as error:
            raise InputError(
                f"Cannot resume from {self.path}: {first_line(error)}. Delete it to start afresh."
            ) from error
        if record.key != self.record.key:
            raise InputError(
                f"{self.path.parent} holds unfinished training on other data or settings. Finish it, or use "
                "another --out."
            )
        return record, groups
