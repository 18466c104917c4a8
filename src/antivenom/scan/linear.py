"""Matrix products through oneDNN, and of one row through a kernel.

Torch sends float32 products to MKL, which runs at under half of oneDNN's speed on AMD processors. No public
switch changes that, so this calls the operator that `torch.compile` itself emits for a linear layer.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from antivenom.scan.lanes import WIDTH, load, prefetch, splat, total
from antivenom.scan.launch import apply, as_array, kernel, runs_on_kernels, spread

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Below this many multiplications, oneDNN's set-up costs more than it saves.
_SMALLEST_PRODUCT = 2**19
_AHEAD = 512  # weights


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as `torch.nn.functional.linear`."""
    if x.numel() * weight.shape[0] >= _SMALLEST_PRODUCT and runs_on_kernels(x, weight, bias):
        if x.numel() == weight.shape[1] == x.shape[-1] and weight.is_contiguous() and not torch.is_grad_enabled():
            y = x.new_empty(*x.shape[:-1], len(weight))
            spread(
                _one_row,
                -(-len(weight) // 2),
                weight.numel(),
                as_array(x).ravel(),
                as_array(weight),
                as_array(y).ravel(),
            )
            return y if bias is None else y.add_(bias)
        if _HAS_ONEDNN:
            return apply(_OneDnnLinear, x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


@kernel
def _one_row(first: int, last: int, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> None:
    """A single row waits on memory alone. Two far-apart rows at a time, each fetched ahead, come nearest its limit."""
    for task in range(last - first):
        near, far = 2 * first + task, min(first + last + task, len(weight) - 1)
        near_sum = far_sum = splat(0.0)
        for at in range(0, len(x), WIDTH):
            left = len(x) - at
            prefetch(weight, (near, at + _AHEAD))
            prefetch(weight, (far, at + _AHEAD))
            near_sum += load(weight, (near, at), left) * load(x, (at,), left)
            far_sum += load(weight, (far, at), left) * load(x, (at,), left)
        y[near], y[far] = total(near_sum), total(far_sum)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # With frozen weights, as in every attack, the input need not be kept.
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        dense = weight if weight.T.is_contiguous() else weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, dense, None if bias is None else bias.contiguous(), "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        rows = grad.reshape(-1, len(weight))
        return (
            linear(grad, weight.T) if wants_x else None,
            linear(x.reshape(len(rows), -1).T, rows.T).T if wants_weight else None,
            rows.sum(0) if wants_bias else None,
        )
