"""Triton kernels for the selective scan, forward and backward, for Mamba-1 and Mamba-2 alike.

A program holds a tile of the state in registers and walks the sequence. Every value has the axes (side, channel,
state index), where the sides are one row, or a clean row and its attacked twin. Programs write apart and use no
atomics, so results repeat. Sizes that vary between calls are not specialised on, so the binary that passed the
self-check is the one that runs.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from antivenom.core import operands

CHUNK = tl.constexpr(32)  # steps between saved states
_NORM, _STEP_CHANGE = tl.constexpr(operands.NORM), tl.constexpr(operands.STEP_CHANGE)
_DISTANCE, _STEP_SIZE = tl.constexpr(operands.DISTANCE), tl.constexpr(operands.STEP_SIZE)
_LN_2 = tl.constexpr(math.log(2))
_SUMS = tl.constexpr(4)
_STAGES = tl.constexpr(4)  # a step takes less time than a load, so the loads of later steps are started early
_UNSPECIALISED = ("batch", "length", "channels", "groups", "saves", "first", "last")


class Arrays(NamedTuple):
    """The operands, contiguous, or their gradients.

    As gradients, A and D have a partial sum per row, and B and C one per block of their group, over a span of steps.
    """

    x: Any  # (batch, length, channels)
    dt: Any  # (batch, length, channels)
    A: Any  # (channels, 1 or state), or (batch, channels, state)
    B: Any  # (batch, length, groups, state), or (blocks, batch, span, groups, state)
    C: Any  # as B
    D: Any  # (channels,), or (batch, channels); may be None
    z: Any  # (batch, length, channels); may be None


class Tile(NamedTuple):
    """Where a program works."""

    side: tl.tensor
    row: tl.tensor
    number: tl.tensor  # among all blocks of the row
    group: tl.tensor
    part: tl.tensor  # among the blocks of the group
    channel: tl.tensor
    n: tl.tensor
    has_channel: tl.tensor
    has_n: tl.tensor
    entries: tl.tensor  # offsets into a (batch, channels, state) array


@triton.jit
def _locate(
    batch: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    SIZE: tl.constexpr,
    SIDES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> Tile:
    group_width = channels // groups
    parts = tl.cdiv(group_width, WIDTH)
    number = tl.program_id(0) % (groups * parts)
    group, part = number // parts, number % parts
    side = tl.arange(0, SIDES)[:, None, None]
    row = (tl.program_id(0) // (groups * parts) + side * (batch // 2)).to(tl.int64)  # and so is every offset
    within, n = part * WIDTH + tl.arange(0, WIDTH)[None, :, None], tl.arange(0, DEPTH)[None, None, :]
    channel = group * group_width + within
    entries = (row * channels + channel) * SIZE + n
    return Tile(side, row, number, group, part, channel, n, within < group_width, n < SIZE, entries)


@triton.jit
def _rates(A: tl.tensor, at: Tile, SIZE: tl.constexpr, ONE_DECAY: tl.constexpr) -> tl.tensor:
    """A in base two. Mamba-2's keeps a last axis of one, and so takes one exponential for each channel."""
    if ONE_DECAY:
        rates = tl.load(A + at.channel, at.has_channel, 0.0)
    else:
        rates = tl.load(A + at.channel * SIZE + at.n, at.has_channel & at.has_n, 0.0)
    return rates * (1 / _LN_2)


@triton.jit
def _offsets(
    at: tl.tensor, t: tl.tensor, length: tl.int32, channels: tl.int32, groups: tl.int32, SIZE: tl.constexpr
) -> tl.tuple:
    """Of step t, in the arrays that are shaped like x and like B."""
    step = at.row * length + t
    return step * channels + at.channel, (step * groups + at.group) * SIZE + at.n


@triton.jit
def _softplus(value: tl.tensor) -> tl.tensor:
    """With log(1 + e) as the series of 2 atanh(e / (2 + e)), since forming 1 + e would round small steps away."""
    e = tl.exp(-tl.abs(value))
    s = e / (2.0 + e)
    q = s * s
    series = ((((q * (2 / 13) + 2 / 11) * q + 2 / 9) * q + 2 / 7) * q + 2 / 5) * q + 2 / 3
    return tl.maximum(value, 0.0) + (series * q + 2.0) * s


@triton.jit
def _step_size(given: tl.tensor, at: Tile, RAW_DT: tl.constexpr) -> tl.tensor:
    return tl.where(at.has_channel, _softplus(given), 0.0) if RAW_DT else given


