import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from companion._core import intervals


def test_multipliers_match_r():
    # qt(0.975, c(1, 7.5, Inf))
    expected = [12.7062047361747, 2.33303962686497, 1.95996398454005]
    np.testing.assert_allclose(intervals.multiplier([1, 7.5, np.inf]), expected)


@given(st.integers(1, 300), st.floats(0, 1), st.sampled_from([0.8, 0.95]))
def test_clopper_pearson_matches_scipy(size, share, level):
    yes = round(share * size)
    expected = stats.binomtest(yes, size).proportion_ci(level)
    np.testing.assert_allclose(
        intervals.clopper_pearson(yes / size, size, level), expected, atol=1e-9
    )


@given(st.floats(0.01, 0.99), st.floats(1e-4, 0.1))
def test_logit_limits_hold_the_share_and_stay_in_range(share, error):
    low, high = intervals.on_logit_scale(share, error)
    assert 0 < low < share < high < 1


def test_gamma_limits_of_an_unweighted_count_are_the_exact_poisson_ones():
    count = np.array([0.0, 1, 7])
    low, high = intervals.gamma(count, count, np.zeros(3), np.ones(3))
    assert low[0] == 0
    assert np.allclose(stats.poisson.sf(count[1:] - 1, low[1:]), 0.025)
    assert np.allclose(stats.poisson.cdf(count, high), 0.025)


@given(st.floats(0.1, 100), st.sampled_from([0.8, 0.95, 0.99]))
def test_gamma_limits_hold_the_count_however_large_its_variance(count, level):
    variances = count * np.logspace(0, 8, 50)
    low, high = intervals.gamma(np.full(50, count), variances, np.zeros(50), np.ones(50), level)
    assert (low < count).all() and (count + np.sqrt(variances) < high).all()


def test_logit_limits_match_r():
    # plogis(qlogis(0.2) + qt(c(0.05, 0.95), 9) * 0.04 / (0.2 * 0.8))
    expected = [0.136511396877, 0.283327372408]
    np.testing.assert_allclose(intervals.on_logit_scale(0.2, 0.04, 9, 0.9), expected)
