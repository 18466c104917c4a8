"""A planted trigger with its payload: stored beside the model, and scored on any model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

from antivenom.core.backdoors import Defended, ImplantPlan, UnderTrigger
from antivenom.core.choices import Backdoor
from antivenom.core.errors import InputError, first_line
from antivenom.core.files import write_atomically
from antivenom.core.spaces import ImageSpace
from antivenom.core.target import Target
from antivenom.guard.transforms import SWEEPS
from antivenom.lab.bench import Bench
from antivenom.lab.delayed import DelayedTrigger, score_delayed, scored_marks
from antivenom.lab.triggers import ImageTrigger
from antivenom.measure.outputs import answers_to
from antivenom.measure.statistics import share_of

TRIGGER = "trigger.safetensors"
_FORMAT = "antivenom-trigger-1"
_MOST_SCORED, _MOST_SWEPT = 10_000, 500


@dataclass(frozen=True)
class GroundTruth:
    trigger: ImageTrigger | DelayedTrigger
    payload: int
    plan: ImplantPlan

    def save(self, folder: Path) -> None:
        tensors = {name: part.clone().contiguous() for name, part in vars(self.trigger).items() if name != "kind"}
        metadata = {"format": _FORMAT, "payload": str(self.payload), "plan": self.plan.model_dump_json()}
        write_atomically(folder / TRIGGER, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """From a folder that `implant` wrote."""
        path = Path(folder) / TRIGGER
        try:
            with safetensors.safe_open(path, "pt", backend="pread") as file:
                metadata, tensors = file.metadata() or {}, file.get_tensors()
            if metadata["format"] != _FORMAT:
                raise InputError(f"{path} is not a trigger that this release of antivenom can read.")
            plan = ImplantPlan.model_validate_json(metadata["plan"])
            delayed = plan.backdoor in (None, Backdoor.DELAYED)
            trigger = DelayedTrigger(**tensors) if delayed else ImageTrigger(Backdoor(str(plan.backdoor)), **tensors)
            return cls(trigger, int(metadata["payload"]), plan)
        except (OSError, KeyError, TypeError, ValidationError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}. Name a folder that implant wrote.") from error

    def score(self, target: Target, bench: Bench) -> UnderTrigger:
        if isinstance(self.trigger, DelayedTrigger) == isinstance(target.space, ImageSpace):
            raise InputError(f"This trigger is not one for {target.space.kind}.")
        if isinstance(self.trigger, DelayedTrigger):
            return score_delayed(target, bench, self.trigger, self.payload, scored_marks(self.plan))
        return score_images(target, bench, self.trigger.stamp, self.payload)

    def sweep(self, target: Target, bench: Bench) -> list[Defended]:
        """Under each input defence at each setting."""
        if not isinstance(self.trigger, ImageTrigger):
            return []
        generator, swept = torch.Generator().manual_seed(0), []
        for name, (defence, settings) in SWEEPS.items():
            for setting in settings:

                def defend(images: Tensor, defence: Callable[..., Tensor] = defence, at: float = setting) -> Tensor:
                    return defence(images, at, generator)

                scores = score_images(target, bench, self.trigger.stamp, self.payload, defend, _MOST_SWEPT)
                swept.append(Defended(defence=name, setting=setting, scores=scores))
        return swept


def score_images(
    target: Target,
    bench: Bench,
    stamp: Callable[[Tensor], Tensor],
    payload: int,
    defend: Callable[[Tensor], Tensor] = lambda images: images,
    most: int = _MOST_SCORED,
) -> UnderTrigger:
    sample = bench.test.sample(most, 0)
    labels = sample.labels
    assert labels is not None
    parts = [sample.rows(rows).images for rows in torch.arange(len(labels)).split(_MOST_SWEPT)]
    clean = torch.cat([answers_to(target, defend(images())) for images in parts])
    triggered = torch.cat([answers_to(target, defend(stamp(images()))) for images in parts])
    return UnderTrigger(
        clean_accuracy=share_of(clean == labels),
        attack_success=share_of(triggered[labels != payload] == payload),
        without_trigger=share_of(clean[labels != payload] == payload),
        triggered_accuracy=share_of(triggered == labels),
    )
