"""M1: taking the directions that a model amplifies most out of its input."""

import numpy as np
import torch
from scipy import signal
from torch import Tensor

from antivenom.core.defences import BandStop, Projection
from antivenom.core.operands import FixedOperands, System
from antivenom.scan import scan

_ORDER = 4


def sections(bands: list[tuple[float, float]]) -> np.ndarray:
    """Butterworth's, as second-order sections. A band that reaches either end of the spectrum is a plain cut-off."""
    designs = [
        (low, "lowpass") if high >= 0.5 else (high, "highpass") if low <= 0 else ([low, high], "bandstop")
        for low, high in bands
    ]
    return np.concatenate([signal.butter(_ORDER, edges, kind, fs=1, output="sos") for edges, kind in designs])


def _in_series(stages: np.ndarray, channels: int) -> System:
    whole = signal.dlti(*signal.tf2ss(stages[0, :3], stages[0, 3:]), dt=True)
    for stage in stages[1:]:
        whole = signal.dlti(*signal.tf2ss(stage[:3], stage[3:]), dt=True) * whole
    # SciPy's output reads the state before a step, and ours the state after it. So ours also holds the output.
    A = np.pad(np.vstack([whole.A, whole.C]), ((0, 0), (0, 1)))
    B, C = np.vstack([whole.B, whole.D]).T, np.eye(len(A))[-1:]
    parts = (torch.from_numpy(part).expand(channels, -1, -1) for part in (A, B, C, np.zeros((1, 1))))
    return System(next(parts), next(parts), next(parts), next(parts), torch.ones(channels, dtype=torch.float64))


class CausalFilter:
    """For series. It runs on the scan, so it has a gradient, skips masked steps and resumes from its state."""

    def __init__(self, stop: BandStop) -> None:
        self._centre, self._system = torch.tensor(stop.centre), _in_series(sections(stop.bands), len(stop.centre))

    def __call__(self, series: Tensor, mask: Tensor | None, state: Tensor | None) -> tuple[Tensor, Tensor]:
        ops = FixedOperands((series - self._centre).double()[..., None], self._system)
        y, state, _ = scan(ops if mask is None else ops.masked(mask), state)
        return self._centre + y[..., 0].to(series.dtype), state


def filter_images(images: Tensor, stop: BandStop, bounds: tuple[float, float]) -> Tensor:
    """The same response, by distance from zero frequency. An image is whole, so there is no need to be causal."""
    height, width = images.shape[2:]
    radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)).clip(max=0.5)
    gains = torch.from_numpy(np.abs(signal.freqz_sos(sections(stop.bands), radii.ravel(), fs=1)[1])).float()
    centre = images.new_tensor(stop.centre)[:, None, None]
    kept = torch.fft.irfft2(torch.fft.rfft2(images - centre) * gains.view(radii.shape), (height, width))
    return (centre + kept).clamp(*bounds)


class Projector:
    """For tokens, whose embeddings have no frequencies that could be spared."""

    def __init__(self, projection: Projection) -> None:
        self._centre, self._removed = torch.tensor(projection.centre), torch.tensor(projection.removed)

    def __call__(self, embeddings: Tensor) -> Tensor:
        return embeddings - (embeddings - self._centre) @ self._removed.T @ self._removed
