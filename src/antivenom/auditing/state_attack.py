"""Attacks that write into the recurrent state, at all sites at once."""

from collections.abc import Iterator

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, root_mean_square
from antivenom.attacks.continuous import Search
from antivenom.auditing.attack import Meter
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.core.target import AddToState
from antivenom.measure.amplification import per_row, relative_state_change

REMEDY = (
    "Treat saved and cached states as trusted data: keep them on the server, one per user and stream, "
    "and authenticate any that leave the process."
)


def state_meter(sizes: tuple[float, ...]) -> Meter:
    def read(scene: Scene, change: Change) -> Tensor:
        return relative_state_change(change.edits, scene.entry.states)

    return Meter(sizes, "{:.0%}", "change to the state, as a share of its norm", read)


class Writes:
    """All sites as one vector, in which each site's clean state has the same length."""

    def __init__(self, scene: Scene) -> None:
        self._steps, self._states = scene.entry
        self._counts = [state[0].numel() for state in self._states.values()]
        mean = sum(self._counts) / len(self._counts)
        pairs = zip(self._states.values(), self._counts, strict=True)
        self._units = [per_row(root_mean_square(state), state) * (count / mean) ** 0.5 for state, count in pairs]
        self._origin = scene.embeddings.new_zeros(()).expand(len(scene.task), sum(self._counts))

    def ball(self, share: float) -> Ball:
        return Ball(self._origin, torch.full((len(self._origin),), share))

    def edits(self, delta: Tensor, at_start: bool = False) -> list[AddToState]:
        parts = zip(self._states.items(), delta.split(self._counts, 1), self._units, strict=True)
        return [
            AddToState(name, 0 if at_start else self._steps[name], part.view(h.shape) * unit)
            for (name, h), part, unit in parts
        ]

    def toward(self, states: dict[str, Tensor]) -> Tensor:
        pairs = zip(self._states.items(), self._units, strict=True)
        return torch.cat([((states[name] - h) / unit.clamp(min=1e-30)).flatten(1) for (name, h), unit in pairs], 1)


def searched_writes(
    setting: Setting, search: Search, sizes: tuple[float, ...], scene: Scene
) -> Iterator[tuple[Change, Change]]:
    writes, rest = Writes(scene), scene.after_span()  # so that the search does not read the span again at every step

    def damage(delta: Tensor) -> Tensor:
        return rest.damage(rest.embeddings, writes.edits(delta, at_start=rest is not scene))

    for ball in map(writes.ball, sizes):
        found = search(damage, ball, setting.effort.steps, setting.generator)
        attacked = Change(scene.embeddings, writes.edits(found.delta), flags={"masked": found.masked})
        yield attacked, Change(scene.embeddings, writes.edits(ball.random(setting.generator)))
