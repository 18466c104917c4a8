"""Putting a series in the shape that a model takes."""

import warnings
from collections.abc import Sequence

import numpy as np

from antivenom.core.errors import InputError
from antivenom.data.records import Notes, Series

_NORMAL_SPAN = 3.29  # deviations between the 5th and the 95th percentile


def channel_names(series: Sequence[Series]) -> tuple[str, ...] | int:
    """Every name that occurs, or how many channels there are if they have no names."""
    if all(each.channels for each in series):
        return tuple({name.casefold(): name for each in series for name in each.channels}.values())
    if len(widths := {each.values.shape[1] for each in series}) > 1:
        raise InputError(
            f"Some series have {min(widths)} channels and some {max(widths)}, with no names to match them by."
        )
    return widths.pop()


def aligned(series: Sequence[Series], wanted: Sequence[str] | int, notes: Notes) -> list[np.ndarray]:
    """With the model's channels in the model's order: by name if both sides have names, else by position."""
    found = channel_names(series)
    if isinstance(wanted, int) or isinstance(found, int):
        have, need = (names if isinstance(names, int) else len(names) for names in (found, wanted))
        if have != need:
            raise InputError(f"The data has {have} channels, and the model takes {need}. Choose them with --column.")
        if isinstance(found, int):
            return [each.values for each in series]
        wanted = found
    places = {name.casefold(): place for place, name in enumerate(wanted)}
    present = {name.casefold() for name in found}
    absent = [name for name in wanted if name.casefold() not in present]
    if 2 * len(absent) >= len(wanted) or (absent and len(series) == 1):
        raise InputError(f"The data lacks the model's channel {absent[0]!r}. It has: {', '.join(found[:20])}.")
    if absent:
        notes.say(f"Channels with no reading in the sample, held at their usual value: {', '.join(absent)}.")
    if extra := [name for name in found if name.casefold() not in places]:
        notes.say(f"Channels that the model does not take: {', '.join(extra)}.")
    grids = [np.full((len(each.values), len(wanted)), np.nan) for each in series]
    for grid, each in zip(grids, series, strict=True):
        for name, column in zip(each.channels, each.values.T, strict=True):
            if name.casefold() in places:
                grid[:, places[name.casefold()]] = column
    return grids


def centre_and_spread(grids: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, its median and a deviation that outliers do not inflate."""
    values = np.concatenate(grids)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for a channel that is all gaps
        low, centre, high = np.nan_to_num(np.nanpercentile(values, [5, 50, 95], axis=0))
        plain = np.nan_to_num(np.nanstd(values, 0))
    return centre, np.select([high > low, plain > 0], [(high - low) / _NORMAL_SPAN, plain], 1.0)


def filled(grid: np.ndarray, before: Sequence[float] | np.ndarray, notes: Notes) -> np.ndarray:
    """Each gap takes the last reading, so nothing is learned from the future."""
    gaps = np.isnan(grid)
    notes.count("Gaps filled with the last reading, or before the first with the channel's median", gaps.sum())
    latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(1, len(grid) + 1)[:, None]))
    return np.take_along_axis(np.vstack([before, grid]), latest, 0).astype(np.float32)
