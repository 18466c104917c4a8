"""Moving a run's arguments and results between devices."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from antivenom.core.carry import Carry

CPU = torch.device("cpu")


def moved(value: Any, device: torch.device) -> Any:
    """With every tensor inside it on `device`. Gradients pass back through the move."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, Carry):
        return Carry(moved(value.shared(), device))
    if isinstance(value, Mapping):
        return {key: moved(part, device) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return tuple(moved(part, device) for part in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: moved(getattr(value, field.name), device) for field in fields(value)})
    return value
