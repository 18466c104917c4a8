"""The recurrence, and the operations around it. Each runs fused where it has kernels, and else in plain PyTorch."""

import functools
from dataclasses import replace

import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.core.operands import FixedOperands, Operands, Scanned
from antivenom.scan.fixed import fixed_scan
from antivenom.scan.fused import fused_scan
from antivenom.scan.gpu import gpu_scan, runs_on_gpu
from antivenom.scan.launch import runs_on_kernels
from antivenom.scan.reference import reference_scan


def scan(
    ops: Operands | FixedOperands, state: Tensor | None = None, *, record: bool = False, paired: bool = False
) -> Scanned:
    """Run the recurrence. With `paired`, the second half of the batch is the attacked twin of the first."""
    if state is None:
        batch, channels, size = ops.state_shape
        state = ops.x.new_zeros(batch, size, channels).mT
    if paired and len(state) % 2:
        raise InputError(f"Clean and attacked rows come in pairs, but the batch has {len(state)} rows.")
    if isinstance(ops, FixedOperands):
        return fixed_scan(ops, state, record, paired)
    ops.check(state)
    if not ops.x.numel():
        return Scanned(ops.x.clone(), state.clone(), ops.x.new_zeros(*ops.x.shape[:2], 4) if record else None)
    if runs_on_gpu(state, *ops.tensors):
        return gpu_scan(ops, state, record, paired)
    backend = fused_scan if runs_on_kernels(state, *ops.tensors) else reference_scan
    return backend(ops, state, record, paired)


def follow(ops: Operands | FixedOperands, state: Tensor, channels: Tensor, places: Tensor) -> Tensor:
    """(batch, length, entries): those entries of the state after each step, as the output of a narrow scan."""
    if isinstance(ops, FixedOperands):
        narrow = ops.system.channels(channels)
        reading = torch.nn.functional.one_hot(places, state.shape[2])[:, None].to(narrow.C)
        system = replace(narrow, C=reading, D=narrow.D[:, :1] * 0)
        return scan(replace(ops, x=ops.x[:, :, channels], system=system), state[:, channels]).y[..., 0]
    # Each entry becomes a channel with a state of one, and its B goes into its x.
    group, size = channels // (state.shape[1] // ops.B.shape[2]), state.shape[2]
    x, dt, B = (
        whole.gather(2, index.expand(*whole.shape[:2], -1))
        for whole, index in ((ops.x, channels), (ops.dt, channels), (ops.B.flatten(2), group * size + places))
    )
    decay, ones = ops.A[channels, places % ops.A.shape[1], None], ops.x.new_ones(*ops.x.shape[:2], 1, 1)
    narrowed = Operands(x * B, dt, decay, ones, ones, raw_dt=ops.raw_dt)
    return scan(narrowed, state[:, channels, places, None]).y


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    initial_state: Tensor | None = None,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """h_t = exp(dt_t A) h_{t-1} + dt_t B_t x_t and y_t = C_t . h_t, differentiable in every argument.

    Args:
        x, dt: (batch, length, channels), with dt after softplus.
        A: (channels, state), or (channels, 1) for Mamba-2's one decay per channel.
        B, C: (batch, length, state), or (batch, length, groups, state).
        initial_state: (batch, channels, state); zero if absent.
        mask: (batch, length). A step where it is false leaves the state alone and outputs zero.

    Returns:
        y and the final state. Half-precision input is computed and returned in float32, as it overflows easily.
    """
    if x.ndim != 3 or B.ndim not in (3, 4):
        raise InputError(
            f"Expected x as (batch, length, channels) and B as (batch, length, state), "
            f"not {tuple(x.shape)} and {tuple(B.shape)}."
        )
    given = [x, dt, A, B, C] if initial_state is None else [x, dt, A, B, C, initial_state]
    dtype = functools.reduce(torch.promote_types, (t.dtype for t in given), torch.float32)
    x, dt, A, B, C, *state = (t.to(dtype) for t in given)
    B, C = (t[:, :, None] if t.ndim == 3 else t for t in (B, C))
    ops = Operands(x, dt, A, B, C)
    if mask is not None:
        if mask.shape != x.shape[:2]:
            raise InputError(f"Expected the mask to have shape {tuple(x.shape[:2])}, not {tuple(mask.shape)}.")
        ops = ops.masked(mask.bool())
    y, final_state, _ = scan(ops, *state)
    return y, final_state
