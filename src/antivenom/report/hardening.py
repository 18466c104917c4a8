"""What `harden` reports: the defences, their cost, and the audit before beside the audit after."""

from typing import Literal

from rich.console import Group
from rich.table import Table
from rich.text import Text

from antivenom.core.choices import Defence
from antivenom.core.printable import printable
from antivenom.core.results import Applied, Estimate, Value
from antivenom.report import wording
from antivenom.report.comparison import Comparison, render_comparison


class Hardening(Value):
    schema_version: Literal[1] = 1
    model: str
    data: str
    applied: list[Applied]
    left_out: dict[Defence, str]  # and why
    accuracy_before: Estimate
    accuracy_after: Estimate
    comparison: Comparison | None  # None if nothing was applied, and so no model written
    remaining: list[str]  # the probes that still find a weakness
    unsettled: list[str]  # and those that failed, or gave no verdict
    notes: list[str]


def render_hardening(record: Hardening) -> Group:
    table = Table.grid(padding=(0, 2))
    for each in record.applied:
        table.add_row(Text(each.name.upper(), "bold"), Text(printable(each.summary)))
    for name, reason in record.left_out.items():
        table.add_row(Text(name.upper(), "dim"), Text(printable(f"Left out: {reason}."), "dim"))
    changes = [render_comparison(record.comparison)] if record.comparison else []
    headline = printable(f"{wording.hardened(record)} {wording.left_after_hardening(record)}")
    return Group(Text(f"{headline}\n", "bold"), table, Text(), *changes)
