import numpy as np
import pytest
from scipy import stats

from cache_tool.results.intervals import Estimate, columns, difference, jackknife, share


def ends(estimate):
    return estimate.low, estimate.high


@pytest.mark.parametrize("right", [0, 1, 7, 20])
def test_a_share_of_right_answers_has_wilsons_interval(right):
    expected = stats.binomtest(right, 20).proportion_ci(method="wilson")
    assert ends(share(np.arange(20) < right)) == pytest.approx(tuple(expected))


def test_graded_images_narrow_an_interval_but_never_to_a_point():
    graded, tossed = share(np.full(20, 0.5)), share(np.arange(20) < 10)
    assert tossed.low < graded.low < 0.45 and 0.55 < graded.high < tossed.high
    same = difference(tossed, tossed, paired=True)
    assert same.value == 0 and same.low < -0.05 and same.high > 0.05


def test_the_difference_of_independent_shares_is_newcombes():
    # The first example of Newcombe (1998), Statistics in Medicine 17, 873-890, by his method 10.
    change = difference(share(np.arange(70) < 56), share(np.arange(80) < 48))
    assert ends(change) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_the_jackknife_of_means_gives_students_intervals():
    first, noise = np.random.default_rng(0).normal(size=(2, 30))
    second = first + 0.3 * noise
    a, b = (jackknife(lambda weights, values=values: weights @ values, 30) for values in (first, second))
    assert ends(a) == pytest.approx(tuple(stats.ttest_1samp(first, 0).confidence_interval()))
    assert ends(difference(a, b, True)) == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))


def test_the_jackknife_removes_a_variances_bias():
    values = np.random.default_rng(0).normal(size=12)
    corrected = jackknife(lambda weights: weights @ values**2 - (weights @ values) ** 2, 12, correct_bias=True)
    assert corrected.value == pytest.approx(values.var(ddof=1))


def test_many_images_in_order_are_left_out_in_200_mixed_groups():
    values, samples = np.arange(5000.0), []
    estimate = jackknife(lambda weights: samples.append(len(weights)) or weights @ values, 5000)
    assert samples == [201] and estimate.high - estimate.value == pytest.approx(1.96 * stats.sem(values), rel=0.15)


def test_an_undefined_statistic_has_null_columns():
    assert columns(jackknife(lambda weights: weights[:, 0] * np.nan, 5), "k") == dict.fromkeys(["k", "k_low", "k_high"])
    assert columns(Estimate(2, 1, 3), "k", bare=True) == {"k": 2, "low": 1, "high": 3}
