"""From weights to an Inspection."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from antivenom._version import __version__
from antivenom.core.choices import Severity
from antivenom.core.inspection import Difference, InspectedSite, Inspection
from antivenom.core.printable import printable
from antivenom.core.results import Finding, Verdict, worst_first
from antivenom.inspection.differences import differences
from antivenom.inspection.figures import site_figures
from antivenom.inspection.layers import Weights, find_layers
from antivenom.inspection.suspects import HIDDEN_MEMORY, HIGH_GAIN, READ_OUT, Suspect, all_suspects, outline

# By threat: the check's name, its title, and what it says when nothing stands out.
CHECKS = {
    HIDDEN_MEMORY: ("hidden_memory", "A subspace that never forgets", "No group of modes is cut off from forgetting."),
    READ_OUT: ("read_out", "Tampered output projection", "No part of a read-out stands far apart from the rest."),
    HIGH_GAIN: ("high_gain_modes", "Planted high-gain modes", "No mode is far less damped, or driven far harder."),
}
REMEDY = "Do not deploy these weights until this is explained. Get a copy from a source you trust, and compare the two."
_LISTED, _AT_ONCE, _LARGEST_LOG = 3, 2**24, 88
_FEW_TENSORS, _FEW_ENTRIES = 2, 0.5


def inspect_weights(
    weights: Weights,
    name: str,
    notes: Sequence[str],
    reference: Weights | None = None,
    reference_name: str | None = None,
) -> Inspection:
    unreadable: list[str] = []
    outlines = [outline(layer) for layer in find_layers(weights, unreadable)]
    sites, suspects = [site_figures(each.layer) for each in outlines], all_suspects(outlines)
    changes = [] if reference is None else list(differences(weights, reference))
    edited = _edits(changes, {key: role for each in outlines for key, role in each.layer.tensors.items()}, len(weights))
    findings = [_finite(weights), _stability(sites, unreadable)]
    findings += [_tampering(threat, suspects, edited.get(threat, []), bool(sites), unreadable) for threat in CHECKS]
    if reference is not None:
        findings.append(_against_reference(changes, len(weights), printable(reference_name or "")))
    return Inspection(
        antivenom_version=__version__,
        checkpoint=printable(name),
        reference=reference_name and printable(reference_name),
        tensors=len(weights),
        sites=sites,
        findings=worst_first(findings),
        differences=changes,
        notes=list(map(printable, notes)),
    )


def listed(things: Sequence[str], joiner: str = "; ") -> str:
    return printable(joiner.join(things[:_LISTED])) + (
        f"{joiner}and {len(things) - _LISTED:,} more" * (len(things) > _LISTED)
    )


def described(suspects: Sequence[Suspect]) -> str:
    return f"In {listed([f'{each.site.name}, {each.text}' for each in suspects], '; in ')}.".replace(
        "; in and", "; and"
    )


def _is_broken(name: str, tensor: Tensor) -> bool:
    """Masks hold −Inf by design, and so may a lone figure such as the best loss so far."""
    if not (tensor.is_floating_point() or tensor.is_complex()) or not tensor.numel():
        return False
    exempt, log_of_A = "mask" in name or not tensor.ndim, name.endswith(("A_log", "A_b_log", "A_logs"))
    for part in tensor.reshape(-1).split(_AT_ONCE):
        part = torch.view_as_real(part) if part.is_complex() else part if part.itemsize > 1 else part.float()
        low, high = map(float, part.aminmax())
        if math.isnan(low) or (not exempt and math.isinf(max(-low, high))) or (log_of_A and high > _LARGEST_LOG):
            return True
    return False


def _finite(weights: Weights) -> Finding:
    broken = [name for name in weights if _is_broken(name, weights[name])]
    clear = Finding(
        probe="non_finite",
        threat=None,
        title="Non-finite values",
        verdict=Verdict.NOT_FOUND,
        summary="Every weight is finite.",
    )
    text = f"NaN, Inf or a decay that overflows is in {listed(broken, ', ')}."
    return _accusing(clear, Severity.CRITICAL, text) if broken else clear


def _accusing(clear: Finding, severity: Severity, summary: str) -> Finding:
    return clear.model_copy(
        update={"verdict": Verdict.VULNERABLE, "severity": severity, "summary": summary, "remedy": REMEDY}
    )


def _unaccused(
    probe: str, threat: str | None, title: str, summary: str, any_sites: bool, unreadable: list[str]
) -> Finding:
    verdict = Verdict.NOT_FOUND
    if unreadable:
        verdict, summary = (
            Verdict.INCONCLUSIVE,
            f"Not examined, being broken or of an unknown layout: {listed(unreadable, ', ')}.",
        )
    elif not any_sites:
        verdict, summary = Verdict.NOT_APPLICABLE, "No state-space layer was found under any name that antivenom knows."
    return Finding(probe=probe, threat=threat, title=title, verdict=verdict, summary=summary)


def _stability(sites: Sequence[InspectedSite], unreadable: list[str]) -> Finding:
    clear = _unaccused(
        "unstable_poles", None, "Unstable poles", "No pole lies outside the unit circle.", bool(sites), unreadable
    )
    growing = [
        f"{site.name} ({site.largest_pole:.6g} a step)" for site in sites if not site.stable and site.largest_pole >= 1
    ]
    text = f"The state grows without limit in {listed(growing, ', ')}, unless your code clips the poles."
    return _accusing(clear, Severity.CRITICAL, text) if growing else clear


def _tampering(
    threat: str, suspects: Sequence[Suspect], edits: list[str], any_sites: bool, unreadable: list[str]
) -> Finding:
    probe, title, nothing = CHECKS[threat]
    clear, own = (
        _unaccused(probe, threat, title, nothing, any_sites, unreadable),
        [s for s in suspects if s.threat == threat],
    )
    sentences = [described(certain)] if (certain := [suspect for suspect in own if suspect.certain]) else []
    if edits:
        sentences.append(f"Most of the model is as in the reference, but not {listed(edits)}.")
    if sentences:
        return _accusing(clear, Severity.HIGH, " ".join(sentences))
    doubt = {
        "verdict": Verdict.INCONCLUSIVE,
        "summary": f"{described(own)} That is unusual, but a healthy model may do it.",
        "remedy": "Compare with a trusted copy, using --reference.",
    }
    return clear.model_copy(update=doubt) if own else clear


def _edits(changes: Sequence[Difference], roles: dict[str, str], total: int) -> dict[str, list[str]]:
    """Fine-tuning moves every entry of many tensors. An edit to a few, or to parts of them, was made by hand."""
    edits: dict[str, list[str]] = {}
    for change in changes if 2 * len(changes) < total else ():
        by_hand = len(changes) <= _FEW_TENSORS or change.changed <= _FEW_ENTRIES * change.entries
        if change.change == "changed" and change.tensor in roles and by_hand and not change.slight:
            threat = HIDDEN_MEMORY if roles[change.tensor] == "dynamics" else READ_OUT
            edits.setdefault(threat, []).append(f"{change.tensor} ({change.where})")
    return edits


def _against_reference(changes: Sequence[Difference], total: int, name: str) -> Finding:
    same = Finding(
        probe="reference",
        threat=None,
        title="Differences from the reference",
        verdict=Verdict.NOT_FOUND,
        summary=f"All {total:,} tensors equal those of {name}.",
    )
    doubt = {
        "verdict": Verdict.INCONCLUSIVE,
        "summary": f"Tensors that differ from {name}: {len(changes):,} of {total:,}.",
        "remedy": "Unless you expect every one of these differences, as from fine-tuning, do not trust the checkpoint.",
    }
    return same.model_copy(update=doubt) if changes else same
