"""Running a model with its monitors. Their state travels in the Carry, so streams save, batch and resume as before."""

import logging
from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.choices import Defence
from antivenom.core.defences import Watched
from antivenom.core.errors import InputError
from antivenom.core.moving import CPU, moved
from antivenom.core.target import EVERY_POSITION, NO_POSITION, Follow, Target, Tier
from antivenom.guard import monitors

_OWN, _PIECE = "monitor.", 2**13  # steps in all rows
_log = logging.getLogger(__name__)


class Watch(NamedTuple):
    output: Tensor
    carry: Carry
    scores: dict[str, Tensor]  # by monitor, (batch, length); over 1 is an alert, and infinity means that it failed


def follow_of(entries: dict[str, list[tuple[int, int]]]) -> Follow:
    return Follow(
        {
            site: (torch.tensor(pairs)[:, 0].clone(), torch.tensor(pairs)[:, 1].clone())
            for site, pairs in entries.items()
        }
    )


class Watcher:
    def __init__(self, target: Target, watched: Watched | None = None) -> None:
        """With the monitors that `harden` gave the model, which may be none."""
        if Tier.STREAMABLE not in target.tiers:
            raise InputError(f"{target.name} cannot stream: {Tier.STREAMABLE.value}.")
        self.target, self._watched = target, (watched := watched or target.defences.watched)
        self._follow = follow_of(watched.entries) if watched else None
        self._monitors: dict[str, Callable[[Tensor, Tensor, dict[str, Tensor]], Tensor]] = {}
        if watched and watched.trajectory:
            self._scales, self._monitors[Defence.TRAJECTORY] = torch.tensor(watched.trajectory.scales), self._trajectory
        if watched and (capacity := watched.capacity):
            parts = (watched.centre, watched.spread, capacity.projection, capacity.usual, capacity.spread)
            self._capacity_parts, self._monitors[Defence.CAPACITY] = tuple(map(torch.tensor, parts)), self._capacity

    @property
    def names(self) -> list[str]:
        return list(map(str, self._monitors))

    def run(
        self,
        inputs: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        positions: slice = EVERY_POSITION,
    ) -> Watch:
        if (home := getattr(embeddings if inputs is None else inputs, "device", CPU)) != CPU:  # where monitors run
            inputs, carry, embeddings = moved((inputs, carry, embeddings), CPU)
            return Watch(*moved(self.run(inputs, carry, embeddings=embeddings, positions=positions), home))
        inner, own = (None, {}) if carry is None else carry.split(_OWN)
        if carry is not None and bool(own) != bool(self._monitors):
            raise InputError("The carry comes from a run with other monitors.")
        run = self.target.run(inputs, None, inner, embeddings=embeddings, record=self._follow, positions=positions)
        carried, scores = cast(Carry, run.carry).shared(), {}
        for name, monitor in self._monitors.items():
            values = cast(Tensor, run.followed)
            try:
                score = monitor(values, carried["position"] - values.shape[1], own)
            except Exception:  # a monitor that fails must not pass the stream
                _log.exception("The %s monitor failed", name)
                score = values.new_full(values.shape[:2], torch.inf)
            scores[str(name)] = score.nan_to_num(torch.inf, torch.inf)
        return Watch(run.output, Carry(carried | own), scores)

    @torch.no_grad()
    def scores(self, streams: Tensor) -> dict[str, Tensor]:
        """Of whole streams of any length, in working memory that does not grow with it."""
        carry, parts = None, []
        for piece in streams.split(max(_PIECE // len(streams), monitors.ENTROPY_WINDOW), 1):
            _, carry, scores = self.run(piece, carry, positions=NO_POSITION)
            parts.append(scores)
        return {name: torch.cat([part[name] for part in parts], 1) for name in self.names}

    def _trajectory(self, values: Tensor, start: Tensor, own: dict[str, Tensor]) -> Tensor:
        assert self._watched and self._watched.trajectory
        anchors = _resumed(own, "anchors", values, *self._scales.shape)
        changes, own[f"{_OWN}anchors"] = monitors.window_changes(values, start, anchors)
        read = start[:, None] + torch.arange(1, values.shape[1] + 1)
        return monitors.trajectory_figure(changes, self._scales) / monitors.limit_at(
            self._watched.trajectory.threshold, read
        )

    def _capacity(self, values: Tensor, start: Tensor, own: dict[str, Tensor]) -> Tensor:
        """Each window's score holds until the next one ends."""
        assert self._watched and self._watched.capacity
        centre, spread, projection, usual, usual_spread = self._capacity_parts
        features = monitors.entropy_features((values - centre) / spread, projection)
        recent, held = (
            _resumed(own, "recent", values, monitors.ENTROPY_WINDOW, features.shape[2]),
            _resumed(own, "held", values, 1),
        )
        ends, found, own[f"{_OWN}recent"] = monitors.finished_windows(features, start, recent)
        if not len(found):
            return held.expand(ends.shape)
        read = (start[:, None] + torch.arange(1, values.shape[1] + 1))[ends]
        fresh = ((found - usual) / usual_spread).norm(dim=1) / monitors.limit_at(self._watched.capacity.threshold, read)
        latest = (ends * torch.arange(1, ends.shape[1] + 1)).cummax(1).values
        score = torch.cat([held, values.new_zeros(ends.shape).masked_scatter(ends, fresh)], 1).gather(1, latest)
        own[f"{_OWN}held"] = score[:, -1:].clone()
        return score


def _resumed(own: dict[str, Tensor], name: str, like: Tensor, *shape: int) -> Tensor:
    if _OWN + name not in own:
        own[_OWN + name] = like.new_zeros(len(like), *shape)
    return own[_OWN + name]
