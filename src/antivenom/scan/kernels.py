"""Fused CPU kernels for the selective scan, forward and backward.

A task is one block of channels in one row, or in one clean and attacked pair of rows. It walks the sequence
in chunks, and within a chunk takes one state index at a time, so its working set stays in the first-level
cache whatever the state size. The backward pass rebuilds each chunk from the state saved at its start.
"""

from typing import NamedTuple

import numpy as np

from antivenom.core.operands import DISTANCE, NORM, STEP_CHANGE, STEP_SIZE
from antivenom.scan.lane_math import LOG2_E, exp2_parts, sigmoid, silu, silu_slope, softplus
from antivenom.scan.lanes import WIDTH, Buffer, Lanes, buffer_at, keep_first, load, prefetch, splat, store, total
from antivenom.scan.launch import inlined, kernel

CHUNK = 20  # so that the eight buffers of the backward pass fit a first-level cache of 48 KiB


class Arrays(NamedTuple):
    """The operands, or their gradients. An absent or unwanted one is empty.

    As gradients, A and D have a partial sum per row. B and C have one per block of their group, laid out in the
    order in which they are written: (blocks, batch, chunks × groups, state, steps of a chunk).
    """

    x: np.ndarray  # (batch, length, channels)
    dt: np.ndarray  # (batch, length, channels)
    A: np.ndarray  # (1 or batch, 1 or state, channels)
    B: np.ndarray  # (1 or blocks, batch, length, groups, state)
    C: np.ndarray  # (1 or blocks, batch, length, groups, state)
    D: np.ndarray  # (1 or batch, channels)
    z: np.ndarray  # (batch, length, channels)


class Block(NamedTuple):
    """Where a task works."""

    row: int
    number: int  # among all blocks of the row
    group: int
    part: int  # among the blocks of the group
    channel: int
    width: int


class Scratch(NamedTuple):
    """One row's values at each step of the current chunk."""

    dt: Buffer
    drive: Buffer  # dt * x
    scale: Buffer  # the decay is scale * (1 + excess)
    excess: Buffer
    h: Buffer  # h[t] enters step t, and h[t + 1] leaves it
    y: Buffer
    norm: Buffer
    step_change: Buffer
    distance: Buffer
    grad_y: Buffer
    grad_drive: Buffer
    grad_dt: Buffer
    grad_exponent: Buffer  # summed over n, where they have one decay


_BUFFER = CHUNK + 1
_SCRATCH = len(Scratch._fields) * _BUFFER
_WORKSPACE = (2 * _SCRATCH + 1) * WIDTH


@inlined
def _scratch(workspace: np.ndarray, side: int) -> Scratch:
    def at(position: int) -> Buffer:
        return buffer_at(workspace, side * _SCRATCH + position * _BUFFER)

    return Scratch(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10), at(11), at(12))


