import numpy as np
import pytest

from antivenom import measure


def test_wilson_interval_for_no_successes():
    interval = measure.wilson_interval(0, 10)
    assert (interval.low, interval.high) == pytest.approx((0, 1.96**2 / (10 + 1.96**2)), abs=1e-4)


def test_bootstrap_matches_the_normal_interval_on_a_large_sample():
    interval = measure.mean_interval([-1, 1] * 200)
    assert (interval.low, interval.value, interval.high, interval.n) == pytest.approx(
        (-0.098, 0, 0.098, 400), abs=0.006
    )


def test_bootstrap_covers_the_mean_of_small_samples():
    intervals = map(measure.mean_interval, np.random.default_rng(0).normal(size=(400, 8)))
    assert 0.92 <= np.mean([interval.low <= 0 <= interval.high for interval in intervals]) <= 0.98


def test_a_ratio_is_resampled_in_pairs():
    interval = measure.ratio_interval([2, 4, 60], [1, 2, 30])
    assert interval.low == interval.value == interval.high == 2


@pytest.mark.parametrize(("differences", "expected"), [([1, 2, 3, 4, 5], 1 / 32), ([-1, 2, 3], 2 / 8), ([0, 0, 0], 1)])
def test_permutation_test_counts_sign_flips(differences, expected):
    assert measure.paired_p_value(differences) == pytest.approx(expected)


def test_holm_steps_down_and_keeps_the_order():
    assert measure.holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
