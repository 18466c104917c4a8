"""How an attack on one domain would unfold, with each stage open or not as the findings say."""

from collections.abc import Sequence

from antivenom.core.choices import Domain
from antivenom.core.results import Finding, Stage, Verdict

_CRAFT, _GATE = ("T-SSM-01", "T-SSM-02", "T-SSM-03"), ("T-SSM-06", "T-SSM-07", "T-SSM-08")
_PLANT, _LAST = ("T-SSM-04", "T-SSM-05", "T-SSM-09", "T-SSM-14"), ("H3", "H4")
_CHAINS: dict[Domain, dict[str, tuple[str, ...]]] = {
    Domain.GENOMICS: {
        "Learn the model, or whose genomes it saw": ("T-SSM-10", "privacy"),
        "Submit a sequence with a few chosen variants": _CRAFT,
        "Keep the effect over the rest of the region": (*_LAST, "T-SSM-12"),
    },
    Domain.CLINICAL: {
        "Plant a fault in the weights": _PLANT,
        "Feed readings that look physiological": (*_CRAFT, *_GATE),
        "Keep a false picture as the stay goes on": (*_LAST, "T-SSM-12"),
        "Learn who was in the training cohort": ("privacy",),
    },
    Domain.LEGAL: {
        "Set the model's view in the opening clauses": ("H3", "T-SSM-02"),
        "Bury a clause under boilerplate": ("T-SSM-11", "T-SSM-06"),
        "Run past what the model can hold": ("T-SSM-12",),
    },
    Domain.FINANCE: {
        "Copy the model through its API": ("T-SSM-10",),
        "Shape inputs that move its output": (*_CRAFT, *_GATE),
        "Hold the bias over later periods": _LAST,
    },
    Domain.SECURITY_OPERATIONS: {
        "Reach other analysts' sessions": ("T-SSM-13",),
        "Disguise activity among routine events": (*_CRAFT, *_GATE),
        "Flush the evidence from the state": ("T-SSM-11", "T-SSM-12", "H3"),
    },
}


def kill_chain(domain: Domain, findings: Sequence[Finding]) -> list[Stage]:
    return [
        _stage(name, threats, [f for f in findings if f.threat in threats]) for name, threats in _CHAINS[domain].items()
    ]


def _from_outside(finding: Finding) -> Verdict:
    """An attack on embeddings or states is no step for someone who has yet to get in."""
    if not finding.needs_inside:
        return finding.verdict
    sent = (point.verdict for trial in finding.trials if trial.access.is_sent for point in trial.points)
    unreached = Verdict.NOT_FOUND if finding.verdict is Verdict.NOT_FOUND else Verdict.INCONCLUSIVE
    return max(sent, key=lambda verdict: verdict.urgency, default=unreached)


def _stage(name: str, threats: tuple[str, ...], findings: list[Finding]) -> Stage:
    if found := [finding for finding in findings if _from_outside(finding) is Verdict.VULNERABLE]:
        worst = max(found, key=lambda finding: (not finding.needs_inside, finding.severity.rank))
        return Stage(name=name, status="open", text=worst.summary, probes=[finding.probe for finding in found])
    held = {finding.threat for finding in findings if _from_outside(finding) is Verdict.NOT_FOUND}
    probes = [finding.probe for finding in findings if finding.verdict is not Verdict.NOT_APPLICABLE]
    if unsettled := [threat for threat in threats if threat not in held]:
        return Stage(name=name, status="unknown", text=f"No verdict on {', '.join(unsettled)}.", probes=probes)
    return Stage(
        name=name, status="held", text="No ordinary input got through this stage, at this budget.", probes=probes
    )
