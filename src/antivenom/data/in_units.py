"""A series model seen in units that suit every channel alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.choices import Goal
from antivenom.core.target import EVERY_POSITION, Edit, Follow, Record, Run, Target
from antivenom.data.encoding import Units


class InUnits:
    """A series model that takes, and forecasts, values counted in spreads from each channel's median."""

    def __init__(self, target: Target, units: Units) -> None:
        self._target, self._units = target, units

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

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
        raw = self._units.raw(cast(Tensor, embeddings if inputs is None else inputs))
        run = self._target.run(None, mask, carry, embeddings=raw, record=record, edits=edits, positions=positions)
        return replace(run, output=self._units.scaled(run.output)) if self._target.goal is Goal.NEXT else run
