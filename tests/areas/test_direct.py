"""What the area models are told of the sampling errors, against formulas worked by hand."""

import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.areas.direct import Direct
from companion.areas.layout import Layout, regressors


def direct_of(design, names=("y",), sizes=None):
    return Direct(design, Layout(design, "area", None, sizes), list(names))


def stratified(y, area, weight=10.0, **options):
    frame = pd.DataFrame({"y": y, "area": area, "w": weight})
    frame["population"] = frame.groupby("area")["w"].transform("sum").round()
    return cp.Design(frame, weights="w", strata="area", **options)


def test_a_simple_sample_has_the_textbook_variance_and_a_full_count_adds_nothing_to_it():
    area, weight = np.repeat([0, 1, 2], [10, 30, 20]), np.repeat([2.0, 5, 1], [10, 30, 20])
    y = np.random.default_rng(1).normal(size=60) * np.where(area == 2, 100, 1)
    direct = direct_of(stratified(y, area, weight, population="population"))
    np.testing.assert_allclose(direct.factor[:2], [(1 - 1 / 2) / 10, (1 - 1 / 5) / 30])
    pooled = (9 * y[:10].var(ddof=1) + 29 * y[10:40].var(ddof=1)) / 38
    assert direct.unit_covariance.item() == pytest.approx(pooled)
    assert direct.complete.tolist() == [False, False, True]


