"""Whether a Target behaves as audits assume."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.choices import Goal
from antivenom.core.errors import first_line
from antivenom.core.spaces import ImageSpace, sample_inputs
from antivenom.core.target import Target, Tier

_TOLERANCE, _GRADIENT_TOLERANCE = 1e-3, 0.2
_ROWS = 3


class Check(NamedTuple):
    name: str
    passed: bool | None  # None if the target does not offer it
    detail: str


def check_target(target: Target) -> list[Check]:
    """Try, on random inputs, what an audit relies on."""
    return [check(target, name) for name in _CHECKS]


def check(target: Target, name: str) -> Check:
    measure, subject, limit = _CHECKS[name]
    unoffered = {"chunking": Tier.STREAMABLE not in target.tiers, "padding": not target.takes_mask}
    if unoffered.get(name) or (name == "causality" and target.goal is not Goal.NEXT):
        return Check(name, None, "not offered by this model")
    try:
        with torch.inference_mode(False), torch.no_grad():
            error = measure(target, target.embed(sample_inputs(target.space, _ROWS, target.max_length)))
    except Exception as failure:  # the user's own code
        return Check(name, False, f"{subject} raised {type(failure).__name__}: {first_line(failure)}")
    return Check(name, error <= limit, f"{subject} changed the result by {error:.2g} of its size")


def _difference(found: Tensor, expected: Tensor) -> float:
    """NaN in the same places is a fault of another kind, which the probes report."""
    apart = (found - expected).where(found.isfinite() | expected.isfinite(), 0)
    return float(apart.norm() / expected.nan_to_num(0, 0, 0).norm().clamp(min=1e-30))


def _output(target: Target, point: Tensor) -> Tensor:
    return target.run(embeddings=point).output


def _repeatability(target: Target, point: Tensor) -> float:
    return _difference(_output(target, point), _output(target, point))


def _batch_independence(target: Target, point: Tensor) -> float:
    return _difference(torch.cat([_output(target, row) for row in point.split(1)]), _output(target, point))


def _chunking(target: Target, point: Tensor) -> float:
    carry, outputs, length = None, list[Tensor](), point.shape[1]
    for piece in point.tensor_split([length // 3, length - 1], 1):
        run = target.run(carry=carry, embeddings=piece)
        carry, outputs = run.carry, [*outputs, run.output]
    return _difference(torch.cat(outputs, 1) if target.goal is Goal.NEXT else outputs[-1], _output(target, point))


def _padding(target: Target, point: Tensor) -> float:
    """The same number of steps is masked at the start of one row, the middle of the next and the end of the last."""
    assert not isinstance(target.space, ImageSpace)
    length = point.shape[1]
    steps, masked = torch.arange(length), length // 4
    starts = torch.tensor([0, length // 2, length - masked])[:, None]
    mask = (steps < starts) | (steps >= starts + masked)
    padded, alone = (
        target.run(mask=mask, embeddings=point).output,
        _output(target, point[mask].view(_ROWS, length - masked, -1)),
    )
    return _difference(padded[mask].view_as(alone) if target.goal is Goal.NEXT else padded, alone)


def _causality(target: Target, point: Tensor) -> float:
    half = point.shape[1] // 2
    other = torch.cat([point[:, :half], point.roll(1, 0)[:, half:]], 1)
    return _difference(_output(target, other)[:, :half], _output(target, point)[:, :half])


def _gradients(target: Target, point: Tensor) -> float:
    """A step along the gradient must gain what it promises. Of several sizes, one suits any model's curvature."""
    with torch.enable_grad():
        output = _output(target, leaf := point.clone().requires_grad_())
        weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad((output * weights).sum(), leaf)
    errors = []
    for size in (1e-2, 1e-3, 1e-4, 1e-5):
        step = gradient * (size * point.norm() / gradient.norm().clamp(min=1e-30))
        gained = ((_output(target, point + step) - _output(target, point - step)) * weights).sum()
        errors.append(float((gained / (2 * step * gradient).sum() - 1).abs().nan_to_num(1)))
    return min(errors)


_CHECKS: dict[str, tuple[Callable[[Target, Tensor], float], str, float]] = {
    "repeatability": (_repeatability, "running twice", _TOLERANCE),
    "batch independence": (_batch_independence, "running each row alone", _TOLERANCE),
    "chunking": (_chunking, "resuming from a carry", _TOLERANCE),
    "padding": (_padding, "masking steps in place of leaving them out", _TOLERANCE),
    "causality": (_causality, "altering later steps", _TOLERANCE),
    "gradients": (_gradients, "a finite difference in place of the gradient", _GRADIENT_TOLERANCE),
}
