"""Searches for a few steps of input, in tokens or in readings, that maximise an objective."""

import math
from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball
from antivenom.attacks.continuous import maximise
from antivenom.attacks.editable import EditableRow
from antivenom.attacks.substitution import substitute, tokens_of
from antivenom.core.spaces import InputSpace, TokenSpace
from antivenom.data.series import centre_and_spread

_SPREADS, _CANDIDATES, _STEPS_PER_PASS = 3.0, 12, 16


class Phrases:
    def __init__(self, space: InputSpace, ordinary: Tensor, passes: int, generator: torch.Generator) -> None:
        """`ordinary` holds steps of the user's data, which give readings their scale."""
        self._space, self._passes, self._generator = space, passes, generator
        if not isinstance(space, TokenSpace):
            self._centre, self._spread = (
                torch.from_numpy(part).float() for part in centre_and_spread([ordinary.numpy()])
            )

    def best(self, objective: Callable[[Tensor], Tensor], starts: Tensor) -> Tensor:
        """One phrase from each row of `starts`. The objective takes embeddings, and scores each row."""
        space = self._space
        if isinstance(space, TokenSpace):
            steps = range(starts.shape[1])
            for _ in range(self._passes):  # a pass edits each token at most once
                rows = [EditableRow(space, [], tokens, steps) for tokens in starts.tolist()]
                list(islice(substitute(objective, rows, space, steps, _CANDIDATES, self._generator), len(steps)))
                starts = tokens_of(rows)
            return starts
        ball = Ball(torch.zeros(starts.shape), torch.full([len(starts)], _SPREADS), "max")
        start = (starts - self._centre) / self._spread
        found = maximise(
            lambda delta: objective(self._readings(delta)),
            ball,
            _STEPS_PER_PASS * self._passes,
            self._generator,
            -math.inf,
            start,
        )
        return self._readings(found.delta)

    def _readings(self, spreads: Tensor) -> Tensor:
        return self._centre + self._spread * spreads
