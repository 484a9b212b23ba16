"""The FAB interval, against Yu and Hoff's closed form and coverage under a known truth."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from companion._core import fab, intervals


def normal_area(direct, prior_mean, prior_sd, error=1.0):
    direct = np.atleast_1d(direct) * 1.0
    variance = np.full_like(direct, 1 / (prior_sd**-2.0 + error**-2.0))
    mean = variance * (prior_mean / prior_sd**2 + direct / error**2)
    errors = np.full((2, len(direct)), error)
    return fab.Evidence(mean, variance, direct, errors[0] ** 2, errors, 50)


@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
@pytest.mark.parametrize(("direct", "prior_sd"), [(0, 1), (0.7, 0.2), (-4, 0.5), (9, 3), (3, 0.02)])
def test_limits_match_a_search_of_yu_and_hoffs_p_value(direct, prior_sd, level):
    truth = np.linspace(-15, 15, 300_001)
    z, b = direct - truth, 2 * (0 - truth) / prior_sd**2
    kept = truth[1 - np.abs(stats.norm.cdf(z + b) - stats.norm.cdf(-z)) > 1 - level]
    found = fab.limits(normal_area(direct, 0, prior_sd), level)
    assert_allclose(found[:, 0], [kept[0], kept[-1]], atol=2e-4)


@pytest.mark.parametrize("truth", [0, 0.2, 1, 5])
def test_coverage_is_the_level_however_wrong_the_prior(truth):
    direct = truth + stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    low, high = fab.limits(normal_area(direct, 0, 0.5))
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=1e-3)


def test_a_right_prior_shortens_the_interval():
    direct = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, 0, np.hypot(1, 0.5))
    low, high = fab.limits(normal_area(direct, 0, 0.5))
    assert np.mean(high - low) < 0.9 * 2 * 1.96


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("limits", [(1.5, 6), (2, 3), (-7, 2.1)])
def test_a_model_that_adds_nothing_leaves_a_lopsided_interval_as_it_is(limits, unit):
    area, limits = normal_area(2 * unit, 0, 1e8 * unit, unit), unit * np.array(limits)[:, None]
    area = replace(area, errors=fab.errors_of(area.direct, limits, 0.9))
    assert_allclose(fab.limits(area, 0.9), limits, rtol=1e-7)


@pytest.mark.parametrize("n", [15, 60, 400])
@pytest.mark.parametrize(("prior_share", "prior_size"), [(0.02, 300), (0.3, 40), (0.9, 2000)])
def test_shares_cover_by_enumeration(n, prior_share, prior_size):
    yes, truth = np.arange(n + 1), np.linspace(0.002, 0.998, 250)[:, None]
    model = stats.beta(prior_share * prior_size + yes, (1 - prior_share) * prior_size + n - yes)
    share = yes / n
    errors = fab.errors_of(share, np.array(intervals.clopper_pearson(share, n)), 0.95)
    area = fab.Evidence(model.mean(), model.var(), share, share * (1 - share) / (n - 1), errors, n)
    one_sided = fab.errors_of(share, np.array(intervals.clopper_pearson(share, n, 0.9)), 0.9)
    low, high = fab.limits(replace(area, one_sided=one_sided))
    coverage = (stats.binom.pmf(yes, n, truth) * ((low <= truth) & (truth <= high))).sum(axis=1)
    assert coverage.min() > 0.92
    assert coverage.mean() > 0.95


@pytest.mark.parametrize("change", [{"n": 9}, {"errors": np.full((2, 1), np.nan)}])
def test_the_models_interval_stays_where_the_sample_cannot_speak(change):
    assert np.isnan(fab.limits(replace(normal_area(1, 0, 1), **change))).all()


def test_pooling_with_a_vague_model_gives_rubins_interval():
    direct = np.array([1.0, 2.5, 0.2, 1.9])
    added = (1 + 1 / 4) * direct.var(ddof=1)
    reach = stats.t.ppf(0.975, 3 * (1 + 1 / added) ** 2) * np.sqrt(1 + added)
    found = fab.limits(fab.pooled([normal_area(x, 0, 1e8) for x in direct]))
    assert_allclose(found[:, 0], direct.mean() + np.array([-reach, reach]))
