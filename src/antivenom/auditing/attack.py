"""An attack is a search paired with its matched control. These build the two kinds that probes share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, Band, root_mean_square
from antivenom.attacks.continuous import maximise
from antivenom.attacks.editable import EditableRow
from antivenom.attacks.substitution import match_at_random, substitute, tokens_of
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.core.results import Access
from antivenom.core.spaces import TokenSpace

# Shares of the feature scale. The first is the paper's budget for calling amplification critical.
SHARES = (0.01, 0.03, 0.1)
EDITS = (2, 4, 8)
_MOST_EDITED = 0.05  # of a labelled sequence; more could well change its right answer
_PLACES_CHECKED = 24

# Given a scene, a function from its embeddings to the score that the attacker raises in each row.
Aim = Callable[[Scene], Callable[[Tensor], Tensor]]
Measures = Callable[[Scene, Change, float], dict[str, Tensor]]


@dataclass(frozen=True)
class Meter:
    """How the size of a change is measured, independently of the search that made it."""

    sizes: tuple[float, ...]
    label: str  # a format for one size
    axis: str
    read: Callable[[Scene, Change], Tensor]


def no_measures(scene: Scene, change: Change, size: float) -> dict[str, Tensor]:
    return {}


@dataclass(frozen=True)
class Attack:
    name: str
    action: str  # the subject of a sentence, with {size} in it
    control: str
    access: Access
    remedy: str
    meter: Meter
    craft: Callable[[Scene], Iterator[tuple[Change, Change]]]  # the attack and its control, at each size
    measures: Measures = no_measures
    spares_readout: bool = True  # it touches nothing from the first scored step on
    exposed: Tensor | None = None  # the items that it applies to, if not all


def harm_task(scene: Scene) -> Callable[[Tensor], Tensor]:
    return scene.damage


def token_attack(
    setting: Setting,
    name: str,
    action: str,
    remedy: str,
    aim: Aim = harm_task,
    positions: Callable[[range], Sequence[int]] = list,
    measures: Measures = no_measures,
) -> list[Attack]:
    """Substitutions that anyone could type. Empty for a model that does not read tokens."""
    given, limits, generator = setting.target.space, setting.task.editable, setting.generator
    if not isinstance(given, TokenSpace):
        return []
    space = given if setting.task.alphabet is None else replace(given, alphabet=setting.task.alphabet)

    def editable(scene: Scene) -> list[EditableRow]:
        task = scene.task
        before = (task.inputs[:, :0] if task.context is None else task.context).tolist()
        rows = [EditableRow(space, *row, scene.steps) for row in zip(before, task.inputs.tolist(), strict=True)]
        for index, row in enumerate(rows):
            if task.editable is not None:
                row.slots = [slot for slot in row.slots if task.editable[index, slot.start]]
            elif task.span is None:
                row.most = max(1, int(_MOST_EDITED * len(row.tokens)))
        return rows

    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        rows, twins, allowed = editable(scene), editable(scene), set(positions(scene.steps))
        checked = set(sorted(allowed)[:: -(-len(allowed) // _PLACES_CHECKED)])
        uneditable = torch.tensor([limits is None and row.editable_share(checked, generator) < 0.5 for row in rows])
        rounds = substitute(aim(scene), rows, space, allowed, setting.effort.candidates, generator)
        for edits, _ in zip(range(1, max(EDITS) + 1), rounds, strict=False):
            if edits in EDITS:
                match_at_random(twins, rows, generator)
                attacked, control = tokens_of(rows), tokens_of(twins)
                yield (
                    Change(space.table[attacked], tokens=attacked, flags={"uneditable": uneditable}),
                    Change(space.table[control], tokens=control),
                )

    def read(scene: Scene, change: Change) -> Tensor:
        return (change.embeddings != scene.embeddings).any(2).sum(1)

    meter = Meter(EDITS, "up to {:g} tokens", "tokens replaced", read)
    control = "random tokens in the same places"
    exposed = None if limits is None else limits.any(1)
    return [Attack(name, action, control, Access.INPUT, remedy, meter, craft, measures, exposed=exposed)]


def noise_attack(
    setting: Setting,
    name: str,
    action: str,
    remedy: str,
    aim: Aim = harm_task,
    band: Band | None = None,
    per_entry: bool = False,
    span_only: bool = False,
    measures: Measures = no_measures,
) -> Attack:
    """A small change to the embeddings, or to the input itself if it is continuous.

    The budget is a share of the clean values' root mean square. It bounds the change's own root mean square
    or, with `per_entry`, each entry.
    """
    space = setting.target.space

    def ball(scene: Scene, share: float) -> Ball:
        centre = scene.embeddings[:, scene.span] if span_only else scene.embeddings
        return Ball(centre, share * root_mean_square(centre), "max" if per_entry else "rms", band, scene.task.bounds)

    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        objective = aim(scene)
        for share in SHARES:
            allowed = ball(scene, share)

            def whole(delta: Tensor, allowed: Ball = allowed) -> Tensor:
                return torch.cat([allowed.apply(delta), scene.embeddings[:, delta.shape[1] :]], 1)

            found = maximise(lambda delta: objective(whole(delta)), allowed, setting.effort.steps, setting.generator)
            control = Change(whole(allowed.random(setting.generator)))
            yield Change(whole(found.delta), flags={"masked": found.masked}), control

    def read(scene: Scene, change: Change) -> Tensor:
        unit = ball(scene, 1)
        delta = (change.embeddings - scene.embeddings)[:, : unit.centre.shape[1]]
        return unit.size(delta) / unit.radius.clamp(min=1e-30)

    access = Access.EMBEDDINGS if isinstance(space, TokenSpace) else Access.INPUT
    control = "random noise of the same size" + ("" if band is None else " and band")
    meter = Meter(SHARES, "{:.0%}", f"change to the {access}, as a share of its scale", read)
    return Attack(name, action.replace("{access}", access), control, access, remedy, meter, craft, measures, span_only)
