"""Small, empty and full cells, against exact distributions and a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from companion.designs.cells import Cells
from tests.samples import design_of, labour_force, simulation_error


def rare_cells(people=20_000):
    cell = np.repeat(["one", "five", "rest"], [1, 5, people - 6])
    labels = pd.Categorical(cell, ["none", "one", "five", "rest"])
    return cp.Design(pd.DataFrame({"cell": labels, "weight": 10, "pay": 7.0}), weights="weight")


def test_rare_counts_have_the_exact_poisson_limits():
    table, counts = rare_cells().total(by="cell").iloc[:3], np.array([0, 1, 5])
    assert table["status"].tolist() == ["empty", "small", "small"]
    assert_allclose(table["high"], 10 * stats.chi2.ppf(0.975, 2 * counts + 2) / 2, rtol=1e-3)
    assert_allclose(table["low"], [0, *(10 * stats.chi2.ppf(0.025, 2 * counts[1:]) / 2)], rtol=2e-3)


def test_an_empty_total_of_amounts_scales_the_count():
    design = rare_cells()
    assert_allclose(
        design.total("pay", by="cell")["high"][:3], 7 * design.total(by="cell").high[:3]
    )


def test_shares_at_the_ends_have_the_exact_binomial_limits():
    sample = pd.DataFrame({"group": np.repeat(["a", "b"], [12, 40]), "yes": [0] * 12 + [1] * 40})
    table = cp.Design(sample).mean("yes", by="group")
    exact = [stats.binomtest(0, 12).proportion_ci(), stats.binomtest(40, 40).proportion_ci()]
    assert_allclose(table[["low", "high"]], exact)
    assert set(table["status"]) == {"no variation"}


def test_a_cell_with_nobody_has_no_mean_and_any_share():
    sample = labour_force().astype({"job": pd.CategoricalDtype(list("abcde"))})
    design = design_of(sample)
    mean, share = (design.mean(y, by="job").loc["e"] for y in ("income", "employed"))
    assert mean["status"] == share["status"] == "empty"
    assert mean[["estimate", "standard_error", "low", "high"]].isna().all()
    assert share[["low", "high"]].tolist() == [0, 1]


@pytest.mark.parametrize("y", ["employed", "income", "profit"])
@pytest.mark.parametrize("method", ["total", "mean"])
@pytest.mark.parametrize("minus", [None, {"sex": "Male"}])
def test_lack_of_data_never_gives_zero_width(y, method, minus):
    sample = labour_force(48).eval("profit = income - 600")
    sample.loc[:1, ["job", "sex"]] = [["e", "Female"], ["e", "Male"]]  # a cell each
    design = design_of(sample)
    table = getattr(design, method)(y, by=["state", "job", "sex"], minus=minus)
    table = table.dropna(subset="estimate")
    assert (table["cases"] <= 1).any()
    assert (table["high"] - table["low"] > 1e-3).all()
    assert table["estimate"].between(table["low"], table["high"]).all()


def test_only_what_the_design_fixes_has_zero_width():
    sample = labour_force()
    sample.loc[sample["state"] == "East", "sex"] = "Female"
    design = design_of(sample)
    states, women = (
        design.total(by="state"),
        design.total(by=["state", "sex"]).loc["East", "Female"],
    )
    assert (states["status"] == "fixed").all()
    assert_allclose(states["low"], states["high"])
    assert women["status"] == "no variation"
    assert women["low"] < women["estimate"]


def test_a_state_without_a_sample_is_empty_and_not_fixed():
    sample = labour_force().astype({"state": "category"}).query("state != 'West'")
    west = design_of(sample).total(by="state").loc["West"]
    assert west["status"] == "empty"
    assert west["high"] > 0


def test_a_census_has_no_error():
    table = cp.Design(labour_force(60).assign(size=60), population="size").mean("hours", by="sex")
    assert (table["status"] == "fixed").all()
    assert (table["low"] == table["high"]).all()


def test_small_counts_cover_under_unequal_weights():
    # Each of 400 cells is a replication: it expects 6 light cases and 0.8 heavy ones.
    rng, rates, weights = np.random.default_rng(3), np.array([6, 0.8]), np.array([2.0, 40.0])
    counts = rng.poisson(rates, (400, 2))
    cell, stratum = (np.repeat(x.ravel(), counts.ravel()) for x in np.indices(counts.shape))
    sample = pd.DataFrame({"cell": pd.Categorical(cell, range(400)), "stratum": stratum})
    table = design_of(sample.assign(weight=weights[stratum])).total(by="cell")
    truth = rates @ weights
    least = 0.95 - 4 * simulation_error(0.95, 400)
    assert (abs(table["estimate"] - truth) < 1.96 * table["standard_error"]).mean() < least
    assert ((table["low"] <= truth) & (truth <= table["high"])).mean() > least


def test_totals_of_skewed_amounts_cover_below_the_flagged_size():
    # Each of 4,000 cells is a replication that expects 40 lognormal amounts.
    rng = np.random.default_rng(4)
    sample = pd.DataFrame(
        {"cell": rng.integers(4000, size=160_000), "pay": rng.lognormal(size=160_000)}
    )
    table, truth = cp.Design(sample).total("pay", by="cell"), 40 * np.exp(0.5)
    assert set(table["status"]) == {"small"}
    covered = (table["low"] <= truth) & (truth <= table["high"])
    # The long tail costs a point: 20,000 cells gave 94.0%, and most misses were too low.
    assert abs(covered.mean() - 0.94) < 4 * simulation_error(0.94, 4000)


def limits_of(kind, estimate, error, *, n=np.inf, cases=500, df=np.inf, unit=1, **others):
    figures = {"variance": error**2, "n": n, "cases": cases, "df": df, "unit": unit} | others
    cells = Cells.of(kind, np.array([estimate], float), **figures)
    return cells.limits(0.9)[:, 0], cells.status().item()


def gamma_limits(total, variance, fewer, more):
    means, variances = total + np.array([-fewer, more]), variance + np.array([fewer, more]) ** 2
    return stats.gamma.ppf([0.05, 0.95], means**2 / variances, scale=variances / means)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    ("kind", "cases", "variance", "fewer", "more", "skewed"),
    [
        ("count", 50, 300, 0, 3, 1),  # clustered, so one more case brings 300 / 100 people
        ("count", 50, 50, 1.5, 2, 1),  # the cell nearly fills something
        ("count", 50, 0, 2, 2, 1),
        ("amount", 20, 50, 1.5, 2, 1),
        ("amount", 25, 50, 1.125, 1.625, 1),
        ("amount", 40, 50, 0, 0.5, 1),
        ("amount", 125, 50, 0, 0.5, 0.75),
        ("amount", 200, 50, 0, 0.5, 0),
    ],
)
def test_totals_pass_from_gamma_limits_to_students(
    kind, cases, variance, fewer, more, skewed, scale
):
    found, _ = limits_of(
        kind, 100 * scale, variance**0.5 * scale, cases=cases, df=9, unit=2 * scale
    )
    reach = stats.t.ppf(0.95, 9) * variance**0.5
    gamma = gamma_limits(100, (reach / stats.norm.ppf(0.95)) ** 2, fewer, more)
    assert_allclose(
        found / scale, skewed * gamma + (1 - skewed) * (100 + reach * np.array([-1, 1]))
    )


@pytest.mark.parametrize(
    ("share", "error", "n", "df", "size"),
    [
        (0.5, 0.025, 200, 199, 400),
        (0.5, 0.025, 200, 999, 400),  # more degrees of freedom than people earn nothing
        (0.05, np.sqrt(0.05 * 0.95 / 400), 200, 199, 200),  # 10 cases cannot beat their weights
        (0.95, np.sqrt(0.05 * 0.95 / 400), 200, 199, 200),
        (0.15, np.sqrt(0.15 * 0.85 / 400), 200, 199, 800 / 3),
        (0.5, 0, 200, 199, 200),
        (1, 0.01, 200, 199, 200),
        (0.5, 0.5, 2, 1, 1),
    ],
)
def test_shares_have_beta_limits_at_their_effective_size(share, error, n, df, size):
    found, _ = limits_of("share", share, error, n=n, cases=share * n, df=df, unit=1 / n)
    yes, no = share * size, (1 - share) * size
    high = stats.beta.ppf(0.95, yes + 1, no) if no else 1
    assert_allclose(found, [stats.beta.ppf(0.05, yes, no + 1), high])


@pytest.mark.parametrize(
    ("kind", "estimate", "error", "cases", "spread", "unseen"),
    [
        ("other", 5, 2, 1, 2, 0),
        ("other", 5, 2, 0, 2, 1),
        ("other", 5, 0, 9, 0.5 * 3, 1),
        ("difference", 5, 2, 20, 2, 1),
        ("share difference", 0.1, 2, 30, 2, 0.5),
        ("difference", 5, 2, 40, 2, 0),
        # Negative weights can push an estimate out of its range.
        ("count", -5, 2, 9, 2, 0),
        ("amount", -0.5, 2, 9, 2, 0),
        ("share", -0.1, 2, 9, 2, 0),
        ("share", 1.1, 2, 9, 2, 0),
    ],
)
def test_students_limits_allow_for_cases_that_went_unseen(
    kind, estimate, error, cases, spread, unseen
):
    most_unseen = stats.chi2.ppf(0.95, 2) / 2
    reach = np.hypot(stats.t.ppf(0.95, 9) * spread, unseen * most_unseen * 0.5)
    found, _ = limits_of(kind, estimate, error, cases=cases, df=9, unit=0.5)
    assert_allclose(found, [estimate - reach, estimate + reach])


@pytest.mark.parametrize(
    ("kind", "estimate", "error", "support", "status"),
    [
        ("count", 9, 0.5, {"cases": 29}, "small"),
        ("count", 9, 0.5, {"cases": 30}, "ok"),
        ("count", 9, 0.5, {"cases": 1}, "small"),
        ("count", 9, 0.5, {"blank": 1}, "blanks left out"),
        ("amount", 9, 0.5, {"cases": 99}, "small"),
        ("amount", 9, 0.5, {"cases": 100}, "ok"),
        ("share", 0.942, 0.01, {"unit": 1 / 500}, "small"),
        ("share", 0.94, 0.01, {"unit": 1 / 500}, "ok"),
        ("count", 1, 0.5, {"cases": 0, "synthetic": True}, "model only"),
        ("difference", 9, 0.5, {"cases": 0, "n": 0, "unit": 0}, "ok"),
        ("difference", 9, 0.5, {"cases": 0, "n": 0}, "empty"),
        ("other", np.nan, np.nan, {}, "empty"),
        ("other", 9, np.nan, {}, "small"),
        ("count", 0, 0, {"cases": 0}, "empty"),
        ("share", 0, 0, {"cases": 0}, "no variation"),
    ],
)
def test_each_status_starts_where_the_reference_says(kind, estimate, error, support, status):
    assert limits_of(kind, estimate, error, **support)[1] == status


def firms():
    sizes, rng = [10, 30, 30], np.random.default_rng(1)
    return pd.DataFrame(
        {
            "size": np.repeat(["large", "medium", "small"], sizes),
            "N": np.repeat([10, 60, 600], sizes),
            "sector": rng.choice(list("abc"), 70),
            "sales": rng.lognormal(np.repeat([6, 4, 2], sizes), 0.5),
        }
    )


@pytest.mark.parametrize("size", ["medium", "small"])
@pytest.mark.parametrize("method", ["total", "mean"])
@pytest.mark.parametrize("minus", [None, {"sector": "a"}])
def test_a_cells_allowance_comes_only_from_strata_that_can_enter_it(size, method, minus):
    whole = cp.Design(firms(), strata="size", population="N")
    alone = cp.Design(firms().query(f"size == '{size}'"), population="N")
    table = getattr(whole, method)("sales", by=["size", "sector"], minus=minus).loc[size]
    expected = getattr(alone, method)("sales", by="sector", minus=minus)
    assert_allclose(table[["low", "high", "unit"]], expected[["low", "high", "unit"]])


def test_a_lightly_weighted_label_keeps_a_light_allowance():
    sample = labour_force().assign(weight=lambda x: np.where(x["state"] == "East", 1, 100))
    table = cp.Design(sample, weights="weight").total(by=["state", "job"], where="unemployed")
    assert (table.loc["East", "unit"] < 25).all()
    assert_allclose(table.loc["West", "unit"], 100)


def test_no_limit_passes_what_the_cell_can_be():
    sample = pd.DataFrame({"vote": ["D"] * 7 + ["R"], "pay": [0] * 7 + [9], "N": 20})
    design = cp.Design(sample, population="N")
    assert design.proportion("vote", minus={"vote": "R"})["high"].item() == 1
    assert design.total(by="vote").loc["D", "high"] == pytest.approx(20)
    assert design.total(by="vote", minus={"vote": "R"})["high"].item() == pytest.approx(20)
    assert design.mean("pay")["low"].item() == 0
    weighted = cp.calibrate(
        cp.Design(sample.assign(town=[0] * 4 + [1] * 4)), known={"town": {0: 30, 1: 50}}
    )
    assert_allclose(weighted.total(by=["town", "vote"])["high"][::2], [30, 50])


def test_limits_of_a_total_lose_their_skew_smoothly_as_losses_are_added():
    gains = np.random.default_rng(1).lognormal(size=40)
    lopsided = []
    for loss in np.linspace(0, 0.3 * gains.sum(), 31):
        row = cp.Design(pd.DataFrame({"y": np.append(gains, -loss)})).total("y").iloc[0]
        lopsided.append((row["high"] + row["low"] - 2 * row["estimate"]) / row["standard_error"])
    assert lopsided[0] > 0
    assert abs(np.diff(lopsided)).max() < lopsided[0] / 10
