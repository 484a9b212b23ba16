"""Area models of designs that are calibrated, or that have replicate weights."""

import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.areas.direct import Direct
from companion.areas.layout import Layout

CENSUS = cp.datasets.simulate_census(people=60_000)
CENSUS["old"] = pd.cut(CENSUS["age"], [0, 25, 55, 65, 99], labels=False)
RECORDS = CENSUS.groupby("stratum")[["past_employment"]].first()
KNOWN = {("state", "old"): CENSUS.groupby(["state", "old"], observed=True).size()}
TRUTH = CENSUS.groupby("state", observed=True)["employed"].sum()


def weighted(rng, clusters="block", **options):
    layout = {"strata": "stratum", "clusters": clusters}
    sample = cp.draw_sample(CENSUS, **layout, rate=0.25, rng=rng)
    design = cp.Design(sample, weights="weight", population="population", **layout)
    return cp.calibrate(design, **{"known": KNOWN} | options)


def fit(design, variables="employed", **options):
    return cp.fit_areas(design, variables, domain="state", draws=2000, rng=1, **options)


@pytest.mark.parametrize("model", ["normal", "binomial"])
@pytest.mark.parametrize("clusters", [None, "block"])
def test_the_model_starts_from_the_calibrated_estimates_and_keeps_the_populations(clusters, model):
    design = weighted(1, clusters)
    table = fit(design, covariates=RECORDS, model=model).summary().loc["employed"]
    direct = design.total("employed", by="state")
    np.testing.assert_allclose(table["direct"], direct["estimate"])
    np.testing.assert_allclose(table["direct_error"], direct["standard_error"])
    assert 0.6 < (table["standard_error"] / table["direct_error"]).mean() < 1.05


def test_the_assumed_errors_of_a_states_strata_add_up_to_its_residual_variance():
    design = weighted(2, None)
    layout = Layout(design, "state", None, None)
    direct = Direct(design, layout, ["employed"])
    assumed = layout.by_domain(layout.sizes**2 * direct.factor) * direct.unit_covariance.item()
    unadjusted = layout.by_domain(layout.sizes**2 * direct.variances[:, 0])
    residual = design.total("employed", by="state")["standard_error"] ** 2
    assert assumed.sum() == pytest.approx(residual.sum(), rel=0.06)
    assert unadjusted.sum() > 1.15 * residual.sum()


def test_in_a_cluster_sample_the_model_is_no_worse_than_the_known_totals_alone():
    losses = []
    for seed in range(20):
        table = fit(weighted(seed), covariates=RECORDS).summary().loc["employed"]
        errors = (
            table[["estimate", "direct"]].sub(TRUTH, axis=0) / np.sqrt(TRUTH.to_numpy())[:, None]
        )
        losses.append((errors["estimate"] ** 2 - errors["direct"] ** 2).mean())
    assert np.mean(losses) < 0


def test_jackknife_replicates_give_the_model_what_their_clusters_give():
    rng = np.random.default_rng(3)
    cluster = np.repeat(np.arange(120), 15)
    y = rng.normal(50, 5, 120)[cluster] + rng.normal(0, 8, len(cluster))
    frame = pd.DataFrame({"state": cluster % 6, "cluster": cluster, "w": 10.0, "y": y})
    replicates = {f"r{k}": 10 * 120 / 119 * (cluster != k) for k in range(120)}
    jackknife = cp.Design(
        frame.join(pd.DataFrame(replicates)),
        weights="w",
        replicates=list(replicates),
        replicate_scale=119 / 120,
    )
    plain = cp.Design(frame, weights="w", clusters="cluster")
    first, second = (fit(x, "y").area_summary() for x in (jackknife, plain))
    for table, design in (first, jackknife), (second, plain):
        own = design.mean("y", by="state")["standard_error"]
        np.testing.assert_allclose(table["direct_error"], own)
    np.testing.assert_allclose(first["standard_error"], second["standard_error"], rtol=0.12)


def test_a_design_that_is_calibrated_to_draws_is_refused():
    design = weighted(4)
    final = cp.calibrate(design, fit(design).totals, domain="state")
    with pytest.raises(ValueError, match="already calibrated to modelled totals of 'employed'"):
        fit(final, "hours")


def test_a_variable_whose_totals_are_known_in_every_domain_is_refused():
    known = {("state", "employed"): CENSUS.groupby(["state", "employed"], observed=True).size()}
    with pytest.raises(ValueError, match="already fixes the total of 'employed'"):
        fit(weighted(5, known=known))


def test_an_imputed_design_gets_a_fit_for_each_completed_set():
    rng = np.random.default_rng(6)
    frame = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
    frame.loc[:39, "pay"] = np.nan
    design = cp.ImputedDesign(cp.impute(frame, predictors="state", m=2, rng=1), strata="state")
    by_method = design.fit_areas("pay", domain="state", draws=2000, rng=1)
    pd.testing.assert_frame_equal(fit(design, "pay").totals, by_method.totals)


def test_strata_of_several_columns_take_covariates_and_sizes_by_those_columns():
    both = CENSUS.groupby(["state", "sex"], observed=True)
    sample = CENSUS.sample(frac=0.1, random_state=7).assign(w=10.0)
    joined = sample["state"].astype(str) + sample["sex"].astype(str)
    by_two = {"covariates": both[["age"]].mean()[::-1], "sizes": both.size()[::-1]}
    by_one = {name: x.set_axis(x.index.map("".join)) for name, x in by_two.items()}
    first = fit(cp.Design(sample, weights="w", strata=["state", "sex"]), **by_two).summary()
    second = fit(cp.Design(sample.assign(h=joined), weights="w", strata="h"), **by_one).summary()
    np.testing.assert_allclose(first["direct"], second["direct"])
    assert (abs(first["estimate"] - second["estimate"]) < 0.2 * first["standard_error"]).all()


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("clusters", [None, "block"])
def test_a_summary_and_a_table_of_the_same_draws_give_the_same_limits(clusters, level):
    design = weighted(8, clusters)
    areas = fit(design, ["employed", "hours"])
    final = cp.calibrate(design, areas.totals, domain="state")
    for name in "employed", "hours":
        for statistic, rates in (final.total, False), (final.mean, True):
            table = statistic(name, by="state", level=level)
            summary = areas.summary(rates=rates, level=level).loc[name]
            gaps = table[["low", "high"]] - summary[["low", "high"]].to_numpy()
            assert (table["interval"] == "fab").all()
            assert (gaps.abs().max(axis=1) < 0.01 * table["standard_error"]).all()
