"""What enters each linear and convolutional layer of any model, averaged over positions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def layer_inputs(module: nn.Module) -> Iterator[list[Tensor]]:
    """Fills with (batch, features), on the CPU, as this thread runs. A classifier's last is what its head reads."""
    seen: list[Tensor] = []
    owner = threading.get_ident()

    def keep(layer: nn.Module, given: tuple[Any, ...]) -> None:
        if threading.get_ident() == owner:
            x = given[0]
            first = isinstance(layer, nn.Conv2d) and x.shape[1] == layer.in_channels
            seen.append((x.flatten(2).mean(2) if first else x.reshape(len(x), -1, x.shape[-1]).mean(1)).cpu())

    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()
