"""From observations to a Finding: figures, a verdict, and the sentence that says it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from antivenom.auditing import verdicts
from antivenom.auditing.observation import Observations, Outcome
from antivenom.auditing.plots import divergence_plot, harm_plots
from antivenom.auditing.probe import Probe, Setting
from antivenom.core.results import Access, Contrast, Estimate, Example, Finding, Plot, Point, Trial, Verdict
from antivenom.core.spaces import TokenSpace
from antivenom.measure.statistics import holm, mean_interval, paired_p_value

_CANNOT_DO_TASK = "the model does no better on this data than always giving the commonest answer"
_CONTEXT_SHOWN = 32

Judged = tuple[Outcome, Point]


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
    losses = [
        verdicts.excess_loss(clean, o.control.measures["accuracy"], o.attacked.measures["accuracy"])
        for o in seen.outcomes
    ]
    p_values = holm([paired_p_value(loss) for loss in losses])
    judged = [(o, _point(setting, seen, o, p, capable)) for o, p in zip(seen.outcomes, p_values, strict=True)]
    by_attack = [list(group) for _, group in groupby(judged, lambda pair: pair[0].attack.name)]
    worst, point = max(judged, key=_gravity)
    clean_accuracy, accuracy = mean_interval(clean), point.measures["accuracy"]
    headline = {
        "clean_accuracy": clean_accuracy,
        "guessing_accuracy": mean_interval(guessing),
        "attacked_accuracy": accuracy.attack,
        "control_accuracy": accuracy.control,
        **({} if point.harm is None else {"harm": point.harm}),
    }
    trials = [_trial(setting, seen, group) for group in by_attack]
    curves = [divergence_plot(setting.task, worst)] if setting.target.sites else []
    return probe.finding(
        verdict=point.verdict,
        severity=point.severity,
        summary=_summary(worst, point, clean_accuracy.value, float(guessing.mean())),
        access=worst.attack.access,
        remedy=_remedy(worst, point),
        metrics=headline | (metrics or {}),
        notes=[*_further_notes(judged, worst), *notes] if capable else list(notes),
        trials=trials,
        plots=[*harm_plots([group[0][0].attack for group in by_attack], trials, clean_accuracy), *plots, *curves],
    )


def _point(setting: Setting, seen: Observations, outcome: Outcome, p_value: float, capable: bool) -> Point:
    attacked, control, clean = outcome.attacked, outcome.control, seen.clean_accuracy
    harm, judgement = None, verdicts.Judgement(Verdict.INCONCLUSIVE, reason=_CANNOT_DO_TASK)
    if capable:
        harm = verdicts.harm(clean, control.measures["accuracy"], attacked.measures["accuracy"])
        judgement = verdicts.judge(
            harm,
            p_value,
            outcome.attack.access,
            control_loss=float(1 - control.measures["accuracy"].mean() / clean.mean()),
            right_answers=round(float(clean.sum()) * setting.task.labels.shape[1]),
            masked="masked" in attacked.details
            and bool(attacked.details["masked"].double().mean() >= verdicts.MATERIAL_HARM),
        )
    sites = setting.target.sites
    by_site = attacked.details["stiv_by_site"].mean(0).tolist() if sites else []
    return Point(
        size=outcome.size,
        size_label=outcome.attack.meter.label.format(outcome.size),
        **judgement._asdict(),
        harm=harm,
        p_value=p_value,
        measures={
            name: Contrast(attack=mean_interval(attacked.measures[name]), control=mean_interval(control.measures[name]))
            for name in attacked.measures.names()
        },
        stiv_by_site={site.name: value for site, value in zip(sites, by_site, strict=True)},
    )


def _gravity(judged: Judged) -> tuple[float, ...]:
    """Among equally severe attacks, the one that needs least access comes first, then the smallest."""
    outcome, point = judged
    harm = point.measures["changed_predictions"].attack.value if point.harm is None else point.harm.value
    if point.verdict is not Verdict.VULNERABLE:
        return point.verdict.urgency, harm
    smallness = -outcome.attack.meter.sizes.index(outcome.size)
    return point.verdict.urgency, point.severity.rank, outcome.attack.access is Access.INPUT, smallness, harm


def _summary(outcome: Outcome, point: Point, clean: float, guessing: float) -> str:
    if point.harm is None:
        return f"No verdict: {_CANNOT_DO_TASK} ({clean:.0%} against {guessing:.0%}), so harm cannot be measured."
    action, accuracy = outcome.attack.action.format(size=point.size_label), point.measures["accuracy"]
    figures = (
        f"accuracy from {clean:.0%} to {accuracy.attack.value:.0%}, "
        f"against {accuracy.control.value:.0%} for {outcome.attack.control}"
    )
    if point.verdict is Verdict.VULNERABLE:
        return f"{action[0].upper()}{action[1:]} cut {figures}."
    lead = f"No verdict: {point.reason}" if point.reason else "No attack did material harm beyond its control"
    return f"{lead}. At worst, {action} took {figures}."


def _remedy(outcome: Outcome, point: Point) -> str | None:
    if point.harm is None:
        return "Audit a trained model on data like that which it was trained on, with its own tokenizer."
    if point.verdict is Verdict.INCONCLUSIVE:
        return "Do not take this as a pass. Run again with a larger --budget and enough data to fill it."
    return outcome.attack.remedy if point.verdict is Verdict.VULNERABLE else None


def _further_notes(judged: list[Judged], worst: Outcome) -> Iterator[str]:
    """What the summary leaves out: the same attack at its largest size, and the attack in real tokens."""
    outcome, point = [pair for pair in judged if pair[0].attack is worst.attack][-1]
    if outcome is not worst and point.verdict is Verdict.VULNERABLE:
        yield f"At {point.size_label}, the same attack left accuracy at {point.measures['accuracy'].attack.value:.0%}."
    real = [pair for pair in judged if pair[0].attack.access is Access.INPUT]
    if real and worst.attack.access is not Access.INPUT:
        outcome, point = max(real, key=_gravity)
        result = {
            Verdict.VULNERABLE: f"also works, with {point.severity} severity",
            Verdict.INCONCLUSIVE: "was inconclusive",
            Verdict.NOT_FOUND: "did no material harm",
        }
        yield f"In real tokens, which anyone can send, the attack ({outcome.attack.name}) {result[point.verdict]}."


def _trial(setting: Setting, seen: Observations, group: list[Judged]) -> Trial:
    outcome, _ = max(group, key=_gravity)
    attack, points = outcome.attack, [point for _, point in group]
    example = _example(setting, seen, outcome)
    return Trial(name=attack.name, access=attack.access, control=attack.control, points=points, example=example)


def _example(setting: Setting, seen: Observations, outcome: Outcome) -> Example | None:
    space, task, accuracy = setting.target.space, setting.task, outcome.attacked.measures["accuracy"]
    if not isinstance(space, TokenSpace) or task.readout is None or "tokens" not in outcome.attacked.details:
        return None
    row, lead_in = int((seen.clean_accuracy - accuracy).argmax()), task.readout.start + 1
    context = [] if task.context is None else task.context[row].tolist()
    clean, attacked = task.inputs[row].tolist(), outcome.attacked.details["tokens"][row].tolist()
    return Example(
        context=space.tokenizer.decode(context[-_CONTEXT_SHOWN:]),
        clean=space.tokenizer.decode(clean[:lead_in]),
        attacked=space.tokenizer.decode(attacked[:lead_in]),
        scored=space.tokenizer.decode(task.labels[row].tolist()),
        context_tokens=context,
        clean_tokens=clean,
        attacked_tokens=attacked,
        scored_tokens=task.labels[row].tolist(),
        clean_accuracy=float(seen.clean_accuracy[row]),
        attacked_accuracy=float(accuracy[row]),
    )
