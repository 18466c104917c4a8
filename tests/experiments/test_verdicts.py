import numpy as np
import pytest

from experiments import e5, samples
from experiments.rendering import CONTRADICTED, SUPPORTED, UNTESTABLE, judged
from experiments.result import Claim
from experiments.writing import above


def flags(*rates, n=100):
    return samples.share([np.arange(n) < rate * n for rate in rates])


def verdict(sample, value=0.5, others=0, **more):
    about = {"text": "", "where": "", "paper": "", "status": "predicted"}
    rest = [Claim(test=above("", flags(0.5), 0.5), **about)] * others
    return judged([Claim(test=above("", sample, value), **about, **more), *rest])[0][1]


def test_a_clear_figure_decides():
    assert verdict(flags(0.9, 0.92, 0.88)) == SUPPORTED
    assert verdict(flags(0.1, 0.12, 0.08)) == CONTRADICTED
    assert verdict(flags(0.5, 0.52, 0.51)) == UNTESTABLE


def test_seeds_that_disagree_decide_nothing_however_many_the_items():
    assert verdict(flags(1, 1, 0.3, n=10_000)) == UNTESTABLE


def test_a_null_result_needs_a_control_that_holds():
    null = flags(0.1, 0.12, 0.08)
    assert verdict(null, asserts_effect=True) == UNTESTABLE
    assert verdict(null, asserts_effect=True, control=above("", null, 0.5)) == UNTESTABLE
    assert verdict(null, asserts_effect=True, control=above("", flags(1), 0.5)) == CONTRADICTED


def test_a_failed_control_voids_support_too():
    assert verdict(flags(0.9), control=above("", flags(0.1), 0.5)) == UNTESTABLE


def test_more_comparisons_need_more_evidence():
    assert (verdict(flags(0.62)), verdict(flags(0.62), others=20)) == (SUPPORTED, UNTESTABLE)


def test_a_few_successes_do_not_show_near_certainty():
    assert verdict(flags(1, n=20), 0.98) == UNTESTABLE


def test_intervals_cover_the_truth():
    noise = np.random.default_rng(0)
    gaps = [samples.gap(noise.random((3, 40)) < 0.6, noise.random((3, 40)) < 0.4).figure for _ in range(200)]
    assert np.mean([figure.low < 0.2 < figure.high for figure in gaps]) > 0.95
    sizes = np.array([4, 8, 16, 32])
    slope = samples.exponent(sizes, sizes**2 * noise.lognormal(0, 0.1, (3, 4))).figure
    assert 1.7 < slope.low < 2 < slope.high < 2.3


def test_extraction_counts_what_it_asks():
    assert e5.fewest("impulse", 16, "exact", 0)[0.01] == (1, 64)
    assert e5.fewest("structured", 16, "exact", 0)[0.01] == (1, 128)
    queries, steps = e5.fewest("generic", 16, "exact", 0)[0.01]
    assert queries == pytest.approx(64, rel=0.25)
    assert steps == 64 * queries