@triton.jit
def _decayed(h: tl.tensor, power: tl.tensor, added: tl.tensor) -> tl.tensor:
    """2**power h + added. A slow decay is applied as its excess over one, or its rounding would compound."""
    excess = ((power * (_LN_2 * _LN_2 * _LN_2 / 6) + _LN_2 * _LN_2 / 2) * power + _LN_2) * power
    return tl.where(tl.abs(power) < 1 / 32, h + (h * excess + added), h * tl.exp2(power) + added)


@triton.jit
def _advance(
    h: tl.tensor, ops: Arrays, at: Tile, rates: tl.tensor, like_x: tl.tensor, like_B: tl.tensor, RAW_DT: tl.constexpr
) -> tl.tuple:
    x = tl.load(ops.x + like_x, at.has_channel, 0.0)
    dt = _step_size(tl.load(ops.dt + like_x, at.has_channel, 0.0), at, RAW_DT)
    return _decayed(h, dt * rates, dt * x * tl.load(ops.B + like_B, at.has_n, 0.0)), x, dt


@triton.jit
def _over_state(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 2, keep_dims=True)


@triton.jit
def _over_channels(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def _gap(h: tl.tensor, at: Tile) -> tl.tensor:
    """The attacked state less the clean one."""
    return tl.sum(tl.where(at.side == 0, -h, h), 0, keep_dims=True)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def forward(
    ops: Arrays,
    initial: tl.tensor,
    final: tl.tensor,
    y: tl.tensor,
    saved: tl.tensor,  # (chunks, batch, channels, state), written only if `saves`
    sums: tl.tensor,  # (blocks, batch, length, 4), or None
    saves: tl.int32,
    batch: tl.int32,
    length: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    SIZE: tl.constexpr,
    ONE_DECAY: tl.constexpr,
    RAW_DT: tl.constexpr,
    SIDES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    at = _locate(batch, channels, groups, SIZE, SIDES, WIDTH, DEPTH)
    real, rates = at.has_channel & at.has_n, _rates(ops.A, at, SIZE, ONE_DECAY)
    state_size = tl.cast(batch, tl.int64) * channels * SIZE
    if ops.D is not None:
        skip = tl.load(ops.D + at.channel, at.has_channel, 0.0)
    h = tl.load(initial + at.entries, real, 0.0)
    for chunk in range(tl.cdiv(length, CHUNK)):
        if saves:
            tl.store(saved + chunk * state_size + at.entries, h, real)
        start = chunk * CHUNK
        for t in tl.range(start, tl.minimum(start + CHUNK, length), num_stages=_STAGES):
            like_x, like_B = _offsets(at, t, length, channels, groups, SIZE)
            before = h
            h, x, dt = _advance(h, ops, at, rates, like_x, like_B, RAW_DT)
            output = _over_state(h * tl.load(ops.C + like_B, at.has_n, 0.0))
            if ops.D is not None:
                output += skip * x
            if ops.z is not None:
                z = tl.load(ops.z + like_x, at.has_channel, 0.0)
                output *= z * tl.sigmoid(z)
            tl.store(y + like_x, output, at.has_channel)
            if sums is not None:
                here, change = sums + ((at.number * batch + at.row) * length + t) * _SUMS, h - before
                tl.store(here + _NORM, _over_channels(_over_state(h * h)))
                tl.store(here + _STEP_CHANGE, _over_channels(_over_state(change * change)))
                tl.store(here + _STEP_SIZE, _over_channels(dt))
                if SIDES == 2:
                    gap = _gap(h, at)
                    tl.store(here + _DISTANCE, tl.where(at.side == 1, _over_channels(_over_state(gap * gap)), 0.0))
                else:
                    tl.store(here + _DISTANCE, 0.0)
    tl.store(final + at.entries, h, real)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def backward(
    ops: Arrays,
    grads: Arrays,
    saved: tl.tensor,
    history: tl.tensor,  # (CHUNK, batch, channels, state): room for the states that enter one chunk's steps
    grad_y: tl.tensor,
    grad_state: tl.tensor,  # of the state after the span on entry, and of that before it on return
    grad_sums: tl.tensor,  # (batch, length, 4), or None
    first: tl.int32,  # the span of steps, which starts where a chunk does
    last: tl.int32,
    batch: tl.int32,
    length: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    SIZE: tl.constexpr,
    ONE_DECAY: tl.constexpr,
    RAW_DT: tl.constexpr,
    SIDES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    at = _locate(batch, channels, groups, SIZE, SIDES, WIDTH, DEPTH)
    real, rates = at.has_channel & at.has_n, _rates(ops.A, at, SIZE, ONE_DECAY)
    state_size = tl.cast(batch, tl.int64) * channels * SIZE
    if ops.D is not None:
        skip = tl.load(ops.D + at.channel, at.has_channel, 0.0)
        grad_skip = tl.load(grads.D + at.row * channels + at.channel, at.has_channel, 0.0)
    grad_h, grad_rates = tl.load(grad_state + at.entries, real, 0.0), tl.load(grads.A + at.entries, real, 0.0)
    for chunks_done in range(tl.cdiv(last - first, CHUNK)):
        chunk = (last - 1) // CHUNK - chunks_done
        start = chunk * CHUNK
        steps = tl.minimum(last - start, CHUNK)
        h = tl.load(saved + chunk * state_size + at.entries, real, 0.0)
        for step in tl.range(0, steps, num_stages=_STAGES):
            tl.store(history + step * state_size + at.entries, h, real)
            like_x, like_B = _offsets(at, start + step, length, channels, groups, SIZE)
            h = _advance(h, ops, at, rates, like_x, like_B, RAW_DT)[0]
        tl.debug_barrier()  # a thread may read a part of the history that another wrote
        for steps_done in tl.range(0, steps, num_stages=_STAGES):
            t = start + steps - 1 - steps_done
            like_x, like_B = _offsets(at, t, length, channels, groups, SIZE)
            before = tl.load(history + (t - start) * state_size + at.entries, real, 0.0)
            x, given_dt = tl.load(ops.x + like_x, at.has_channel, 0.0), tl.load(ops.dt + like_x, at.has_channel, 0.0)
            B, C = tl.load(ops.B + like_B, at.has_n, 0.0), tl.load(ops.C + like_B, at.has_n, 0.0)
            dt, grad_output = _step_size(given_dt, at, RAW_DT), tl.load(grad_y + like_x, at.has_channel, 0.0)
            if ops.z is not None:
                output, z = _over_state(h * C), tl.load(ops.z + like_x, at.has_channel, 0.0)
                if ops.D is not None:
                    output += skip * x
                gate = tl.sigmoid(z)
                tl.store(grads.z + like_x, grad_output * output * gate * (1.0 + z * (1.0 - gate)), at.has_channel)
                grad_output *= z * gate

            grad_h += grad_output * C
            if grad_sums is not None:
                here = grad_sums + (at.row * length + t) * _SUMS
                from_change = 2 * tl.load(here + _STEP_CHANGE) * (h - before)
                grad_h += from_change + 2 * tl.load(here + _NORM) * h
                if SIDES == 2:  # the distance is on record in the attacked row
                    attacked = at.row + (1 - at.side) * (batch // 2)
                    from_gap = 2 * tl.load(grad_sums + (attacked * length + t) * _SUMS + _DISTANCE) * _gap(h, at)
                    grad_h += tl.where(at.side == 0, -from_gap, from_gap)
            partial = (((at.part * batch + at.row) * (last - first) + t - first) * groups + at.group) * SIZE + at.n
            tl.store(grads.B + partial, _over_channels(grad_h * (dt * x)), at.has_n)
            tl.store(grads.C + partial, _over_channels(h * grad_output), at.has_n)
            grad_drive = _over_state(grad_h * B)

            grad_h = _decayed(grad_h, dt * rates, 0.0)
            grad_exponent = grad_h * before
            grad_rates += grad_exponent * dt
            grad_x, grad_dt = grad_drive * dt, _over_state(grad_exponent * rates) * _LN_2 + grad_drive * x
            if grad_sums is not None:
                grad_h -= from_change
                grad_dt += tl.load(here + _STEP_SIZE)
            if ops.D is not None:
                grad_x += grad_output * skip
                grad_skip += grad_output * x
            tl.store(grads.x + like_x, grad_x, at.has_channel)
            tl.store(grads.dt + like_x, grad_dt * tl.sigmoid(given_dt) if RAW_DT else grad_dt, at.has_channel)
            h = before
        tl.debug_barrier()  # the next chunk overwrites the history
    tl.store(grad_state + at.entries, grad_h, real)
    tl.store(grads.A + at.entries, grad_rates, real)
    if ops.D is not None:
        tl.store(grads.D + at.row * channels + at.channel, grad_skip, at.has_channel)
