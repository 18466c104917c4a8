"""The commands as functions: each joins its work to its reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from antivenom.core.backdoors import Implant, ImplantPlan, Repair, RepairPlan, UnderTrigger
from antivenom.core.choices import Attacker, Budget, Domain, Kind, choose
from antivenom.core.data import AnyData, Data
from antivenom.core.errors import InputError, first_problem
from antivenom.core.files import write_atomically
from antivenom.core.inspection import Inspection
from antivenom.core.recipe import Recipe, Training
from antivenom.report import write_record, write_reports
from antivenom.report.assessment import Report, assessed, read_documents

if TYPE_CHECKING:
    from torch import Tensor

    from antivenom.core.serving import Serving
    from antivenom.core.target import Target
    from antivenom.data.description import Description
    from antivenom.detection.screen import Screen

# Called with what is running, and the share of the work that is done.
Progress = Callable[[str, float], None]
_Settings = TypeVar("_Settings", bound=BaseModel)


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
    with _own_gradients():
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
    from antivenom.report.training import write_loss_plot
    from antivenom.training.trainer import run_training

    with _own_gradients():
        training = run_training(_as_data(data), _settings(Recipe, recipe), Path(out), device, progress)
    write_loss_plot(training, Path(out) / "loss.svg")
    return training


def implant(target: "Target", data: AnyData, out: str | Path, *, progress: Progress = _silent, **plan: Any) -> Implant:
    """Plant a backdoor in a copy of `target`, and write it to the empty folder `out` with its ground truth.

    docs/backdoors.md lists the settings that `plan` takes.
    """
    from antivenom.lab.implanter import run_implant

    with _own_gradients():
        planted = run_implant(target, data, _settings(ImplantPlan, plan), Path(out), progress)
    write_record(planted, Path(out), "implant")
    return planted


def score_trigger(target: "Target", data: AnyData, planted: str | Path) -> UnderTrigger:
    """How any model answers held-out items with the trigger in `planted`, a folder that `implant` wrote."""
    from antivenom.lab.bench import Bench
    from antivenom.lab.ground_truth import GroundTruth

    truth = GroundTruth.load(planted)
    with _own_gradients():
        return truth.score(target, Bench.of(target, data, truth.plan))


def repair(target: "Target", data: AnyData, out: str | Path, *, progress: Progress = _silent, **plan: Any) -> Repair:
    """Find a backdoor in a copy of `target`, unlearn it, search again, and write the copy to the empty `out`."""
    from antivenom.lab.repair import run_repair

    with _own_gradients():
        repaired = run_repair(target, data, _settings(RepairPlan, plan), Path(out), progress)
    write_record(repaired, Path(out), "repair")
    return repaired


def screen(target: "Target", data: AnyData, *, seed: int = 0) -> "Screen":
    """Calibrate, on clean images, a check that flags triggered ones. For streams, the `trajectory` monitor does so."""
    import torch

    from antivenom.detection.screen import IMAGES, calibrate_screen

    if target.space.kind is not Kind.IMAGES:
        raise InputError(f"A screen is for images. For {target.space.kind}, harden with the trajectory monitor.")
    with _own_gradients():
        images = torch.stack(list(held_out(target, data, IMAGES, seed=seed)[0]))
        return calibrate_screen(target, images, torch.Generator().manual_seed(seed))


def held_out(target: "Target", data: AnyData, count: int, *, seed: int = 0) -> "tuple[list[Tensor], Tensor]":
    """Up to `count` items as an audit would draw them, in the form that `target.run` takes; and their answers."""
    from antivenom.auditing.effort import EFFORTS
    from antivenom.auditing.sample import draw_sample
    from antivenom.data.opening import open_for

    effort = replace(EFFORTS[Budget.QUICK], passages=count, images=count)
    with _own_gradients():
        sample = draw_sample(target, open_for(target, data).held_out(), effort, seed)
    return sample.items(sample.task), sample.task.labels.squeeze(1)


@contextmanager
def _own_gradients() -> Iterator[None]:
    """Searches and training turn gradients on for themselves, which inference mode would forbid."""
    import torch

    with torch.inference_mode(False), torch.no_grad():
        yield


def _settings(kind: type[_Settings], given: Mapping[str, Any]) -> _Settings:
    try:
        return kind(**given)
    except ValidationError as error:
        raise InputError(f"Invalid setting, {first_problem(error)}.") from error


def _as_data(data: str | Path | Data) -> Data:
    return data if isinstance(data, Data) else Data(data)
