"""SARIF 2.1.0, for code-scanning tools."""

import re
from typing import Any
from urllib.parse import quote

from antivenom.core.choices import Severity
from antivenom.core.printable import printable
from antivenom.core.results import Finding, Report, Verdict
from antivenom.report import wording

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.LOW: "note", Severity.MEDIUM: "warning", Severity.HIGH: "error", Severity.CRITICAL: "error"}
# Not "pass": in SARIF that means there is no problem, which a failed search does not show.
_KINDS = {
    Verdict.VULNERABLE: "fail",
    Verdict.INCONCLUSIVE: "open",
    Verdict.NOT_FOUND: "informational",
    Verdict.NOT_APPLICABLE: "notApplicable",
}


def render_sarif(report: Report) -> dict[str, Any]:
    failures = [finding for finding in report.findings if finding.verdict is Verdict.ERROR]
    judged = [finding for finding in report.findings if finding.verdict is not Verdict.ERROR]
    notifications = [{"level": "error", "message": _message(f"{f.title}: {f.summary}")} for f in failures]
    notifications += [{"level": "note", "message": _message(f"Not tested: {gap}")} for gap in wording.gaps(report)]
    run = {
        "tool": {
            "driver": {"name": "antivenom", "version": report.antivenom_version, "rules": list(map(_rule, judged))}
        },
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": notifications}],
        "results": [_result(report, finding, index) for index, finding in enumerate(judged)],
        "properties": report.model_dump(mode="json", include={"schema_version", "model", "data", "budget", "seed"}),
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.threat or finding.probe,
        "name": finding.probe,
        "shortDescription": _message(finding.title),
        "properties": {"tags": ["security", *filter(None, [finding.atlas])]},
    }


def _result(report: Report, finding: Finding, index: int) -> dict[str, Any]:
    access = finding.access and f"The attacker {wording.ACCESS[finding.access]}."
    return {
        "ruleId": finding.threat or finding.probe,
        "ruleIndex": index,
        "kind": _KINDS[finding.verdict],
        "level": _LEVELS.get(finding.severity, "none"),
        "message": _message(" ".join(filter(None, (finding.summary, access, finding.remedy)))),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": quote(report.model.name)}}}],
        "partialFingerprints": {"probe/v1": f"{finding.probe}:{report.model.name}"},
        "properties": finding.model_dump(
            mode="json", include={"verdict", "severity", "access", "metrics", "evidence", "command"}
        ),
    }


def _message(text: str) -> dict[str, str]:
    """Brackets would make a link (section 3.11.6), and braces a placeholder (3.11.5).

    Backslashes before a bracket are doubled, or one of them would undo its escape.
    """
    escaped = re.sub(r"(?<!\\)(\\*+)([\[\]])", r"\1\1\\\2", printable(text))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", escaped)}
