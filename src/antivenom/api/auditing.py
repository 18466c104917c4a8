"""Looking at a model, and at data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from antivenom.api.common import Progress, as_data, own_gradients, silent
from antivenom.core.choices import Attacker, Budget, Domain, choose
from antivenom.core.data import AnyData, Data
from antivenom.core.errors import InputError
from antivenom.core.files import write_atomically
from antivenom.core.inspection import Inspection
from antivenom.report import write_reports
from antivenom.report.assessment import Report, assessed, read_documents

if TYPE_CHECKING:
    from torch import Tensor

    from antivenom.core.serving import Serving
    from antivenom.core.target import Target
    from antivenom.data.description import Description


def audit(
    target: "Target",
    data: AnyData,
    *,
    out: str | Path | None = None,
    budget: Budget | str = Budget.QUICK,
    probes: Sequence[str] | None = None,
    seed: int = 0,
    serving: "Serving | None" = None,
    members: AnyData | None = None,
    non_members: AnyData | None = None,
    attacker: Attacker | str | None = None,
    domain: Domain | str | None = None,
    documents: Mapping[int, str | Path] | None = None,
    redact: bool = False,
    progress: Progress = silent,
) -> Report:
    """Audit `target` on a path, `Data`, `LabelledImages` or `LabelledSequences`. The target is left as it was.

    With `out`, write report.html, report.json and report.sarif there, and resume an audit that was cut short.
    docs/audit.md explains the other options.
    """
    from antivenom.auditing.registry import select_probes
    from antivenom.auditing.runner import Plan, run_audit

    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")
    if serving is not None and not all(callable(getattr(serving, name, None)) for name in ("open", "feed", "close")):
        raise InputError(
            f"A serving adapter needs the methods open, feed and close; {type(serving).__name__} lacks one."
        )
    audience = choose(Attacker, attacker) if attacker else None, choose(Domain, domain) if domain else None
    folder, supplied = None if out is None else Path(out), read_documents(documents or {})
    chosen = select_probes([probes] if isinstance(probes, str) else probes)
    plan = Plan(data, chosen, choose(Budget, budget), seed, redact, serving, members, non_members)
    with own_gradients():
        report = assessed(run_audit(target, plan, folder, progress), *audience, supplied)
    if folder is not None:
        write_reports(report, folder)
    return report


def inspect(
    checkpoint: str | Path, reference: str | Path | None = None, *, out: str | Path | None = None
) -> Inspection:
    """What weights alone show. With `out`, write inspection.html and inspection.json there."""
    from antivenom.inspection.findings import inspect_weights
    from antivenom.models.stored import StoredWeights
    from antivenom.report.inspection import render_inspection_html

    weights, trusted = StoredWeights(checkpoint), None if reference is None else StoredWeights(reference)
    found = inspect_weights(weights, weights.name, weights.notes, trusted, None if trusted is None else trusted.name)
    if out is not None:
        write_atomically(Path(out) / "inspection.json", found.model_dump_json(indent=1).encode())
        write_atomically(Path(out) / "inspection.html", render_inspection_html(found).encode())
    return found


def describe(data: str | Path | Data) -> "Description":
    """How a file or folder is read: its kind, counts, columns, labels, gaps and first items."""
    from antivenom.data import description
    from antivenom.data.dataset import open_dataset

    return description.describe(open_dataset(as_data(data)))


def held_out(target: "Target", data: AnyData, count: int, *, seed: int = 0) -> "tuple[list[Tensor], Tensor]":
    """Up to `count` items as an audit would draw them, in the form that `target.run` takes; and their answers."""
    from antivenom.auditing.effort import EFFORTS
    from antivenom.auditing.sample import draw_sample
    from antivenom.data.opening import open_for

    effort = replace(EFFORTS[Budget.QUICK], passages=count, images=count)
    with own_gradients():
        sample = draw_sample(target, open_for(target, data).held_out(), effort, seed)
    return sample.items(sample.task), sample.task.labels.squeeze(1)
