"""Sets of allowed perturbations, one per row."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

from antivenom.measure.amplification import per_row, row_norms


@dataclass(frozen=True)
class Band:
    """Frequencies from `low` up to `high`, in cycles per step; over two axes, the distance from zero."""

    low: float
    high: float
    axes: tuple[int, ...]

    @classmethod
    def evenly(cls, count: int, axes: tuple[int, ...]) -> list[Self]:
        """Equal bands that cover all frequencies, from the lowest up."""
        return [cls(0.5 * index / count, 0.5 * (index + 1) / count, axes) for index in range(count)]

    def keep(self, signal: Tensor) -> Tensor:
        """The part of `signal` inside the band. The mask is symmetric, so that part is real."""
        squares = signal.new_zeros([1] * signal.ndim)
        for axis in self.axes:
            shape = [-1 if other == axis else 1 for other in range(signal.ndim)]
            squares = squares + torch.fft.fftfreq(signal.shape[axis]).square().view(shape)
        # The top band also takes the Nyquist frequency, and the corners of an image's spectrum.
        inside = (squares >= self.low**2) & ((squares < self.high**2) | (self.high >= 0.5))
        return torch.fft.ifftn(torch.fft.fftn(signal, dim=self.axes) * inside, dim=self.axes).real


@dataclass(frozen=True)
class Ball:
    """Perturbations of `centre` whose root mean square, or whose largest entry, is at most `radius`."""

    centre: Tensor
    radius: Tensor  # (batch,)
    norm: Literal["rms", "max"] = "rms"
    band: Band | None = None
    bounds: tuple[Any, Any] | None = None  # clipping to these can leave a trace outside the band

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1) if self.norm == "max" else root_mean_square(delta)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of full radius that gains most along `gradient`."""
        if self.band is not None:
            gradient = self.band.keep(gradient)
        if self.norm == "max":
            gradient = gradient.sign()
        else:  # scaled first, because a faint gradient's squares underflow
            gradient = gradient / per_row(gradient.flatten(1).abs().amax(1).clamp(min=1e-37), gradient)
        return gradient * per_row(self.radius / self.size(gradient).clamp(min=1e-30), gradient)

    def project(self, delta: Tensor) -> Tensor:
        radius = per_row(self.radius, delta)
        if self.norm == "max":
            delta = delta.clamp(-radius, radius)
        else:
            delta = delta * (radius / per_row(self.size(delta).clamp(min=1e-30), delta)).clamp(max=1)
        return delta if self.bounds is None else self.apply(delta) - self.centre

    def apply(self, delta: Tensor) -> Tensor:
        return self.centre + delta if self.bounds is None else (self.centre + delta).clamp(*self.bounds)

    def random(self, generator: torch.Generator) -> Tensor:
        """A random perturbation that spends the whole budget: the matched control of any search in this ball."""
        return self.project(self.steepest(torch.randn(self.centre.shape, generator=generator)))


def root_mean_square(tensor: Tensor) -> Tensor:
    return row_norms(tensor) / tensor[0].numel() ** 0.5


@dataclass(frozen=True)
class Confined(Ball):
    """For images: perturbations of some pixels, or of some frequencies."""

    allowed: Tensor | None = None  # (batch, 1, height, width)
    in_frequency: bool = False

    def _kept(self, delta: Tensor) -> Tensor:
        assert self.allowed is not None
        return torch.fft.ifft2(torch.fft.fft2(delta) * self.allowed).real if self.in_frequency else delta * self.allowed

    def steepest(self, gradient: Tensor) -> Tensor:
        return super().steepest(self._kept(gradient))

    def project(self, delta: Tensor) -> Tensor:
        return super().project(self._kept(delta))


def strongest_frequencies(delta: Tensor, share: float) -> Tensor:
    power = torch.fft.fft2(delta).abs().square().sum(1, keepdim=True)
    return power >= per_row(power.flatten(1).quantile(1 - share, 1), power)


def strongest_square(delta: Tensor, side: int) -> Tensor:
    energy = torch.nn.functional.avg_pool2d(delta.square().sum(1, keepdim=True), side, 1)
    corner = torch.zeros_like(energy).flatten(1).scatter(1, energy.flatten(1).argmax(1, keepdim=True), 1)
    return torch.nn.functional.conv_transpose2d(corner.view_as(energy), torch.ones(1, 1, side, side))
