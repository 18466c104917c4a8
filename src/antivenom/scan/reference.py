"""The selective scan in plain PyTorch, one step at a time. The kernels are tested against it."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from antivenom.core.operands import Operands, Scanned


def reference_scan(ops: Operands, state: Tensor, record: bool, paired: bool) -> Scanned:
    group_width = ops.x.shape[2] // ops.B.shape[2]
    outputs, sums = [], []
    for x, dt, B, C in zip(*(t.unbind(1) for t in (ops.x, ops.step_sizes, ops.B, ops.C)), strict=True):
        B, C = B.repeat_interleave(group_width, 1), C.repeat_interleave(group_width, 1)
        before, state = state, torch.exp(dt[..., None] * ops.A) * state + (dt * x)[..., None] * B
        outputs.append((state * C).sum(-1))
        if record:
            clean = state.chunk(2)[0].repeat(2, 1, 1) if paired else state
            squares = [h.square().sum((1, 2)) for h in (state, state - before, state - clean)]
            sums.append(torch.stack([*squares, dt.sum(1)], -1))
    y = torch.stack(outputs, 1)
    if ops.D is not None:
        y = y + ops.D * ops.x
    if ops.z is not None:
        y = y * silu(ops.z)
    return Scanned(y, state, torch.stack(sums, 1) if record else None)
