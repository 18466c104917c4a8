"""From data and a recipe to a saved model."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from antivenom.core.choices import Family, Init, Kind
from antivenom.core.data import Data
from antivenom.core.errors import InputError, first_problem
from antivenom.core.files import require_writable, write_atomically
from antivenom.core.recipe import Recipe, Training
from antivenom.data.dataset import open_dataset
from antivenom.data.records import TEST, TRAIN, VALIDATION
from antivenom.models.blueprint import Blueprint
from antivenom.models.built import as_target, build_module, save_model
from antivenom.models.placement import find_device
from antivenom.models.saving import CONFIG, WEIGHTS
from antivenom.training.batches import Batches, shifted_and_mirrored
from antivenom.training.corpus import Corpus, read_corpus
from antivenom.training.loop import Course, fit
from antivenom.training.objective import Objective
from antivenom.training.ranks import is_first, own_device
from antivenom.training.snapshot import Snapshot
from antivenom.training.team import agreed, as_team, from_first

RECORD, _SNAPSHOT = "training.json", "resume.safetensors"
_SEQUENCES = {"family": Family.MAMBA, "width": 48, "depth": 2, "state": 16, "dropout": 0.1, "batch": 32, "rate": 4e-3}
_DEFAULTS: dict[Kind, dict[str, Any]] = {
    Kind.TEXT: _SEQUENCES | {"width": 96, "depth": 4, "dropout": 0, "batch": 16},
    Kind.DNA: _SEQUENCES | {"family": Family.S4D, "width": 64, "depth": 3},
    Kind.EVENTS: _SEQUENCES,
    Kind.SERIES: _SEQUENCES | {"width": 32, "dropout": 0.3, "rate": 2e-3},
    Kind.IMAGES: {"family": Family.VIM, "width": 128, "depth": 4, "state": 8, "dropout": 0, "batch": 64, "rate": 4e-3},
}
_BY_FAMILY = {
    Family.VMAMBA: {"width": 48, "state": 4},
    Family.MAMBAOUT: {"width": 48},
    Family.RESNET18: {"width": 16},
}
_EPOCHS, _IMAGE_EPOCHS, _STEP_RANGE, _IMAGE_STEP_RANGE = 10, 24, (400, 3000), (400, 18_000)


def run_training(
    data: Data, recipe: Recipe, out: Path, device_name: str, progress: Callable[[str, float], None]
) -> Training:
    device, dataset = find_device(own_device(device_name)), open_dataset(data)
    finished = _finished(out) if is_first() else None
    corpus = read_corpus(dataset, recipe)
    recipe = _completed(recipe, dataset.kind, corpus)
    plan = _blueprint(recipe, dataset.kind, corpus, data)
    key = hashlib.sha256(f"{corpus.digest}{recipe.model_dump_json()}".encode()).hexdigest()
    assert recipe.batch and recipe.steps and recipe.rate
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        target = as_target(build_module(plan), plan, out.name)
    objective = Objective.of(target, corpus, device)
    batches = {name: Batches(side, recipe.batch, recipe.seed) for name, side in corpus.sides.items()}

    def loss(step: int) -> Tensor:
        batch = batches[TRAIN].at(step)
        augment = recipe.augment and plan.kind is Kind.IMAGES
        return objective.mean_loss(batch._replace(inputs=shifted_and_mirrored(batch.inputs)) if augment else batch)

    course = Course(
        loss,
        recipe.steps,
        recipe.rate,
        recipe.seed,
        lambda: objective.held_out_loss(batches[VALIDATION]),
        recipe.keep_last,
    )
    snapshot = Snapshot(out / _SNAPSHOT, key)

    def conclude() -> Training:
        training = Training(
            key=key,
            data=dataset.name,
            recipe=recipe,
            parameters=target.parameter_count,
            items={name: len(side.items) for name, side in corpus.sides.items()},
            notes=dataset.notes.lines(),
            scores=objective.scores(batches[TEST]),
            **snapshot.record.model_dump(include={"history", "kept_step", "seconds"}),
        )
        write_atomically(out / RECORD, training.model_dump_json(indent=1).encode())
        save_model(target.module, plan, out, recipe.seed)
        (out / _SNAPSHOT).unlink(missing_ok=True)
        return training

    with as_team(device, lambda: key):
        if (finished := agreed(finished)) is not None:
            if finished.key != key:
                raise InputError(f"{out} holds a model trained on other data or settings. Choose another --out.")
            return finished
        from_first(lambda: require_writable(out))
        fit(target.module.to(device), course, progress, snapshot)
        return from_first(conclude)


def _finished(out: Path) -> Training | None:
    """The record of a run that ended there. Any other model there is refused."""
    if (out / CONFIG).exists():
        with suppress(OSError, ValidationError):
            return Training.model_validate_json((out / RECORD).read_bytes())
    elif not (out / WEIGHTS).exists() or (out / RECORD).exists():
        return None
    raise InputError(f"{out} already holds a model, which training would replace. Choose another --out.")


def _completed(recipe: Recipe, kind: Kind, corpus: Corpus) -> Recipe:
    chosen: dict[str, Any] = _DEFAULTS[kind] | {"goal": corpus.goal} | recipe.model_dump(exclude_none=True)
    family = chosen["family"]
    if (recipe.init and (not family.is_time_invariant or family is Family.LMU)) or (
        recipe.discretisation and not family.is_time_invariant
    ):
        raise InputError(
            f"--init is for s4, s4d, dss and s5, and --discretisation for those and lmu; not for {family}."
        )
    if recipe.dropout and family.reads_images:
        raise InputError(f"{family} has no dropout.")
    if (recipe.state and family in (Family.MAMBAOUT, Family.RESNET18)) or (recipe.depth and family is Family.RESNET18):
        raise InputError("mambaout has no --state, and resnet18 neither --state nor --depth.")
    chosen |= _BY_FAMILY.get(family, {}) | recipe.model_dump(exclude_none=True)
    epochs, (fewest, most) = (_IMAGE_EPOCHS, _IMAGE_STEP_RANGE) if kind is Kind.IMAGES else (_EPOCHS, _STEP_RANGE)
    chosen.setdefault("steps", min(max(epochs * len(corpus.sides[TRAIN].items) // chosen["batch"], fewest), most))
    return Recipe(**chosen)


def _blueprint(recipe: Recipe, kind: Kind, corpus: Corpus, data: Data) -> Blueprint:
    shape = recipe.model_dump(include={"family", "goal", "width", "depth", "state", "discretisation", "dropout"})
    reading: dict[str, Any] = {"step": data.step, "missing": data.missing} if kind is Kind.SERIES else {}
    try:
        return Blueprint(kind=kind, init=recipe.init or Init.LEGS, **shape, **corpus.layout, **reading)
    except ValidationError as error:
        raise InputError(f"Cannot build this model: {first_problem(error)}.") from error
