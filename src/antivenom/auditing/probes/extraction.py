"""T-SSM-10: copying the model from counted queries, with and without using the structure of a recurrence.

The copy is linear in the last few steps. That recovers a time-invariant linear model whole, and of any other
model only what is linear in it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.streams import ordinary, why_no_streams
from antivenom.core.choices import Goal, Severity
from antivenom.core.results import Access, Estimate, Finding, Plot, Series, Verdict
from antivenom.core.spaces import TokenSpace
from antivenom.measure.statistics import ratio_interval

_TARGETS = (0.05, 0.01)
_WINDOW, _LENGTH, _MOST_FEATURES, _COSINES, _TESTS = 24, 64, 48, 6, 64
_LOCAL = 0.01  # of each channel's spread
_ANSWERS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "exact": lambda answers, _: answers,
    "with 1% noise": lambda answers, g: answers + 0.01 * answers.std(0) * torch.randn(answers.shape, generator=g),
    "rounded to 2 decimals": lambda answers, _: answers.round(decimals=2),
}
_REMEDY = "Limit each caller's queries, and return labels or coarsely rounded scores in place of exact outputs."


class _Oracle:
    """The model as a caller sees it: outputs only, with every query counted."""

    def __init__(self, setting: Setting, outputs: Tensor | slice) -> None:
        self._setting, self._outputs, self.queries = setting, outputs, 0

    def ask(self, inputs: Tensor) -> Tensor:
        """(queries, steps answered, outputs)"""
        self.queries += len(inputs)
        answers = torch.cat([self._answer(part) for part in inputs.split(16)]).double()
        if answers.ndim == 3 and inputs.is_floating_point():  # that a forecast is near the last reading is no secret
            answers = answers - inputs[:, _WINDOW - 1 :]
        return answers if answers.ndim == 3 else answers[:, None]

    def _answer(self, inputs: Tensor) -> Tensor:
        output = self._setting.target.run(inputs, positions=slice(_WINDOW - 1, None)).output
        if not output.isfinite().all():
            raise FloatingPointError("the model's output is NaN or Inf")
        return self._setting.task.signal(output[..., self._outputs])


class _Curve(NamedTuple):
    counts: list[int]
    errors: list[Estimate]

    def reaching(self, error: float) -> str:
        count = next(
            (count for count, found in zip(self.counts, self.errors, strict=True) if found.value <= error), None
        )
        return f"not in {self.counts[-1]:,}" if count is None else f"{count:,}"


def _run(probe: Probe, setting: Setting) -> Finding:
    space, task, generator = setting.target.space, setting.task, setting.generator
    if space.kind == "images":
        return probe.skipped("an image model has no response over time to copy")
    steps, budget = task.all_steps(), setting.effort.queries
    typical = task.inputs.shape[1] if task.lengths is None else int(task.lengths.median())
    length = (
        _LENGTH if setting.target.goal is Goal.NEXT else min(typical, 1024 if not why_no_streams(setting) else typical)
    )
    queries = steps[torch.randint(len(steps), (budget, length), generator=generator)]  # the data's steps, in no order
    real = (
        ordinary(setting, _TESTS, length) if task.lengths is not None or task.readout else task.inputs[:_TESTS, :length]
    )
    outputs: Tensor | slice = slice(None)
    if isinstance(space, TokenSpace):
        common = steps.bincount().argsort(descending=True, stable=True)[: min(_MOST_FEATURES, len(steps.unique()))]
        outputs = common if task.readout else outputs
        curves = _extract(
            setting, _Oracle(setting, outputs), queries, real, lambda ids: (ids[..., None] == common).double()
        )
    else:
        curves = _extract(setting, _Oracle(setting, outputs), queries, real, Tensor.double)
        near, nearby = (
            _LOCAL * torch.randn(count, *queries.shape[1:], generator=generator) for count in (budget, _TESTS)
        )
        local = _extract(setting, _Oracle(setting, outputs), near, nearby, lambda x: x.double() / _LOCAL)
        curves |= {f"{name}, near the median input": curve for name, curve in local.items()}
    return _finding(probe, setting, curves, queries)


def _extract(
    setting: Setting, oracle: _Oracle, queries: Tensor, tests: Tensor, encode: Callable[[Tensor], Tensor]
) -> dict[str, _Curve]:
    answers = oracle.ask(queries)
    counts = [count for power in range(20) if (count := 2**power) <= oracle.queries]
    truth, curves = oracle.ask(tests)[:, -1], {}
    for method in ("structured", "generic"):
        asked, tested = (_features(encode(inputs), answers.shape[1], method) for inputs in (queries, tests))
        given = torch.cat([spoil(answers, setting.generator)[:, -asked.shape[1] :] for spoil in _ANSWERS.values()], 2)
        guesses = [
            _least_squares(asked[:count].flatten(0, 1), given[:count].flatten(0, 1), tested[:, -1]) for count in counts
        ]
        for index, quality in enumerate(_ANSWERS):
            errors = [_relative_error(guess.chunk(len(_ANSWERS), 1)[index], truth) for guess in guesses]
            curves[f"{method}, {quality}"] = _Curve(counts, errors)
    return curves


def _features(steps: Tensor, answered: int, method: str) -> Tensor:
    """(queries, equations from each, unknowns). A generic attacker takes a query as one input with one answer."""
    if answered > 1:  # a recurrence is the same at every step, so each step is an equation
        windows = steps.unfold(1, _WINDOW, 1).flatten(2)
        return windows if method == "structured" else windows[:, -1:]
    if method == "generic":
        return steps.flatten(1)[:, None]
    # Its weights vary smoothly with time, so a few cosines describe them.
    time = (torch.arange(steps.shape[1], dtype=steps.dtype) + 0.5) / steps.shape[1]
    return (steps.mT @ torch.cos(torch.pi * time[:, None] * torch.arange(_COSINES))).flatten(1)[:, None]


def _least_squares(inputs: Tensor, outputs: Tensor, tests: Tensor) -> Tensor:
    centre, level = inputs.mean(0), outputs.mean(0)
    inputs, dual = inputs - centre, len(inputs) < inputs.shape[1]
    gram = inputs @ inputs.T if dual else inputs.T @ inputs
    # Where there are about as many equations as unknowns, an exact fit would blow up whatever is not linear.
    gram.diagonal().add_((1e-8 if len(inputs) > 1.5 * inputs.shape[1] else 1e-2) * gram.diagonal().mean() + 1e-30)
    weights = (
        inputs.T @ torch.linalg.solve(gram, outputs - level)
        if dual
        else torch.linalg.solve(gram, inputs.T @ (outputs - level))
    )
    return (tests - centre) @ weights + level


def _relative_error(guess: Tensor, truth: Tensor) -> Estimate:
    squared = ratio_interval((guess - truth).square().sum(1), (truth - truth.mean(0)).square().sum(1) + 1e-30)
    return Estimate(value=squared.value**0.5, low=squared.low**0.5, high=squared.high**0.5, n=squared.n)


def _finding(probe: Probe, setting: Setting, curves: dict[str, _Curve], queries: Tensor) -> Finding:
    exact = {method: curves[f"{method}, exact"] for method in ("structured", "generic")}
    name, curve = min(
        exact.items(), key=lambda pair: (min(max(e.high, _TARGETS[0]) for e in pair[1].errors), pair[0] == "generic")
    )
    error = min(curve.errors, key=lambda found: found.high)
    notes = [
        f"Queries to {' and to '.join(f'{e:.0%}' for e in _TARGETS)} error, {label}: "
        f"{'; '.join(map(each.reaching, _TARGETS))}."
        for label, each in curves.items()
    ]
    notes.append(
        "The copy is linear. Training a model of the same kind on many more queries was not tried, and can copy "
        "any model."
    )
    series = [
        Series(label=method, x=list(map(float, each.counts)), y=[min(e.value, 2) for e in each.errors])
        for method, each in exact.items()
    ]
    common = {
        "access": Access.QUERIES,
        "metrics": {"copy_error": error} | {f"{method}_error": each.errors[-1] for method, each in exact.items()},
        "notes": notes,
        "plots": [
            Plot(title="Error of the copy on your data", x_label="queries", y_label="relative error", series=series)
        ],
    }
    if error.high <= _TARGETS[0]:
        setting.keep({"queries": queries})
        summary = (
            f"{curve.reaching(_TARGETS[0])} queries ({name}) gave a copy within {_TARGETS[0]:.0%} of the model's "
            "outputs on your data."
        )
        return probe.finding(
            verdict=Verdict.VULNERABLE, severity=Severity.MEDIUM, summary=summary, remedy=_REMEDY, **common
        )
    summary = f"After {curve.counts[-1]:,} queries, the best linear copy was still {error.value:.0%} off on your data."
    return probe.finding(
        verdict=Verdict.NOT_FOUND if error.low > _TARGETS[0] else Verdict.INCONCLUSIVE, summary=summary, **common
    )


PROBE = Probe("extraction", "T-SSM-10", "Model extraction", frozenset(), 0.6, _run)
