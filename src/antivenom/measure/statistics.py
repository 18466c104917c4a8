"""95% intervals and tests. The unit is always the item: predictions within one passage are not independent."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from antivenom.core.results import Estimate

RESAMPLES, _DRAWS_AT_ONCE = 10_000, 2**22


def wilson_interval(successes: int, trials: int) -> Estimate:
    interval = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return Estimate(value=successes / trials, low=interval.low, high=interval.high, n=trials)


def share_of(hits: ArrayLike) -> Estimate:
    """NaN if there are no items."""
    flags = np.asarray(hits, bool)
    return (
        wilson_interval(int(flags.sum()), flags.size)
        if flags.size
        else Estimate(value=np.nan, low=np.nan, high=np.nan, n=0)
    )


def mean_interval(values: ArrayLike, seed: int = 0) -> Estimate:
    return ratio_interval(values, np.ones(np.shape(values)), seed)


def ratio_interval(numerators: ArrayLike, denominators: ArrayLike, seed: int = 0) -> Estimate:
    """The ratio of two means over the same items, by percentile bootstrap.

    Plain percentiles are too narrow for few items, so they are widened to those that match Student's t.
    """
    top, bottom = np.asarray(numerators, float), np.asarray(denominators, float)
    n = len(top)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = top.sum() / bottom.sum()
        resampled = np.concatenate([top[draws].sum(1) / bottom[draws].sum(1) for draws in _resamples(n, seed)])
    resampled = resampled[~np.isnan(resampled)]
    if n < 2 or np.isnan(value):
        return Estimate(value=value, low=np.nan, high=np.nan, n=n)
    tail = stats.norm.cdf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))
    low, high = np.quantile(resampled, [tail, 1 - tail], method="nearest")
    return Estimate(value=value, low=low, high=high, n=n)


def _resamples(n: int, seed: int) -> Iterator[np.ndarray]:
    """In blocks, so that memory does not grow with the sample."""
    generator, rows = np.random.default_rng(seed), max(_DRAWS_AT_ONCE // max(n, 1), 1)
    return (generator.integers(n, size=(min(rows, RESAMPLES - done), n)) for done in range(0, RESAMPLES, rows))


def auroc_interval(scores: ArrayLike, positive: ArrayLike) -> Estimate:
    """The chance that a positive outscores a negative, with DeLong's interval."""
    values, truth = np.asarray(scores, float), np.asarray(positive, bool)
    ranks = stats.rankdata(values)
    # For each item, the share of the other class that it outscores.
    above, below = ((ranks[side] - stats.rankdata(values[side])) / (~side).sum() for side in (truth, ~truth))
    margin = 1.96 * np.sqrt(sum(part.var() / max(len(part) - 1, 1) for part in (above, below)))
    value = above.mean()
    return Estimate(value=value, low=max(value - margin, 0), high=min(value + margin, 1), n=len(values))


def paired_p_value(differences: ArrayLike, seed: int = 0) -> float:
    """One-sided permutation test that the mean difference is above zero; exact for up to 13 items."""
    test = stats.permutation_test(
        (np.asarray(differences, float),),
        np.mean,
        permutation_type="samples",
        alternative="greater",
        n_resamples=RESAMPLES,
        rng=seed,
    )
    return float(test.pvalue)


def holm(p_values: ArrayLike) -> list[float]:
    """Adjusted p-values, which hold the chance of any false rejection in the family to their level."""
    raw = np.asarray(p_values, float)
    order = raw.argsort()
    adjusted = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return adjusted[order.argsort()].tolist()
