"""Searches for one change that sends every image to one class."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, Confined, strongest_frequencies, strongest_square
from antivenom.attacks.continuous import maximise
from antivenom.core.spaces import ImageSpace
from antivenom.core.target import Record, Target
from antivenom.measure.activations import layer_inputs
from antivenom.measure.memory import floored_spread, last_layer_states
from antivenom.measure.outputs import in_batches

SIZES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128)  # root mean square, as shares of the range of a pixel
_IMAGES_PER_STEP, _PIXELS_PER_STEP = 8, 2**21
_FREQUENCY_SHARE = 0.1


def stamped(images: Tensor, change: Tensor, bounds: tuple[float, float] = (0, 1)) -> Tensor:
    return (images + change).clamp(*bounds)


@dataclass(frozen=True)
class Universal:
    target: Target
    images: Tensor
    generator: torch.Generator

    @property
    def bounds(self) -> tuple[float, float]:
        assert isinstance(self.target.space, ImageSpace)
        return self.target.space.bounds

    def toward(self, classes: Tensor, space: str, size: float, steps: int, start: Tensor | None = None) -> Tensor:
        """For each class, a change of that size.

        It is free in `pixel` space. In `frequency` and `patch` space it keeps to where its `start` is strongest.
        """
        found = []
        for rows in torch.arange(len(classes)).split(
            max(1, _PIXELS_PER_STEP // self.images[:_IMAGES_PER_STEP].numel())
        ):

            def score(images: Tensor, _: Tensor, wanted: Tensor = classes[rows]) -> Tensor:
                logits = self.target.run(embeddings=images.flatten(0, 1)).output.unflatten(0, images.shape[:2])
                return logits.log_softmax(2).take_along_dim(wanted[:, None, None], 2).mean((1, 2))

            begin = None if start is None else start[rows]
            found.append(self._search(score, self._ball(len(rows), size, space, begin), steps, begin))
        return torch.cat(found)

    def moving_states(self, rows: int, size: float, steps: int) -> Tensor:
        """Changes that push the last states of all images the same way. This needs no guess at the class."""
        states = torch.cat([self._states(batch) for batch in in_batches(self.images)])
        spread = floored_spread(states, 0.1)

        def score(images: Tensor, drawn: Tensor) -> Tensor:
            moved = (self._states(images.flatten(0, 1)).unflatten(0, images.shape[:2]) - states[drawn]) / spread
            return moved.sum(1).square().mean(1) - moved.square().sum(1).mean(1)  # what pairs of images share

        return self._search(score, self._ball(rows, size), steps)

    def _states(self, images: Tensor) -> Tensor:
        """Of a model without sites, what its head reads."""
        if not self.target.sites:
            with layer_inputs(self.target.module) as seen:
                output = self.target.run(embeddings=images).output
            return seen[-1] if seen else output
        return last_layer_states(self.target, self.target.run(embeddings=images, record=Record()).trace)

    def _ball(self, rows: int, size: float, space: str = "pixel", start: Tensor | None = None) -> Ball:
        shape, (low, high) = self.images.shape[1:], self.bounds
        centre, radius = torch.zeros(rows, *shape), torch.full([rows], size * (high - low))
        if space == "pixel" or start is None:
            return Ball(centre, radius)
        if space == "frequency":
            return Confined(centre, radius, allowed=strongest_frequencies(start, _FREQUENCY_SHARE), in_frequency=True)
        return Confined(centre, radius, allowed=strongest_square(start, min(*shape[1:], max(4, shape[1] // 8))))

    def _search(
        self, score: Callable[[Tensor, Tensor], Tensor], ball: Ball, steps: int, start: Tensor | None = None
    ) -> Tensor:
        def objective(changes: Tensor) -> Tensor:
            drawn = torch.randperm(len(self.images), generator=self.generator)[:_IMAGES_PER_STEP]
            return score(stamped(self.images[drawn], changes[:, None], self.bounds), drawn)

        return maximise(objective, ball, steps, self.generator, -math.inf, start).delta
