"""The time-invariant scan, as a recurrence and as a convolution.

The selective kernels take real, diagonal decays. These systems have complex poles, and S4's and the LMU's cannot be
diagonalised stably, so they run as matrix products.
"""

import torch
from torch import Tensor

from antivenom.core.operands import FixedOperands, Scanned

_CHUNK = 64  # a power of two


def fixed_scan(ops: FixedOperands, state: Tensor, record: bool, paired: bool) -> Scanned:
    mask = ops.mask
    # Steps skipped before a stream has begun are the same as zeros.
    unmasked = mask is None or bool((mask[:, 1:] >= mask[:, :-1]).all() and not state[~mask[:, 0]].any())
    if record or not unmasked or ops.x.shape[3] > 1 or ops.x.shape[1] < _CHUNK // 4:
        return recurrence(ops, state, record, paired)
    return convolution(ops, state)


def _advance(A: Tensor, states: Tensor) -> Tensor:
    """A h, for states of shape (channels, count, state)."""
    if not A.is_complex():
        return states @ A.mT
    return torch.view_as_real(torch.view_as_complex(states.contiguous().unflatten(2, (-1, 2))) * A[:, None]).flatten(2)


def _like(A: Tensor, x: Tensor) -> Tensor:
    return A.to(x.dtype.to_complex() if A.is_complex() else x.dtype)


def recurrence(ops: FixedOperands, state: Tensor, record: bool, paired: bool) -> Scanned:
    """One step at a time. This is also the reference for the convolution."""
    system, h = ops.system, state.transpose(0, 1).contiguous()
    A, B, C = (_like(part, ops.x) for part in (system.A, system.B, system.C))
    outputs, sums = [], []
    for step, x in enumerate(ops.x.permute(1, 2, 0, 3).contiguous().unbind()):
        before, h = h, torch.addcmul(_advance(A, h), x, B) if B.shape[1] == 1 else torch.baddbmm(_advance(A, h), x, B)
        if ops.mask is not None:
            h = h.where(ops.mask[:, step, None], before)
        outputs.append(C @ h.mT)
        if record:
            parts = (h, h - before, h - h.chunk(2, 1)[0].repeat(1, 2, 1)) if paired else (h, h - before)
            sums.append(torch.stack([part.square().sum(0).sum(1) for part in parts], 1))
    y = torch.stack(outputs).permute(3, 0, 1, 2) + ops.skip(ops.x)
    real = y.new_ones(y.shape[:2], dtype=torch.bool) if ops.mask is None else ops.mask
    y = y if ops.mask is None else y.where(real[..., None, None], 0)
    if not record:
        return Scanned(y, h.transpose(0, 1), None)
    squares = torch.nn.functional.pad(torch.stack(sums, 1), (0, int(not paired)))
    return Scanned(y, h.transpose(0, 1), torch.cat([squares, (system.dt.sum() * real).to(y.dtype)[..., None]], 2))


def convolution(ops: FixedOperands, state: Tensor) -> Scanned:
    """For one input to each channel. Within a chunk it is a Toeplitz product; between chunks the state is carried."""
    system, x = ops.system, ops.x[..., 0].permute(2, 0, 1)
    (channels, batch, length), outputs = x.shape, system.C.shape[1]
    # By doubling: A^k B and C A^k for k below the chunk's length, and A to each power of two up to it.
    written, read, powers = system.B, _advance(_transposed(system.A), system.C), [system.A]
    while written.shape[1] < _CHUNK:
        written = torch.cat([written, _advance(powers[-1], written)], 1)
        read = torch.cat([read, _advance(_transposed(powers[-1]), read)], 1)
        powers.append(powers[-1].square() if system.A.is_complex() else powers[-1] @ powers[-1])
    kernel = torch.cat([system.C @ system.B.mT + system.D, system.C @ written[:, 1:].mT], 2).to(x.dtype)
    # Row s of the Toeplitz matrix is the kernel delayed by s steps.
    toeplitz = torch.nn.functional.pad(kernel, (_CHUNK - 1, 0)).unfold(2, _CHUNK, 1).flip(2).permute(0, 2, 3, 1)
    written, read = written.flip(1).to(x.dtype), read.to(x.dtype)
    h, pieces = state.transpose(0, 1), []
    for chunk in x.contiguous().split(_CHUNK, 2):
        size = chunk.shape[2]
        pieces.append(torch.baddbmm(h @ read[:, : size * outputs].mT, chunk, toeplitz[:, :size, :size].flatten(2)))
        for power in (power for bit, power in enumerate(powers) if size >> bit & 1):
            h = _advance(_like(power, x), h)
        h = torch.baddbmm(h, chunk, written[:, -size:])
    y = torch.cat(pieces, 2).view(channels, batch, length, outputs).permute(1, 2, 0, 3)
    return Scanned(y, h.transpose(0, 1), None)


def _transposed(A: Tensor) -> Tensor:
    return A.conj() if A.is_complex() else A.mT
