"""Phrases that the terminal, HTML and SARIF reports share."""

from itertools import groupby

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


def headline(report: Report) -> str:
    found, failed, open_, passed = (
        [finding for finding in report.findings if finding.verdict is verdict]
        for verdict in (Verdict.VULNERABLE, Verdict.ERROR, Verdict.INCONCLUSIVE, Verdict.NOT_FOUND)
    )
    if found:
        worst = max((finding.severity for finding in found), key=lambda severity: severity.rank)
        lead = f"{counted(len(found), 'probe')} found a weakness. The worst is of {worst} severity."
    elif passed and not failed and not open_:
        lead = (
            f"{counted(len(passed), 'probe')} found no weakness at this budget. That does not show the model is safe."
        )
    else:
        lead = "No verdict: this audit neither found a weakness nor ruled one out."
    unsettled = [(len(open_), "gave no verdict"), (len(failed), "failed")]
    return " ".join([lead, *(f"{counted(count, 'probe')} {what}." for count, what in unsettled if count)])


def scope(report: Report) -> str:
    model, data = report.model, report.data
    length = "" if data.length is None else f" of {data.length} tokens"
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
        limits += [f"streams longer than {data.length} tokens", f"edits within {data.gap} tokens of a prediction"]
        limits += ["inserted characters that take several tokens"]
    return [sentence[0].upper() + sentence[1:] for sentence in (*sentences, f"{'; '.join(limits)}.")]


def figure(estimate: Estimate, name: str = "") -> tuple[str, str]:
    """The value, and its interval. The name decides whether they are percentages."""
    style = ".0%" if name in _SHARES or name.endswith("_accuracy") else ".3g"
    value, low, high = (format(number, "z" + style) for number in (estimate.value, estimate.low, estimate.high))
    return value, f"{low} to {high}"
