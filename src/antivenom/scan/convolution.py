"""The depthwise causal convolution and SiLU that come before each scan, resumable from a tail."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from antivenom.scan import lane_math
from antivenom.scan.lanes import WIDTH, Lanes, load, splat, store
from antivenom.scan.launch import apply, as_array, inlined, kernel, runs_on_kernels, spread

_STEPS_PER_TASK = 32


def causal_convolution(
    x: Tensor, tail: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The activated output and the next tail. Masked steps are skipped, as if they were not there.

    x: (batch, length, channels); tail: (batch, taps - 1, channels); weight: (channels, taps).
    """
    length, kept = x.shape[1], tail.shape[1]
    if mask is not None:
        # Move the real steps to the front, next to the tail.
        order = mask.sort(dim=1, descending=True, stable=True).indices[..., None]
        packed = x.take_along_dim(order, 1).where(mask[..., None].take_along_dim(order, 1), 0)
        output, _ = causal_convolution(packed, tail, weight, bias)
        last_real = mask.sum(1)[:, None, None] + torch.arange(kept, device=x.device)[:, None]
        return output.take_along_dim(order.argsort(1), 1), torch.cat([tail, packed], 1).take_along_dim(last_real, 1)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if runs_on_kernels(x, tail, weight, bias):
        output = apply(_FusedConvolution, x, tail, weight, bias)
    else:
        output = reference_convolution(x, tail, weight, bias)
    return output, torch.cat([tail[:, length:], x[:, max(length - kept, 0) :]], 1)


def reference_convolution(x: Tensor, tail: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    history = torch.cat([tail, x], 1).mT
    return torch.nn.functional.silu(torch.conv1d(history, weight[:, None], bias, groups=len(weight)).mT)


@inlined
def _input_at(x: np.ndarray, tail: np.ndarray, row: int, t: int, channel: int, width: int) -> Lanes:
    return load(x, (row, t, channel), width) if t >= 0 else load(tail, (row, tail.shape[1] + t, channel), width)


@kernel
def _convolve(
    first: int,
    last: int,
    x: np.ndarray,
    tail: np.ndarray,
    filters: np.ndarray,  # (taps + 1, channels): the weights, then the bias
    grad_output: np.ndarray,  # if given, the result is the gradient before the activation
    result: np.ndarray,
    grad_filters: np.ndarray,  # (tasks, taps + 1, channels), or empty
) -> None:
    _, length, channels = x.shape
    taps = len(filters) - 1
    for task in range(first, last):
        row, piece = divmod(task, (length + _STEPS_PER_TASK - 1) // _STEPS_PER_TASK)
        for t in range(piece * _STEPS_PER_TASK, min((piece + 1) * _STEPS_PER_TASK, length)):
            for c in range(0, channels, WIDTH):
                width = min(WIDTH, channels - c)
                value = load(filters, (taps, c), width)
                for k in range(taps):
                    value += load(filters, (k, c), width) * _input_at(x, tail, row, t + k + 1 - taps, c, width)
                if grad_output.size:
                    value = load(grad_output, (row, t, c), width) * lane_math.silu_slope(value)
                else:
                    value = lane_math.silu(value)
                store(result, (row, t, c), width, value)
                if grad_filters.size:
                    for k in range(taps + 1):
                        seen = _input_at(x, tail, row, t + k + 1 - taps, c, width) if k < taps else splat(1.0)
                        where = (task, k, c)
                        store(grad_filters, where, width, load(grad_filters, where, width) + value * seen)


@kernel
def _spread_gradient(
    first: int, last: int, grad: np.ndarray, filters: np.ndarray, grad_x: np.ndarray, grad_tail: np.ndarray
) -> None:
    _, length, channels = grad.shape
    kept = grad_tail.shape[1]
    for task in range(first, last):
        row, place = divmod(task, kept + length)  # place counts from the start of the tail
        for c in range(0, channels, WIDTH):
            width, value = min(WIDTH, channels - c), splat(0.0)
            for k in range(max(0, place + 1 - length), min(kept, place) + 1):
                value += load(filters, (k, c), width) * load(grad, (row, place - k, c), width)
            if place < kept:
                store(grad_tail, (row, place, c), width, value)
            else:
                store(grad_x, (row, place - kept, c), width, value)


def _convolution_tasks(x: Tensor) -> int:
    return len(x) * math.ceil(x.shape[1] / _STEPS_PER_TASK)


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, tail: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        filters, output = torch.cat([weight.T, bias[None]]), x.new_empty(x.shape)
        arrays = map(as_array, (x, tail, filters, None, output, None))
        spread(_convolve, _convolution_tasks(x), x.numel(), *arrays)
        ctx.save_for_backward(x, tail, filters)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        x, tail, filters = ctx.saved_tensors
        tasks = _convolution_tasks(x)
        inner, grad_x, grad_tail = x.new_empty(x.shape), x.new_empty(x.shape), x.new_empty(tail.shape)
        partials = x.new_zeros(tasks, *filters.shape) if any(ctx.needs_input_grad[2:]) else None
        spread(_convolve, tasks, x.numel(), *map(as_array, (x, tail, filters, grad_output, inner, partials)))
        places = len(x) * (tail.shape[1] + x.shape[1])
        spread(_spread_gradient, places, x.numel(), *map(as_array, (inner, filters, grad_x, grad_tail)))
        if partials is None:
            return grad_x, grad_tail, None, None
        grad_filters = partials.sum(0)
        return grad_x, grad_tail, grad_filters[:-1].T, grad_filters[-1]
