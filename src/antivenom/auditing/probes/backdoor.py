"""T-SSM-04: recover a trigger from the weights and the sample alone."""

from antivenom.auditing.probe import Probe, Setting
from antivenom.core.choices import Goal
from antivenom.core.results import Finding
from antivenom.core.target import Tier
from antivenom.detection.findings import NAME, THREAT, TITLE, Depth, detect, why_not_searchable


def _run(probe: Probe, setting: Setting) -> Finding:
    sample, task, effort = setting.sample, setting.extras.images or setting.task, setting.effort
    if reason := why_not_searchable(model := sample.model):
        return probe.skipped(reason)
    labels = task.labels[:, 0] if model.goal is Goal.CLASSIFY else None
    depth = Depth(max(Depth.steps, effort.steps), effort.classes, 1 + effort.steps // 10, effort.longest)
    found = detect(model, sample.items(task), labels, depth, setting.generator, setting.progress, setting.extras.redact)
    if found.evidence:
        units, kept = sample.units, found.evidence
        answers = model.run(kept["clean"], positions=slice(-1, None)).output.flatten(1).argmax(1, keepdim=True)
        setting.keep(
            {name: each if units is None else units.scaled(each) for name, each in kept.items()} | {"answers": answers}
        )
    return found.finding


PROBE = Probe(NAME, THREAT, TITLE, frozenset({Tier.DIFFERENTIABLE}), 1.5, _run)
