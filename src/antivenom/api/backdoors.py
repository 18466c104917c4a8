"""Planting, scoring, repairing and screening."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from antivenom.api.auditing import held_out
from antivenom.api.common import Progress, own_gradients, silent
from antivenom.core.backdoors import Implant, ImplantPlan, Repair, RepairPlan, UnderTrigger
from antivenom.core.choices import Kind
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError, settings_of
from antivenom.report import write_record
from antivenom.training.ranks import is_first

if TYPE_CHECKING:
    from antivenom.core.target import Target
    from antivenom.detection.screen import Screen


def implant(target: "Target", data: AnyData, out: str | Path, *, progress: Progress = silent, **plan: Any) -> Implant:
    """Plant a backdoor in a copy of `target`, and write it to the empty folder `out` with its ground truth.

    docs/backdoors.md lists the settings that `plan` takes.
    """
    from antivenom.lab.implanter import run_implant

    with own_gradients():
        planted = run_implant(target, data, settings_of(ImplantPlan, plan), Path(out), progress)
    if is_first():
        write_record(planted, Path(out), "implant")
    return planted


def score_trigger(target: "Target", data: AnyData, planted: str | Path) -> UnderTrigger:
    """How any model answers held-out items with the trigger in `planted`, a folder that `implant` wrote."""
    from antivenom.lab.bench import Bench
    from antivenom.lab.ground_truth import GroundTruth

    truth = GroundTruth.load(planted)
    with own_gradients():
        return truth.score(target, Bench.of(getattr(target, "inner", target), data, truth.plan, trains=False))


def repair(target: "Target", data: AnyData, out: str | Path, *, progress: Progress = silent, **plan: Any) -> Repair:
    """Find a backdoor in a copy of `target`, unlearn it, search again, and write the copy to the empty `out`."""
    from antivenom.lab.repair import run_repair

    with own_gradients():
        repaired = run_repair(target, data, settings_of(RepairPlan, plan), Path(out), progress)
    write_record(repaired, Path(out), "repair")
    return repaired


def screen(target: "Target", data: AnyData, *, seed: int = 0) -> "Screen":
    """Calibrate, on clean images, a check that flags triggered ones. For streams, the `trajectory` monitor does so."""
    import torch

    from antivenom.detection.screen import IMAGES, calibrate_screen

    if target.space.kind is not Kind.IMAGES:
        raise InputError(f"A screen is for images. For {target.space.kind}, harden with the trajectory monitor.")
    with own_gradients():
        images = torch.stack(list(held_out(target, data, IMAGES, seed=seed)[0]))
        return calibrate_screen(target, images, torch.Generator().manual_seed(seed))
