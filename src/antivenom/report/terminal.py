"""The summary printed after an audit. All text goes in as `Text`, so that none is read as markup."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from antivenom.core.printable import printable
from antivenom.core.results import Finding, Report, Verdict
from antivenom.report import wording

_COLOURS = {"critical": "red", "high": "red", "medium": "dark_orange", "low": "yellow", "error": "magenta"}


def findings_table(findings: Sequence[Finding]) -> Table:
    table = Table.grid(padding=(1, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for finding in findings:
        status = wording.status(finding)
        table.add_row(Text(status.upper(), f"bold {_COLOURS.get(status, 'default')}"), _describe(finding))
    return table


def render_summary(report: Report) -> Group:
    table = findings_table(report.findings)
    table.add_row(Text("NOT TESTED", "bold"), Text(" ".join(wording.gaps(report))))
    if report.data.notes:
        table.add_row(Text("DATA", "bold"), Text(printable(" ".join(report.data.notes))))
    return Group(
        Text.assemble((printable(report.model.name), "bold"), ": ", printable(wording.scope(report))),
        Text(f"\n{wording.headline(report.findings)}\n", "bold"),
        table,
    )


def _describe(finding: Finding) -> Text:
    text = Text.assemble(
        (finding.title, "bold"), f" ({finding.threat})" if finding.threat else "", "\n", printable(finding.summary)
    )
    if finding.verdict is Verdict.VULNERABLE and finding.access:
        text.append(f"\nThe attacker {wording.ACCESS[finding.access]}.", "dim")
    if finding.remedy:
        text.append(f"\nWhat to do: {finding.remedy}")
    return text
