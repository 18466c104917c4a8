"""Looking at a model, and at data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from antivenom.api.common import Progress, own_gradients, silent
from antivenom.cluster.connection import connected
from antivenom.core.choices import Attacker, Budget, Domain, choose
from antivenom.core.data import AnyData, Data, as_data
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
    reference: "Target | None" = None,
    attacker: Attacker | str | None = None,
    domain: Domain | str | None = None,
    documents: Mapping[int, str | Path] | None = None,
    redact: bool = False,
    ray: str | None = None,
    worker_device: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Audit `target` on a path, `Data`, `LabelledImages` or `LabelledSequences`. The target is left as it was.

    With `out`, write report.html, report.json and report.sarif there, and resume an audit that was cut short.
    With `ray`, the probes run on that cluster, on `worker_device` or else on the kind of device that `target` is on.
    docs/audit.md explains the other options.
    """
    options = {name: value for name, value in locals().items() if name not in ("target", "seed")}
    (report,) = audit_each({target.name: target}, seeds=[seed], **options).values()
    return report


def audit_each(
    targets: "Mapping[str, Target]",
    data: AnyData,
    *,
    out: str | Path | None = None,
    budget: Budget | str = Budget.QUICK,
    probes: Sequence[str] | None = None,
    seeds: Sequence[int] = (0,),
    serving: "Serving | None" = None,
    members: AnyData | None = None,
    non_members: AnyData | None = None,
    reference: "Target | None" = None,
    attacker: Attacker | str | None = None,
    domain: Domain | str | None = None,
    documents: Mapping[int, str | Path] | None = None,
    redact: bool = False,
    ray: str | None = None,
    worker_device: str | None = None,
    progress: Progress = silent,
) -> dict[tuple[str, int], Report]:
    """An `audit` of each named target at each seed, by name and seed.

    Under `out`, each of several targets gets a folder of its name, and each of several seeds one named seed-N.
    """
    from antivenom.api.workers import attempts_on
    from antivenom.auditing.reference import against_reference
    from antivenom.auditing.registry import select_probes
    from antivenom.auditing.runner import Audit, Plan, run_audits

    _check_options(targets, seeds, serving, reference)
    if worker_device is not None and ray is None:
        raise InputError("worker_device is for a Ray cluster. Without one, give the device to av.load or av.wrap.")
    audience = choose(Attacker, attacker) if attacker else None, choose(Domain, domain) if domain else None
    folders, supplied = audit_folders(out, list(targets), seeds), read_documents(documents or {})
    chosen = select_probes([probes] if isinstance(probes, str) else probes)
    device = worker_device and worker_device.partition(":")[0]  # Ray chooses which GPU
    plan, reports = Plan(data, chosen, choose(Budget, budget), redact, serving, members, non_members, device), {}
    with connected(ray), own_gradients():
        audits = {Audit(targets[name], plan, seed, folder): (name, seed) for (name, seed), folder in folders.items()}
        compared = {name: [against_reference(each, reference)] if reference else [] for name, each in targets.items()}
        for ended in run_audits(list(audits), progress, None if ray is None else partial(attempts_on, ray)):
            name, seed = audits[ended]
            reports[name, seed] = report = assessed(ended.finish(compared[name]), *audience, supplied)
            if ended.out is not None:
                write_reports(report, ended.out)
    return {case: reports[case] for case in folders}


def audit_folders(
    out: str | Path | None, names: Sequence[str], seeds: Sequence[int]
) -> dict[tuple[str, int], Path | None]:
    for name in names if out is not None and len(names) > 1 else ():
        if name in ("", "..") or Path(name).name != name:
            raise InputError(f"Each model's name becomes a folder, which {name!r} cannot.")
    return {
        (name, seed): None
        if out is None
        else Path(out, name * (len(names) > 1), f"seed-{seed}" * (len(set(seeds)) > 1))
        for name in names
        for seed in seeds
    }


def _check_options(
    targets: "Mapping[str, Target]", seeds: Sequence[int], serving: "Serving | None", reference: "Target | None"
) -> None:
    if not isinstance(targets, Mapping) or not targets or not seeds:
        raise InputError("Give a mapping from names to targets, with at least one target and one seed.")
    for seed in seeds:
        if not 0 <= seed < 2**63:
            raise InputError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")
    if serving is not None and not all(callable(getattr(serving, name, None)) for name in ("open", "feed", "close")):
        raise InputError(
            f"A serving adapter needs the methods open, feed and close; {type(serving).__name__} lacks one."
        )
    if serving is not None and len(targets) > 1:
        raise InputError("A serving adapter serves one model. Audit the models one at a time.")
    if reference is not None and not hasattr(reference, "weights"):
        raise InputError(f"The reference must be a loaded model, as from av.load, not {type(reference).__name__}.")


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
