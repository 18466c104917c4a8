"""Running attacks and their controls over the task, and writing down what happened to each item."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from antivenom.auditing.attack import Attack
from antivenom.auditing.evidence import evidence_of
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.measure.divergence import compare_runs


class Columns:
    """Named values with one row per item, gathered a batch at a time."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._parts[name].append(value)

    def __getitem__(self, name: str) -> Tensor:
        """Curves of different lengths are stretched to the longest, and tokens are padded with −1."""
        parts = self._parts.get(name, [])
        if len(lengths := {part.shape[1:] for part in parts}) > 1:
            parts = [_stretched(part, max(lengths)[0]) for part in parts]
        return torch.cat(parts)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def names(self) -> list[str]:
        return list(self._parts)


def _stretched(part: Tensor, length: int) -> Tensor:
    if part.is_floating_point():
        return part[:, torch.arange(length) * part.shape[1] // length]
    return torch.nn.functional.pad(part, (0, 0) * (part.ndim - 2) + (0, length - part.shape[1]), value=-1)


@dataclass
class Arm:
    measures: Columns = field(default_factory=Columns)  # one figure per item, all of which the report gives
    details: Columns = field(default_factory=Columns)  # curves, tokens and flags
    most_lost: float = 0
    evidence: dict[str, Tensor] = field(default_factory=dict)  # of the item that lost that much


@dataclass
class Outcome:
    """One attack at one size."""

    attack: Attack
    size: float
    attacked: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)


@dataclass(frozen=True)
class Observations:
    clean_accuracy: Tensor
    outcomes: list[Outcome]


def observe(setting: Setting, attacks: Sequence[Attack], start: float = 0.0) -> Observations:
    """`start` is the share of the probe's progress that is already behind it."""
    outcomes = [[Outcome(attack, size) for size in attack.meter.sizes] for attack in attacks]
    clean, done, total = [], 0, len(setting.task) * sum(map(len, outcomes))
    for scene in setting.scenes():
        if not scene.clean_output.isfinite().all():
            raise FloatingPointError("the model's output is NaN or Inf on the unattacked data")
        clean.append(scene.clean_accuracy)
        for attack, by_size in zip(attacks, outcomes, strict=True):
            for outcome, (attacked, control) in zip(by_size, attack.craft(scene), strict=True):
                _observe_arm(scene, outcome, attacked, outcome.attacked)
                _observe_arm(scene, outcome, control, outcome.control)
                done += len(scene.task)
                setting.progress(start + (1 - start) * done / total)
    return Observations(torch.cat(clean), [outcome for by_size in outcomes for outcome in by_size])


def _observe_arm(scene: Scene, outcome: Outcome, change: Change, arm: Arm) -> None:
    task, attack = scene.task, outcome.attack
    if attack.meter.read is not None and not (spent := attack.meter.read(scene, change).max()) <= outcome.size * 1.001:
        raise AssertionError(f"{attack.name} spent {spent:g} of a budget of {outcome.size:g}")
    pair = None
    if attack.meter.read is None:
        output = scene.clean_output if change.stream is None else scene.output_of(change.stream)
    elif scene.target.sites:
        pair = compare_runs(
            scene.target,
            scene.embeddings,
            change.embeddings,
            carry=scene.carry,
            edits=change.edits,
            positions=scene.readout,
        )
        output = pair.attacked_output
    else:
        output = scene.output(change.embeddings)
    accuracy = task.accuracy(output)
    arm.measures.add(
        {
            "accuracy": accuracy,
            "loss_increase": task.loss(output) - scene.clean_loss,
            "changed_predictions": 1 - task.agreement(task.predictions(output), scene.clean_predictions),
            **change.figures,
        }
    )
    lost, row = (scene.clean_accuracy - accuracy).max(0)
    if arm is outcome.attacked and lost > arm.most_lost:
        arm.most_lost, arm.evidence = float(lost), evidence_of(scene, change, int(row))
    if pair is not None:
        arm.measures.add({"stiv": pair.stiv(), **{f"stiv_at_{tau}": pair.stiv(threshold=tau) for tau in (0.05, 0.2)}})
        if task.readout is not None and attack.spares_readout:
            arm.measures.add({"delayed_stiv": pair.delayed_stiv(task.readout.start)})
        distance, norm = pair.trajectory()
        by_site = torch.stack([pair.stiv(site.name) for site in scene.target.sites], 1)
        arm.details.add({"divergence": distance / norm.amax(1, keepdim=True).clamp(min=1e-30), "stiv_by_site": by_site})
    arm.measures.add(attack.measures(scene, change, outcome.size))
    arm.details.add(change.flags | ({} if change.tokens is None else {"tokens": change.tokens}))
