"""Frequency response and gain (proposition 3.1, with the feedthrough that it leaves out)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from antivenom.core.operands import Operands, System

_ZOOMS, _ZOOM_POINTS = 8, 9
_RIVAL_PEAKS = 3  # refined side by side, in case the highest on the grid is not the highest
_ENTRIES_AT_ONCE = 2**22
_LARGEST_MATRIX = 2048  # rows


def half_life_at(rate: Tensor) -> Tensor:
    return (math.log(2) / rate).where(~(rate <= 0), math.inf)


class LinearSystem(ABC):
    """Independent time-invariant channels. Frequencies are in cycles per step, from 0 to 1/2."""

    poles: Tensor  # (channels, modes), complex128

    @abstractmethod
    def channel(self, index: int) -> Self: ...

    @abstractmethod
    def gain(self, frequencies: Tensor) -> Tensor:
        """(channels, points), for frequencies of shape (points,) or (channels, points)."""

    @abstractmethod
    def convolution_matrix(self, length: int) -> Tensor:
        """(channels, rows, columns): the map from an input of this length to its output."""

    def half_lives(self) -> Tensor:
        """Of each mode, in steps; Inf if it never decays."""
        return half_life_at(-self.poles.abs().log())

    def unstable(self) -> Tensor:
        return (self.poles.abs() >= 1).any(1)

    def peak(self) -> tuple[Tensor, Tensor]:
        """Each channel's H∞ norm and the frequency that attains it. An unstable channel's is Inf.

        A peak is as narrow as its pole is near the unit circle, so a grid alone would miss it.
        """
        grid = torch.cat([torch.linspace(0, 0.5, 33), torch.logspace(-7, -1, 49)]).expand(len(self.poles), -1)
        centres, widths = self.poles.angle().abs(), (1 - self.poles.abs()).abs()
        resonant = bool(self.poles.imag.any())
        shifts = (-1, -0.4, 0, 0.4, 1) if resonant else (1,)
        near_poles = torch.cat([centres + shift * widths for shift in shifts], 1) / (2 * math.pi)
        points = torch.cat([grid, near_poles.clamp(0, 0.5)], 1).sort().values
        gains = self.gain(points)
        around = torch.nn.functional.pad(gains, (1, 1), value=-1)
        summits = gains.where((gains > around[:, :-2]) & (gains >= around[:, 2:]), -1)
        rivals = summits.topk(_RIVAL_PEAKS if resonant else 1).indices.T
        found = [self._refined(points, points.take_along_dim(rival[:, None], 1)) for rival in rivals]
        gain, best = torch.cat([gain for gain, _ in found], 1).max(1, keepdim=True)
        frequency = torch.cat([frequency for _, frequency in found], 1).take_along_dim(best, 1)
        return gain[:, 0].where(~self.unstable(), math.inf), frequency[:, 0]

    def _refined(self, points: Tensor, frequency: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(_ZOOMS):
            below = points.where(points < frequency - 1e-13, 0).amax(1, keepdim=True)
            above = points.where(points > frequency + 1e-13, 0.5).amin(1, keepdim=True)
            shares = torch.linspace(0, 1, _ZOOM_POINTS, dtype=torch.float64)
            points = torch.cat([frequency, below + (above - below) * shares], 1)
            gain, best = self.gain(points).max(1, keepdim=True)
            frequency = points.take_along_dim(best, 1)
        return gain, frequency

    def finite_length_gain(self, length: int) -> Tensor:
        """The largest ℓ2 gain for inputs of this length; it nears the H∞ norm only for long ones."""
        return torch.linalg.matrix_norm(self.convolution_matrix(length), 2)

    def peak_outputs(self, frequency: float, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """The largest output for inputs within ±1: from a cosine, from a square wave, and from any input."""
        matrix = self.convolution_matrix(length)
        steps = torch.arange(matrix.shape[2], dtype=torch.float64) // self.inputs
        wave = torch.cos(2 * math.pi * frequency * steps)
        return (matrix @ wave).abs().amax(1), (matrix @ wave.sign()).abs().amax(1), matrix.abs().sum(2).amax(1)

    @property
    def inputs(self) -> int:
        return 1


def _toeplitz(kernel: Tensor) -> Tensor:
    """From (channels, length, outputs, inputs)."""
    lags = torch.arange(kernel.shape[1])[:, None] - torch.arange(kernel.shape[1])
    blocks = kernel[:, lags.clamp(min=0)].where(lags[..., None, None] >= 0, 0)
    return blocks.transpose(2, 3).flatten(3).flatten(1, 2)


@dataclass(frozen=True)
class DiagonalSystem(LinearSystem):
    """Each channel has impulse response k_t = Σ residue × pole^t, plus feedthrough at t = 0.

    Complex modes must come in conjugate pairs.
    """

    poles: Tensor  # (channels, modes), complex128
    residues: Tensor  # (channels, modes), complex128
    feedthrough: Tensor  # (channels,), float64

    def channel(self, index: int) -> Self:
        return type(self)(self.poles[index, None], self.residues[index, None], self.feedthrough[index, None])

    def response(self, frequencies: Tensor) -> Tensor:
        """Complex, (channels, points)."""
        delay = torch.exp(-2j * math.pi * frequencies.double())
        total = self.feedthrough[:, None] + torch.zeros_like(delay)
        for pole, residue in zip(self.poles.T[..., None], self.residues.T[..., None], strict=True):
            total = total + (residue / (1 - pole * delay)).where(residue != 0, 0)
        return total

    def gain(self, frequencies: Tensor) -> Tensor:
        return self.response(frequencies).abs()

    def unstable(self) -> Tensor:
        return ((self.poles.abs() >= 1) & (self.residues != 0)).any(1)

    def impulse_response(self, length: int) -> Tensor:
        """(channels, length)"""
        factors = self.poles[..., None].repeat(1, 1, length)
        factors[..., 0] = self.residues
        kernel = factors.cumprod(-1).sum(1).real
        kernel[:, 0] += self.feedthrough
        return kernel

    def convolution_matrix(self, length: int) -> Tensor:
        return _toeplitz(self.impulse_response(length)[..., None, None])


@dataclass(frozen=True)
class MatrixSystem(LinearSystem):
    """Any System. With several inputs or outputs, the gain is the largest singular value."""

    system: System

    @cached_property
    def poles(self) -> Tensor:  # type: ignore[override]
        A = self.system.A
        return A if A.is_complex() else torch.linalg.eigvals(A)

    @property
    def inputs(self) -> int:
        return self.system.B.shape[1]

    def channel(self, index: int) -> Self:
        return type(self)(self.system.channels(slice(index, index + 1)))

    @cached_property
    def _triangular(self) -> tuple[Tensor, Tensor, Tensor]:
        """A, B and C in a unitary basis that makes A upper triangular, where a solve costs only its square."""
        pairs = [scipy.linalg.schur(A.numpy(), "complex") for A in self.system.dense_A.detach()]
        T, Z = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
        return T, Z.mH @ (self.system.B.mT + 0j), (self.system.C + 0j) @ Z

    def response(self, frequencies: Tensor) -> Tensor:
        """D + C (I − A z⁻¹)⁻¹ B, complex, as (channels, points, outputs, inputs)."""
        (T, B, C), delay = self._triangular, torch.exp(-2j * math.pi * frequencies.double())
        delay = delay.expand(len(T), -1).repeat_interleave(self.inputs, 1)
        x = B.repeat(1, 1, delay.shape[1] // self.inputs)
        for row in reversed(range(T.shape[1])):
            later = (T[:, row, None, row + 1 :] @ x[:, row + 1 :])[:, 0]
            x[:, row] = (x[:, row] + delay * later) / (1 - delay * T[:, row, row, None])
        return (C @ x).unflatten(2, (-1, self.inputs)).transpose(1, 2) + self.system.D[:, None]

    def gain(self, frequencies: Tensor) -> Tensor:
        points = max(1, _ENTRIES_AT_ONCE // (self.system.B.numel() + self.system.D.numel()))
        responses = (self.response(part).nan_to_num(math.inf) for part in frequencies.split(points, -1))
        return torch.cat([_largest_singular_value(response) for response in responses], 1)

    def convolution_matrix(self, length: int) -> Tensor:
        """With many inputs, it covers only as many steps as fit the largest matrix."""
        system, steps = self.system, max(1, min(length, _LARGEST_MATRIX // max(self.system.D.shape[1:])))
        A, states = system.dense_A, [system.B.mT]
        while len(states) < steps:
            states.append(A @ states[-1])
        kernel = system.C[:, None] @ torch.stack(states, 1)
        kernel[:, 0] += system.D
        return _toeplitz(kernel)


def _largest_singular_value(matrices: Tensor) -> Tensor:
    if 1 in matrices.shape[-2:]:
        return matrices.abs().flatten(-2).norm(dim=-1)
    finite = matrices.isfinite().flatten(-2).all(-1)
    return torch.linalg.matrix_norm(matrices.where(finite[..., None, None], 0), 2).where(finite, math.inf)


def exact_system(system: System) -> LinearSystem:
    """The transfer function of a time-invariant site."""
    if not system.A.is_complex() or system.D[0].numel() > 1:
        return MatrixSystem(system)
    B, C = (torch.view_as_complex(part[:, 0].contiguous().unflatten(1, (-1, 2))) for part in (system.B, system.C))
    poles, residues = (torch.cat([half, half.conj()], 1) for half in (system.A, B * C.conj() / 2))
    return DiagonalSystem(poles, residues, system.D[:, 0, 0])


def frozen_system(ops: Operands) -> DiagonalSystem:
    """A selective site with Δ and the product B C frozen at their means: a local estimate, and no bound."""
    step = ops.step_sizes.double().mean((0, 1))[:, None]
    coupling = (ops.B.double() * ops.C.double()).mean((0, 1))
    if ops.A.shape[1] == 1:  # modes that share a pole act as one
        coupling = coupling.sum(1, keepdim=True)
    residues = step * coupling.repeat_interleave(len(step) // len(coupling), 0)
    feedthrough = step.new_zeros(len(step)) if ops.D is None else ops.D.double()
    return DiagonalSystem(torch.exp(step * ops.A) + 0j, residues + 0j, feedthrough)
