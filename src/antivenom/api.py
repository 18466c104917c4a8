"""The commands as functions: each joins its work to its reports."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from antivenom.core.choices import Attacker, Budget, Domain, choose
from antivenom.core.data import AnyData, Data
from antivenom.core.errors import InputError, first_problem
from antivenom.core.files import write_atomically
from antivenom.core.inspection import Inspection
from antivenom.core.recipe import Recipe, Training
from antivenom.report import write_reports
from antivenom.report.assessment import Report, assessed, read_documents

if TYPE_CHECKING:
    from antivenom.core.serving import Serving
    from antivenom.core.target import Target
    from antivenom.data.description import Description

# Called with what is running, and the share of the work that is done.
Progress = Callable[[str, float], None]


def _silent(step: str, done: float) -> None:
    pass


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
    progress: Progress = _silent,
) -> Report:
    """Audit `target` on a path, `Data`, `LabelledImages` or `LabelledSequences`. The target is left as it was.

    With `out`, write report.html, report.json and report.sarif there, and resume an audit that was cut short.
    docs/audit.md explains the other options.
    """
    import torch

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
    # Searches turn gradients on for themselves, which inference mode would forbid.
    with torch.inference_mode(False), torch.no_grad():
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

    return description.describe(open_dataset(_as_data(data)))


def train(
    data: str | Path | Data, out: str | Path, *, device: str = "cpu", progress: Progress = _silent, **recipe: Any
) -> Training:
    """Train a model into the folder `out`, which `load` then reads, or go on with a run that was cut short.

    docs/training.md lists the settings that `recipe` takes.
    """
    import torch

    from antivenom.report.training import write_loss_plot
    from antivenom.training.trainer import run_training

    try:
        settings = Recipe(**recipe)
    except ValidationError as error:
        raise InputError(f"Invalid training setting, {first_problem(error)}.") from error
    with torch.inference_mode(False), torch.no_grad():
        training = run_training(_as_data(data), settings, Path(out), device, progress)
    write_loss_plot(training, Path(out) / "loss.svg")
    return training


def _as_data(data: str | Path | Data) -> Data:
    return data if isinstance(data, Data) else Data(data)
