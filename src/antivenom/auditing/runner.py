"""Running an audit: each step once, saved as it ends, and none stopped by another's failure."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from antivenom._version import __version__
from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.probes import PROBES
from antivenom.auditing.run_folder import RunFolder, code_digest
from antivenom.auditing.sample import draw_sample, open_for
from antivenom.auditing.survey import survey
from antivenom.core.checks import check
from antivenom.core.choices import Budget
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
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Site, Target, Tier
from antivenom.core.tasks import Task
from antivenom.core.threats import THREATS

# Called with the step that is running, and the share of this run's work that is done.
Progress = Callable[[str, float], None]

_SURVEY, _SURVEY_COST = "site_survey", 0.15
_log = logging.getLogger(__name__)


def select_probes(names: Sequence[str] | None) -> list[Probe]:
    """By name or by threat, in any letter case; all of them if none is named."""
    known = {
        key.lower(): probe
        for probe in PROBES.values()
        for key in (probe.name, probe.name.replace("_", "-"), probe.threat)
    }
    for name in names or ():
        if name.lower() not in known:
            raise InputError(f"There is no probe named {name!r}. Choose from: {', '.join(PROBES)}.")
    chosen = {known[name.lower()].name for name in names} if names else PROBES
    return [probe for probe in PROBES.values() if probe.name in chosen]


def run_audit(
    target: Target,
    data: AnyData,
    probes: Sequence[Probe],
    budget: Budget,
    seed: int,
    out: Path | None,
    progress: Progress,
) -> Report:
    effort = EFFORTS[budget]
    sample = draw_sample(target, open_for(target, data).held_out(), effort, seed)
    task, data_summary = sample.task, sample.summary
    for assumed in (check(target, name) for name in ("repeatability", "batch independence", "causality")):
        if assumed.passed is False:
            raise InputError(
                f"{target.name} fails the check of {assumed.name}, which an audit relies on: {assumed.detail}."
            )
    model = ModelSummary(
        name=printable(target.name),
        family=target.family,
        parameters=target.parameter_count,
        sha256=target.fingerprint(),
    )
    key = _digest(code_digest(), model.sha256, data_summary.sha256, _sample_key(target, task), effort, seed)
    folder = RunFolder(out, key[:32])

    steps = {_SURVEY: (_SURVEY_COST, _survey)} | {p.name: (p.cost, partial(_probe, p)) for p in probes}
    results = {name: saved for name in steps if (saved := folder.load(name))}
    pending = {name: step for name, step in steps.items() if name not in results}
    done, total = 0.0, sum(cost for cost, _ in pending.values())
    for name, (cost, run) in pending.items():

        def advance(share: float, name: str = name, done: float = done, cost: float = cost) -> None:
            progress(name, (done + share * cost) / total)

        advance(0)
        generator = torch.Generator().manual_seed(int(_digest(seed, name)[:15], 16))
        try:
            results[name] = run(Setting(sample.target, task, effort, generator, advance))
        except Exception as error:  # not saved, so that the same command tries it again
            _log.debug("%s failed", name, exc_info=True)
            results[name] = SavedStep(finding=_failure(name, error))
        else:
            folder.save(name, results[name])
        done += cost

    findings = [finding for name in steps if (finding := results[name].finding)]
    profiles = results[_SURVEY].profiles
    return Report(
        antivenom_version=__version__,
        model=model,
        data=data_summary,
        budget=budget,
        seed=seed,
        sites=[_summary(site, profiles.get(site.name)) for site in target.sites],
        findings=worst_first(findings),
        not_tested=_gaps(findings),
    )


def _summary(site: Site, profile: SiteProfile | None) -> SiteSummary:
    shape = {name: getattr(site, name) for name in ("name", "path", "direction", "channels", "state_size")}
    return SiteSummary(**shape, profile=profile)


def _survey(setting: Setting) -> SavedStep:
    return SavedStep(profiles=survey(setting.target, setting.task, setting.generator) if setting.target.sites else {})


def _probe(probe: Probe, setting: Setting) -> SavedStep:
    if missing := probe.needs - setting.target.tiers:
        reasons = " and ".join(sorted(tier.value for tier in missing - {Tier.SELECTIVE} or missing))
        return SavedStep(finding=probe.finding(verdict=Verdict.NOT_APPLICABLE, summary=f"Not run: {reasons}."))
    return SavedStep(finding=probe.run(probe, setting))


def _failure(name: str, error: Exception) -> Finding:
    probe = PROBES.get(name)
    return Finding(
        probe=name,
        threat=probe.threat if probe else None,
        title=probe.title if probe else "Survey of sites",
        verdict=Verdict.ERROR,
        summary=f"This step failed and shows nothing. {type(error).__name__}: {printable(first_line(error))}",
        remedy="Run the same command again; finished probes are kept. Add --verbose for the traceback.",
    )


def _gaps(findings: Sequence[Finding]) -> list[Gap]:
    reasons = dict.fromkeys(THREATS, "no probe exists")
    reasons |= {probe.threat: "probe not selected" for probe in PROBES.values()}
    untested = {Verdict.ERROR: "probe failed", Verdict.NOT_APPLICABLE: "does not apply to this model"}
    for finding in findings:
        if finding.threat and finding.verdict in untested:
            reasons[finding.threat] = untested[finding.verdict]
        elif finding.threat:
            del reasons[finding.threat]
    return [Gap(threat=threat, name=THREATS[threat], reason=reason) for threat, reason in reasons.items()]


def _sample_key(target: Target, task: Task) -> str:
    """The same text gives another audit under another tokenizer, and the same images under other labels."""
    if not isinstance(space := target.space, TokenSpace):
        return _digest(task.labels.tolist())
    context = None if task.context is None else task.context.tolist()
    return _digest(context, task.inputs.tolist(), task.labels.tolist(), space.tokenizer.definition())


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
