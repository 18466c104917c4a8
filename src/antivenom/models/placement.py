"""Choosing a device, and putting a module on it."""

from typing import Any

import torch
from torch import nn

from antivenom.core.errors import InputError, first_line
from antivenom.core.moving import CPU


def find_device(name: str | torch.device | None) -> torch.device:
    """With its index, so that it compares equal to the device of a tensor on it."""
    if name is None:
        return CPU
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Cannot use the device {name!r}: torch knows none such. Try cpu, cuda or cuda:1.") from error
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch finds {count} CUDA GPUs" if torch.backends.cuda.is_built() else "this torch is a CPU build"
        raise InputError(f"Cannot use the device {name!r}: {cause}.")
    try:
        (trial := torch.zeros(1, device=device)).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {first_line(error)}") from error
    return trial.device


def place(module: nn.Module, device: torch.device) -> None:
    """Move it, and turn off whatever would make it compute something else there."""
    for layer in module.modules() if device != CPU else ():
        if getattr(layer, "use_kernels", False) and hasattr(layer, "set_use_kernels"):
            layer.set_use_kernels(False)  # type: ignore[operator]  # or transformers fetches GPU code from the hub
        if isinstance(layer, nn.RNNBase):
            layer.dropout = 0
            layer.register_forward_pre_hook(_as_in_training)
    if device.type == "cuda":
        # By default cuDNN rounds to ten bits, which would drown the differences that probes measure.
        torch.backends.cudnn.allow_tf32 = False
    module.to(device)


def _as_in_training(layer: nn.Module, _: Any) -> None:
    """cuDNN's recurrent layers have a gradient in no other mode. Without dropout, the modes give the same output."""
    layer.train()
