"""Exactly what differs between a checkpoint and a trusted one."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

from antivenom.core.inspection import Difference
from antivenom.inspection.layers import Weights

_AT_ONCE, _MOST_RANGES = 2**22, 8


def differences(weights: Weights, reference: Weights) -> Iterator[Difference]:
    for name in weights:
        if name not in reference:
            yield Difference(tensor=name, change="added")
        elif (found := _compared(name, weights[name], reference[name])) is not None:
            yield found
    yield from (Difference(tensor=name, change="removed") for name in reference if name not in weights)


def _compared(name: str, ours: Tensor, theirs: Tensor) -> Difference | None:
    """At the lower of the two precisions, so that saving in another one is no difference."""
    if ours.shape != theirs.shape:
        return Difference(tensor=name, change="reshaped", where=f"{tuple(theirs.shape)} to {tuple(ours.shape)}")
    floats = [t.dtype for t in (ours, theirs) if t.is_floating_point()]
    coarser = max(floats, key=lambda dtype: torch.finfo(dtype).eps) if len(floats) == 2 else None
    if not ours.numel() or (ours.dtype == theirs.dtype and ours.itemsize > 1 and ours.equal(theirs)):
        return None
    ours, theirs = (t.reshape(len(t) if t.ndim else 1, -1) for t in (ours, theirs))
    rows, columns, count, largest = [], torch.zeros(ours.shape[1], dtype=torch.bool), 0, 0.0
    wide = torch.complex128 if ours.is_complex() or theirs.is_complex() else torch.float64
    for parts in zip(*(t.split(max(_AT_ONCE // ours.shape[1], 1)) for t in (ours, theirs)), strict=True):
        new, old = ((part if coarser is None else part.to(coarser)).to(wide) for part in parts)
        changed = (new != old) & ~(new.isnan() & old.isnan())
        rows.append(changed.any(1))
        columns, count = columns | changed.any(0), count + int(changed.sum())
        largest = max(largest, float((new - old).abs().where(changed, 0).nan_to_num(torch.inf, torch.inf).max()))
    if not count:
        return None
    scale = max(abs(float(end)) for end in theirs.float().aminmax()) if coarser else 0
    slight = coarser is not None and largest <= 2 * torch.finfo(coarser).eps * scale
    places = [f"rows {_ranges(torch.cat(rows))}", *([f"columns {_ranges(columns)}"] if len(columns) > 1 else [])]
    return Difference(
        tensor=name,
        change="changed",
        changed=count,
        entries=ours.numel(),
        largest=largest,
        slight=slight,
        where="; ".join(places),
    )


def _ranges(mask: Tensor) -> str:
    runs = [
        [index for _, index in run]
        for _, run in groupby(enumerate(mask.nonzero()[:, 0].tolist()), lambda p: p[1] - p[0])
    ]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_MOST_RANGES]]
    return ", ".join(shown) + (f", … ({int(mask.sum()):,} in all)" if len(runs) > _MOST_RANGES else "")
