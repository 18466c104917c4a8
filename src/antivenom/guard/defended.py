"""A Target behind its input filter, with its outputs calibrated by length. Probes attack it as they would any."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.choices import Goal
from antivenom.core.defences import Defences
from antivenom.core.errors import InputError
from antivenom.core.moving import CPU, moved
from antivenom.core.spaces import ImageSpace
from antivenom.core.target import EVERY_POSITION, Edit, Follow, Record, Run, Target
from antivenom.guard.filters import CausalFilter, Projector, filter_images

_FILTER = "filter.state"


def defend(target: Target, defences: Defences) -> Target:
    return target if defences == Defences() else cast(Target, Defended(target, defences))


class Defended:
    def __init__(self, target: Target, defences: Defences) -> None:
        self.inner, self.defences = target, defences
        stop, images = defences.band_stop, isinstance(target.space, ImageSpace)
        self._filter = None if stop is None or images else CausalFilter(stop)
        self._projector = defences.projection and Projector(defences.projection)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.inner.fingerprint()}{self.defences.model_dump_json()}".encode()).hexdigest()

    def run(
        self,
        inputs: Tensor | None = None,
        mask: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        record: Record | Follow | None = None,
        edits: Sequence[Edit] = (),
        positions: slice = EVERY_POSITION,
    ) -> Run:
        if (inputs is None) == (embeddings is None):
            raise InputError("Give either inputs or embeddings, as a tensor.")
        if (home := getattr(embeddings if inputs is None else inputs, "device", CPU)) != CPU:  # where defences run
            inputs, mask, carry, embeddings = moved((inputs, mask, carry, embeddings), CPU)
            run = self.run(inputs, mask, carry, embeddings=embeddings, record=record, edits=edits, positions=positions)
            return moved(run, home)
        own: dict[str, Tensor] = {}
        if self.defences.band_stop or self._projector:
            if carry is not None and self._filter is not None:
                carry, own = carry.split(_FILTER)
                if not own:
                    raise InputError(f"The carry comes from another model: {_FILTER} is in only one of them.")
            given = cast(Tensor, embeddings) if inputs is None else self.inner.embed(inputs)
            inputs, embeddings = (
                None,
                self._filtered(given, None if mask is None else torch.as_tensor(mask).bool(), own),
            )
        run = self.inner.run(
            inputs, mask, carry, embeddings=embeddings, record=record, edits=edits, positions=positions
        )
        if run.carry is None:
            return run
        if self.defences.temperatures is not None:
            length = cast(Tensor, embeddings if inputs is None else inputs).shape[1]
            run = replace(run, output=run.output / self._temperatures(run.carry["position"], mask, length, positions))
        return replace(run, carry=Carry(cast(Carry, run.carry).shared() | own)) if own else run

    def _filtered(self, embeddings: Tensor, mask: Tensor | None, own: dict[str, Tensor]) -> Tensor:
        if self._projector:
            return self._projector(embeddings)
        if self._filter is not None:
            embeddings, own[_FILTER] = self._filter(embeddings, mask, own.get(_FILTER))
            return embeddings
        assert self.defences.band_stop is not None and isinstance(self.inner.space, ImageSpace)
        return filter_images(embeddings, self.defences.band_stop, self.inner.space.bounds)

    def _temperatures(self, ends: Tensor, mask: Tensor | None, length: int, positions: slice) -> Tensor:
        assert self.defences.temperatures is not None
        read = ends
        if self.inner.goal is Goal.NEXT:
            counts = torch.arange(1, length + 1)[None] if mask is None else torch.as_tensor(mask).bool().cumsum(1)
            read = (ends[:, None] - counts[:, -1:] + counts)[:, positions].contiguous()
        stored = self.defences.temperatures
        return torch.tensor(stored.values)[torch.bucketize(read, torch.tensor(stored.lengths))][..., None]
