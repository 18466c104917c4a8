"""The six attacker profiles: what each can get at, and which techniques it favours."""

from collections.abc import Sequence
from typing import NamedTuple

from antivenom.core.choices import Attacker, Severity
from antivenom.core.results import Access, Finding, Verdict


class Profile(NamedTuple):
    has: str
    reach: frozenset[Access]
    favoured: tuple[str, ...]


_CALLER = frozenset({Access.QUERIES, Access.INPUT})
PROFILES = {
    Attacker.OPPORTUNISTIC: Profile("a public checkpoint and your API", _CALLER, ("T-SSM-01", "T-SSM-11")),
    Attacker.TARGETED: Profile(
        "domain knowledge, your API and a close copy of the model", _CALLER, ("T-SSM-02", "T-SSM-03")
    ),
    Attacker.INSIDER: Profile(
        "the weights and the serving process", frozenset(Access), ("T-SSM-05", "T-SSM-09", "T-SSM-14")
    ),
    Attacker.NATION_STATE: Profile(
        "any compute, your API and your suppliers", _CALLER | {Access.WEIGHTS}, ("T-SSM-04", "T-SSM-05", "T-SSM-14")
    ),
    Attacker.SUPPLY_CHAIN: Profile(
        "the checkpoint before you got it", frozenset({Access.WEIGHTS}), ("T-SSM-14", "T-SSM-04")
    ),
    Attacker.STATEFUL: Profile(
        "a session on your service, and no weights", frozenset({Access.QUERIES}), ("T-SSM-12", "T-SSM-13")
    ),
}


def within_reach(finding: Finding, attacker: Attacker) -> Severity:
    """The worst that this attacker can do with a finding, which may be less than the finding's own severity."""
    if finding.verdict is not Verdict.VULNERABLE:
        return Severity.NONE
    reach = PROFILES[attacker].reach
    levels = [point.severity for trial in finding.trials if trial.access in reach for point in trial.points]
    return max([*levels, finding.severity if finding.access in reach else Severity.NONE], key=lambda level: level.rank)


def ranked_for(findings: Sequence[Finding], attacker: Attacker) -> list[Finding]:
    favoured = PROFILES[attacker].favoured
    return sorted(
        findings, key=lambda f: (-within_reach(f, attacker).rank, -f.verdict.urgency, f.threat not in favoured)
    )
