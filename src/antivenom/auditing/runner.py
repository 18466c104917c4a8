"""Running an audit: each step once, saved as it ends, and none stopped by another's failure."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from antivenom._version import __version__
from antivenom.auditing.effort import EFFORTS, Effort
from antivenom.auditing.evidence import serialised
from antivenom.auditing.membership_sets import membership_sets
from antivenom.auditing.probe import Extras, Probe, Setting
from antivenom.auditing.probes import PROBES
from antivenom.auditing.run_folder import RunFolder, code_digest
from antivenom.auditing.sample import Sample, draw_sample
from antivenom.auditing.survey import survey
from antivenom.core.checks import check
from antivenom.core.choices import Budget, Kind
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError, first_line
from antivenom.core.printable import printable
from antivenom.core.results import (
    Finding,
    Gap,
    ModelSummary,
    Report,
    SavedStep,
    SiteProfile,
    SiteSummary,
    Verdict,
    worst_first,
)
from antivenom.core.serving import Serving
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import WRAPPED, Site, Target, Tier
from antivenom.core.tasks import Task
from antivenom.core.threats import THREATS
from antivenom.data.opening import open_for
from antivenom.data.records import content_digest

_SURVEY = Probe("site_survey", "", "Survey of sites", frozenset(), 0.15, lambda *_: NotImplemented)
_SEARCHED_IMAGES = 192
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    data: AnyData
    probes: Sequence[Probe]
    budget: Budget
    seed: int
    redact: bool
    serving: Serving | None
    members: AnyData | None
    non_members: AnyData | None


def run_audit(target: Target, plan: Plan, out: Path | None, progress: Callable[[str, float], None]) -> Report:
    effort = EFFORTS[plan.budget]
    dataset = open_for(target, plan.data).held_out()
    sample = draw_sample(target, dataset, effort, plan.seed)
    for assumed in (check(target, name) for name in ("repeatability", "batch independence", "causality")):
        if assumed.passed is False:
            raise InputError(
                f"{target.name} fails the check of {assumed.name}, which an audit relies on: {assumed.detail}."
            )
    more = dataset.kind is Kind.IMAGES and effort.images < _SEARCHED_IMAGES
    images = draw_sample(target, dataset, replace(effort, images=_SEARCHED_IMAGES), plan.seed).task if more else None
    extras = Extras(plan.serving, _membership(sample, plan, effort), images, plan.redact)
    model = ModelSummary(
        name=printable(target.name),
        family=target.family,
        parameters=target.parameter_count,
        sha256=target.fingerprint(),
        defences=target.defences.applied,
    )
    tasks = [_task_key(task) for task in (sample.task, images, *(extras.membership or ())) if task]
    tokenizer = target.space.tokenizer.definition() if isinstance(target.space, TokenSpace) else None
    key = _digest(code_digest(), model.sha256, sample.summary.sha256, tasks, tokenizer, effort, plan.seed, plan.redact)
    folder = RunFolder(out, key[:32], plan.redact)
    if target.family == WRAPPED:  # no digest covers all of the user's code, so only an unfinished audit is resumed
        folder.discard_if_finished()

    steps = [_SURVEY, *plan.probes]
    results = {step.name: saved for step in steps if step.reusable and (saved := folder.load(step.name))}
    pending = [step for step in steps if step.name not in results]
    done, total = 0.0, sum(step.cost for step in pending)
    for step in pending:

        def advance(share: float, step: Probe = step, done: float = done) -> None:
            progress(step.name, (done + share * step.cost) / total)

        advance(0)
        generator = torch.Generator().manual_seed(int(_digest(plan.seed, step.name)[:15], 16))
        results[step.name] = _attempt(
            step, Setting(sample, sample.task, effort, generator, advance, extras), plan.redact, folder
        )
        done += step.cost
    if pending:
        progress(pending[-1].name, 1)

    findings = [finding for step in steps if (finding := results[step.name].finding)]
    folder.finish([finding.probe for finding in findings if finding.evidence])
    return Report(
        antivenom_version=__version__,
        model=model,
        data=sample.summary.model_copy(update={"name": "(redacted)", "notes": []}) if plan.redact else sample.summary,
        budget=plan.budget,
        seed=plan.seed,
        sites=[_summary(site, results[_SURVEY.name].profiles.get(site.name)) for site in target.sites],
        findings=worst_first(findings),
        not_tested=_gaps(findings),
    )


def _membership(sample: Sample, plan: Plan, effort: Effort) -> tuple[Task, Task] | None:
    if plan.members is None:
        if plan.non_members is not None:
            raise InputError("--non-members needs --members, the data that the model was trained on.")
        return None
    return membership_sets(sample, plan.members, plan.non_members or plan.data, effort, plan.seed)


def _attempt(step: Probe, setting: Setting, redact: bool, folder: RunFolder) -> SavedStep:
    kept: list[dict[str, Tensor]] = []
    try:
        result = _run_step(step, replace(setting, keep=kept.append))
    except Exception as error:  # not saved, so that the same command tries it again
        _log.debug("%s failed", step.name, exc_info=True)
        limit = " If your module has a length limit, give it to av.wrap as max_length." * (
            setting.target.family == WRAPPED
        )
        cause = type(error).__name__ + ("" if redact else f": {printable(first_line(error))}")
        failure = Finding(
            probe=step.name,
            threat=step.threat or None,
            title=step.title,
            verdict=Verdict.ERROR,
            summary=f"This step failed and shows nothing. {cause}",
            remedy=f"Run the same command again; finished probes are kept. Add --verbose for the traceback.{limit}",
        )
        return SavedStep(finding=failure)
    if (finding := result.finding) is not None and redact:
        trials = [trial.model_copy(update={"example": None}) for trial in finding.trials]
        result = SavedStep(finding=finding.model_copy(update={"trials": trials, "pictures": []}))
    elif finding is not None and finding.verdict is Verdict.VULNERABLE and kept:
        name = folder.save_evidence(step.name, serialised(kept[-1], setting.sample.units))
        result = SavedStep(finding=finding.model_copy(update={"evidence": name}))
    folder.save(step.name, result)
    return result


def _run_step(step: Probe, setting: Setting) -> SavedStep:
    if step is _SURVEY:
        return SavedStep(
            profiles=survey(setting.target, setting.task, setting.generator) if setting.target.sites else {}
        )
    if missing := step.needs - setting.target.tiers:
        return SavedStep(
            finding=step.skipped(" and ".join(sorted(tier.value for tier in missing - {Tier.SELECTIVE} or missing)))
        )
    if not isinstance(finding := step.run(step, setting), Finding):
        raise TypeError(f"a probe must return a Finding, not {type(finding).__name__}")
    return SavedStep(finding=finding)


def _summary(site: Site, profile: SiteProfile | None) -> SiteSummary:
    shape = {name: getattr(site, name) for name in ("name", "path", "direction", "channels", "state_size")}
    return SiteSummary(**shape, profile=profile)


def _gaps(findings: Sequence[Finding]) -> list[Gap]:
    reasons = dict.fromkeys(THREATS, "no probe exists") | {
        probe.threat: "probe not selected" for probe in PROBES.values()
    }
    for verdict, reason in ((Verdict.NOT_APPLICABLE, "does not apply here"), (Verdict.ERROR, "probe failed")):
        reasons |= {finding.threat: reason for finding in findings if finding.verdict is verdict and finding.threat}
    tested = {f.threat for f in findings if f.verdict not in (Verdict.NOT_APPLICABLE, Verdict.ERROR)}
    return [
        Gap(threat=threat, name=THREATS[threat].name, reason=reasons[threat])
        for threat in THREATS
        if threat not in tested
    ]


def _task_key(task: Task) -> list[bytes]:
    """The same text gives another audit under another tokenizer, and the same images under other labels."""
    return [
        content_digest(part.numpy())
        for part in (task.whole_inputs, task.labels, task.editable, task.alphabet)
        if part is not None
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
