"""M3 and M4: what a stream's states do, as a figure for each step. Any chunking gives the same figures."""

import math

import torch
from torch import Tensor

from antivenom.core.defences import Threshold
from antivenom.core.target import Trace

WINDOWS = (10, 100, 1000)
ENTROPY_WINDOW, BLOCK = 64, 256  # steps
_TOGETHER, _SHRINKAGE = 4, 0.01
_DECAY, _Z, _QUIET = 0.99, 4.0, 0.1


def window_changes(values: Tensor, start: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """How far each entry has moved since each window opened, as (batch, length, windows, entries); and the anchors.

    values: (batch, length, entries), of streams that had read `start` steps before.
    anchors: (batch, windows, entries), their values when the windows that are now open did so.
    """
    (batch, length, _), windows = values.shape, torch.tensor(WINDOWS)
    read = start[:, None, None] + torch.arange(length + 1)[:, None]
    opened = read // windows * windows - start[:, None, None]
    index = (opened + len(WINDOWS) - 1).where(opened > 0, torch.arange(len(WINDOWS)))
    at_opening = torch.cat([anchors, values], 1)[torch.arange(batch)[:, None, None], index]
    return (values[:, :, None] - at_opening[:, :-1]).abs(), at_opening[:, -1].clone()


def trajectory_figure(changes: Tensor, scales: Tensor) -> Tensor:
    """(batch, length): the few entries that have moved most, beside how far they ever do in ordinary streams."""
    relative = changes / scales
    return relative.topk(min(_TOGETHER, scales.shape[1]), sorted=False).values.mean(3).amax(2)


def entropy_features(standard: Tensor, projection: Tensor) -> Tensor:
    """For each step: the projected entries, then their entropy as a distribution (section 7.4), then their energy."""
    squares = standard.square() + 1e-12
    energy = squares.sum(2, keepdim=True)
    spread_over = torch.special.entr(squares / energy).sum(2, keepdim=True) / math.log(2)
    return torch.cat([standard @ projection, spread_over, energy.log()], 2)


def entropy_statistics(windows: Tensor) -> Tensor:
    """From (count, window, features) to (count, 3): the Gaussian entropy (A.2.2) and the other, in bits, and energy.

    So few samples give a nearly singular covariance, so it is shrunk toward the ordinary one.
    """
    centred = windows[..., :-2] - windows[..., :-2].mean(1, keepdim=True)
    size = centred.shape[2]
    covariance = centred.mT @ centred / windows.shape[1] + _SHRINKAGE * torch.eye(size)
    gaussian = (covariance.logdet() / size + math.log(2 * math.pi * math.e)) / (2 * math.log(2))
    return torch.cat([gaussian[:, None], windows[..., -2:].mean(1)], 1)


def finished_windows(features: Tensor, start: Tensor, recent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which steps end a window, the statistics of those windows, and the latest features.

    The first window is passed over, since the states are still filling.
    """
    history, read = torch.cat([recent, features], 1), start[:, None] + torch.arange(1, features.shape[1] + 1)
    ends = (read % ENTROPY_WINDOW == 0) & (read > ENTROPY_WINDOW)
    found = (
        entropy_statistics(history.unfold(1, ENTROPY_WINDOW, 1)[:, 1:][ends].mT)
        if ends.any()
        else features.new_empty(0, 3)
    )
    return ends, found, history[:, -ENTROPY_WINDOW:].clone()


def limit_at(threshold: Threshold, read: Tensor) -> Tensor:
    """It rises with length such that the chances of a false alarm have a finite sum, however long the stream."""
    blocks = (read / BLOCK).ceil()
    return (threshold.base + threshold.slope * (blocks * (1 + blocks.log()).square()).log()).exp()


def paper_rule(trace: Trace, embeddings: Tensor, quiet_only: bool = True) -> Tensor:
    """(batch, length): section 7.3's alarms, as a baseline. The state's step is over 4 deviations above its moving
    average, while the input moves by under 0.1 deviations."""
    from scipy.signal import lfilter

    def averaged(values: Tensor) -> Tensor:  # up to the step before, and corrected for the start
        sums, weights = (
            torch.from_numpy(lfilter([0, 1], [1, -_DECAY], part)) for part in (values, torch.ones_like(values))
        )
        return sums / weights

    change = torch.stack([site.step_change for site in trace.values()]).square().sum(0).sqrt().double()
    mean = averaged(change)
    spikes = change - mean > _Z * (averaged(change.square()) - mean.square()).clamp(min=0).sqrt()
    spikes[:, : WINDOWS[0]] = False
    size = embeddings.norm(dim=2).double()
    quiet = (size - averaged(size)).abs() < _QUIET * size.std(1, keepdim=True)
    return spikes & quiet if quiet_only else spikes