def test_the_variance_of_an_area_of_a_few_unequal_households_is_unbiased():
    home = np.repeat(range(6), [1, 2, 5, 1, 1, 4])
    frame = pd.DataFrame({"home": home, "area": home // 3})
    # For independent people of variance 1, a quadratic form's mean is its sum over unit vectors.
    designs = (cp.Design(frame.assign(y=y), clusters="home") for y in np.eye(len(home)))
    expected = sum(direct_of(design).variances[:, 0] for design in designs)
    # The design centres its six clusters, and multiplies by 6 / 5 for that.
    np.testing.assert_allclose(expected, 6 / 5 / np.array([8, 6]), rtol=0.02)


def test_an_area_has_no_more_degrees_of_freedom_than_its_replicates_show():
    cluster = np.repeat(range(12), 10)
    frame = pd.DataFrame({"area": cluster % 3, "w": 1.0, "y": np.sin(np.arange(120))})
    jackknife = pd.DataFrame({f"r{k}": 12 / 11 * (cluster != k) for k in range(12)})
    design = cp.Design(
        frame.join(jackknife), weights="w", replicates=list(jackknife), replicate_scale=11 / 12
    )
    assert (direct_of(design).df <= 4).all()


def test_a_long_tail_is_not_taken_for_a_difference_between_areas():
    area, y = np.repeat(range(40), 100), np.random.default_rng(2).lognormal(0, 1, 4000)
    direct = direct_of(stratified(y, area))
    assert direct.variances.max() > 5 * direct.variances.min()
    np.testing.assert_array_equal(direct.smoothed_variances(), 1)


@pytest.mark.parametrize(("ratio", "is_pooled"), [(1.5, True), (9, False)])
def test_large_samples_keep_their_own_variances_unless_those_differ_only_mildly(ratio, is_pooled):
    area, variances = np.repeat(range(4), 2000), np.array([1, ratio] * 2)
    y = np.resize([-1, 1], 8000) * np.sqrt(variances)[area]
    expected = 1 if is_pooled else variances / variances.mean()
    smoothed = direct_of(stratified(y, area)).smoothed_variances()
    np.testing.assert_allclose(smoothed[:, 0], expected, rtol=0.01)


def test_a_simple_sample_is_worth_its_own_number_of_binomial_trials():
    area = np.repeat(range(3), [20, 50, 80])
    direct = direct_of(stratified(np.arange(150) % 5 == 0, area))
    np.testing.assert_allclose(direct.effective_sizes(), [[20, 50, 80]])


@pytest.mark.parametrize("homes", [20, 2000])
def test_a_design_effect_below_one_is_believed_only_as_the_cases_add_up(homes):
    # One of each couple is a case, so the design shows no sampling error at all.
    frame = pd.DataFrame({"home": np.repeat(range(homes), 2), "y": [0, 1] * homes})
    design = cp.Design(frame.assign(area=frame["home"] % 2), strata="area", clusters="home")
    cases = 2 * homes / 4 * homes / (homes - 1)
    np.testing.assert_allclose(direct_of(design).effective_sizes(), homes * (cases + 10) / 10)


def test_a_stratum_of_one_person_adds_the_pooled_variance_to_its_domain():
    y = np.random.default_rng(3).normal(size=41)
    frame = pd.DataFrame({"y": y, "stratum": np.repeat([0, 1, 2], [20, 20, 1]), "w": 10.0})
    frame["area"] = frame["stratum"].clip(upper=1)
    design = cp.Design(frame, weights="w", strata="stratum", lonely="conservative")
    first, second = y[:20].var(ddof=1), y[20:40].var(ddof=1)
    expected = 200**2 * second / 20 + 10**2 * (first + second) / 2
    totals = direct_of(design, sizes=pd.Series([200, 200, 10])).cells(0)["totals"]
    assert totals.variance[1] == pytest.approx(expected)


def test_given_sizes_give_the_direct_limits_of_weights_that_add_up_to_them():
    area, y = np.repeat(range(3), 40), np.r_[np.zeros(40), np.ones(2), np.zeros(38), np.ones(40)]
    unweighted = direct_of(stratified(y, area, 1.0), sizes=pd.Series([4000] * 3))
    right = stratified(y, area, 100.0).total("y", by="area")
    np.testing.assert_allclose(unweighted.cells(0)["totals"].limits(0.95).T, right[["low", "high"]])


def test_a_domain_with_an_unsampled_stratum_has_no_direct_estimate():
    frame = pd.DataFrame({"stratum": np.repeat(range(3), 20), "y": np.sin(np.arange(60))})
    design = cp.Design(frame.assign(area=frame["stratum"] // 2), strata="stratum")
    layout = Layout(design, "area", pd.DataFrame({"area": [0, 0, 1, 1]}), pd.Series([500] * 4))
    cells = Direct(design, layout, ["y"]).cells(0)
    for which in "totals", "rates":
        assert np.isnan(cells[which].estimate).tolist() == [False, True]


@pytest.mark.parametrize("strata", ["area", None])
def test_drawn_populations_have_the_designs_mean_and_covariances_with_the_areas_means(strata):
    rng, draws = np.random.default_rng(4), 200_000
    home = np.repeat(range(120), rng.choice([1, 6], 120))
    frame = pd.DataFrame({"home": home, "area": home % 2})
    frame["y"] = frame.groupby("home")["area"].transform("size") + rng.normal(0, 3, len(home))
    design = cp.Design(frame, strata=strata, clusters="home")
    direct, total = direct_of(design), design.total(by="area")
    errors = rng.normal(size=(draws, 1, 2)) * np.sqrt(direct.variances.T)
    people = direct.draw_populations(direct.means.T + errors, rng)[:, 0]
    np.testing.assert_allclose(people.mean(axis=0), total["estimate"], rtol=0.003)
    members = np.eye(2)[frame["area"]]
    covariance = design.covariance(members)
    np.testing.assert_allclose(np.cov(people.T), covariance, atol=0.1 * covariance.max())

    # Large households have high values, so an area that is truly larger has a higher mean.
    residuals = members * (frame["y"] - direct.means[frame["area"], 0]).to_numpy()[:, None]
    both = design.covariance(np.column_stack([members[:, 0], residuals[:, 0]]))
    expected = both[0, 1] / np.sqrt(both[0, 0] * both[1, 1])
    assert expected > 0.2
    assert np.corrcoef(people[:, 0], errors[:, 0, 0])[0, 1] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("spread", "areas", "columns"), [(0.5, 200, 2), (0.06, 200, 1), (0.5, 3, 1)]
)
def test_the_log_weight_is_a_covariate_if_rates_differ_and_there_are_areas_to_spare(
    spread, areas, columns
):
    area, logs = np.repeat(range(areas), 2), np.linspace(-1.7, 1.7, areas)
    design = stratified(0, area, 50 * np.exp(spread * logs)[area])
    x = regressors(None, Layout(design, "area", None, None), log_weight=True)
    assert x.shape[1] == columns
    np.testing.assert_allclose(x[:, 1:].T, np.tile(logs / logs.std(), (columns - 1, 1)))


def test_small_samples_variances_are_shrunk_by_the_share_of_their_spread_that_is_noise():
    area = np.repeat(range(4), 20)
    direct = direct_of(stratified(np.resize([-1, 1], 80) * np.where(area % 2, 3, 1), area))
    # Noise alone would make 4 x 19 x 0.8^2 twice a chi-square(4). Allow it two standard deviations.
    between = 0.8**2 - 2 * (4 + 2 * np.sqrt(8)) / (4 * 19) - 1 / 9
    expected = 1 + np.array([-0.8, 0.8] * 2) * between / (between + 2 / 19)
    np.testing.assert_allclose(direct.smoothed_variances()[:, 0], expected)


def test_a_design_effect_above_one_is_believed_from_two_cases():
    home = np.repeat(range(20), 3)
    frame = pd.DataFrame({"home": home, "area": home % 2, "y": home < 2})
    direct = direct_of(cp.Design(frame, strata="area", clusters="home"))
    np.testing.assert_allclose(direct.effective_sizes(), 9 * 30 / 29)  # ten homes, less one


def test_rounding_error_is_not_taken_for_variation():
    weights = np.random.default_rng(5).uniform(1, 9, 60)
    assert not direct_of(stratified(0.1, np.arange(60) % 6, weights)).variances.any()


def test_the_strata_of_a_domain_of_known_population_share_it_in_every_draw():
    rng = np.random.default_rng(6)
    home = np.repeat(range(80), rng.integers(1, 6, 80))
    frame = pd.DataFrame({"home": home, "stratum": home % 4, "y": rng.normal(size=len(home))})
    design = cp.Design(frame.assign(area=home % 4 // 2), strata="stratum", clusters="home")
    direct = direct_of(cp.calibrate(design, known={"area": {0: 100, 1: 150}}))
    people = direct.draw_populations(np.zeros((50, 1, 4)), rng)[:, 0]
    assert (people.std(axis=0) > 1).all()
    np.testing.assert_allclose(people.reshape(50, 2, 2).sum(axis=2), [[100, 150]] * 50)
