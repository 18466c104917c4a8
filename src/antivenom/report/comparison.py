"""What got better or worse between two audits, beyond their sampling noise."""

import math
import os
from pathlib import Path
from statistics import NormalDist
from typing import Literal

from pydantic import ValidationError
from rich.console import Group
from rich.table import Table
from rich.text import Text

from antivenom.core.errors import InputError, first_problem
from antivenom.core.files import read_within
from antivenom.core.printable import printable
from antivenom.core.results import Estimate, Finding, Report, Value, Verdict
from antivenom.report import wording

Direction = Literal["worse", "better", "mixed", "not_comparable", "same"]
MAX_REPORT_BYTES, _MOST_VALUES = 2**28, 500_000
_WORSE_WHEN = {"auc": 1, "leak_rate": 1, "copy_error": -1}
_COLOURS = {"worse": "red", "mixed": "dark_orange", "better": "green"}


class Shift(Value):
    figure: str
    before: Estimate
    after: Estimate
    worse: bool


class Change(Value):
    probe: str
    direction: Direction
    before: str
    after: str
    shifts: list[Shift]  # only those beyond noise


class Comparison(Value):
    schema_version: Literal[1] = 1
    changes: list[Change]
    notes: list[str]

    @property
    def regressed(self) -> bool:
        return any(change.direction in ("worse", "mixed") for change in self.changes)


def read_report(source: Report | str | Path) -> Report:
    if isinstance(source, Report):
        return source
    within = (Path(source) / name for name in ("report.json", "after/report.json"))  # the second, of a hardened model
    path = next(filter(os.path.isfile, within), Path(source))
    if os.path.isdir(path) or not os.path.exists(path):  # noqa: PTH110, PTH112 (Path's can raise)
        raise InputError(f"There is no report.json at {path}. Name an audit's --out folder.")
    content = read_within(path, MAX_REPORT_BYTES, "a report")
    if content.count(b",") > _MOST_VALUES:  # validation would keep a kilobyte for each that is wrong
        raise InputError(f"{path} is over the limit of {_MOST_VALUES:,} values for a report.")
    try:
        return Report.model_validate_json(content)
    except ValidationError as error:
        raise InputError(f"{path} is not an audit's report.json: {first_problem(error)}.") from error


def compare(before: Report | str | Path, after: Report | str | Path) -> Comparison:
    """Each is a Report, a report.json, or the folder that holds one."""
    old, new = read_report(before), read_report(after)
    was, now = ({finding.probe: finding for finding in report.findings} for report in (old, new))
    pairs = {probe: _pairs(was[probe], now[probe]) for probe in was if probe in now}
    accuracy = [
        next((f.metrics["clean_accuracy"] for f in r.findings if f.probe == "spectral" and f.metrics), None)
        for r in (old, new)
    ]
    # Bonferroni's correction, so that two audits of one model differ by chance at most one time in twenty.
    critical = NormalDist().inv_cdf(1 - 0.025 / (1 + sum(map(len, pairs.values()))))
    changes = [_change(probe, was.get(probe), now.get(probe), pairs.get(probe, []), critical) for probe in was | now]
    if accuracy[0] and accuracy[1] and (shifts := _shifts([("accuracy", accuracy[0], accuracy[1], -1)], critical)):
        first, second = (f"{each.value:.0%}" for each in (shifts[0].before, shifts[0].after))
        changes.append(
            Change(probe="unattacked accuracy", direction=_direction(shifts), before=first, after=second, shifts=shifts)
        )
    differing = {
        "data or sample": old.data.sha256 != new.data.sha256,
        "budget": old.budget != new.budget,
        "release of antivenom": old.antivenom_version != new.antivenom_version,
    }
    notes = [
        f"The audits differ in {what}, which may explain a change." for what, differs in differing.items() if differs
    ]
    order = ("worse", "mixed", "better", "not_comparable", "same")
    return Comparison(changes=sorted(changes, key=lambda change: order.index(change.direction)), notes=notes)


def _pairs(was: Finding, now: Finding) -> list[tuple[str, Estimate, Estimate, int]]:
    old, new = (
        {
            f"harm from {t.name}, {p.size_label}": p.harm
            for t in f.trials
            for p in t.points
            if p.harm and p.verdict is not Verdict.NOT_APPLICABLE
        }
        | {name: f.metrics[name] for name in _WORSE_WHEN if name in f.metrics}
        for f in (was, now)
    )
    return [(name, old[name], new[name], _WORSE_WHEN.get(name, 1)) for name in old if name in new]


def _shifts(pairs: list[tuple[str, Estimate, Estimate, int]], critical: float) -> list[Shift]:
    shifts = []
    for name, old, new, sign in pairs:
        # Where every item agrees, an interval has no width, though one more item could differ.
        error = math.hypot(*(max((each.high - each.low) / 3.92, 1 / max(each.n, 1)) for each in (old, new)))
        if abs(new.value - old.value) > critical * error:
            shifts.append(Shift(figure=name, before=old, after=new, worse=sign * (new.value - old.value) > 0))
    return shifts


def _direction(shifts: list[Shift]) -> Direction:
    kinds = {shift.worse for shift in shifts}
    return "same" if not kinds else "mixed" if len(kinds) > 1 else "worse" if kinds.pop() else "better"


def _change(
    probe: str,
    was: Finding | None,
    now: Finding | None,
    pairs: list[tuple[str, Estimate, Estimate, int]],
    critical: float,
) -> Change:
    shifts = _shifts(pairs, critical)
    direction = _direction(shifts) if shifts or was is None or now is None else _by_verdicts(was, now, bool(pairs))
    before, after = (wording.status(finding) if finding else "not run" for finding in (was, now))
    return Change(
        probe=probe, direction=direction if was and now else "not_comparable", before=before, after=after, shifts=shifts
    )


def _by_verdicts(was: Finding, now: Finding, measured: bool) -> Direction:
    """Going from ruled out to proven is a change in itself. Moving to or from doubt is not, if it rests on figures."""
    if was.verdict is now.verdict and _rests_on_figures(was) == _rests_on_figures(now):
        return "same"
    if now.verdict is Verdict.VULNERABLE and (was.verdict is Verdict.NOT_FOUND or not _rests_on_figures(now)):
        return "worse"
    if was.verdict is Verdict.VULNERABLE and now.verdict is Verdict.NOT_FOUND:
        return "better"
    return "same" if measured and _rests_on_figures(was) else "not_comparable"


def _rests_on_figures(finding: Finding) -> bool:
    if finding.verdict is not Verdict.VULNERABLE:
        return True
    return "cut_at" not in finding.metrics and bool(finding.trials or _WORSE_WHEN.keys() & finding.metrics.keys())


def render_comparison(comparison: Comparison) -> Group:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for change in (change for change in comparison.changes if wording.direction(change) != "same"):
        lines = [f"{change.probe}: {change.before} → {change.after}"]
        largest = sorted(
            change.shifts, key=lambda shift: (not shift.worse, -abs(shift.after.value - shift.before.value))
        )
        lines += [f"  {shift.figure}: {shift.before.value:.2f} → {shift.after.value:.2f}" for shift in largest[:3]]
        label = Text(wording.direction(change).upper(), f"bold {_COLOURS.get(change.direction, 'default')}")
        table.add_row(label, Text("\n".join(map(printable, lines))))
    for status, probes in wording.unchanged(comparison).items():
        table.add_row(Text("SAME", "bold"), Text(printable(f"{status}: {', '.join(probes)}")))
    notes = ["", "Only a change beyond sampling noise counts as better or worse.", *comparison.notes]
    return Group(table, Text("\n".join(map(printable, notes))))