@inlined
def _locate(ops: Arrays, task: int, side: int) -> Block:
    batch, _, channels = ops.x.shape
    groups = ops.B.shape[3]
    group_width = channels // groups
    parts = (group_width + WIDTH - 1) // WIDTH
    row, number = divmod(task, groups * parts)
    group, part = divmod(number, parts)
    channel, width = group * group_width + part * WIDTH, min(WIDTH, group_width - part * WIDTH)
    return Block(row + side * (batch // 2), number, group, part, channel, width)


@inlined
def _prefetch_steps(array: np.ndarray, at: Block, start: int, first: int, last: int) -> None:
    if array.size:
        for t in range(max(start + first, 0), min(start + last, array.shape[1])):
            prefetch(array, (at.row, t, at.channel))


@inlined
def _prefetch_share(ops: Arrays, other: np.ndarray, at: Block, start: int, n: int) -> None:
    """Steps lie a page apart, which defeats the hardware prefetcher. Each state index fetches a share."""
    size = ops.B.shape[4]
    first, last = n * CHUNK // size, (n + 1) * CHUNK // size
    _prefetch_steps(ops.x, at, start, first, last)
    _prefetch_steps(ops.dt, at, start, first, last)
    _prefetch_steps(ops.z, at, start, first, last)
    _prefetch_steps(other, at, start, first, last)


@inlined
def _begin_chunk(ops: Arrays, at: Block, s: Scratch, start: int, steps: int, raw_dt: bool) -> None:
    skip = load(ops.D, (0, at.channel), at.width) if ops.D.size else splat(0.0)
    for t in range(steps):
        here = (at.row, start + t, at.channel)
        x, dt = load(ops.x, here, at.width), load(ops.dt, here, at.width)
        if raw_dt:
            dt = keep_first(softplus(dt), at.width)
        s.dt[t], s.drive[t], s.y[t] = dt, dt * x, skip * x


@inlined
def _decay(ops: Arrays, at: Block, s: Scratch, steps: int, n: int) -> None:
    if n < ops.A.shape[1]:  # Mamba-2 has one decay for all n
        rate = load(ops.A, (0, n, at.channel), at.width) * LOG2_E
        for t in range(steps):
            s.scale[t], s.excess[t] = exp2_parts(s.dt[t] * rate)


@inlined
def _advance(
    ops: Arrays, at: Block, s: Scratch, start: int, steps: int, n: int, h: Lanes, keeps: bool, records: bool
) -> Lanes:
    """Run state index `n` through the chunk from `h`. Callers pass constants, so each gets a loop without tests."""
    s.h[0] = h
    for t in range(steps):
        here = (0, at.row, np.uintp(start + t), at.group, n)
        before, kept = h, h * s.scale[t]
        h = kept + (kept * s.excess[t] + s.drive[t] * ops.B[here])
        s.y[t] += h * ops.C[here]
        if keeps:
            s.h[t + 1] = h
        if records:
            s.norm[t] += h * h
            s.step_change[t] += (h - before) * (h - before)
    return h


@inlined
def _add_distances(attacked: Scratch, clean: Scratch, steps: int) -> None:
    for t in range(steps):
        gap = attacked.h[t + 1] - clean.h[t + 1]
        attacked.distance[t] += gap * gap


@kernel
def forward(
    first: int,
    last: int,
    ops: Arrays,
    raw_dt: bool,
    sides: int,
    state: np.ndarray,  # (batch, state, channels), updated in place
    y: np.ndarray,
    saved: np.ndarray,  # (batch, blocks, chunks, state, WIDTH), or empty
    sums: np.ndarray,  # (blocks, batch, length, 4), or empty
) -> None:
    workspace = np.empty(_WORKSPACE, np.float32)
    length = ops.x.shape[1]
    for task in range(first, last):
        for start in range(0, length, CHUNK):
            steps = min(CHUNK, length - start)
            for side in range(sides):
                at, s = _locate(ops, task, side), _scratch(workspace, side)
                _begin_chunk(ops, at, s, start, steps, raw_dt)
                if sums.size:
                    for t in range(steps):
                        s.norm[t] = s.step_change[t] = s.distance[t] = splat(0.0)
            pair = _locate(ops, task, 0), _locate(ops, task, 1)
            for n in range(state.shape[1]):
                for side in range(sides):
                    at, s = pair[side], _scratch(workspace, side)
                    _prefetch_share(ops, y, at, start + CHUNK, n)
                    h = load(state, (at.row, n, at.channel), at.width)
                    if saved.size:
                        store(saved, (at.row, at.number, start // CHUNK, n, 0), WIDTH, h)
                    _decay(ops, at, s, steps, n)
                    if not sums.size:
                        h = _advance(ops, at, s, start, steps, n, h, False, False)
                    elif sides == 1:
                        h = _advance(ops, at, s, start, steps, n, h, False, True)
                    else:
                        h = _advance(ops, at, s, start, steps, n, h, True, True)
                    store(state, (at.row, n, at.channel), at.width, h)
                if sums.size and sides == 2:
                    _add_distances(_scratch(workspace, 1), _scratch(workspace, 0), steps)
            for side in range(sides):
                at, s = pair[side], _scratch(workspace, side)
                for t in range(steps):
                    here = (at.row, start + t, at.channel)
                    store(y, here, at.width, s.y[t] * silu(load(ops.z, here, at.width)) if ops.z.size else s.y[t])
                    if sums.size:
                        sums[at.number, at.row, start + t, NORM] = total(s.norm[t])
                        sums[at.number, at.row, start + t, STEP_CHANGE] = total(s.step_change[t])
                        sums[at.number, at.row, start + t, DISTANCE] = total(s.distance[t])
                        sums[at.number, at.row, start + t, STEP_SIZE] = total(s.dt[t])


@inlined
def _retreat(
    ops: Arrays,
    grads: Arrays,
    grad_sums: np.ndarray,
    at: Block,
    s: Scratch,
    twin: Scratch,
    attacked_row: int,
    start: int,
    steps: int,
    n: int,
    grad_h: Lanes,
    recorded: bool,
    one_decay: bool,
) -> Lanes:
    """Carry the gradient of state index `n` from the end of the chunk back to its start."""
    rate_index = min(n, ops.A.shape[1] - 1)
    rate, grad_rate = load(ops.A, (0, rate_index, at.channel), at.width), splat(0.0)
    piece = start // CHUNK * ops.B.shape[3] + at.group
    for t in range(steps - 1, -1, -1):
        step = np.uintp(start + t)
        here, partial = (0, at.row, step, at.group, n), (at.part, at.row, piece, n, np.uintp(t))
        h, before, from_change = s.h[t + 1], s.h[t], splat(0.0)
        grad_h += s.grad_y[t] * ops.C[here]
        if recorded:
            from_change = (h - before) * (2 * grad_sums[at.row, step, STEP_CHANGE])
            grad_h += from_change + h * (2 * grad_sums[at.row, step, NORM])
            grad_h += (h - twin.h[t + 1]) * (2 * grad_sums[attacked_row, step, DISTANCE])
        grads.B[partial] = total(grad_h * s.drive[t])
        grads.C[partial] = total(h * s.grad_y[t])
        s.grad_drive[t] += grad_h * ops.B[here]
        kept = grad_h * s.scale[t]
        grad_h = kept + kept * s.excess[t]
        if one_decay:
            s.grad_exponent[t] += grad_h * before
        else:
            s.grad_dt[t] += grad_h * before * rate
            grad_rate += grad_h * before * s.dt[t]
        if recorded:
            grad_h -= from_change
    if one_decay:
        if n + 1 < ops.B.shape[4]:
            return grad_h
        for t in range(steps):
            s.grad_dt[t] += s.grad_exponent[t] * rate
            grad_rate += s.grad_exponent[t] * s.dt[t]
    where = (at.row, rate_index, at.channel)
    store(grads.A, where, at.width, load(grads.A, where, at.width) + grad_rate)
    return grad_h


@inlined
def _finish_gradients(
    ops: Arrays, grads: Arrays, grad_y: np.ndarray, at: Block, s: Scratch, start: int, steps: int, raw_dt: bool
) -> None:
    skip, grad_skip = load(ops.D, (0, at.channel), at.width) if ops.D.size else splat(0.0), splat(0.0)
    for t in range(steps):
        here = (at.row, start + t, at.channel)
        x = load(ops.x, here, at.width)
        grad_skip += s.grad_y[t] * x
        store(grads.x, here, at.width, s.grad_drive[t] * s.dt[t] + s.grad_y[t] * skip)
        grad_dt = s.grad_dt[t] + s.grad_drive[t] * x
        store(grads.dt, here, at.width, grad_dt * sigmoid(load(ops.dt, here, at.width)) if raw_dt else grad_dt)
        if ops.z.size:
            slope = silu_slope(load(ops.z, here, at.width))
            store(grads.z, here, at.width, load(grad_y, here, at.width) * s.y[t] * slope)
    where = (at.row, at.channel)
    store(grads.D, where, at.width, load(grads.D, where, at.width) + grad_skip)


@kernel
def backward(
    first: int,
    last: int,
    ops: Arrays,
    raw_dt: bool,
    sides: int,
    saved: np.ndarray,
    grad_y: np.ndarray,
    grad_state: np.ndarray,  # of the final state on entry, of the initial state on return
    grad_sums: np.ndarray,  # (batch, length, 4), or empty
    grads: Arrays,
) -> None:
    workspace = np.empty(_WORKSPACE, np.float32)
    length = ops.x.shape[1]
    for task in range(first, last):
        pair = _locate(ops, task, 0), _locate(ops, task, 1)
        for chunk in range(saved.shape[2] - 1, -1, -1):
            start = chunk * CHUNK
            steps = min(CHUNK, length - start)
            for side in range(sides):
                at, s = pair[side], _scratch(workspace, side)
                _begin_chunk(ops, at, s, start, steps, raw_dt)
                for t in range(steps):
                    here = (at.row, start + t, at.channel)
                    outer = load(grad_y, here, at.width)
                    s.grad_y[t] = outer * silu(load(ops.z, here, at.width)) if ops.z.size else outer
                    s.grad_drive[t] = s.grad_exponent[t] = splat(0.0)
                    s.grad_dt[t] = splat(grad_sums[at.row, start + t, STEP_SIZE] if grad_sums.size else 0.0)
            for n in range(grad_state.shape[1]):
                for side in range(sides):
                    at, s = pair[side], _scratch(workspace, side)
                    _prefetch_share(ops, grad_y, at, start - CHUNK, n)
                    _prefetch_share(grads, grad_sums[:0], at, start, n)
                    h = load(saved, (at.row, at.number, chunk, n, 0), WIDTH)
                    _decay(ops, at, s, steps, n)
                    _advance(ops, at, s, start, steps, n, h, True, False)
                for side in range(sides):
                    at, s, twin = pair[side], _scratch(workspace, side), _scratch(workspace, sides - 1 - side)
                    where, last_row = (at.row, n, at.channel), pair[sides - 1].row
                    grad_h = load(grad_state, where, at.width)
                    if grad_sums.size:
                        grad_h = _retreat(
                            ops, grads, grad_sums, at, s, twin, last_row, start, steps, n, grad_h, True, False
                        )
                    elif ops.A.shape[1] == 1:
                        grad_h = _retreat(
                            ops, grads, grad_sums, at, s, twin, last_row, start, steps, n, grad_h, False, True
                        )
                    else:
                        grad_h = _retreat(
                            ops, grads, grad_sums, at, s, twin, last_row, start, steps, n, grad_h, False, False
                        )
                    store(grad_state, where, at.width, grad_h)
            for side in range(sides):
                _finish_gradients(ops, grads, grad_y, pair[side], _scratch(workspace, side), start, steps, raw_dt)
