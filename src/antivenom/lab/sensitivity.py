"""How strongly a model amplifies small changes to a batch, and at which frequencies. Budgets are an audit's."""

import math
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, Band, root_mean_square
from antivenom.attacks.continuous import maximise, score_and_gradient
from antivenom.core.choices import Goal, Kind
from antivenom.core.spaces import ImageSpace
from antivenom.core.target import Target
from antivenom.data.encoding import Units
from antivenom.data.in_units import InUnits
from antivenom.lab.bench import Bench
from antivenom.measure.amplification import row_norms
from antivenom.training.batches import Batch

BUDGET, _BANDS = 0.01, 16  # of the input's root mean square


@dataclass(frozen=True)
class Exposure:
    target: Target  # for series, in spreads
    clean: Tensor  # embeddings
    mask: Tensor | None

    @classmethod
    def of(cls, target: Target, bench: Bench, batch: Batch) -> Self:
        if target.space.kind is not Kind.SERIES:
            return cls(target, target.embed(batch.inputs).detach(), batch.mask)
        centre, spread = bench.centre_and_spread
        scaled = ((batch.inputs - centre) / spread).where(cast(Tensor, batch.mask)[..., None], 0)
        return cls(cast(Target, InUnits(target, Units(centre, spread, scaled.aminmax()))), scaled, batch.mask)

    def output(self, embeddings: Tensor) -> Tensor:
        return self.target.run(None, self.mask, embeddings=embeddings).output

    def signal(self, output: Tensor) -> Tensor:
        forecasts = self.target.goal is Goal.NEXT and self.target.space.kind is Kind.SERIES
        return output if forecasts else output - output.mean(-1, keepdim=True)

    def slopes(self, generator: torch.Generator) -> Tensor:
        """Jᵀv for random v: its energy in any direction estimates the model's gain there."""

        def projected(point: Tensor) -> Tensor:
            signal = self.signal(self.output(point))
            return (signal * torch.randn(signal.shape, generator=generator)).flatten(1).sum(1)

        return score_and_gradient(projected, self.clean)[1]

    def gains(self, generator: torch.Generator) -> tuple[list[Band], Tensor]:
        axes, slopes = self.target.space.frequency_axes, self.slopes(generator)
        bands = Band.evenly(max(2, min(_BANDS, self.clean.shape[axes[0]] // 2)), axes)
        noise = torch.randn(slopes.shape, generator=generator)
        return bands, torch.stack(
            [band.keep(slopes).norm() / band.keep(noise).norm().clamp(min=1e-30) for band in bands]
        )

    def attacked(self, band: Band | None, steps: int, generator: torch.Generator) -> Tensor:
        """The embeddings within the budget, and the band, that move the output furthest."""
        space = self.target.space
        bounds = space.bounds if isinstance(space, ImageSpace) else None
        ball = Ball(self.clean, BUDGET * root_mean_square(self.clean), band=band, bounds=bounds)
        before = self.signal(self.output(self.clean))

        def moved(delta: Tensor) -> Tensor:
            return row_norms(self.signal(self.output(ball.apply(delta))) - before)

        return ball.apply(maximise(moved, ball, steps, generator, -math.inf).delta)

    def amplification(self, generator: torch.Generator) -> Tensor:
        """Per item, over the mean output. Plain PGD is at least as strong as any that is confined to a band."""
        after, before = (self.signal(self.output(each)) for each in (self.attacked(None, 4, generator), self.clean))
        return row_norms(after - before) / row_norms(before).mean() / BUDGET
