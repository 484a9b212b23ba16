"""FAB intervals, against those made from the direct design's table and the model's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from companion._core import fab
from tests.samples import draws_with, labour_force, simulation_error

LIMITS = ["low", "high"]
SAMPLE = labour_force(180).assign(
    weight=lambda x: np.where(x["stratum"] % 2, 5.0, 1.25),
    size=lambda x: 30 * x["weight"],
    profit=lambda x: x["income"] - 700,
    days=lambda x: x["hours"] / 8000,
)
DESIGN = cp.Design(SAMPLE, weights="weight", strata="stratum", population="size")
SECOND = sorted(SAMPLE["state"].unique())[1]


def posterior(*names):
    direct = pd.concat({name: DESIGN.total(name, by="state") for name in names})
    error = direct["standard_error"]
    return draws_with(direct["estimate"] + error * np.resize([1, -0.5, 0], len(error)), 0.6 * error)


def evidence_from(model, direct_at, level=0.95):
    """`direct_at(level=)` gives the direct design's table."""
    direct = direct_at(level=level)
    y = direct["estimate"].to_numpy()
    errors, one_sided = (
        abs(direct_at(level=x)[LIMITS].to_numpy().T - y) / stats.norm.ppf((1 + x) / 2)
        for x in (level, 2 * level - 1)
    )
    one_sided[:, direct["kind"] == "quantile"] = np.nan
    variance, direct_variance = (x["standard_error"].to_numpy() ** 2 for x in (model, direct))
    estimate = model["estimate"].to_numpy()
    return fab.Evidence(estimate, variance, y, direct_variance, errors, 99, one_sided)


@pytest.mark.parametrize("known", [None, {"sex": {"Female": 290, "Male": 272.5}}])
@pytest.mark.parametrize(
    "ask",
    [
        lambda x, **how: x.total("employed", by="state", margins=True, **how),
        lambda x, **how: x.total("profit", by=["state", "sex"], **how),
        lambda x, **how: x.mean("days", by="state", **how),
        lambda x, **how: x.mean("employed", by="state", minus={"state": "East"}, **how),
        lambda x, **how: x.ratio("hours", "employed", by="sex", **how),
        lambda x, **how: x.quantile("income", by="sex", **how),
        lambda x, **how: x.regress("income ~ employed + sex", **how),
    ],
)
def test_every_cell_sets_the_models_answer_beside_the_direct_designs(ask, known):
    final = cp.calibrate(DESIGN, posterior("employed", "days"), domain="state", known=known)
    populations = {"state": SAMPLE.groupby("state")["weight"].sum()}
    direct = cp.calibrate(DESIGN, known=known | populations) if known else DESIGN
    table, model = ask(final, level=0.9), ask(final, level=0.9, interval="residual")
    evidence = evidence_from(model, partial(ask, direct), 0.9)
    assert set(table["interval"]) == {"fab"}
    assert_allclose(table[["estimate", "standard_error"]], model[["estimate", "standard_error"]])
    assert_allclose(table[LIMITS].T, fab.limits(evidence, 0.9), rtol=1e-7)


def test_a_p_value_is_fabs_own_and_a_joint_test_is_the_direct_designs():
    final, formula = cp.calibrate(DESIGN, posterior("employed"), domain="state"), "employed ~ state"
    table = final.regress(formula)
    assert_allclose(table["joint_p_value"][1:], DESIGN.regress(formula)["joint_p_value"][1:])
    for shifted in np.transpose(table[LIMITS].iloc[1:2]).iloc[:, 0]:
        moved = final.assign(y=lambda x, by=shifted: x["employed"] - by * (x["state"] == SECOND))
        assert moved.regress("y ~ state")["p_value"].iloc[1] == pytest.approx(0.05)


