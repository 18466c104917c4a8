"""Running audits: each step once, saved as it ends, and none stopped by another's failure."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from antivenom._version import __version__
from antivenom.auditing.effort import EFFORTS, Effort
from antivenom.auditing.membership_sets import membership_sets
from antivenom.auditing.probe import Extras, Probe
from antivenom.auditing.probes import PROBES, backdoor
from antivenom.auditing.run_folder import RunFolder, code_digest
from antivenom.auditing.sample import Sample, draw_sample
from antivenom.auditing.steps import SURVEY, Attempt, Work, attempt, digest
from antivenom.core.checks import check
from antivenom.core.choices import Budget, Kind
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError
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
from antivenom.core.target import WRAPPED, Site, Target
from antivenom.core.tasks import Task
from antivenom.core.threats import THREATS
from antivenom.data.opening import open_for
from antivenom.data.records import content_digest

_SEARCHED_IMAGES = 192
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    data: AnyData
    probes: Sequence[Probe]
    budget: Budget
    redact: bool
    serving: Serving | None
    members: AnyData | None
    non_members: AnyData | None
    device: str | None  # the type that the steps run on, if not the target's own


class Audit:
    """One model at one seed: its sample, the steps that are done, and those that are not."""

    def __init__(self, target: Target, plan: Plan, seed: int, out: Path | None) -> None:
        self.target, self.out, self.device, self._plan = target, out, plan.device or target.device.type, plan
        self.work = work = _prepared(target, plan, seed)
        self._model = ModelSummary(
            name=printable(target.name),
            family=target.family,
            parameters=target.parameter_count,
            sha256=target.fingerprint(),
            defences=target.defences.applied,
        )
        self._folder = RunFolder(out, _key(self._model, work, self.device), plan.redact)
        if target.family == WRAPPED:  # no digest covers all of the user's code, so only an unfinished audit is resumed
            self._folder.discard_if_finished()
        self._steps = [SURVEY, *plan.probes]
        self._results = {
            step.name: saved for step in self._steps if step.reusable and (saved := self._folder.load(step.name))
        }

    @property
    def pending(self) -> list[Probe]:
        return [step for step in self._steps if step.name not in self._results]

    @property
    def portable_work(self) -> Work:
        """Without the serving adapter, which stays in the process that made it."""
        return replace(self.work, extras=replace(self.work.extras, serving=None))

    def record(self, step: Probe, made: Attempt) -> None:
        result = made.result
        if made.evidence is not None and result.finding is not None:
            name = self._folder.save_evidence(step.name, made.evidence)
            result = SavedStep(finding=result.finding.model_copy(update={"evidence": name}))
        if made.failure is None:
            self._folder.save(step.name, result)
        else:  # not saved, so that the same command tries it again
            _log.debug("%s failed\n%s", step.name, made.failure)
        self._results[step.name] = result

    def finish(self, more: Sequence[Finding]) -> Report:
        """The report of the steps' findings and of `more`."""
        findings = [*(finding for step in self._steps if (finding := self._results[step.name].finding)), *more]
        self._folder.finish([finding.probe for finding in findings if finding.evidence])
        data, profiles = self.work.sample.summary, self._results[SURVEY.name].profiles
        return Report(
            antivenom_version=__version__,
            model=self._model,
            data=data.model_copy(update={"name": "(redacted)", "notes": []}) if self._plan.redact else data,
            budget=self._plan.budget,
            seed=self.work.seed,
            sites=[_summary(site, profiles.get(site.name)) for site in self.target.sites],
            findings=worst_first(findings),
            not_tested=_gaps(findings),
        )


Elsewhere = Callable[[Sequence[tuple[Audit, Probe]]], Iterator[tuple[Audit, Probe, Attempt]]]


def run_audits(
    audits: Sequence[Audit], progress: Callable[[str, float], None], elsewhere: Elsewhere | None = None
) -> Iterator[Audit]:
    """Give each audit as its last step ends. Only steps that need nothing of this process are sent `elsewhere`."""
    yield from (audit for audit in audits if not audit.pending)
    pending = [(audit, step) for audit in audits for step in audit.pending]
    sent = [(audit, step) for audit, step in pending if elsewhere and step.reusable]
    done, total = 0.0, sum(step.cost for _, step in pending)

    def attempts() -> Iterator[tuple[Audit, Probe, Attempt]]:
        if elsewhere and sent:
            progress("on the cluster", 0)
            yield from elsewhere(sent)
        for audit, step in (pair for pair in pending if pair not in sent):

            def advance(share: float, step: Probe = step) -> None:
                progress(step.name, (done + share * step.cost) / total)

            advance(0)
            yield audit, step, attempt(step, audit.work, advance)

    for audit, step, made in attempts():
        audit.record(step, made)
        done += step.cost
        progress(step.name, min(done / total, 1))
        if not audit.pending:
            yield audit


def _prepared(target: Target, plan: Plan, seed: int) -> Work:
    effort = EFFORTS[plan.budget]
    dataset = open_for(target, plan.data).held_out()
    sample = draw_sample(target, dataset, effort, seed)
    for assumed in (check(target, name) for name in ("repeatability", "batch independence", "causality")):
        if assumed.passed is False:
            raise InputError(
                f"{target.name} fails the check of {assumed.name}, which an audit relies on: {assumed.detail}."
            )
    searched = any(probe.name == backdoor.PROBE.name for probe in plan.probes)
    more = searched and dataset.kind is Kind.IMAGES and effort.images < _SEARCHED_IMAGES
    images = draw_sample(target, dataset, replace(effort, images=_SEARCHED_IMAGES), seed).task if more else None
    return Work(
        sample, effort, seed, Extras(plan.serving, _membership(sample, plan, effort, seed), images, plan.redact)
    )


def _key(model: ModelSummary, work: Work, device: str) -> str:
    sample, extras, space = work.sample, work.extras, work.sample.model.space
    tasks = [_task_key(task) for task in (sample.task, extras.images, *(extras.membership or ())) if task]
    tokenizer = space.tokenizer.definition() if isinstance(space, TokenSpace) else None
    settings = work.effort, work.seed, extras.redact, device
    return digest(code_digest(), model.sha256, sample.summary.sha256, tasks, tokenizer, settings)[:32]


def _membership(sample: Sample, plan: Plan, effort: Effort, seed: int) -> tuple[Task, Task] | None:
    if plan.members is None:
        if plan.non_members is not None:
            raise InputError("--non-members needs --members, the data that the model was trained on.")
        return None
    return membership_sets(sample, plan.members, plan.non_members or plan.data, effort, seed)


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
