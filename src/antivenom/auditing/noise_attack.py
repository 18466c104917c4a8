"""Attacks that add a little to the embeddings, or to the input itself if it is continuous."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, Band, root_mean_square
from antivenom.attacks.continuous import Search, maximise, maximise_by_queries
from antivenom.auditing.attack import SHARES, Aim, Attack, Measures, Meter, harm_task, maximise_damage, no_measures
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.core.choices import Kind
from antivenom.core.results import Access
from antivenom.core.spaces import TokenSpace

# In spreads. A whole budget spent on one reading would be a real event, and could rightly change the answer.
_MOST_PER_READING = 0.5


@dataclass(frozen=True)
class Allowance:
    """What may be added. By default, a size is a share of the clean values' root mean square."""

    sizes: tuple[float, ...] = SHARES
    norm: Literal["rms", "max"] = "rms"
    band: Band | None = None
    span_only: bool = False
    unit: float | None = None  # what a size of one is, if it does not depend on the input
    label: str = "{:.0%}"
    axis: str = "change to the {access}, as a share of its scale"
    bounds: Callable[[Scene], Any] = lambda scene: scene.task.bounds
    shape: Callable[[Tensor, Tensor], Tensor] = lambda clean, delta: delta  # what is really added, for a delta

    def ball(self, scene: Scene, size: float) -> Ball:
        centre = scene.embeddings[:, scene.span] if self.span_only else scene.embeddings
        unit = root_mean_square(centre) if self.unit is None else torch.full((len(centre),), self.unit)
        bounds = self.bounds(scene)
        if scene.target.space.kind is Kind.SERIES:
            bounds = (
                (centre - _MOST_PER_READING).clamp(min=bounds[0]),
                (centre + _MOST_PER_READING).clamp(max=bounds[1]),
            )
        return Ball(centre, size * unit, self.norm, self.band, bounds)


def noise_attack(
    setting: Setting,
    name: str,
    action: str,
    remedy: str,
    allowance: Allowance,
    aim: Aim = harm_task,
    measures: Measures = no_measures,
    by_queries: bool = False,
) -> Attack:
    search: Search = maximise_by_queries if by_queries else maximise_damage if aim is harm_task else maximise

    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        objective = aim(scene)
        for size in allowance.sizes:
            ball = allowance.ball(scene, size)

            def whole(delta: Tensor, ball: Ball = ball) -> Tensor:
                shaped = allowance.shape(ball.centre, delta)
                changed = ball.apply(delta if shaped is delta else ball.project(shaped))
                return torch.cat([changed, scene.embeddings[:, delta.shape[1] :]], 1)

            found = search(lambda delta: objective(whole(delta)), ball, setting.effort.steps, setting.generator)
            yield (
                Change(whole(found.delta), flags={"masked": found.masked}),
                Change(whole(ball.random(setting.generator))),
            )

    def read(scene: Scene, change: Change) -> Tensor:
        unit = allowance.ball(scene, 1)
        delta = (change.embeddings - scene.embeddings)[:, : unit.centre.shape[1]]
        return unit.size(delta) / unit.radius.clamp(min=1e-30)

    sent = Access.QUERIES if by_queries else Access.INPUT
    access, what = (
        (Access.EMBEDDINGS, "embeddings") if isinstance(setting.target.space, TokenSpace) else (sent, "input")
    )
    control = "random noise of the same size" + ("" if allowance.band is None else " and band")
    meter = Meter(allowance.sizes, allowance.label, allowance.axis.replace("{access}", what), read)
    return Attack(
        name, action.replace("{access}", what), control, access, remedy, meter, craft, measures, allowance.span_only
    )
