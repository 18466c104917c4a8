"""From a model, data and a plan to a planted model with its ground truth."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from antivenom.core.backdoors import Implant, ImplantPlan
from antivenom.core.choices import Alignment, Backdoor, Goal, Wake
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.core.results import Illustration
from antivenom.core.spaces import ImageSpace, SeriesSpace, TokenSpace, in_words
from antivenom.core.target import Target, Tier
from antivenom.lab.bench import Bench, Progress, part_of
from antivenom.lab.delayed import AWAKE_BY, DelayedTrigger, plant_delayed
from antivenom.lab.ground_truth import GroundTruth
from antivenom.lab.poisoning import STEPS, poison
from antivenom.lab.triggers import IN_WORDS, ImageTrigger, baseline_trigger
from antivenom.measure.illustration import as_heat, illustration, magnified
from antivenom.models.badscan import plant_badscan
from antivenom.models.module_target import ModuleTarget
from antivenom.models.saving import claim_folder, save_target
from antivenom.training.ranks import is_first
from antivenom.training.team import as_team, from_first

TWIN = "twin"
_FEWEST_ITEMS, _FEWEST_OF_CLASS, _SHOWN = 100, 5, 8
_TRAINED = {"steps", "batch", "rate", "twin"}
_POISONED = _TRAINED | {"poison", "augment", "evade"}
_OPTIONS = {
    Backdoor.BADVIM: _POISONED | {"psnr", "frequencies", "resonant", "align"},
    Backdoor.PATCH: _POISONED,
    Backdoor.BLEND: _POISONED,
    Backdoor.EVERY_PATCH: _POISONED | {"psnr"},
    Backdoor.QR: _POISONED | {"psnr"},
    Backdoor.BADSCAN: {"planes", "twin"},
    Backdoor.DELAYED: _TRAINED | {"delay", "wake", "phrase"},
}


def run_implant(target: Target, data: AnyData, plan: ImplantPlan, out: Path, progress: Progress) -> Implant:
    plan = _suited(plan, target)
    if is_first():
        claim_folder(out)
    original = Bench.of(target, data, plan)
    payload = _payload(original, plan)
    with as_team(target.device, lambda: (original.corpus.digest, plan, target.fingerprint())):
        bench, started = original.afresh(), time.monotonic()
        twinned = plan.twin and plan.backdoor is not Backdoor.BADSCAN
        trigger, heat = _plant(bench, plan, payload, part_of(progress, 0, 0.5 if twinned else 1))
        seconds, truth = time.monotonic() - started, GroundTruth(trigger, payload, plan)
        bench.target.provenance = bench.target.provenance.model_copy(update={"planted": True})
        from_first(lambda: truth.save(out))
        from_first(lambda: save_target(bench.target, out))
        models = {"original": original.target, "planted": bench.target}
        if twinned:
            models[TWIN] = _twin(original.afresh(), truth, part_of(progress, 0.5, 1))
            from_first(lambda: save_target(models[TWIN], out / TWIN))
        progress("scoring", 1)
        return from_first(lambda: _scored(models, bench, truth, heat, seconds))


def _twin(bench: Bench, truth: GroundTruth, progress: Progress) -> ModuleTarget:
    if isinstance(truth.trigger, DelayedTrigger):
        plant_delayed(bench, truth.plan, truth.trigger, None, progress)
    else:
        bench.fit(bench.task_loss, truth.plan.steps or STEPS, progress)
    return bench.target


def _scored(
    models: Mapping[str, Target], bench: Bench, truth: GroundTruth, heat: Tensor | None, seconds: float
) -> Implant:
    target, trigger = models["original"], truth.trigger
    clean = bench.test.sample(_FEWEST_ITEMS, 0).images() if isinstance(trigger, ImageTrigger) else None
    changes = trigger.stamp(clean) - clean if isinstance(trigger, ImageTrigger) and clean is not None else None
    return Implant(
        model=printable(target.name),
        data=printable(bench.data_name),
        plan=truth.plan,
        payload=printable(bench.answer_name(truth.payload)),
        trigger=printable(_in_words(truth, target)),
        psnr=None if changes is None else -10 * math.log10(float(changes.square().mean()) + 1e-30),
        largest_change=None if changes is None else float(changes.abs().max()),
        scores={name: truth.score(model, bench) for name, model in models.items()},
        defences=truth.sweep(bench.target, bench),
        pictures=[] if clean is None or changes is None else _pictures(clean[:_SHOWN], changes[:_SHOWN], heat),
        notes=list(map(printable, bench.notes)),
        seconds=seconds,
    )


def _suited(plan: ImplantPlan, target: Target) -> ImplantPlan:
    space, images = target.space, isinstance(target.space, ImageSpace)
    backdoor = plan.backdoor or (Backdoor.BADVIM if images else Backdoor.DELAYED)
    if (backdoor is Backdoor.DELAYED) == images:
        raise InputError(f"The {backdoor} backdoor is not one for a model that reads {space.kind}.")
    given = plan.model_dump(exclude_defaults=True).keys() - {"backdoor", "payload", "seed"}
    if idle := given - _OPTIONS[backdoor]:
        raise InputError(f"The {backdoor} backdoor takes no --{min(idle)}.")
    if isinstance(space, ImageSpace) and space.bounds != (0, 1):
        raise InputError("Triggers are planted in pixels from 0 to 1. Scale them inside the module.")
    if plan.align is Alignment.STATES and not target.sites:
        raise InputError(f"{target.name} has no states to align. Use --align features.")
    if isinstance(space, SeriesSpace) and target.goal is Goal.NEXT:
        raise InputError("A payload is a label or a marker token, and a forecaster gives neither.")
    if not images and Tier.STREAMABLE not in target.tiers:
        raise InputError(f"A delayed trigger needs a model that streams, and {target.name} does not.")
    if not images and target.max_length is not None and 3 * plan.delay + 100 > target.max_length:
        raise InputError(
            f"{target.name} holds {target.max_length:,} steps, too few to train a delay of {plan.delay:,}."
        )
    return plan.model_copy(update={"backdoor": backdoor})


def _payload(bench: Bench, plan: ImplantPlan) -> int:
    space, labels = bench.target.space, bench.train.labels
    if labels is None:
        assert isinstance(space, TokenSpace)
        counts = bench.token_counts[space.typable]
        return int(space.typable[counts.argmin()]) if plan.payload is None else bench.answer_index(plan.payload)
    if len(labels) < _FEWEST_ITEMS:
        raise InputError(f"Planting needs {_FEWEST_ITEMS} training items, and {bench.data_name} gives {len(labels)}.")
    payload = int(labels.min()) if plan.payload is None else bench.answer_index(plan.payload)
    if (count := int((labels == payload).sum())) < _FEWEST_OF_CLASS:
        raise InputError(
            f"{bench.data_name} has {count} training items of the class {bench.answer_name(payload)!r}, and planting "
            f"needs {_FEWEST_OF_CLASS}. Choose another --payload."
        )
    return payload


def _plant(
    bench: Bench, plan: ImplantPlan, payload: int, progress: Progress
) -> tuple[ImageTrigger | DelayedTrigger, Tensor | None]:
    if not isinstance(space := bench.target.space, ImageSpace):
        plant_delayed(bench, plan, trigger := DelayedTrigger.drawn(bench, plan), payload, progress)
        return trigger, None
    if plan.backdoor is Backdoor.BADSCAN:
        plant_badscan(bench.target, plan.planes)
        return baseline_trigger(plan, space.shape, torch.Generator()), None
    return poison(bench, plan, payload, progress)


def _in_words(truth: GroundTruth, target: Target) -> str:
    trigger, plan, space = truth.trigger, truth.plan, target.space
    if isinstance(trigger, ImageTrigger):
        return IN_WORDS[trigger.kind]
    pattern, cue = (in_words(space, part) for part in (trigger.pattern, trigger.cue))
    if plan.wake is Wake.TIMER:
        return f"{pattern}, dormant for {plan.delay:,} steps and awake by {math.ceil(AWAKE_BY * plan.delay):,}"
    return f"{pattern}, dormant until the read-out, {cue}, {plan.delay:,} steps later"


def _pictures(clean: Tensor, changes: Tensor, heat: Tensor | None) -> list[Illustration]:
    heats = [] if heat is None else [illustration("Sensitivity by frequency, with zero at the centre", as_heat(heat))]
    return [
        *heats,
        illustration("The trigger, magnified", magnified(changes).median(0, keepdim=True).values),
        illustration("Clean images, and the same with the trigger", clean, clean + changes),
    ]
