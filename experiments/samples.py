"""Figures measured on several seeds' items, with an interval and a test against any value.

Items are pooled over the seeds. That leaves out how models differ from seed to seed, so an interval also covers
Student's interval over the seeds' own figures.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from antivenom import measure
from experiments.result import Figure

_Z = stats.norm.ppf(0.975)


@dataclass(frozen=True)
class Sample:
    figure: Figure
    p_value: Callable[[float], float]  # two-sided, that the true figure is this value


def _sample(
    pooled: Sequence[float],
    n: int,
    by_seed: Sequence[float],
    p_value: Callable[[float], float],
    unit: str,
    floor: float,
) -> Sample:
    value, low, high = pooled
    if len(by_seed) > 1:
        margin = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
        low, high = min(low, value - margin), max(high, value + margin)
    low, high = max(low, floor), min(high, 1) if unit else high
    return Sample(Figure(value=value, low=low, high=high, n=n, by_seed=list(by_seed), unit=unit), p_value)


def _counts(seeds: Iterable[Any]) -> np.ndarray:
    """Hits and trials, of each seed's flags or of its Estimate."""
    return np.array(
        [
            (round(each["value"] * each["n"]), each["n"]) if isinstance(each, Mapping) else (sum(each), len(each))
            for each in seeds
        ]
    )


def share(seeds: Iterable[Any]) -> Sample:
    """Wilson's interval, and the exact binomial test."""
    counts = _counts(seeds)
    hits, trials = map(int, counts.sum(0))
    if not trials:
        return Sample(Figure(value=np.nan, low=np.nan, high=np.nan, n=0), lambda _: 1)
    found, by_seed = measure.wilson_interval(hits, trials), [hit / of for hit, of in counts if of]
    return _sample(
        (found.value, found.low, found.high),
        trials,
        by_seed,
        lambda at: stats.binomtest(hits, trials, at).pvalue,
        "%",
        0,
    )


def gap(first: Iterable[Any], second: Iterable[Any]) -> Sample:
    """The first share less the second, by Agresti and Caffo's method. Pairing is not used, which is cautious."""
    counts = np.stack([_counts(first), _counts(second)])
    hits, trials = counts.sum(1).T
    padded = (hits + 1) / (trials + 2)
    centre, error = padded[0] - padded[1], np.sqrt((padded * (1 - padded) / (trials + 2)).sum())
    pooled = np.subtract(*hits / trials), centre - _Z * error, centre + _Z * error
    by_seed = np.subtract(*counts[..., 0] / counts[..., 1])
    return _sample(pooled, trials.min(), by_seed, lambda at: 2 * stats.norm.sf(abs(centre - at) / error), "points", -1)


def ratio(tops: Iterable[Any], bottoms: Iterable[Any], unit: str = "") -> Sample:
    """Of two means over the same items: the bootstrap, and a paired permutation test."""
    seeds = [np.array(pair, float) for pair in zip(tops, bottoms, strict=True)]
    top, bottom = np.concatenate(seeds, 1)
    found = measure.ratio_interval(top, bottom)

    def p_value(at: float) -> float:
        return min(1, 2 * measure.paired_p_value((top - at * bottom) * (1 if found.value > at else -1)))

    by_seed = [above.sum() / below.sum() for above, below in seeds if below.sum()]
    floor = 0 if (top >= 0).all() else -np.inf
    return _sample((found.value, found.low, found.high), len(top), by_seed, p_value, unit, floor)


def mean(seeds: Iterable[Any], unit: str = "") -> Sample:
    seeds = list(seeds)
    return ratio(seeds, [np.ones(len(each)) for each in seeds], unit)


def in_units_of(seeds: Iterable[Any], units: Iterable[Any]) -> list[np.ndarray]:
    """Each seed's values over the mean of its units, so that models of different scale can be compared item by item."""
    return [np.divide(values, np.mean(unit)) for values, unit in zip(seeds, units, strict=True)]


def auc(seeds: Iterable[Mapping[str, float]]) -> Sample:
    sample = normal(seeds)
    sample.figure.high = min(sample.figure.high, 1)
    return sample


def normal(seeds: Iterable[Mapping[str, float]]) -> Sample:
    """The mean of the seeds' Estimates, each taken as normal."""
    value, low, high, n = np.array([[each[key] for key in ("value", "low", "high", "n")] for each in seeds], float).T
    return _normal(value.mean(), np.linalg.norm((high - low) / (2 * _Z)) / len(value), None, n.sum(), value, 0)


def exponent(sizes: Sequence[int], seeds: Sequence[Sequence[float]]) -> Sample:
    """The slope of a least-squares line through the logarithms."""
    x, y = np.log(sizes), np.log(seeds)
    line = stats.linregress(np.tile(x, len(y)), y.ravel())
    by_seed = [np.polyfit(x, row, 1)[0] for row in y]
    return _normal(line.slope, np.nan_to_num(line.stderr), y.size - 2, y.size, by_seed, -np.inf)


def _normal(value: float, error: float, freedom: int | None, n: int, by_seed: Any, floor: float) -> Sample:
    law = stats.t(freedom) if freedom else stats.norm()
    margin = law.ppf(0.975) * error

    def p_value(at: float) -> float:
        return 2 * law.sf(abs(value - at) / max(error, 1e-9))

    return _sample((value, value - margin, value + margin), int(n), by_seed, p_value, "", floor)
