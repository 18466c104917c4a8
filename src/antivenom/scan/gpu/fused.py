"""The Triton kernels as a torch operation with a gradient."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from antivenom.core.operands import Operands, Scanned
from antivenom.scan.gpu import kernels
from antivenom.scan.launch import apply

_CHUNK = kernels.CHUNK.value
# In entries of the state. Small tiles fill the GPU at any batch size, and one warp sums without shared memory.
_SMALLEST_TILE, _LARGEST_TILE, _PER_WARP, _MOST_WARPS = 128, 1024, 512, 8
_NARROWEST = 8  # channels, which make one 32-byte sector of x
_PARTIAL_SUMS = 2**25  # values of B's and C's gradients held at once, before the blocks' shares are added up


class _Launch(NamedTuple):
    blocks: int  # of channels, in each row
    programs: int
    arguments: dict[str, Any]  # those that both kernels take

    def __call__(self, kernel: Any, ops: kernels.Arrays, *own: Any) -> None:
        with torch.cuda.device_of(ops.x):  # Triton launches on the current device, wherever the tensors are
            kernel[(self.programs,)](ops, *own, **self.arguments, enable_fp_fusion=True)


def _plan(ops: Operands, paired: bool) -> _Launch:
    (batch, length, channels), (groups, size), sides = ops.x.shape, ops.B.shape[2:], 1 + paired
    depth = 1 << (size - 1).bit_length()
    width = max(1, min(max(_NARROWEST, _SMALLEST_TILE // depth), _LARGEST_TILE // depth))
    blocks = groups * math.ceil(channels // groups / width)
    sizes = {"batch": batch, "length": length, "channels": channels, "groups": groups}
    variant = {"SIZE": size, "ONE_DECAY": ops.A.shape[1] == 1, "RAW_DT": ops.raw_dt, "SIDES": sides}
    tile = {"WIDTH": width, "DEPTH": depth, "num_warps": max(1, min(_MOST_WARPS, sides * width * depth // _PER_WARP))}
    return _Launch(blocks, batch // sides * blocks, sizes | variant | tile)


def triton_scan(ops: Operands, state: Tensor, record: bool, paired: bool) -> Scanned:
    save = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (state, *ops.tensors))
    return Scanned(*apply(_TritonScan, _plan(ops, paired and record), record, save, state, *ops.tensors))


def _dense(tensor: Tensor | None) -> Tensor | None:
    """Also aligned, or Triton would compile another kernel than the one that was checked."""
    if tensor is None or (tensor.is_contiguous() and tensor.data_ptr() % 16 == 0):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


class _TritonScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: _Launch, record: bool, save: bool, state: Tensor, *given: Any) -> Any:
        ops = kernels.Arrays(*map(_dense, given))
        batch, length, _ = ops.x.shape
        y, final = state.new_empty(ops.x.shape), state.new_empty(state.shape)
        saved = state.new_empty(math.ceil(length / _CHUNK), *state.shape) if save else final
        sums = state.new_empty(launch.blocks, batch, length, 4) if record else None
        launch(kernels.forward, ops, _dense(state), final, y, saved, sums, int(save))
        ctx.launch = launch
        ctx.save_for_backward(saved, *ops)
        return y, final, None if sums is None else sums.sum(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor, grad_final: Tensor, grad_sums: Tensor | None) -> Any:
        saved, ops = ctx.saved_tensors[0], kernels.Arrays(*ctx.saved_tensors[1:])
        x, (batch, length, groups, size) = ops.x, ops.B.shape
        grad_state = grad_final.clone(memory_format=torch.contiguous_format)
        history = x.new_empty(min(length, _CHUNK), *grad_state.shape)
        dx, ddt, dz = (None if like is None else x.new_empty(x.shape) for like in (x, ops.dt, ops.z))
        dA, dD = torch.zeros_like(grad_state), None if ops.D is None else x.new_zeros(batch, x.shape[2])
        dB, dC = x.new_empty(2, *ops.B.shape)
        given = saved, history, _dense(grad_y), grad_state, _dense(grad_sums)
        span = _CHUNK * max(1, _PARTIAL_SUMS // (2 * _CHUNK * ctx.launch.blocks * batch * size))
        for first in reversed(range(0, length, span)):
            last = min(first + span, length)
            of_B, of_C = (x.new_empty(ctx.launch.blocks // groups, batch, last - first, groups, size) for _ in "BC")
            ctx.launch(kernels.backward, ops, kernels.Arrays(dx, ddt, dA, of_B, of_C, dD, dz), *given, first, last)
            dB[:, first:last], dC[:, first:last] = of_B.sum(0), of_C.sum(0)
        summed = dA.sum_to_size(ops.A.shape), dB, dC, None if dD is None else dD.sum(0)
        return None, None, None, grad_state, dx, ddt, *summed, dz
