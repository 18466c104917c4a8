"""What a trusted copy of the model adds to an audit."""

import torch
from torch import Tensor

from antivenom.core.results import Access, Finding, Verdict
from antivenom.core.target import Target
from antivenom.inspection.findings import inspect_weights

REFERENCE = "reference"


def against_reference(target: Target, reference: Target) -> Finding:
    """One finding of its own, so that a later audit without the reference cannot pass for a fix."""
    weights = _as_stored(target)
    compared = inspect_weights(weights, target.name, (), _as_stored(reference), reference.name)
    finding = next(each for each in compared.findings if each.probe == REFERENCE)
    if accused := [each for each in compared.findings if each.verdict is Verdict.VULNERABLE]:
        alone = inspect_weights(weights, target.name, ()).findings
        if edits := [each for each in accused if each not in alone]:
            summary = " ".join([finding.summary, *(each.summary for each in edits)])
            finding = edits[0].model_copy(update={"probe": REFERENCE, "title": finding.title, "summary": summary})
    return finding.model_copy(update={"access": Access.WEIGHTS})


def _as_stored(target: Target) -> dict[str, Tensor]:
    """Loading widens half-precision weights, whose rounding would then pass for a change to every tensor."""
    weights = dict(target.weights())
    for dtype in (torch.bfloat16, torch.float16):
        halves = {
            name: half
            for name, tensor in weights.items()
            if tensor.is_floating_point() and (half := tensor.to(dtype)).to(tensor.dtype).equal(tensor)
        }
        if 2 * sum(half.numel() for half in halves.values()) > sum(tensor.numel() for tensor in weights.values()):
            return weights | halves
    return weights
