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
    system, h = ops.system, state.transpose(0, 1)
    A, B, C = (_like(part, ops.x) for part in (system.A, system.B, system.C))
    outputs, sums = [], []
    for start in range(0, ops.x.shape[1], _CHUNK):
        chunk, states = ops.steps(start, start + _CHUNK), [h]
        for step, written in enumerate(torch.einsum("blci,cin->lcbn", chunk.x, B).contiguous().unbind()):
            h = _advance(A, h) + written
            states.append(h := h if chunk.mask is None else h.where(chunk.mask[:, step, None], states[-1]))
        stacked = torch.stack(states)
        outputs.append(torch.einsum("lcbn,con->blco", stacked[1:], C))
        if record:
            now = stacked[1:]
            apart = now - now.chunk(2, 2)[0].repeat(1, 1, 2, 1) if paired else torch.zeros_like(now[..., :1])
            squares = [part.square().sum((1, 3)).T for part in (now, now - stacked[:-1], apart)]
            step_size = system.dt.sum().to(h.dtype).expand_as(squares[0])
            sums.append(torch.stack([*squares, step_size if chunk.mask is None else step_size * chunk.mask], 2))
    y = torch.cat(outputs, 1) + ops.skip(ops.x)
    y = y if ops.mask is None else y.where(ops.mask[..., None, None], 0)
    return Scanned(y, h.transpose(0, 1), torch.cat(sums, 1) if record else None)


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