def test_a_wrong_model_costs_a_subgroup_width_and_not_coverage():
    # Each of 300 states is a replication. Its rate is 0.4, and the model is sure that it is 0.55.
    rng, state = np.random.default_rng(1), np.repeat(range(300), 80)
    sample = pd.DataFrame({"state": state, "young": rng.random(len(state)) < 0.7})
    design = cp.Design(sample.assign(y=rng.random(len(state)) < 0.4), strata="state")
    means = 0.1 * design.total("y", by="state")["estimate"] + 0.9 * 0.55 * 80
    draws = pd.concat({"y": draws_with(means, np.sqrt(0.1 * 80 * 0.24))}, axis=1)
    final, truth = cp.calibrate(design, draws, domain="state"), 80 * 0.7 * 0.4
    own, covering = (
        final.total("y", by="state", where="young", interval=x) for x in ("residual", "fab")
    )
    least = 0.95 - 4 * simulation_error(0.95, 300)
    assert (own["low"] < truth).mean() < least
    assert ((covering["low"] < truth) & (truth < covering["high"])).mean() > least


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ("fab", ["fab"] * 4),
        ("residual", ["residual", "credible", "residual", "credible"]),
        ("cbi", ["cbi", "credible", "cbi", "cbi"]),
        ("phie", ["phie", "credible", "phie", "credible"]),
    ],
)
def test_each_cell_names_the_interval_that_it_has(interval, expected):
    final = cp.calibrate(DESIGN, posterior("employed"), domain="state")
    table = final.total("employed", by=["state", "sex"], margins=True, interval=interval)
    cells = [("East", "Male"), ("East", "All"), ("All", "Male"), ("All", "All")]
    assert table.loc[cells, "interval"].tolist() == expected


def test_the_models_own_interval_for_a_gap_between_domains_is_the_credible_one():
    draws = posterior("employed")["employed"]
    final = cp.calibrate(DESIGN, pd.concat({"employed": draws}, axis=1), domain="state")
    gaps = final.total("employed", by="state", minus={"state": "East"}, interval="residual")
    expected = draws[["North", "West"]].sub(draws["East"], axis=0).quantile([0.025, 0.975])
    assert set(gaps["interval"]) == {"credible"}
    assert_allclose(gaps[LIMITS].T, expected)


def test_a_ratio_of_modelled_totals_has_the_delta_methods_error():
    draws = posterior("employed", "hours")
    draws["hours"] += 20 * (draws["employed"] - draws["employed"].mean())
    table = cp.calibrate(DESIGN, draws, domain="state").ratio("hours", "employed", by="state")
    hours, employed = draws["hours"], draws["employed"]
    residuals = hours - employed * hours.mean() / employed.mean()
    assert_allclose(table["standard_error"], residuals.std() / employed.mean())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_diagnostics_have_no_units(unit):
    final = cp.calibrate(DESIGN.assign(z=f"income * {unit}"), posterior("employed"), domain="state")
    assert_allclose(*(final.total(x, by="job")[["a_norm", "cos_theta"]] for x in ("z", "income")))


def test_the_link_is_the_most_correlated_variable_and_not_the_most_alike_in_level():
    sample = SAMPLE.assign(steady=100 + np.sin(SAMPLE.index), y=10 + SAMPLE["employed"] / 2)
    design = cp.Design(sample, weights="weight", strata="stratum")
    totals = pd.concat({x: design.total(x, by="state") for x in ("employed", "steady")})
    draws = draws_with(totals["estimate"], totals["standard_error"])
    final = cp.calibrate(design, draws, domain="state")
    links = [final.total(y, by="job", interval="cbi")["link"].iloc[0] for y in ("y", None)]
    assert links == ["employed", "steady"]


def test_a_gap_takes_its_models_error_from_the_gaps_between_draws():
    draws = posterior("employed")
    draws["employed", "West"] += draws["employed", "East"] - draws["employed", "East"].mean()
    gap = cp.calibrate(DESIGN, draws, domain="state").total(
        "employed", by="state", minus={"state": "East"}
    )
    expected = (draws["employed", "West"] - draws["employed", "East"]).std()
    assert gap.loc["West", "standard_error"] == pytest.approx(expected)


def test_part_of_a_domain_is_never_exact():
    final = cp.calibrate(DESIGN, posterior("employed"), domain="state")
    assert set(final.total("employed", by="stratum")["tier"]) == {"2"}
    assert set(final.quantile("income", by="state")["tier"]) == {"3-NCV"}
