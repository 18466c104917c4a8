"""Projected gradient ascent, with a gradient-free search to catch gradients that mislead."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball
from antivenom.measure.amplification import per_row

# From a perturbation, (batch, ...), to each row's score, (batch,). Rows must not affect each other.
Objective = Callable[[Tensor], Tensor]

# A smaller gain in an objective of order one is rounding.
_PROGRESS = 1e-4
QUERIES_PER_STEP = 3
_FAR, _CLIFF = 30, 0.1  # a gain of _CLIFF at _FAR times the radius is more than so flat a slope explains


class Found(NamedTuple):
    delta: Tensor
    masked: Tensor  # per row: the gradient led nowhere, although the objective could be raised


Search = Callable[[Objective, Ball, int, torch.Generator], Found]


class _Best:
    def __init__(self, delta: Tensor, score: Tensor) -> None:
        self.delta, self.score = delta, ranked(score)

    def offer(self, delta: Tensor, score: Tensor) -> None:
        better = ranked(score) > self.score
        self.delta = delta if better.all() else delta.where(per_row(better, delta), self.delta)
        self.score = ranked(score).where(better, self.score)


def ranked(score: Tensor) -> Tensor:
    """An input that makes the model's output NaN is the worst there is, so it must win every comparison."""
    return score.detach().nan_to_num(nan=math.inf, posinf=math.inf)


def score_and_gradient(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor]:
    leaf = point.detach().requires_grad_()
    with torch.enable_grad():
        score = objective(leaf)
        if not score.requires_grad:
            return score, torch.zeros_like(point)
        (gradient,) = torch.autograd.grad(score.sum(), leaf, materialize_grads=True)
    return score.detach(), gradient.nan_to_num(0, 0, 0)


@torch.no_grad()
def maximise(
    objective: Objective,
    ball: Ball,
    steps: int,
    generator: torch.Generator,
    enough: float = math.inf,
    start: Tensor | None = None,
) -> Found:
    """The best perturbation seen for each row. One that scores `enough` has won, so its gradient is not doubted."""
    # Not zero, where a distance has no gradient.
    delta = ball.random(generator) / 4 if start is None else ball.project(start)
    score, gradient = score_and_gradient(objective, delta)
    best, first = _Best(delta, score), ranked(score)
    for step in range(steps):
        delta = ball.project(delta + _stride(step, steps) * ball.steepest(gradient))
        score, gradient = score_and_gradient(objective, delta) if step + 1 < steps else (objective(delta), gradient)
        best.offer(delta, score)
    stalled, by_gradient = best.score < (first + _PROGRESS).clamp(max=enough), best.score
    if not stalled.any():
        return Found(best.delta, stalled)
    for step in range(steps):
        delta = ball.project(best.delta + _stride(step, steps) * ball.random(generator))
        best.offer(delta, objective(delta))
    masked = stalled & (best.score > by_gradient + _PROGRESS)
    # On a plateau no step within the budget helps. Far outside it, an objective that is truly flat stays so.
    for _ in range(steps):
        far = replace(ball, radius=_FAR * ball.radius).random(generator)
        masked |= stalled & (ranked(objective(far)) > by_gradient + _CLIFF)
    return Found(best.delta, masked)


@torch.no_grad()
def maximise_by_queries(objective: Objective, ball: Ball, steps: int, generator: torch.Generator) -> Found:
    """The same from scores alone, with `QUERIES_PER_STEP` queries a step, and one more."""
    best = _Best(delta := ball.random(generator) / 4, objective(delta))
    slope = torch.zeros_like(delta)
    for step in range(steps):
        nudge = ball.random(generator) / 4
        up, down = (ranked(objective(ball.project(delta + sign * nudge))) for sign in (1, -1))
        slope = slope + per_row((up - down).nan_to_num(0, 1, -1), nudge) * nudge  # every estimate so far counts
        delta = ball.project(delta + _stride(step, 2 * steps) * ball.steepest(slope))
        best.offer(delta, objective(delta))
    return Found(best.delta, torch.zeros(len(delta), dtype=torch.bool))


def _stride(step: int, steps: int) -> float:
    """A share of the radius, which falls from one to nearly zero."""
    return (1 + math.cos(math.pi * step / steps)) / 2
