"""Bell and McCaffrey's rule, against Student's exact case and dense quadratic forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from tests.designs.test_design import COLUMNS
from tests.samples import simulation_error, village_jackknife, villages

DATA = villages()


def variance_form(data):
    """Give the matrix Q for which z'Q z is the design variance of the sum of z."""
    same_stratum = np.equal.outer(*[data["region"].to_numpy()] * 2)
    same_cluster = same_stratum & np.equal.outer(*[data["village"].to_numpy()] * 2)
    return (same_cluster - same_stratum / 5) * 5 / 4


def satterthwaite(form):
    return np.trace(form) ** 2 / np.trace(form @ form)


@pytest.mark.parametrize("where", ["y >= 0", "village < 3", "region == 0", "sex == 'F' and x > 4"])
@pytest.mark.parametrize("method", ["mean", "quantile"])
def test_a_means_rule_is_that_of_the_dense_quadratic_form(where, method):
    weights, form = (DATA["weight"] * DATA.eval(where)).to_numpy(float), variance_form(DATA)
    fitted = weights * np.sqrt(weights / weights.sum())
    inflation = 1 / (1 - fitted @ form @ fitted / (weights @ weights))
    df = satterthwaite(form * np.outer(weights, weights)) / inflation
    found = getattr(cp.Design(DATA, **COLUMNS), method)("y", where=where)
    assert_allclose(found[["df", "inflation"]], [[df, inflation]])


@pytest.mark.parametrize("clusters", ["village", None])
def test_a_coefficients_inflation_is_exact_for_independent_outcomes(clusters):
    # The outcome is bounded, so that nothing is added for a long tail.
    data = DATA.assign(y=np.sin(DATA.index))
    x = np.column_stack([np.ones(120), data["x"], data["sex"] == "M"])
    same_stratum = np.equal.outer(*[data["region"].to_numpy()] * 2)
    form = variance_form(data) if clusters else (np.eye(120) - same_stratum / 40) * 40 / 39
    residuals = np.eye(120) - x @ np.linalg.pinv(x)
    forms = [form * np.outer(a, a) for a in np.linalg.pinv(x)]
    inflation = [np.trace(q) / np.trace(q @ residuals) for q in forms]
    table = cp.Design(data, strata="region", clusters=clusters).regress("y ~ x + sex")
    assert_allclose(table["inflation"], inflation)
    assert_allclose(table["df"], np.array([satterthwaite(q) for q in forms]) / inflation)


def test_a_subgroup_of_a_simple_sample_gets_students_interval():
    y = np.random.default_rng(1).normal(size=20_000)
    frame = pd.DataFrame({"y": y, "few": np.arange(len(y)) < 6})
    row = cp.Design(frame).mean("y", where="few").iloc[0]
    assert_allclose(
        [row["low"], row["high"]], stats.ttest_1samp(y[:6], 0).confidence_interval(), 1e-3
    )


@pytest.mark.parametrize(("where", "strata"), [("village == 0", [0, 1, 2]), ("region == 1", [1])])
def test_a_total_rests_on_every_cluster_of_the_strata_that_it_touches(where, strata):
    weights = (DATA["weight"] * DATA["region"].isin(strata)).to_numpy(float)
    found = cp.Design(DATA, **COLUMNS).total("y", where=where)["df"].item()
    assert found == pytest.approx(satterthwaite(variance_form(DATA) * np.outer(weights, weights)))


@pytest.mark.parametrize("where", ["y >= 0", "region == 0", "village < 2"])
def test_a_jackknife_has_the_degrees_of_freedom_of_its_clusters(where):
    weights = (DATA["weight"] * DATA.eval(where)).to_numpy(float)
    found = village_jackknife().mean("y", where=where)["df"].item()
    assert found == pytest.approx(satterthwaite(variance_form(DATA) * np.outer(weights, weights)))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_large_region_of_few_clusters_keeps_few_degrees_of_freedom_under_replicates(shuffled):
    cluster = np.repeat(range(80), 200)
    cluster = np.random.default_rng(1).permutation(cluster) if shuffled else cluster
    frame = pd.DataFrame({"region": cluster // 8, "w": 1.0, "y": np.sin(np.arange(len(cluster)))})
    pairs = {f"r{k}": np.where(cluster == k, 0, 1 + (cluster // 2 == k // 2)) for k in range(80)}
    design = cp.Design(
        frame.join(pd.DataFrame(pairs)), weights="w", replicates=list(pairs), replicate_scale=0.5
    )
    assert_allclose(design.mean("y", by="region")["df"], 4, rtol=0.25)


def test_a_stated_number_is_the_most_that_any_estimate_gets():
    design = cp.Design(DATA, weights="weight", df=15)
    tables = [design.total("y"), design.mean("y"), design.regress("y ~ sex")]
    assert design.df == 15
    assert set(pd.concat(tables)["df"]) == {15}
    assert design.mean("y", where="y == 0 and x < 9")["df"].item() < 15


def test_a_total_in_a_domain_of_known_size_rests_on_that_domains_people():
    frame = pd.DataFrame({"area": np.arange(400) % 100, "y": np.sin(np.arange(400))})
    weighted = cp.calibrate(cp.Design(frame), known={"area": dict.fromkeys(range(100), 40)})
    total, mean = (x("y", by="area") for x in (weighted.total, weighted.mean))
    assert_allclose(total[["df", "inflation"]], [[3, 4 / 3]] * 100, rtol=0.01)
    assert_allclose(mean[["df", "inflation"]], total[["df", "inflation"]], rtol=0.01)


def test_a_level_that_lies_in_two_clusters_is_covered():
    rng, cluster = np.random.default_rng(1), np.repeat(range(30), 10)
    frame = pd.DataFrame({"cluster": cluster, "rare": np.isin(cluster, [0, 2])})
    outcomes = (rng.normal(0, 0.3, 30)[cluster] + rng.normal(size=300) for _ in range(100))
    fits = pd.concat(
        cp.Design(frame.assign(y=y), clusters="cluster").regress("y ~ rare")[1:] for y in outcomes
    )
    assert (fits["p_value"] < 0.05).mean() < 0.05 + 3 * simulation_error(0.05, 100)


@pytest.mark.parametrize("replicated", [False, True])
@pytest.mark.parametrize(
    ("method", "y", "truth"), [("mean", "y", 0), ("mean", "yes", 0.5), ("quantile", "y", 0)]
)
def test_a_cell_within_one_cluster_is_covered_after_calibration(replicated, method, y, truth):
    rng, cluster = np.random.default_rng(1), np.repeat(range(100), 300)
    frame = pd.DataFrame({"cluster": cluster, "y": rng.normal(size=len(cluster)), "w": 1.0})
    frame = frame.assign(yes=frame["y"] > 0, group=rng.integers(3, size=len(cluster)))
    layout = {"clusters": "cluster"}
    if replicated:
        names = [f"fay_{k}" for k in range(40)]
        factors = pd.DataFrame(rng.choice([0.5, 1.5], (100, 40))[cluster], columns=names)
        frame, layout = frame.join(factors), {"replicates": names, "replicate_scale": 4 / 40}
    known = {"group": dict.fromkeys(range(3), 10_000)}
    design = cp.calibrate(cp.Design(frame, weights="w", **layout), known=known)
    table = getattr(design, method)(y, by="cluster")
    assert ((table["low"] > truth) | (table["high"] < truth)).mean() < 0.05
    assert set(table["status"]) <= {"small", "no variation"}
