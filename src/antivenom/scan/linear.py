"""Matrix products through oneDNN.

Torch sends float32 products to MKL, which runs at under half of oneDNN's speed on AMD processors. No public
switch changes that, so this calls the operator that `torch.compile` itself emits for a linear layer.
"""

from typing import Any

import torch
from torch import Tensor

from antivenom.scan.launch import apply, runs_on_kernels

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Below this many multiplications, oneDNN's set-up costs more than it saves.
_SMALLEST_PRODUCT = 2**19


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as `torch.nn.functional.linear`."""
    if _HAS_ONEDNN and x.numel() * len(weight) >= _SMALLEST_PRODUCT and runs_on_kernels(x, weight, bias):
        return apply(_OneDnnLinear, x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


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
