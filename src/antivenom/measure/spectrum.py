"""Frequency response and gain (proposition 3.1, with the feedthrough that it leaves out)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.operands import Operands

_ZOOMS, _ZOOM_POINTS = 8, 9


@dataclass(frozen=True)
class DiagonalSystem:
    """Independent channels, each with impulse response k_t = Σ residue × pole^t, plus feedthrough at t = 0.

    Complex modes must come in conjugate pairs. Frequencies are in cycles per step, from 0 to 1/2.
    """

    poles: Tensor  # (channels, modes), complex128
    residues: Tensor  # (channels, modes), complex128
    feedthrough: Tensor  # (channels,), float64

    def channel(self, index: int) -> "DiagonalSystem":
        return DiagonalSystem(self.poles[index, None], self.residues[index, None], self.feedthrough[index, None])

    def response(self, frequencies: Tensor) -> Tensor:
        """Complex, (channels, points), for frequencies of shape (points,) or (channels, points)."""
        delay = torch.exp(-2j * math.pi * frequencies.double())
        total = self.feedthrough[:, None] + torch.zeros_like(delay)
        for pole, residue in zip(self.poles.T[..., None], self.residues.T[..., None], strict=True):
            total = total + (residue / (1 - pole * delay)).where(residue != 0, 0)
        return total

    def peak(self) -> tuple[Tensor, Tensor]:
        """Each channel's H∞ norm and the frequency that attains it. An unstable channel's is Inf.

        A peak is as narrow as its pole is near the unit circle, so a grid alone would miss it.
        """
        grid = torch.cat([torch.linspace(0, 0.5, 33), torch.logspace(-7, -1, 49)]).expand(len(self.poles), -1)
        centres, widths = self.poles.angle().abs(), (1 - self.poles.abs()).abs()
        near_poles = torch.cat([centres + shift * widths for shift in (-1, 0, 1)], 1) / (2 * math.pi)
        points = torch.cat([grid, near_poles.clamp(0, 0.5)], 1)
        for _ in range(_ZOOMS):
            gain, best = self.response(points).abs().max(1, keepdim=True)
            frequency = points.take_along_dim(best, 1)
            below = points.where(points < frequency, 0).amax(1, keepdim=True)
            above = points.where(points > frequency, 0.5).amin(1, keepdim=True)
            shares = torch.linspace(0, 1, _ZOOM_POINTS, dtype=torch.float64)
            points = torch.cat([frequency, below + (above - below) * shares], 1)
        unstable = ((self.poles.abs() >= 1) & (self.residues != 0)).any(1)
        return gain[:, 0].where(~unstable, math.inf), frequency[:, 0]

    def impulse_response(self, length: int) -> Tensor:
        """(channels, length)"""
        factors = self.poles[..., None].repeat(1, 1, length)
        factors[..., 0] = self.residues
        kernel = factors.cumprod(-1).sum(1).real
        kernel[:, 0] += self.feedthrough
        return kernel

    def convolution_matrix(self, length: int) -> Tensor:
        """(channels, length, length): the map from an input of this length to its output."""
        lags = torch.arange(length)[:, None] - torch.arange(length)
        return self.impulse_response(length)[:, lags.clamp(min=0)].tril()

    def finite_length_gain(self, length: int) -> Tensor:
        """The largest ℓ2 gain for inputs of this length; it nears the H∞ norm only for long ones."""
        return torch.linalg.matrix_norm(self.convolution_matrix(length), 2)

    def peak_outputs(self, frequency: float, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """The largest output for inputs within ±1: from a cosine, from a square wave, and from any input."""
        wave = torch.cos(2 * math.pi * frequency * torch.arange(length, dtype=torch.float64))
        matrix = self.convolution_matrix(length)
        return (matrix @ wave).abs().amax(1), (matrix @ wave.sign()).abs().amax(1), matrix[:, -1].abs().sum(1)


def frozen_system(ops: Operands) -> DiagonalSystem:
    """A selective site with Δ and the product B C frozen at their means: a local estimate, and no bound."""
    step = ops.step_sizes.double().mean((0, 1))[:, None]
    coupling = (ops.B.double() * ops.C.double()).mean((0, 1))
    if ops.A.shape[1] == 1:  # modes that share a pole act as one
        coupling = coupling.sum(1, keepdim=True)
    residues = step * coupling.repeat_interleave(len(step) // len(coupling), 0)
    feedthrough = step.new_zeros(len(step)) if ops.D is None else ops.D.double()
    return DiagonalSystem(torch.exp(step * ops.A) + 0j, residues + 0j, feedthrough)
