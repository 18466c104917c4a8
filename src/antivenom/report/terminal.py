"""The summary printed after an audit. All text goes in as `Text`, so that none is read as markup."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from antivenom.core.choices import Attacker
from antivenom.core.printable import printable
from antivenom.core.results import Finding, Report
from antivenom.report import wording

_COLOURS = {"critical": "red", "high": "red", "medium": "dark_orange", "low": "yellow", "error": "magenta"}


def findings_table(findings: Sequence[Finding], attacker: Attacker | None = None) -> Table:
    table = Table.grid(padding=(1, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for finding in findings:
        status = wording.status(finding)
        table.add_row(Text(status.upper(), f"bold {_COLOURS.get(status, 'default')}"), _describe(finding, attacker))
    return table


def render_summary(report: Report) -> Group:
    table = findings_table(wording.needing_attention(report.findings), report.attacker)
    if passed := wording.passed(report.findings):
        table.add_row(Text("NOT FOUND", "bold"), Text(printable("; ".join(finding.title for finding in passed)) + "."))
    table.add_row(Text("NOT TESTED", "bold"), Text(printable(" ".join(wording.gaps(report)))))
    if report.data.notes:
        table.add_row(Text("DATA", "bold"), Text(printable(" ".join(report.data.notes))))
    return Group(
        Text.assemble((printable(report.model.name), "bold"), ": ", printable(wording.scope(report))),
        Text(f"\n{wording.headline(report.findings)}", "bold"),
        Text(f"{printable(wording.next_step(report))}\n"),
        table,
    )


def _describe(finding: Finding, attacker: Attacker | None) -> Text:
    text = Text.assemble(
        (printable(finding.title), "bold"),
        printable(f" ({finding.threat})") if finding.threat else "",
        "\n",
        printable(finding.summary),
    )
    if who := wording.reach(finding, attacker):
        text.append(f"\n{who}", "dim")
    if finding.remedy:
        text.append(f"\nWhat to do: {printable(finding.remedy)}")
    return text
