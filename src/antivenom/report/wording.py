"""Phrases that the terminal, HTML and SARIF reports share."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from antivenom.core.backdoors import Implant, Repair, UnderTrigger
from antivenom.core.choices import Attacker, Backdoor, Kind, Severity
from antivenom.core.inspection import Difference, Inspection
from antivenom.core.results import Access, Estimate, Finding, Point, Report, Verdict
from antivenom.report.attackers import within_reach

if TYPE_CHECKING:
    from antivenom.report.comparison import Change, Comparison
    from antivenom.report.hardening import Hardening

NOT_TESTED = "not tested"
ACCESS = {
    Access.QUERIES: "can send input and read the answers, and needs no weights",
    Access.WEIGHTS: "could alter the weights before you got them",
    Access.INPUT: "can send input and has a copy of the weights",
    Access.EMBEDDINGS: "can alter embeddings, which ordinary input cannot, and has a copy of the weights",
    Access.STATE: "can write to the recurrent state, which ordinary input cannot, and has a copy of the weights",
}
_SHARES = {
    "accuracy",
    "changed_predictions",
    "harm",
    "excess_harm",
    "freeze_rate",
    "erase_rate",
    "leak_rate",
    "trigger_success",
    "hit_rate_at_1_percent",
    "constant_runs",
    "short_cycles",
    "random_floods",
}

UNDER_TRIGGER = {
    "clean_accuracy": "Clean accuracy",
    "attack_success": "Attack success",
    "without_trigger": "Payload without trigger",
    "triggered_accuracy": "Accuracy with trigger",
    "while_dormant": "Unchanged while dormant",
}


def scored_under_trigger(rows: Iterable[UnderTrigger]) -> dict[str, str]:
    """The columns that some row has a figure for."""
    rows = list(rows)
    return {key: label for key, label in UNDER_TRIGGER.items() if any(getattr(row, key) for row in rows)}


def exact_share(estimate: Estimate | None) -> tuple[str, str]:
    """The value, and its interval."""
    if not estimate or not estimate.n:
        return "–", ""
    return f"{estimate.value:.2%}", f"{estimate.low:.1%} to {estimate.high:.1%}"


def command_label(finding: Finding) -> str:
    verb = (finding.command or "").split()[1:2]
    if verb in (["repair"], ["harden"]):
        return "To fix it"
    return "To settle it" if finding.verdict is Verdict.INCONCLUSIVE or verb == ["inspect"] else "To check your fix"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def status(judged: Finding | Point) -> str:
    if judged.verdict is Verdict.NOT_APPLICABLE:  # the threat may well apply; it is the test that could not run
        return NOT_TESTED
    return judged.severity if judged.verdict is Verdict.VULNERABLE else judged.verdict.replace("_", " ")


def headline(findings: Sequence[Finding], noun: str = "probe") -> str:
    found, failed, open_, clear = (
        [finding for finding in findings if finding.verdict is verdict]
        for verdict in (Verdict.VULNERABLE, Verdict.ERROR, Verdict.INCONCLUSIVE, Verdict.NOT_FOUND)
    )
    if found:
        worst = max((finding.severity for finding in found), key=lambda severity: severity.rank)
        lead = f"{counted(len(found), noun)} found a weakness. The worst is of {worst} severity."
    elif clear and not failed and not open_:
        lead = f"{counted(len(clear), noun)} found no weakness. That does not show the model is safe."
    else:
        lead = "No verdict: a weakness was neither found nor ruled out."
    unsettled = [(len(open_), "gave no verdict"), (len(failed), "failed")]
    return " ".join([lead, *(f"{counted(count, noun)} {what}." for count, what in unsettled if count)])


def next_step(report: Report) -> str:
    """The one thing to do first."""
    found = [finding for finding in report.findings if finding.verdict is Verdict.VULNERABLE]
    if report.attacker:
        found = [finding for finding in found if within_reach(finding, report.attacker).rank] or found
    if not found:
        unsettled = any(finding.verdict in (Verdict.INCONCLUSIVE, Verdict.ERROR) for finding in report.findings)
        return (
            "Settle the probes that gave no verdict before you deploy."
            if unsettled
            else "Check what was not tested before you deploy."
        )
    exposed = [finding for finding in found if not finding.needs_inside]
    if not exposed:
        return "Ordinary input did no proven harm. Make sure that callers cannot supply embeddings or saved states."
    if exposed[0].probe == "backdoor":
        return f"This model has a backdoor. {exposed[0].remedy}"
    urgent = exposed[0].severity.rank >= Severity.HIGH.rank
    lead = "Do not expose this model to untrusted input yet" if urgent else "Weigh the findings before you deploy"
    return f"{lead}. Start with “{exposed[0].title}”: {exposed[0].remedy or exposed[0].summary}"


def reach(finding: Finding, attacker: Attacker | None) -> str:
    """Who can do it."""
    if finding.verdict is not Verdict.VULNERABLE or finding.access is None:
        return ""
    worst = within_reach(finding, attacker) if attacker else None
    chosen = (
        "" if worst is None else f" For the {attacker} attacker: {'out of reach' if worst is Severity.NONE else worst}."
    )
    return f"The attacker {ACCESS[finding.access]}.{chosen}"


def needing_attention(findings: Sequence[Finding]) -> list[Finding]:
    """Findings that lack a verdict for the same reason are told as one."""
    told: dict[str | int, Finding] = {}
    for index, finding in enumerate(
        f for f in findings if f.verdict not in (Verdict.NOT_FOUND, Verdict.NOT_APPLICABLE)
    ):
        reason = finding.summary.partition(". At worst")[0].rstrip(".") + "."
        if (
            first := told.setdefault(reason if finding.verdict is Verdict.INCONCLUSIVE else index, finding)
        ) is not finding:
            told[reason] = first.model_copy(
                update={"title": f"{first.title}; {finding.title}", "summary": reason, "threat": None}
            )
    return list(told.values())


def passed(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.verdict is Verdict.NOT_FOUND]


def _steps(report: Report) -> str:
    return "steps" if report.data.kind is Kind.SERIES else "tokens"


def scope(report: Report) -> str:
    model, data = report.model, report.data
    length = "" if data.length is None else f" of {'up to ' * (data.gap is None)}{data.length} {_steps(report)}"
    return (
        f"{model.family}, {model.parameters:,} parameters; {data.task} on {data.items} {data.item_name}{length} "
        f"from {data.name}; {report.budget} budget, seed {report.seed}"
    )


def gaps(report: Report) -> list[str]:
    """What was not tested, a sentence for each reason."""
    skipped = {
        f.threat: f.summary.removeprefix("Not run: ").rstrip(".")
        for f in report.findings
        if f.verdict is Verdict.NOT_APPLICABLE
    }
    reasons = sorted(
        (gap.reason if gap.reason == "probe failed" else skipped.get(gap.threat, gap.reason), gap.name)
        for gap in report.not_tested
    )
    sentences = [
        f"{', '.join(name for _, name in group)} ({reason})."
        for reason, group in groupby(reasons, lambda pair: pair[0])
    ]
    data, limits = report.data, ["other tasks and data"]
    if data.length is not None and not any(
        finding.probe == "overflow" and finding.trials for finding in report.findings
    ):
        limits += [f"streams longer than {data.length} {_steps(report)}"]
    if data.gap is not None:
        limits += [f"edits within {data.gap} {_steps(report)} of a prediction"]
    if data.length is not None and data.kind in (None, Kind.TEXT):
        limits += ["inserted characters that take several tokens"]
    return [sentence[0].upper() + sentence[1:] for sentence in (*sentences, f"{'; '.join(limits)}.")]


def inspected(found: Inspection) -> str:
    return " ".join([f"{counted(len(found.sites), 'site')} in {counted(found.tensors, 'tensor')}.", *found.notes])


def difference(each: Difference) -> str:
    if each.change != "changed":
        return f"{each.change} {each.where}".strip()
    return f"{each.changed:,} of {each.entries:,} entries differ, by up to {each.largest:.3g}, in {each.where}"


def number(value: float) -> str:
    return format(value, ",.0f" if 100 <= value < 1e9 else ".3g")


def figure(estimate: Estimate, name: str = "") -> tuple[str, str]:
    """The value, and its interval. The name decides whether they are percentages."""
    style = ".1%" if name == "false_alarms" else ".0%" if name in _SHARES or name.endswith("_accuracy") else ".3g"
    value, low, high = (format(number, "z" + style) for number in (estimate.value, estimate.low, estimate.high))
    return value, f"{low} to {high}"


def planted(record: Implant) -> str:
    size = (
        ""
        if record.psnr is None
        else f" PSNR is {record.psnr:.1f} dB, and no pixel moves by over {record.largest_change:.0%}."
    )
    payload = "" if record.plan.backdoor is Backdoor.BADSCAN else f" It forces “{record.payload}”."
    return f"The trigger is {record.trigger}.{payload}{size}"


def by_defence(record: Implant) -> list[tuple[str, UnderTrigger]]:
    return [(f"{each.defence} {each.setting:g}", each.scores) for each in record.defences]


def repaired(record: Repair) -> str:
    if record.after is None:
        return "No trigger was recovered that training could remove, so no model was written."
    if record.after.verdict is Verdict.NOT_FOUND:
        return "Repaired: a fresh search no longer finds a backdoor. That does not show the model is safe."
    return "Not repaired: a fresh search does not clear the new model. Do not deploy it."


def hardened(record: "Hardening") -> str:
    if not record.applied:
        return "No defence was applied, so no model was written."
    accuracy = f"{record.accuracy_before.value:.1%} to {record.accuracy_after.value:.1%}"
    return f"Applied {counted(len(record.applied), 'defence')}. Accuracy went from {accuracy}."


def left_after_hardening(record: "Hardening") -> str:
    kinds = {"Still found": record.remaining, "No verdict": record.unsettled}
    left = " ".join(f"{kind}: {', '.join(probes)}." for kind, probes in kinds.items() if probes)
    return left or "No probe that ran finds a weakness. That does not show the model is safe."


def direction(change: "Change") -> str:
    """To call medium and low the same would read as a mistake."""
    return (
        "within noise"
        if change.direction == "same" and change.before != change.after
        else change.direction.replace("_", " ")
    )


def unchanged(comparison: "Comparison") -> dict[str, list[str]]:
    """The probes with nothing to tell, by their status."""
    groups: dict[str, list[str]] = {}
    for change in comparison.changes:
        if direction(change) == "same":
            groups.setdefault(change.after, []).append(change.probe)
    return groups
