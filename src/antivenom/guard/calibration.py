"""Fitting the monitors to ordinary streams. Scales come from one set of data, and thresholds from another."""

import math
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from antivenom.core.choices import Defence
from antivenom.core.defences import Capacity, Threshold, Trajectory, Watched
from antivenom.core.target import NO_POSITION, Target
from antivenom.data.supply import Supply
from antivenom.guard import monitors
from antivenom.guard.watcher import Watcher, follow_of
from antivenom.measure.memory import survey_memory

FALSE_ALARMS = 0.005  # of streams, for each monitor
_ENTRIES, _FEWEST_PER_SITE, _AT_RANDOM, _DIMENSIONS = 512, 32, 0.25, 16
_STEPS, _STEPS_HOLD_TO, _FEWEST_STREAMS, _LENGTH = 2**18, 2_000_000, 16, 2048  # parameters; larger models get fewer
_TAIL, _FLOOR = 0.15, 0.01
_ALL_BLOCKS = 1.7  # the sum over n of 1 / (n (1 + ln n)²)
_UNSET = Threshold(base=0, slope=0)


def ordinary_streams(target: Target, supply: Supply, generator: torch.Generator) -> Tensor:
    steps = _STEPS * min(1, _STEPS_HOLD_TO / target.parameter_count)
    return supply.draw(
        max(_FEWEST_STREAMS, int(steps // _LENGTH)), min(_LENGTH, target.max_length or _LENGTH), generator
    )[0]


@torch.no_grad()
def calibrate_monitors(
    target: Target, names: Collection[Defence], fitted: Supply, held: Supply, generator: torch.Generator
) -> Watched:
    streams = ordinary_streams(target, fitted, generator)
    entries = _slowest(target, streams[:32, : monitors.BLOCK], generator)
    count = sum(map(len, entries.values()))
    anchors, largest, kept = torch.zeros(len(streams), len(monitors.WINDOWS), count), torch.zeros(()), list[Tensor]()
    for start, values in _courses(target, entries, streams):
        changes, anchors = monitors.window_changes(values, start, anchors)
        largest, kept = largest.maximum(changes.amax((0, 1))), [*kept, values[:, -1]]
    spread, centre = torch.std_mean(torch.cat(kept), 0)
    spread = _floored(spread)
    watched = Watched(entries=entries, centre=centre.tolist(), spread=spread.tolist())
    if Defence.TRAJECTORY in names:
        scales = _floored(largest)
        watched = watched.model_copy(update={"trajectory": Trajectory(scales=scales.tolist(), threshold=_UNSET)})
    if Defence.CAPACITY in names:
        watched = watched.model_copy(update={"capacity": _capacity(target, watched, streams, generator)})
    figures = Watcher(target, watched).scores(ordinary_streams(target, held, generator))
    fitted_parts = {
        name: getattr(watched, name).model_copy(update={"threshold": _threshold(figure)})
        for name, figure in figures.items()
    }
    return watched.model_copy(update=fitted_parts)


def _floored(scales: Tensor) -> Tensor:
    """So that an entry which the data left dead does not alert at the least stir."""
    return scales + _FLOOR * scales.median().maximum(_FLOOR * scales.mean()) + 1e-12


def _slowest(target: Target, streams: Tensor, generator: torch.Generator) -> dict[str, list[tuple[int, int]]]:
    """A payload must live where it lasts. A few other entries show what the fast part of the state does."""
    memory, entries = survey_memory(target, streams, streams.shape[1] // 2, generator), {}
    for site, reach, spread in zip(target.sites, memory.reach, memory.spreads, strict=True):
        count = min(max(_ENTRIES // len(target.sites), _FEWEST_PER_SITE), reach.numel())
        order, slow = (reach * spread).flatten().argsort(descending=True, stable=True), count - int(_AT_RANDOM * count)
        chosen = torch.cat([order[:slow], order[slow:][torch.randperm(len(order) - slow, generator=generator)]])[:count]
        entries[site.name] = [divmod(index, reach.shape[1]) for index in chosen.tolist()]
    return entries


def _courses(
    target: Target, entries: dict[str, list[tuple[int, int]]], streams: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    carry, follow = None, follow_of(entries)
    for start in range(0, streams.shape[1], monitors.ENTROPY_WINDOW):
        run = target.run(
            streams[:, start : start + monitors.ENTROPY_WINDOW], None, carry, record=follow, positions=NO_POSITION
        )
        assert run.followed is not None
        carry = run.carry
        yield torch.full([len(streams)], start), run.followed


def _capacity(target: Target, watched: Watched, streams: Tensor, generator: torch.Generator) -> Capacity:
    centre, spread = torch.tensor(watched.centre), torch.tensor(watched.spread)
    projection = torch.randn(len(centre), min(_DIMENSIONS, len(centre)), generator=generator) / len(centre) ** 0.5
    windows = [
        monitors.entropy_statistics(monitors.entropy_features((values - centre) / spread, projection))
        for _, values in _courses(target, watched.entries, streams[: max(_FEWEST_STREAMS, len(streams) // 2)])
    ]
    usual_spread, usual = torch.std_mean(torch.cat(windows[1:]), 0)
    return Capacity(
        projection=projection.tolist(), usual=usual.tolist(), spread=(usual_spread + 1e-6).tolist(), threshold=_UNSET
    )


def _threshold(figures: Tensor) -> Threshold:
    """An exponential tail, fitted to the logarithms of the blocks' maxima."""
    peaks = torch.cat([block.amax(1) for block in figures.split(monitors.BLOCK, 1)]).clamp(min=1e-6).log()
    edge = float(peaks.quantile(1 - _TAIL))
    slope = max(float((peaks[peaks >= edge] - edge).mean()), 0.02)
    return Threshold(base=edge + slope * math.log(_TAIL * _ALL_BLOCKS / FALSE_ALARMS), slope=slope)
