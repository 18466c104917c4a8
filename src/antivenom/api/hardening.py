"""Hardening a model, between two audits."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from antivenom.api.auditing import audit
from antivenom.api.common import Progress, own_gradients, silent
from antivenom.core import results
from antivenom.core.choices import Budget, Defence
from antivenom.core.data import AnyData
from antivenom.core.defences import HardenPlan
from antivenom.core.errors import InputError, settings_of
from antivenom.core.printable import printable
from antivenom.core.results import Verdict
from antivenom.report import write_record
from antivenom.report.comparison import compare, read_report
from antivenom.report.hardening import Hardening

if TYPE_CHECKING:
    from antivenom.core.target import Target

_BEFORE, _AFTER = "before", "after"


def harden(
    target: "Target",
    data: AnyData,
    out: str | Path,
    *,
    findings: results.Report | str | Path | None = None,
    probes: Sequence[str] | None = None,
    budget: Budget | str | None = None,
    members: AnyData | None = None,
    progress: Progress = silent,
    **plan: Any,
) -> Hardening:
    """Write a hardened copy of `target` to the empty folder `out`, and audit it.

    The defences are those in `plan`, or else those that address `findings`, an audit of the same model, which is
    run if it is not given. docs/hardening.md explains the rest.
    """
    from antivenom.guard.defended import defend
    from antivenom.lab.bench import Bench, part_of
    from antivenom.lab.hardener import apply_defences, check_choice, choose_for, trained_length
    from antivenom.models.saving import claim_folder, save_target

    settings, folder = settings_of(HardenPlan, plan), Path(out)
    before = None if findings is None else read_report(findings)
    claim_folder(folder, but=_BEFORE)
    with own_gradients():
        original = Bench.of(target, data, settings, settings.length or trained_length(target))
        check_choice(settings.defences or (), target)
        if before is not None:
            probes = _as_before(before, target, probes, members)
        options: dict[str, Any] = {
            "probes": probes,
            "budget": budget or (before.budget if before else Budget.QUICK),
            "seed": before.seed if before else settings.seed,
            "members": members,
        }
        before = before or audit(target, data, out=folder / _BEFORE, progress=part_of(progress, 0, 0.3), **options)
        if (
            any(f.probe == "backdoor" and f.verdict is Verdict.VULNERABLE for f in before.findings)
            and not settings.defences
        ):
            raise InputError(f"{target.name} has a backdoor, which no defence removes. Run `antivenom repair` first.")
        names, left_out = (
            (settings.defences, dict[Defence, str]()) if settings.defences else choose_for(before.findings, target)
        )
        bench, hardened = apply_defences(original, names, settings, part_of(progress, 0.3, 0.7))
    after = None
    if hardened.defences.applied:
        save_target(bench.target, folder)
        defended = defend(bench.target, hardened.defences)
        after = audit(defended, data, out=folder / _AFTER, progress=part_of(progress, 0.7, 1), **options)
    record = Hardening(
        model=printable(target.name),
        data=printable(bench.data_name),
        applied=hardened.defences.applied,
        left_out=left_out | hardened.left_out,
        accuracy_before=hardened.accuracy[0],
        accuracy_after=hardened.accuracy[1],
        comparison=compare(before, after) if after else None,
        remaining=[f.probe for f in (after or before).findings if f.verdict is Verdict.VULNERABLE],
        unsettled=[f.probe for f in (after or before).findings if f.verdict in (Verdict.INCONCLUSIVE, Verdict.ERROR)],
        notes=list(map(printable, bench.notes)),
    )
    write_record(record, folder, "harden")
    return record


def _as_before(
    before: results.Report, target: "Target", probes: Sequence[str] | None, members: AnyData | None
) -> Sequence[str]:
    """The probes for the second audit."""
    from antivenom.auditing.registry import NOT_PROBES

    if before.model.sha256 != target.fingerprint():
        raise InputError(f"The findings are of another model than {target.name}, or of other weights. Audit this one.")
    if members is None and any(f.probe == "membership" and f.verdict is Verdict.VULNERABLE for f in before.findings):
        raise InputError("The findings include membership inference. Pass --members, so that the fix can be checked.")
    return probes or [f.probe for f in before.findings if f.probe not in NOT_PROBES]
