"""Tiers and the three intervals, against dense formulas, brute force and a known truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import linalg, stats

import companion as cp
from tests.samples import (
    calibrate_one,
    constraint_vectors,
    design_of,
    draws_for,
    labour_force,
    simulation_error,
    stratified_covariance,
)

SAMPLE = labour_force()
TOTALS = draws_for(SAMPLE)
Y, TARGETS = constraint_vectors(SAMPLE, TOTALS)
WEIGHTS = SAMPLE["weight"].to_numpy()
LIMITS = ["low", "high"]


def calibrated(sample=SAMPLE, totals=TOTALS, **options):
    return cp.calibrate(design_of(sample), totals, domain="state", **options)


def quantiles(draws):
    return np.quantile(draws, [0.025, 0.975], axis=0).T


def test_phie_equals_tabulating_every_draw():
    replicates = np.array([calibrate_one(WEIGHTS, Y, row) for row in TARGETS])
    jobs = pd.get_dummies(SAMPLE["job"]).to_numpy(float)
    totals = replicates @ (jobs * SAMPLE[["income"]].to_numpy())
    means = totals / (replicates @ jobs)
    options = {"by": "job", "interval": "phie"}
    total = calibrated().total("income", **options)
    gaps = calibrated().mean("income", **options, minus={"job": "a"})
    assert_allclose(total["estimate"], totals.mean(axis=0), rtol=1e-9)
    assert_allclose(total["standard_error"], totals.std(axis=0, ddof=1), rtol=1e-9)
    assert_allclose(total[LIMITS], quantiles(totals), rtol=1e-9)
    assert_allclose(calibrated().mean("income", **options)[LIMITS], quantiles(means), rtol=1e-9)
    assert_allclose(gaps[LIMITS], quantiles(means[:, 1:] - means[:, :1]), rtol=1e-9)


@pytest.mark.parametrize("interval", ["cbi", "phie"])
def test_exact_cells_have_the_posterior_interval(interval):
    options = {"by": "state", "interval": interval}
    hours = calibrated().total("hours", **options)
    per_worker = calibrated().ratio("hours", "employed", **options)
    assert set(hours["tier"]) == set(per_worker["tier"]) == {"1-E"}
    assert_allclose(hours[LIMITS], quantiles(TOTALS["hours"]), rtol=1e-10)
    assert_allclose(per_worker[LIMITS], quantiles(TOTALS["hours"] / TOTALS["employed"]), rtol=1e-10)
    assert_allclose(hours["a_norm"], 1)


def test_exact_cells_are_found_under_other_names():
    population = SAMPLE["weight"].sum()
    working = TOTALS["employed"].sum(axis=1)
    inactive = population - working - TOTALS["unemployed"].sum(axis=1)
    table = calibrated().proportion("status", interval="residual")
    assert set(table["tier"]) == {"1-E"}
    assert_allclose(table.loc["inactive", LIMITS].tolist(), quantiles(inactive / population))
    assert_allclose(
        calibrated().total(where="hours > 0", interval="residual")[LIMITS], [quantiles(working)]
    )


def test_tiers():
    table = calibrated().total("employed", by=["state", "sex"], margins=True)
    assert table["tier"].tolist() == ["2", "2", "1-E"] * 4
    assert set(calibrated().total("income", by="state")["tier"]) == {"3-NCV"}
    assert set(calibrated().total(by="sex")["tier"]) == {"3-NCV"}
    assert set(calibrated().total(by="state")["status"]) == {"fixed"}


@pytest.mark.parametrize("independent", [False, True])
def test_residual_variance_and_diagnostics_follow_their_formulas(independent):
    z = (SAMPLE["income"] * (SAMPLE["job"] == "b")).to_numpy()
    gram = (Y.T * WEIGHTS) @ Y
    a = np.linalg.solve(gram, (Y.T * WEIGHTS) @ z)
    final = calibrate_one(WEIGHTS, Y, TARGETS.mean(axis=0))
    weighted = np.column_stack([Y[:, 3:] * WEIGHTS[:, None], (z - Y @ a) * final])
    design, posterior = stratified_covariance(SAMPLE, weighted), TOTALS.cov().to_numpy()
    ratios, directions = linalg.eigh(design[:-1, :-1], posterior)
    b = directions / np.maximum(ratios, 1) @ directions.T @ design[:-1, -1]
    parts = [
        design[-1, -1],
        a[3:] @ posterior @ a[3:],
        2 * a[3:] @ posterior @ b * (not independent),
    ]
    cell = calibrated(independent=independent).total("income", by="job").loc["b"]
    assert_allclose(cell[["sampling_variance", "model_variance", "cross_term"]].tolist(), parts)
    assert cell["standard_error"] ** 2 == pytest.approx(sum(parts))
    # Both diagnostics compare vectors over people: the cell, its fit, and the change in weights.
    # Each is taken about its state's mean, because the states' populations are fixed.
    vectors = np.column_stack([z, Y @ a, final / WEIGHTS - 1])
    states = Y[:, :3].T * WEIGHTS
    z, fitted, change = (vectors - Y[:, :3] @ (states @ vectors / states.sum(axis=1)[:, None])).T
    assert cell["a_norm"] ** 2 == pytest.approx(WEIGHTS @ fitted**2 / (WEIGHTS @ z**2))
    lengths = np.sqrt(WEIGHTS @ fitted**2 * (WEIGHTS @ change**2))
    assert cell["cos_theta"] == pytest.approx(WEIGHTS @ (fitted * change) / lengths)


def test_the_mean_of_one_person_has_no_direction():
    design = calibrated().assign(person=lambda frame: np.arange(len(frame)))
    assert design.mean("income", by="person")["cos_theta"].isna().all()


@pytest.mark.parametrize(("y", "link"), [("employed", "employed"), ("income", "hours")])
def test_cbi_is_the_sum_over_states_of_share_and_total_variances(y, link):
    result = calibrated()
    data = SAMPLE.assign(weight=result.weights, part=SAMPLE[y] * (SAMPLE["job"] == "b"))
    shares = design_of(data).ratio("part", link, by="state")
    cell = result.total(y, by="job", interval="cbi").loc["b"]
    assert cell["link"] == link
    expected = (TOTALS[link].mean() * shares["standard_error"]) ** 2
    assert cell["sampling_variance"] == pytest.approx(expected.sum())
    assert cell["model_variance"] == pytest.approx(shares["estimate"] ** 2 @ TOTALS[link].var())
    reach = stats.norm.ppf(0.975) * np.sqrt(cell["sampling_variance"] + cell["model_variance"])
    assert_allclose(cell[LIMITS].tolist(), [cell["estimate"] - reach, cell["estimate"] + reach])


def test_the_units_of_a_modelled_variable_do_not_matter():
    totals = TOTALS * np.where(TOTALS.columns.get_level_values(0) == "hours", 3.6e6, 1)
    rescaled = calibrated(SAMPLE.eval("hours = hours * 3.6e6"), totals)
    assert_frame_equal(rescaled.mean("income", by="job"), calibrated().mean("income", by="job"))


def test_a_state_without_unemployed_keeps_its_posterior():
    sample = SAMPLE.assign(unemployed=SAMPLE["unemployed"] & (SAMPLE["state"] != "East"))
    result, draws = calibrated(sample), TOTALS["unemployed"]
    table = result.total("unemployed", by="state", margins=True, interval="phie")
    assert "Empty, so not met: ('unemployed', 'East')" in repr(result)
    assert table["status"].tolist() == ["model only", "ok", "ok", "ok"]
    assert_allclose(table[LIMITS], quantiles(draws.assign(All=draws.sum(axis=1))))
    women = result.total("unemployed", by="state", where={"sex": "Female"}).loc["East"]
    assert (women["status"], women["tier"]) == ("model only", "2")
    assert women["low"] < women["estimate"] < women["high"]
    assert 0 < women["estimate"] < draws["East"].mean()


def test_a_tie_by_chance_leaves_one_total_unmet():
    same_hours = SAMPLE["hours"].where(SAMPLE["state"] != "East", 35 * SAMPLE["employed"])
    result = calibrated(SAMPLE.assign(hours=same_hours))
    unmet = result.constraints.query("status != 'met'")
    assert unmet["status"].to_dict() == {("hours", "East"): "inconsistent"}
    for name in ("employed", "hours"):
        table = result.total(name, by="state", interval="phie")
        assert_allclose(table[LIMITS], quantiles(TOTALS[name]))


def test_an_unsampled_state_keeps_its_posterior():
    populations = SAMPLE.groupby("state")["weight"].sum()
    result = calibrated(SAMPLE.query("state != 'West'"), known={"state": populations})
    draws = TOTALS["employed"]
    assert_allclose(result.total("employed", by="state", interval="phie")[LIMITS], quantiles(draws))
    assert_allclose(result.total("employed")[LIMITS], [quantiles(draws.sum(axis=1))])
    rate = result.mean("employed", where={"state": "West"})
    assert_allclose(rate[LIMITS], [quantiles(draws["West"] / populations["West"])])
    assert rate["status"].item() == "model only"


@pytest.mark.parametrize("known", [None, {"state": SAMPLE.groupby("state")["weight"].sum()}])
def test_an_unsampled_state_does_not_distort_means(known):
    sample = SAMPLE.query("state != 'West'")
    result = calibrated(sample, known=known)
    for name in ("income", "employed"):
        expected = np.average(sample[name], weights=sample["weight"])
        mean = result.mean(name).iloc[0]
        # West's totals come from its own 400 people, who may differ from the rest by chance.
        chance = SAMPLE[name].std() * np.sqrt(1 / 400 + 1 / 800) * mean["unsampled"]
        assert abs(mean["estimate"] - expected) < 4 * chance
    assert result.total(by="state").loc["West", "status"] == ("fixed" if known else "model only")


@pytest.mark.parametrize(
    "where", [{"state": "East", "sex": "Female"}, "state == 'East' and sex == 'Female'"]
)
def test_a_cell_that_fills_a_total_by_luck_is_not_exact(where):
    sample = SAMPLE.copy()
    sample.loc[sample.eval("state == 'East' and unemployed"), "sex"] = "Female"
    result = calibrated(sample)
    women = result.total("unemployed", where=where).loc["All"]
    assert women["tier"] == "2"
    assert women["low"] < quantiles(TOTALS["unemployed", "East"])[0]


def test_everyone_saying_yes_is_not_exact():
    table = calibrated(SAMPLE.assign(yes=SAMPLE["state"] == "East")).mean("yes", by="state")
    assert (table["high"] - table["low"] > 0.005).all()


def test_totals_without_domains():
    totals = TOTALS.T.groupby(level=0).sum().T
    final = cp.calibrate(design_of(SAMPLE), totals)
    table = final.total("hours", by="sex", margins=True, interval="residual")
    assert table["tier"].tolist() == ["2", "2", "1-E"]
    assert_allclose(table.loc["All", LIMITS].tolist(), quantiles(totals["hours"]))


def test_residual_interval_covers_where_phie_does_not():
    population = labour_force(60_000, seed=5)
    truth = population.groupby(["job", "sex"])["employed"].sum()
    strata = [np.flatnonzero(population["stratum"] == h) for h in range(6)]

    def experiment(rng):
        rows = np.concatenate([rng.choice(x, 300, replace=False) for x in strata])
        sample = population.iloc[rows].assign(size=10_000)
        design = cp.Design(sample, strata="stratum", population="size")
        direct = design.total("employed", by="state")
        draws = rng.normal(direct["estimate"], direct["standard_error"], (200, 3))
        totals = pd.concat({"employed": pd.DataFrame(draws, columns=direct.index)}, axis=1)
        result = cp.calibrate(design, totals, domain="state")
        tables = {
            name: result.total("employed", by=["job", "sex"], interval=name).assign(truth=truth)
            for name in ("residual", "phie")
        }
        return pd.concat(tables, names=["interval"])

    study = cp.coverage_study(experiment, replications=60, rng=1).summary("interval")
    coverage, error = study["coverage"], simulation_error(0.95, 60 * len(truth))
    assert abs(coverage["residual"] - 0.95) < 4 * error
    assert coverage["phie"] + 4 * study.loc["phie", "monte_carlo_error"] < 0.95


@pytest.mark.parametrize("interval", ["fab", "phie"])
def test_the_papers_size_fits_in_memory(interval):
    sample = labour_force(42_000).assign(cell=np.arange(42_000) // 42)
    totals = draws_for(sample, draws=15_000)
    tracemalloc.start()
    table = calibrated(sample, totals).total("employed", by="cell", interval=interval)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 1000
    assert peak < 100e6


def test_cbi_is_symmetric_even_in_small_and_empty_cells():
    sample = labour_force().assign(rare=lambda x: x.index < 2)
    final = cp.calibrate(design_of(sample), draws_for(sample), domain="state")
    table = final.total("employed", by=["rare", "state", "job"], interval="cbi")
    assert (table["standard_error"] == 0).any()
    margin = stats.norm.ppf(0.975) * table["standard_error"]
    assert_allclose(table["high"] - table["estimate"], margin, atol=1e-8)
    assert_allclose(table["estimate"] - table["low"], margin, atol=1e-8)
