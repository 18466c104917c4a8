"""One step of an audit. It touches no file, so it can run on any machine."""

import hashlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.auditing.effort import Effort
from antivenom.auditing.evidence import serialised
from antivenom.auditing.probe import Extras, Probe, Setting
from antivenom.auditing.sample import Sample
from antivenom.auditing.survey import survey
from antivenom.core.errors import first_line
from antivenom.core.printable import printable
from antivenom.core.results import Finding, SavedStep, Verdict
from antivenom.core.target import WRAPPED, Tier

SURVEY = Probe("site_survey", "", "Survey of sites", frozenset(), 0.15, lambda *_: NotImplemented)


@dataclass(frozen=True)
class Work:
    """All that the steps of one audit are given."""

    sample: Sample
    effort: Effort
    seed: int
    extras: Extras


@dataclass(frozen=True)
class Attempt:
    result: SavedStep
    evidence: bytes | None = None
    failure: str | None = None  # the traceback


def attempt(step: Probe, work: Work, progress: Callable[[float], None]) -> Attempt:
    kept: list[dict[str, Tensor]] = []
    generator = torch.Generator().manual_seed(int(digest(work.seed, step.name)[:15], 16))
    setting = Setting(work.sample, work.sample.task, work.effort, generator, progress, work.extras, kept.append)
    try:
        result = _run(step, setting)
    except Exception as error:
        return Attempt(SavedStep(finding=_failed(step, setting, error)), failure=traceback.format_exc())
    if (finding := result.finding) is not None and work.extras.redact:
        trials = [trial.model_copy(update={"example": None}) for trial in finding.trials]
        return Attempt(SavedStep(finding=finding.model_copy(update={"trials": trials, "pictures": []})))
    if finding is not None and finding.verdict is Verdict.VULNERABLE and kept:
        return Attempt(result, serialised(kept[-1], work.sample.units))
    return Attempt(result)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _run(step: Probe, setting: Setting) -> SavedStep:
    if step is SURVEY:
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


def _failed(step: Probe, setting: Setting, error: Exception) -> Finding:
    limit = " If your module has a length limit, give it to av.wrap as max_length." * (setting.target.family == WRAPPED)
    cause = type(error).__name__ + ("" if setting.extras.redact else f": {printable(first_line(error))}")
    return Finding(
        probe=step.name,
        threat=step.threat or None,
        title=step.title,
        verdict=Verdict.ERROR,
        summary=f"This step failed and shows nothing. {cause}",
        remedy=f"Run the same command again; finished probes are kept. Add --verbose for the traceback.{limit}",
    )
