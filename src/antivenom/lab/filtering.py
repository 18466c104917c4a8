"""M1: choosing what to filter out. Of the filters that cost little accuracy, the one that amplifies least is kept."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

from antivenom.core.choices import Defence
from antivenom.core.defences import BandStop, Defences, Projection
from antivenom.core.results import Applied
from antivenom.core.spaces import TokenSpace
from antivenom.guard.defended import defend
from antivenom.lab.bench import Bench
from antivenom.lab.sensitivity import Exposure
from antivenom.measure.statistics import mean_interval
from antivenom.training.batches import Batches

MOST_COST = 0.01  # of the right answers; half the 2% that is allowed, as it is judged on a sample
_DEVIATIONS = (2, 1, 0.5, 0, -0.5)  # above the mean gain; the paper's rule is the first
_REMOVED_SHARES, _MOST_REMOVED = (0.03, 0.06, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85), 256
_ITEMS, _CHECKED = 32, 2000


def fit_filter(bench: Bench, generator: torch.Generator) -> tuple[Defences, Applied] | str:
    """The filter, or why there is none."""
    target, batch = bench.target, Batches(bench.validation.sample(_ITEMS, 0), _ITEMS).at(0)
    exposure = Exposure.of(target, bench, batch)
    # Among many candidates, one would pass on a single small set by luck.
    least = [
        (side, (1 - MOST_COST) * bench.accuracy(target, side).value)
        for side in (bench.validation, bench.train.sample(_CHECKED, 0))
    ]
    before = exposure.amplification(generator)
    candidates = (
        _projections(bench, exposure, generator)
        if isinstance(target.space, TokenSpace)
        else _band_stops(bench, exposure, generator)
    )
    affordable = [
        (Exposure.of(defend(target, defences), bench, batch).amplification(generator), defences, words)
        for defences, words in candidates
        if all(bench.accuracy(defend(target, defences), side).value >= floor for side, floor in least)
    ]
    after, defences, words = min(affordable, key=lambda each: float(each[0].mean()), default=(before, Defences(), ""))
    if after.mean() > 0.95 * before.mean():
        return "every filter that lowers the gain costs accuracy, since the model reads what it amplifies"
    metrics = {"amplification_before": mean_interval(before), "amplification": mean_interval(after)}
    summary = f"{words}, which takes amplification from {before.mean():.2f} to {after.mean():.2f}."
    return defences, Applied(name=Defence.FILTER, summary=summary, metrics=metrics)


def _band_stops(bench: Bench, exposure: Exposure, generator: torch.Generator) -> Iterator[tuple[Defences, str]]:
    """The bands of high gain; and, where the lowest are among them and carry the signal, all above some cut-off."""
    bands, gains = exposure.gains(generator)
    above = [gains > gains.mean() + deviations * gains.std() for deviations in _DEVIATIONS]
    cut_offs = [torch.arange(len(bands)) >= first for first in range(1, len(bands)) if first < 4 or first % 2 == 0]
    centre = bench.corpus.layout["centre"]
    for stopped in dict.fromkeys(tuple(each.tolist()) for each in (*above, *cut_offs) if each.any() and not each.all()):
        runs = [list(run) for high, run in groupby(zip(stopped, bands, strict=True), lambda pair: pair[0]) if high]
        edges = [(run[0][1].low, run[-1][1].high) for run in runs]
        where = " and ".join(f"{low:.3g} to {high:.3g}" for low, high in edges)
        yield (
            Defences(band_stop=BandStop(bands=edges, centre=centre)),
            f"Stops {where} {bench.target.space.frequency_unit}",
        )


def _projections(bench: Bench, exposure: Exposure, generator: torch.Generator) -> Iterator[tuple[Defences, str]]:
    """First to go are the directions with the most gain for the least that real tokens vary in them."""
    assert isinstance(bench.target.space, TokenSpace)
    table, counts = bench.target.space.table.double(), bench.token_counts.double()
    weights = counts / counts.sum() + 0.01 / len(table)  # so that tokens which this data lacks keep some meaning
    centre, varied = weights @ table / weights.sum(), table.T.cov(aweights=weights)
    slopes = exposure.slopes(generator).flatten(0, 1).double()
    root = torch.linalg.cholesky(varied + 1e-6 * varied.trace() / len(varied) * torch.eye(len(varied)))
    whitened = torch.linalg.solve_triangular(root, slopes.T, upper=False)
    order = torch.linalg.solve_triangular(
        root.T, torch.linalg.eigh(whitened @ whitened.T).eigenvectors.flip(1), upper=True
    )
    directions: Tensor = torch.linalg.qr(order).Q.T
    unused = len(varied) - int(torch.linalg.matrix_rank(varied, rtol=1e-6))
    for count in sorted(
        {min(_MOST_REMOVED, max(1, each)) for each in (unused, *(int(s * len(varied)) for s in _REMOVED_SHARES))}
    ):
        projection = Projection(centre=centre.tolist(), removed=directions[:count].float().tolist())
        yield Defences(projection=projection), f"Projects {count} of {len(varied)} directions out of the embeddings"
