"""RMS normalisation in one pass over memory; PyTorch's takes five on the CPU, and a dozen for its gradient."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from antivenom.scan.lanes import WIDTH, load, splat, store, total
from antivenom.scan.launch import apply, as_array, kernel, runs_on_kernels, spread


def rms_norm(x: Tensor, weight: Tensor, eps: float, groups: int = 1) -> Tensor:
    """Normalise each of `groups` equal parts of the last axis, then scale by `weight`."""
    grouped, scales = x.reshape(-1, groups, len(weight) // groups), weight.view(groups, -1)
    normalise = partial(apply, _FusedNorm) if runs_on_kernels(x, weight) else reference_norm
    return normalise(grouped, scales, eps).view(x.shape)


def reference_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


@kernel
def _normalise(
    first: int, last: int, x: np.ndarray, weight: np.ndarray, eps: float, y: np.ndarray, factors: np.ndarray
) -> None:
    _, groups, size = x.shape
    for row in range(first, last):
        for group in range(groups):
            squares = splat(0.0)
            for c in range(0, size, WIDTH):
                value = load(x, (row, group, c), size - c)
                squares += value * value
            factors[row, group, 0] = factor = 1 / np.sqrt(total(squares) / size + eps)
            for c in range(0, size, WIDTH):
                here, left = (row, group, c), size - c
                store(y, here, left, load(x, here, left) * factor * load(weight, (group, c), left))


@kernel
def _input_gradient(
    first: int,
    last: int,
    x: np.ndarray,
    weight: np.ndarray,
    factors: np.ndarray,
    grad_y: np.ndarray,
    grad_x: np.ndarray,
) -> None:
    _, groups, size = x.shape
    for row in range(first, last):
        for group in range(groups):
            factor, overlap = factors[row, group, 0], splat(0.0)
            for c in range(0, size, WIDTH):
                here, left = (row, group, c), size - c
                overlap += load(grad_y, here, left) * load(weight, (group, c), left) * load(x, here, left)
            along_x = total(overlap) * factor * factor / size
            for c in range(0, size, WIDTH):
                here, left = (row, group, c), size - c
                scaled = load(grad_y, here, left) * load(weight, (group, c), left)
                store(grad_x, here, left, (scaled - load(x, here, left) * along_x) * factor)


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        y, factors = x.new_empty(x.shape), x.new_empty(*x.shape[:2], 1)
        spread(_normalise, len(x), x.numel(), as_array(x), as_array(weight), eps, as_array(y), as_array(factors))
        ctx.save_for_backward(x, weight, factors)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> Any:
        x, weight, factors = ctx.saved_tensors
        grad_x = x.new_empty(x.shape)
        spread(_input_gradient, len(x), x.numel(), *map(as_array, (x, weight, factors, grad_y, grad_x)))
        return grad_x, (grad_y * x).mul_(factors).sum(0) if ctx.needs_input_grad[1] else None, None
