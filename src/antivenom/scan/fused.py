"""The scan kernels as a torch operation with a gradient."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from antivenom.core.operands import Operands, Scanned
from antivenom.scan import kernels
from antivenom.scan.lanes import WIDTH
from antivenom.scan.launch import apply, as_array, spread


def fused_scan(ops: Operands, state: Tensor, record: bool, paired: bool) -> Scanned:
    save = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (state, *ops.tensors))
    y, final, sums = apply(_FusedScan, ops.raw_dt, 2 if paired else 1, record, save, state, *ops.tensors)
    return Scanned(y, final, sums)


def _arrays(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None) -> Any:
    required = map(as_array, (x, dt, A.T[None], B[None], C[None]))
    return kernels.Arrays._make([*required, as_array(None if D is None else D[None], 2), as_array(z)])


def _channels_last(state: Tensor) -> Tensor:
    """A copy for the kernel to update. States are handed out as views of this layout, so it is rarely moved."""
    return state.mT.clone(memory_format=torch.contiguous_format)


def _by_step(partials: Tensor, like: Tensor) -> Tensor:
    return partials.sum(0).unflatten(1, (-1, like.shape[2])).movedim(4, 2).flatten(1, 2)[:, : like.shape[1]]


class _FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw_dt: bool, sides: int, record: bool, save: bool, state: Tensor, *ops: Any) -> Any:
        x, B = ops[0], ops[3]
        (batch, length, channels), (groups, size) = x.shape, B.shape[2:]
        blocks = groups * math.ceil(channels // groups / WIDTH)
        y, state = x.new_empty(x.shape), _channels_last(state)
        saved = x.new_empty(batch, blocks, math.ceil(length / kernels.CHUNK), size, WIDTH) if save else None
        sums = x.new_empty(blocks, batch, length, 4) if record else None
        results = as_array(state), as_array(y), as_array(saved, 5), as_array(sums, 4)
        ctx.launch, ctx.options = (batch // sides * blocks, x.numel() * size), (raw_dt, sides)
        spread(kernels.forward, *ctx.launch, _arrays(*ops), *ctx.options, *results)
        ctx.save_for_backward(saved, *ops)
        ctx.set_materialize_grads(False)
        return y, state.mT, None if sums is None else sums.sum(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor | None, grad_state: Tensor | None, grad_sums: Tensor | None) -> Any:
        saved, *ops = ctx.saved_tensors
        x, _, A, B, _, D, z = ops
        (batch, _, channels), (groups, size) = x.shape, B.shape[2:]
        grad_y = x.new_zeros(x.shape) if grad_y is None else grad_y
        grad_state = x.new_zeros(batch, size, channels) if grad_state is None else _channels_last(grad_state)
        dx, ddt, dz = x.new_empty(x.shape), x.new_empty(x.shape), None if z is None else x.new_empty(x.shape)
        dA, dD = x.new_zeros(batch, *A.T.shape), x.new_zeros(batch, channels)
        dB, dC = x.new_empty(2, saved.shape[1] // groups, batch, saved.shape[2] * groups, size, kernels.CHUNK)
        grads = kernels.Arrays(*map(as_array, (dx, ddt, dA, dB, dC, dD, dz)))
        given = map(as_array, (saved, grad_y, grad_state, grad_sums))
        spread(kernels.backward, *ctx.launch, _arrays(*ops), *ctx.options, *given, grads)
        summed = dA.sum(0).T, _by_step(dB, B), _by_step(dC, B), None if D is None else dD.sum(0)
        return None, None, None, None, grad_state.mT, dx, ddt, *summed, dz
