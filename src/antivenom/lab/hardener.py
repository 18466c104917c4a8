"""Choosing defences from an audit's findings, and applying them to a copy of the model."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.choices import Defence, Goal, Kind
from antivenom.core.defences import Defences, HardenPlan
from antivenom.core.errors import InputError
from antivenom.core.results import Applied, Estimate, Finding, Verdict
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Target, Tier
from antivenom.core.threats import REMEDIES
from antivenom.guard.defended import defend
from antivenom.lab.bench import Bench, Progress, part_of
from antivenom.lab.confidence import fit_temperatures
from antivenom.lab.filtering import fit_filter
from antivenom.lab.lessons import Forgetting, Lesson, Robustness, Sentinel
from antivenom.lab.privacy import require_opacus, train_on_noisy_input, train_privately, why_not_private
from antivenom.lab.watching import fit_monitors
from antivenom.models.saving import CONFIG

_MONITORS = (Defence.TRAJECTORY, Defence.CAPACITY)
_SHORTEST_MONITORED, _FEWEST_SYMBOLS, _RATE_SHARE, _MOST_COST = 512, 16, 0.5, 0.05


class Hardened(NamedTuple):
    defences: Defences
    left_out: dict[Defence, str]  # and why
    accuracy: tuple[Estimate, Estimate]  # before and after


def why_not(name: Defence, target: Target) -> str | None:
    space = target.space
    if name.is_private:
        return why_not_private(name, target)
    if name in (Defence.ROBUST, Defence.FILTER):
        return None
    needs = (Tier.STREAMABLE, Tier.TRACEABLE) if name in (*_MONITORS, Defence.DECAY) else (Tier.STREAMABLE,)
    if missing := next((tier for tier in needs if tier not in target.tiers), None):
        return missing.value
    if (target.max_length or _SHORTEST_MONITORED) < _SHORTEST_MONITORED:
        return f"the model takes streams of fewer than {_SHORTEST_MONITORED} steps"
    if name is Defence.CALIBRATION and target.goal is Goal.NEXT and space.kind is Kind.SERIES:
        return "a forecast comes without a confidence"
    roomy = isinstance(space, TokenSpace) and target.goal is Goal.NEXT and len(space.table) >= _FEWEST_SYMBOLS
    return "it needs a next-token model with tokens to spare" if name is Defence.SENTINEL and not roomy else None


def check_choice(names: Sequence[Defence], target: Target) -> None:
    for name in names:
        if reason := why_not(name, target):
            raise InputError(f"The {name} defence does not apply to {target.name}: {reason}.")
    if any(name.is_private for name in names):
        require_opacus()
        if len(trained := {name for name in names if name.trains}) > 1:
            raise InputError(
                f"Choose one of {', '.join(sorted(trained))}: any further training would undo the privacy."
            )


def choose_for(findings: Sequence[Finding], target: Target) -> tuple[list[Defence], dict[Defence, str]]:
    """The monitors change no output, so a model that can have them always does."""
    wanted = {name for f in findings if f.verdict is Verdict.VULNERABLE for name in REMEDIES.get(f.probe, ())}
    left_out = {name: reason for name in wanted if (reason := why_not(name, target))}
    if Defence.PRIVATE in wanted - left_out.keys():
        require_opacus()
        left_out |= {
            name: "more training would undo the privacy" for name in wanted if name.trains and not name.is_private
        }
    wanted |= {name for name in _MONITORS if not why_not(name, target)}
    return [name for name in Defence if name in wanted and name not in left_out], left_out


def trained_length(target: Target) -> int | None:
    stored = json.loads(getattr(target, "companions", {}).get(CONFIG, "{}")).get("trained_length")
    return stored if isinstance(stored, int) and target.goal is Goal.NEXT and stored > 16 else None


def apply_defences(
    original: Bench, names: Sequence[Defence], plan: HardenPlan, progress: Progress
) -> tuple[Bench, Hardened]:
    bench, generator, applied = original.afresh(), torch.Generator().manual_seed(plan.seed), list[Applied]()
    length = plan.length or max(
        16, int(torch.tensor(list(map(len, bench.train.items))).median()) - (bench.train.labels is None)
    )
    training, private = part_of(progress, 0, 0.7), any(name.is_private for name in names)
    if Defence.PRIVATE in names:
        applied.append(train_privately(bench, plan, training))
    if Defence.NOISY_INPUT in names:
        applied.append(train_on_noisy_input(bench, plan, training))
    lessons: list[Lesson] = [
        *([Robustness(bench, generator)] if Defence.ROBUST in names else []),
        *([Forgetting(bench, length, generator)] if Defence.DECAY in names else []),
        *([Sentinel(bench, length, generator)] if Defence.SENTINEL in names else []),
    ]
    defences, left_out = Defences(), dict[Defence, str]()
    if lessons:
        _teach(bench, lessons, training)
        was, now = (bench.accuracy(model, bench.validation).value for model in (original.target, bench.target))
        if plan.defences is None and now < (1 - _MOST_COST) * was:
            reason = f"the training took accuracy on validation items from {was:.1%} to {now:.1%}; --defence insists"
            bench, left_out = original.afresh(), {name: reason for name in names if name.trains}
        else:
            applied += [lesson.result(original.target) for lesson in lessons]
    if Defence.FILTER in names:
        progress("filter", 0.7)
        if isinstance(fitted := fit_filter(bench.training_on(bench.validation) if private else bench, generator), str):
            left_out[Defence.FILTER] = fitted
        else:
            defences, applied = fitted[0], [*applied, fitted[1]]
    if Defence.CALIBRATION in names:
        progress("calibration", 0.8)
        temperatures, record = fit_temperatures(defend(bench.target, defences), bench, length, generator)
        defences, applied = defences.model_copy(update={"temperatures": temperatures}), [*applied, record]
    if watching := [name for name in names if name in _MONITORS]:
        progress("monitors", 0.85)
        watched, records = fit_monitors(defend(bench.target, defences), bench, watching, private, generator)
        defences, applied = defences.model_copy(update={"watched": watched}), [*applied, *records]
    defences = defences.model_copy(update={"applied": applied})
    bench.target.provenance = bench.target.provenance.model_copy(update={"defences": defences})
    accuracy = bench.accuracy(original.target), bench.accuracy(defend(bench.target, defences))
    return bench, Hardened(defences, left_out, accuracy)


def _teach(bench: Bench, lessons: Sequence[Lesson], progress: Progress) -> None:
    def refresh(step: int) -> None:
        for lesson in lessons:
            lesson.prepare(step, bench.batch(step))

    def loss(step: int) -> Tensor:
        return sum((lesson.loss() for lesson in lessons), bench.task_loss(step))

    steps = bench.tuning.steps or max(lesson.steps for lesson in lessons)
    of_memory = any(isinstance(lesson, Forgetting | Sentinel) for lesson in lessons)
    bench.fit(loss, steps, progress, _RATE_SHARE, refresh=refresh, hurried=bench.memory_parameters * of_memory)
