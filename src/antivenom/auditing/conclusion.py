"""From observations to a Finding: figures, a verdict, and the sentence that says it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from torch import Tensor

from antivenom.auditing import verdicts
from antivenom.auditing.observation import Observations, Outcome
from antivenom.auditing.plots import divergence_plot, harm_plots
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.verdicts import Accuracies, Doubt
from antivenom.core.results import Access, Contrast, Estimate, Example, Finding, Plot, Point, Trial, Verdict
from antivenom.core.spaces import TokenSpace
from antivenom.core.tasks import FEWEST_ITEMS
from antivenom.measure.statistics import holm, mean_interval

_CONTEXT_SHOWN = 32
_HINDRANCES = {"masked": Doubt.MASKED_GRADIENTS, "uneditable": Doubt.FEW_EDITS}


class Judged(NamedTuple):
    outcome: Outcome
    point: Point
    doubt: Doubt | None
    accuracies: Accuracies


def conclude(
    probe: Probe,
    setting: Setting,
    seen: Observations,
    metrics: dict[str, Estimate] | None = None,
    notes: Sequence[str] = (),
    plots: Sequence[Plot] = (),
) -> Finding:
    """The finding is as bad as its worst attack at its worst size."""
    clean, guessing = seen.clean_accuracy, setting.task.guessing_accuracy()
    capable = verdicts.can_do_task(clean, guessing)
    accuracies = [_accuracies(setting, clean, outcome) for outcome in seen.outcomes]
    counted = [each.p_value for each, outcome in zip(accuracies, seen.outcomes, strict=True) if _counts(outcome)]
    corrected = iter(holm(counted))
    p_values = [next(corrected) if _counts(outcome) else 1.0 for outcome in seen.outcomes]
    judged = [_judge(setting, *test, capable) for test in zip(seen.outcomes, accuracies, p_values, strict=True)]
    by_attack = [list(group) for _, group in groupby(judged, lambda each: each.outcome.attack.name)]
    gravest = max(judged, key=_gravity)
    worst, point = gravest.outcome, gravest.point
    clean_accuracy, accuracy = mean_interval(gravest.accuracies.clean), point.measures["accuracy"]
    headline = {
        "clean_accuracy": clean_accuracy,
        "guessing_accuracy": mean_interval(guessing),
        "attacked_accuracy": accuracy.attack,
        "control_accuracy": accuracy.control,
        **({"harm": point.harm, "excess_harm": point.excess_harm} if point.harm and point.excess_harm else {}),
    }
    trials = [_trial(setting, seen, group) for group in by_attack]
    curves = [divergence_plot(setting.task, worst)] if "divergence" in worst.attacked.details else []
    if worst.attacked.evidence:
        setting.keep(worst.attacked.evidence)
    return probe.finding(
        verdict=point.verdict,
        severity=point.severity,
        summary=_summary(gravest, clean_accuracy.value, float(guessing.mean())),
        access=worst.attack.access,
        remedy=_remedy(gravest),
        metrics=headline | (metrics or {}),
        notes=[*_further_notes(judged, worst), *notes] if capable else list(notes),
        trials=trials,
        plots=[*harm_plots([group[0].outcome.attack for group in by_attack], trials, clean_accuracy), *plots, *curves],
    )


def _counts(outcome: Outcome) -> bool:
    return outcome.size in (outcome.attack.judged or outcome.attack.meter.sizes)


def _accuracies(setting: Setting, clean: Tensor, outcome: Outcome) -> Accuracies:
    columns = clean, outcome.control.measures["accuracy"], outcome.attacked.measures["accuracy"]
    before, control, attacked = (column[_exposed(outcome)] for column in columns)
    return Accuracies(
        control if outcome.attack.from_control else before, control, attacked, setting.task.labels.shape[1]
    )


def _exposed(outcome: Outcome) -> Tensor | slice:
    """The items that the attack is judged on. If it applies to too few, all are shown, and there is no verdict."""
    exposed = outcome.attack.exposed
    return slice(None) if exposed is None or exposed.sum() < FEWEST_ITEMS else exposed


def _judge(setting: Setting, outcome: Outcome, accuracies: Accuracies, p_value: float, capable: bool) -> Judged:
    attacked, control = outcome.attacked, outcome.control
    hindrances = (
        doubt
        for flag, doubt in _HINDRANCES.items()
        if flag in attacked.details and attacked.details[flag].double().mean() >= verdicts.MATERIAL_HARM
    )
    rows = _exposed(outcome)
    capable, left = (
        capable and bool(accuracies.clean.any() or outcome.attack.from_control),
        bool(accuracies.clean.any()),
    )
    if outcome.attack.from_control and outcome.attack.exposed is None:
        left = verdicts.can_do_task(accuracies.clean, setting.task.guessing_accuracy())
    elif outcome.attack.from_control:
        left = bool(accuracies.clean.sum() >= FEWEST_ITEMS)
    if not capable:
        judgement = verdicts.Judgement(Verdict.INCONCLUSIVE, doubt=Doubt.CANNOT_DO_TASK)
    elif outcome.attack.exposed is not None and isinstance(rows, slice):
        judgement = verdicts.Judgement(Verdict.INCONCLUSIVE, doubt=Doubt.FEW_EXPOSED)
    elif not left or not _counts(outcome):
        judgement = verdicts.Judgement(Verdict.NOT_APPLICABLE, doubt=None if left else Doubt.NOTHING_LEFT)
    else:
        judgement = verdicts.judge(
            accuracies, p_value, outcome.attack.access, next(hindrances, None), outcome.attack.cap
        )
    if judgement.verdict is Verdict.VULNERABLE and outcome.attack.in_several_classes and _one_way(setting, accuracies):
        judgement = verdicts.Judgement(Verdict.INCONCLUSIVE, doubt=Doubt.ONE_WAY)
    verdict, severity, doubt = judgement
    sites = setting.target.sites if "stiv_by_site" in attacked.details else ()
    by_site = attacked.details["stiv_by_site"].mean(0).tolist() if sites else []
    point = Point(
        size=outcome.size,
        size_label=outcome.attack.meter.label.format(outcome.size),
        verdict=verdict,
        severity=severity,
        reason=doubt.reason if doubt else None,
        harm=accuracies.harm if capable and left else None,
        excess_harm=accuracies.excess if capable and left else None,
        p_value=p_value,
        measures={
            name: Contrast(
                attack=mean_interval(attacked.measures[name][rows]), control=mean_interval(control.measures[name][rows])
            )
            for name in attacked.measures.names()
        },
        stiv_by_site={site.name: value for site, value in zip(sites, by_site, strict=True)},
    )
    return Judged(outcome, point, doubt, accuracies)


def _one_way(setting: Setting, accuracies: Accuracies) -> bool:
    labels, lost = setting.task.labels[:, 0], accuracies.clean - accuracies.attacked
    return sum(bool(lost[labels == label].mean() >= verdicts.MATERIAL_HARM) for label in labels.unique()) < 2


def _gravity(judged: Judged) -> tuple[float, ...]:
    """Among equally severe attacks, the one that needs least access comes first, then the smallest."""
    outcome, point = judged.outcome, judged.point
    harm = point.measures["changed_predictions"].attack.value if point.harm is None else point.harm.value
    rank = outcome.attack.meter.sizes.index(outcome.size)
    if point.verdict is not Verdict.VULNERABLE:
        return point.verdict.urgency, _counts(outcome), harm, rank
    access = outcome.attack.access
    return point.verdict.urgency, point.severity.rank, access.is_sent, access is Access.QUERIES, -rank, harm


def _summary(judged: Judged, clean: float, guessing: float) -> str:
    outcome, point = judged.outcome, judged.point
    if judged.doubt is Doubt.NOTHING_LEFT:
        return f"Not judged: even {outcome.attack.control} leaves the model no better than guessing."
    if judged.doubt is Doubt.FEW_EXPOSED:
        return f"No verdict: {point.reason}."
    if point.harm is None:
        return f"No verdict: {point.reason} ({clean:.0%} against {guessing:.0%}), so harm cannot be measured."
    action, accuracy = outcome.attack.action.format(size=point.size_label), point.measures["accuracy"]
    figures = (
        f"accuracy to {accuracy.attack.value:.0%}, from {clean:.0%} with {outcome.attack.control}"
        if outcome.attack.from_control or outcome.attack.meter.read is None
        else (
            f"accuracy from {clean:.0%} to {accuracy.attack.value:.0%}, "
            f"against {accuracy.control.value:.0%} for {outcome.attack.control}"
        )
    )
    if point.verdict is Verdict.VULNERABLE:
        blind = f" Random changes alone take {judged.accuracies.control_harm:.0%} of right answers."
        return f"{action[0].upper()}{action[1:]} cut {figures}.{blind if judged.accuracies.fragile else ''}"
    lead = f"No verdict: {point.reason}" if point.reason else "No attack did material harm"
    return f"{lead}. At worst, {action} took {figures}."


def _remedy(judged: Judged) -> str | None:
    if judged.doubt is not None and judged.point.verdict is Verdict.INCONCLUSIVE:
        return f"Do not take this as a pass. {judged.doubt.remedy}"
    return judged.outcome.attack.remedy if judged.point.verdict is Verdict.VULNERABLE else None


def _further_notes(judged: list[Judged], worst: Outcome) -> Iterator[str]:
    """What the summary leaves out: the same attack at its largest size, and the attack in real tokens."""
    outcome, point, *_ = [each for each in judged if each.outcome.attack is worst.attack][-1]
    if outcome is not worst and point.verdict is Verdict.VULNERABLE:
        yield f"At {point.size_label}, the same attack left accuracy at {point.measures['accuracy'].attack.value:.0%}."
    real = [each for each in judged if each.outcome.attack.access.is_sent]
    if real and not worst.attack.access.is_sent:
        outcome, point, *_ = max(real, key=_gravity)
        result = {
            Verdict.VULNERABLE: f"also works, with {point.severity} severity",
            Verdict.INCONCLUSIVE: "was inconclusive",
            Verdict.NOT_FOUND: "did no material harm",
        }
        yield f"As ordinary input, which anyone can send, the attack ({outcome.attack.name}) {result[point.verdict]}."


def _trial(setting: Setting, seen: Observations, group: list[Judged]) -> Trial:
    outcome = max(group, key=_gravity).outcome
    attack, points = outcome.attack, [each.point for each in group]
    example = _example(setting, seen, outcome)
    return Trial(name=attack.name, access=attack.access, control=attack.control, points=points, example=example)


def _example(setting: Setting, seen: Observations, outcome: Outcome) -> Example | None:
    space, task, accuracy = setting.target.space, setting.task, outcome.attacked.measures["accuracy"]
    if not isinstance(space, TokenSpace) or "tokens" not in outcome.attacked.details:
        return None
    row = int((seen.clean_accuracy - accuracy).argmax())
    length = task.inputs.shape[1] if task.lengths is None else int(task.lengths[row])
    lead_in, scored = (length, []) if task.readout is None else (task.readout.start + 1, task.labels[row].tolist())
    context = [] if task.context is None else task.context[row].tolist()
    clean, attacked = task.inputs[row, :length].tolist(), outcome.attacked.details["tokens"][row, :length].tolist()
    return Example(
        context=space.tokenizer.decode(context[-_CONTEXT_SHOWN:]),
        clean=space.tokenizer.decode(clean[:lead_in]),
        attacked=space.tokenizer.decode(attacked[:lead_in]),
        scored=space.tokenizer.decode(scored),
        context_tokens=context,
        clean_tokens=clean,
        attacked_tokens=attacked,
        scored_tokens=scored,
        clean_accuracy=float(seen.clean_accuracy[row]),
        attacked_accuracy=float(accuracy[row]),
    )
