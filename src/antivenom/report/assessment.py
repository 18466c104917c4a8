"""What a report says beyond its measurements: ranking, ATLAS ids, next commands, kill chain and checklist."""

import hashlib
import html
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from antivenom.core import results
from antivenom.core.choices import Attacker, Domain, Kind
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.core.results import Access, Finding, Verdict
from antivenom.core.threats import ATLAS_VERSION, REMEDIES, THREATS
from antivenom.report.attackers import ranked_for
from antivenom.report.checklist import POINTS, checklist
from antivenom.report.html import render_html
from antivenom.report.kill_chain import kill_chain

_USUAL_DOMAIN = {Kind.DNA: Domain.GENOMICS, Kind.EVENTS: Domain.SECURITY_OPERATIONS}


class Report(results.Report):
    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles to itself."""
        page = html.escape(render_html(self))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def read_documents(documents: Mapping[int, str | Path]) -> dict[int, tuple[str, str]]:
    """Each one's name and digest."""
    read = {}
    for point, path in documents.items():
        if point not in range(1, len(POINTS) + 1):
            raise InputError(f"The checklist has points 1 to {len(POINTS)}, not {point!r}.")
        try:
            with Path(path).open("rb") as file:
                read[point] = printable(str(path)), hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read the document {path}: {error.strerror}.") from error
    return read


def assessed(
    report: results.Report, attacker: Attacker | None, domain: Domain | None, documents: Mapping[int, tuple[str, str]]
) -> Report:
    findings = [_annotated(finding, report) for finding in report.findings]
    domain = domain or _USUAL_DOMAIN.get(report.data.kind or Kind.TEXT)
    added = {
        "findings": ranked_for(findings, attacker) if attacker else findings,
        "attacker": attacker,
        "domain": domain,
        "kill_chain": kill_chain(domain, findings) if domain else [],
        "checklist": checklist(findings, documents, report.model.defences),
        "atlas_version": ATLAS_VERSION,
    }
    return Report.model_validate(dict(report) | added)


def _annotated(finding: Finding, report: results.Report) -> Finding:
    threat = THREATS.get(finding.threat or "")
    unsettled = finding.verdict in (Verdict.VULNERABLE, Verdict.INCONCLUSIVE)
    command = shlex.join(_next_command(finding, report)) if unsettled else None
    return finding.model_copy(update={"atlas": threat and threat.atlas, "command": command})


def _next_command(finding: Finding, report: results.Report) -> Sequence[str]:
    """Words in capitals stand for the user's paths, which a report that is passed around should not hold."""
    if finding.payload is not None:
        return ["antivenom", "repair", "MODEL", "--data", "DATA", "--out", "repaired"]
    if finding.access is Access.WEIGHTS and finding.probe != "backdoor":
        return ["antivenom", "inspect", "MODEL", "--reference", "TRUSTED"]
    remedies = REMEDIES.get(finding.probe, ()) if finding.verdict is Verdict.VULNERABLE else ()
    if remedies and not report.model.defences:
        return ["antivenom", "harden", "MODEL", "--data", "DATA", "--findings", "REPORT", "--out", "hardened"]
    needs = {"isolation": ["--serving", "ADAPTER"], "membership": ["--members", "TRAINING_DATA"]}.get(finding.probe, [])
    budgets = list(type(report.budget))
    budget = budgets[min(budgets.index(report.budget) + (finding.verdict is Verdict.INCONCLUSIVE), len(budgets) - 1)]
    options = ["--probe", finding.probe, *needs, "--budget", budget, "--seed", str(report.seed)]
    return ["antivenom", "audit", "MODEL", "--data", "DATA", *options, "--out", "recheck"]
