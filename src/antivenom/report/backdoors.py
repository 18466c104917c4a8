"""What is printed after planting a backdoor, and after a repair."""

from collections.abc import Iterable

from rich.console import Group
from rich.table import Table
from rich.text import Text

from antivenom.core.backdoors import Implant, Repair, UnderTrigger
from antivenom.core.printable import printable
from antivenom.report import wording


def scores_table(rows: Iterable[tuple[str, UnderTrigger]]) -> Table:
    scores = dict(rows)
    shown = wording.scored_under_trigger(scores.values())
    table = Table("", *shown.values(), box=None, padding=(0, 2, 0, 0))
    for name, row in scores.items():
        table.add_row(name, *(wording.exact_share(getattr(row, key))[0] for key in shown))
    return table


def render_implant(record: Implant) -> Group:
    headline = Text(
        printable(f"Planted {record.plan.backdoor} in a copy of {record.model}, in {record.seconds:,.0f} s."), "bold"
    )
    return Group(headline, Text(f"{printable(wording.planted(record))}\n"), scores_table(record.scores.items()))


def render_repair(record: Repair) -> Group:
    findings = [("Before", record.before), ("After", record.after)]
    lines = [Text(printable(f"{label}: {wording.status(f)}. {f.summary}")) for label, f in findings if f]
    scores: list[Text | Table] = (
        [Text("\nUnder the recovered trigger:"), scores_table(record.scores.items())] if record.scores else []
    )
    return Group(Text(wording.repaired(record), "bold"), *lines, *scores)
