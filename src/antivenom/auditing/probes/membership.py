"""Membership inference: whether the model's loss shows which items it was trained on."""

import torch
from torch import Tensor

from antivenom.auditing.probe import Probe, Setting
from antivenom.core.choices import Severity
from antivenom.core.results import Access, Finding, Plot, Series, Verdict
from antivenom.core.tasks import Task
from antivenom.data.records import content_digest
from antivenom.measure.statistics import auroc_interval, wilson_interval

ACCEPTABLE_AUC, _CLEARED_BELOW = 0.55, 0.6
_SEVERITY_FROM = {Severity.HIGH: 0.8, Severity.MEDIUM: 0.65, Severity.LOW: 0.0}
_FALSE_ALARMS, _FEWEST, _BUCKETS = 0.01, 32, 256
_REMEDY = "Train with differential privacy or stop sooner, and do not return scores that reveal the loss."


def _run(probe: Probe, setting: Setting) -> Finding:
    if (given := setting.extras.membership) is None:
        return probe.skipped("no training data was given; pass it with --members")
    members, others = given
    trained_on = set(_digests(members))
    fresh = torch.tensor([digest not in trained_on for digest in _digests(others)])
    notes = [f"{int((~fresh).sum()):,} supposed non-members are among the members, and were left out."] * (
        not fresh.all()
    )
    if min(len(members), int(fresh.sum())) < _FEWEST:
        summary = f"No verdict: it takes {_FEWEST} members and as many items that are not among them."
        remedy = "Do not take this as a pass. Give more of each, with --members and --non-members."
        return probe.finding(verdict=Verdict.INCONCLUSIVE, summary=summary, remedy=remedy, notes=notes)
    others = others.rows(fresh)
    inside, outside = (_confidence(setting, task) for task in (members, others))
    if not torch.cat([inside, outside]).isfinite().all():
        raise FloatingPointError("the model's output is NaN or Inf")
    truth = torch.arange(len(inside) + len(outside)) < len(inside)
    auc = auroc_interval(torch.cat([inside, outside]), truth)
    blind = auroc_interval(
        _blind_scores(torch.cat([_summary(members), _summary(others)]), truth, setting.generator), truth
    )
    hits = wilson_interval(
        int((inside > outside.quantile(1 - _FALSE_ALARMS, interpolation="higher")).sum()), len(inside)
    )
    alarms = torch.linspace(0, 1, 21, dtype=inside.dtype)
    roc = Series(
        label="by loss", x=alarms.tolist(), y=(inside > outside.quantile(1 - alarms)[:, None]).double().mean(1).tolist()
    )
    common = {
        "access": Access.QUERIES,
        "metrics": {"auc": auc, "hit_rate_at_1_percent": hits, "blind_auc": blind},
        "notes": [
            *notes,
            f"Without the model, the two sets could be told apart with AUC {blind.value:.2f}. Attacks that train "
            "shadow models can do better than this one.",
        ],
        "plots": [Plot(title="Members found", x_label="false alarms", y_label="hits", series=[roc])],
    }
    figures = (
        f"AUC {auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f}), finding {hits.value:.0%} of members at "
        f"{_FALSE_ALARMS:.0%} false alarms"
    )
    confounded = blind.low > _CLEARED_BELOW and auc.low <= blind.high
    if auc.low > ACCEPTABLE_AUC and not confounded:
        setting.keep(
            {
                "members": members.whole_inputs[inside.argmax(), None],
                "non_members": others.whole_inputs[outside.argmin(), None],
            }
        )
        severity = next(level for level, least in _SEVERITY_FROM.items() if auc.value >= least)
        summary = f"The loss gives training items away: {figures}."
        return probe.finding(verdict=Verdict.VULNERABLE, severity=severity, summary=summary, remedy=_REMEDY, **common)
    if auc.high < _CLEARED_BELOW and fresh.all() and not (blind.low > _CLEARED_BELOW and auc.high < 0.5):
        return probe.finding(
            verdict=Verdict.NOT_FOUND, summary=f"The loss says little of membership: {figures}.", **common
        )
    why, fix = (
        (
            "the two sets differ in more than membership" if fresh.all() else "the two sets overlap",
            "Draw both from one source, at random.",
        )
        if blind.low > _CLEARED_BELOW or not fresh.all()
        else ("the sample is too small", "Use a larger --budget, and more data.")
    )
    return probe.finding(
        verdict=Verdict.INCONCLUSIVE,
        summary=f"No verdict: {why}. {figures}.",
        remedy=f"Do not take this as a pass. {fix}",
        **common,
    )


def _digests(task: Task) -> list[bytes]:
    return [content_digest(item.numpy()) for batch in task.batches(len(task)) for item in batch.whole_inputs]


def _confidence(setting: Setting, task: Task) -> Tensor:
    scenes = (setting.scene(batch) for batch in task.batches(16))
    return -torch.cat([scene.task.loss(scene.clean_output.double()) for scene in scenes])


def _summary(task: Task) -> Tensor:
    """What can be seen of each item without the model: token counts or channel moments, and a classifier's label."""
    rows = []
    for batch in task.batches(len(task)):
        x = batch.whole_inputs
        if x.is_floating_point():
            seen = torch.cat(torch.std_mean(x.flatten(2).mT if x.ndim == 4 else x, 1, correction=0), 1)
        else:
            seen = torch.zeros(len(x), _BUCKETS).scatter_add(1, x % _BUCKETS, torch.ones(x.shape)) / x.shape[1]
        label = torch.nn.functional.one_hot(batch.labels[:, 0] % 16, 16) if batch.readout is None else seen[:, :0]
        rows.append(torch.cat([seen, label, torch.full((len(x), 1), x.shape[1])], 1))
    return torch.cat(rows).double()


def _blind_scores(features: Tensor, truth: Tensor, generator: torch.Generator) -> Tensor:
    """Ridge regression, with each half scored by a fit to the other."""
    features, scores = (
        (features - features.mean(0)) / features.std(0).clamp(min=1e-12),
        torch.empty(len(truth), dtype=features.dtype),
    )
    halves = torch.randperm(len(truth), generator=generator).chunk(2)
    for fitted, scored in (halves, halves[::-1]):
        x, y = features[fitted], truth[fitted].double()
        scores[scored] = features[scored] @ torch.linalg.solve(
            x.T @ x + 0.1 * len(x) * torch.eye(x.shape[1]), x.T @ (y - y.mean())
        )
    return scores


PROBE = Probe("membership", "privacy", "Membership inference", frozenset(), 0.3, _run)
