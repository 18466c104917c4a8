"""From results to Markdown and figures."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogLocator

from antivenom import measure
from experiments.result import Chart, Claim, Comparison, Figure, Result

SUPPORTED, CONTRADICTED, UNTESTABLE = "supported", "contradicted", "not testable at this scale"
_LEVEL = 0.05


def _number(value: float, unit: str) -> str:
    if unit:
        digits = 2 if 0.999 < value < 1 else 1
        return f"{round(100 * value, digits) + 0:g}".replace("-", "−")
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}").replace("-", "−")


def _with_unit(value: float, unit: str) -> str:
    return _number(value, unit) + (" points" if unit == "points" else unit)


def in_words(figure: Figure | str) -> str:
    if isinstance(figure, str):
        return figure
    if math.isnan(figure.value):
        return "–"
    low, high = (_number(end, figure.unit) for end in (figure.low, figure.high))
    return f"{_with_unit(figure.value, figure.unit)} ({low} to {high})"


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(re.sub(r"([|<\[])", r"\\\1", " ".join(cell.split())) for cell in line) + " |"
        for line in lines
    )


def verdict(claim: Claim, adjusted_p: float) -> str:
    """A control that fails voids any result, and denying an effect takes one that holds."""
    if claim.test is None or adjusted_p >= _LEVEL or (claim.control and not claim.control.holds):
        return UNTESTABLE
    if claim.test.holds:
        return SUPPORTED
    return CONTRADICTED if claim.test.fails and (claim.control or not claim.asserts_effect) else UNTESTABLE


def judged(claims: Sequence[Claim]) -> list[tuple[float, str]]:
    """Each claim's Holm-adjusted p-value and verdict. Those that were not run are no comparisons."""
    adjusted = iter(measure.holm([1 if math.isnan(c.test.p) else c.test.p for c in claims if c.test]))
    return [(p := next(adjusted) if claim.test else 1, verdict(claim, p)) for claim in claims]


def _compared(test: Comparison) -> str:
    return f"{test.what}: {in_words(test.figure)}; needs {test.side} {_with_unit(test.value, test.figure.unit)}"


def _claim_row(claim: Claim, p: float, found: str) -> list[str]:
    ours = f"Not run: {claim.not_run}" if claim.test is None else _compared(claim.test)
    if claim.test and claim.control and not (claim.control.holds and claim.asserts_effect == claim.test.holds):
        ours += f". Control{'' if claim.control.holds else ', failed'}: {_compared(claim.control)}"
    adjusted = "–" if claim.test is None else "under 0.001" if p < 0.001 else f"{p:.2g}"
    return [
        claim.text,
        f"{claim.where}, {claim.status}: {claim.paper}",
        ours,
        claim.model or "–",
        adjusted,
        f"**{found}**",
    ]


def _claims_table(claims: Sequence[Claim], verdicts: Sequence[tuple[float, str]]) -> str:
    rows = [_claim_row(claim, *found) for claim, found in zip(claims, verdicts, strict=True)]
    return _markdown(["Claim", "Paper", "Ours", "Model", "p", "Verdict"], rows)


def claims_alone(result: Result) -> str:
    """Corrected within this experiment only."""
    return _claims_table(result.summary.claims, judged(result.summary.claims)) if result.summary.claims else ""


def details(result: Result) -> str:
    summary = result.summary
    blocks = [f"# {summary.title}", f"`python -m experiments {result.name} --scale {result.scale}`. {summary.method}"]
    if result.own_inputs:
        blocks.append(f"This run used {', '.join(result.own_inputs)} in place of the models or data named above.")
    blocks.append(f"![{summary.chart.title}]({result.name}.svg)")
    for table in summary.tables:
        blocks += [f"{table.caption}.", _markdown(table.header, [list(map(in_words, row)) for row in table.rows])]
    return "\n\n".join(blocks) + "\n"


def overview(results: Sequence[Result], introduction: str, untested: Sequence[Claim]) -> str:
    verdicts = judged([claim for result in results for claim in result.summary.claims] + list(untested))
    counts, remaining = Counter(found for _, found in verdicts), iter(verdicts)
    tally = ", ".join(f"{counts[found]} {found}" for found in (SUPPORTED, CONTRADICTED, UNTESTABLE))
    blocks = [introduction.format(tally=f"{len(verdicts)} claims: {tally}").strip()]
    for result in results:
        claims = result.summary.claims
        link = f"[Method, tables and figure](../experiments/results/{result.name}.md)"
        blocks += [f"## {result.summary.title}", f"`python -m experiments {result.name}`. {link}."]
        blocks += [_claims_table(claims, [next(remaining) for _ in claims])] if claims else []
    blocks += ["## Studies that need people", "`python -m experiments h1`, and `h2`, write the trial sheets."]
    blocks.append(_claims_table(untested, list(remaining)))
    return "\n\n".join(blocks) + "\n"


def draw(chart: Chart, path: Path) -> None:
    named = isinstance(chart.x[0], str)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "results", "text.parse_math": False}):
        canvas = Canvas((7.5, 4), layout="constrained")
        axes = canvas.subplots()
        for index, (name, line) in enumerate(chart.lines.items()):
            places = [at + 0.15 * (index - (len(chart.lines) - 1) / 2) for at in range(len(line))] if named else chart.x
            points = [
                (x, f.value, max(f.value - f.low, 0), max(f.high - f.value, 0))
                for x, f in zip(places, line, strict=True)
                if f
            ]
            if points:
                x, y, *errors = zip(*points, strict=True)
                axes.errorbar(x, y, errors, fmt="o" if named else "o-", markersize=4, capsize=2, label=name)
        axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
        for axis, scale, logarithmic in (
            (axes.xaxis, axes.set_xscale, chart.log_x),
            (axes.yaxis, axes.set_yscale, chart.log_y),
        ):
            if logarithmic:
                scale("log")
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        if chart.log_y:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        if named:
            axes.set_xticks(range(len(chart.x)), chart.x, rotation=30, ha="right")
        canvas.legend(loc="outside right upper", fontsize=8, frameon=False)
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
