"""Phrases that the terminal, HTML and SARIF reports share."""

from collections.abc import Sequence
from itertools import groupby

from antivenom.core.choices import Kind
from antivenom.core.inspection import Difference, Inspection
from antivenom.core.results import Access, Estimate, Finding, Point, Report, Verdict

ACCESS = {
    Access.INPUT: "can send input and has a copy of the weights",
    Access.EMBEDDINGS: "can alter embeddings, which ordinary input cannot, and has a copy of the weights",
    Access.STATE: "can write to the recurrent state, which ordinary input cannot, and has a copy of the weights",
}
_SHARES = {"accuracy", "changed_predictions", "harm", "excess_harm", "freeze_rate", "erase_rate"}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def status(judged: Finding | Point) -> str:
    return judged.severity if judged.verdict is Verdict.VULNERABLE else judged.verdict.replace("_", " ")


def headline(findings: Sequence[Finding], noun: str = "probe") -> str:
    found, failed, open_, passed = (
        [finding for finding in findings if finding.verdict is verdict]
        for verdict in (Verdict.VULNERABLE, Verdict.ERROR, Verdict.INCONCLUSIVE, Verdict.NOT_FOUND)
    )
    if found:
        worst = max((finding.severity for finding in found), key=lambda severity: severity.rank)
        lead = f"{counted(len(found), noun)} found a weakness. The worst is of {worst} severity."
    elif passed and not failed and not open_:
        lead = f"{counted(len(passed), noun)} found no weakness at this budget. That does not show the model is safe."
    else:
        lead = "No verdict: a weakness was neither found nor ruled out."
    unsettled = [(len(open_), "gave no verdict"), (len(failed), "failed")]
    return " ".join([lead, *(f"{counted(count, noun)} {what}." for count, what in unsettled if count)])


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
    by_reason = groupby(sorted(report.not_tested, key=lambda gap: gap.reason), lambda gap: gap.reason)
    sentences = [f"{', '.join(gap.name for gap in group)} ({reason})." for reason, group in by_reason]
    data, limits = report.data, ["other tasks and data", "your serving code"]
    if data.length is not None:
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
    style = ".0%" if name in _SHARES or name.endswith("_accuracy") else ".3g"
    value, low, high = (format(number, "z" + style) for number in (estimate.value, estimate.low, estimate.high))
    return value, f"{low} to {high}"
