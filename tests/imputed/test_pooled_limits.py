"""Limits that are not symmetric, pooled over imputations, against each set's own table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from tests.samples import completed_villages, draws_with

LONG = completed_villages()
LIMITS = ["low", "high"]


def pooled(tables, inflated=False):
    variances = [x["standard_error"] ** 2 * x["inflation"] ** inflated for x in tables]
    df = sum(x["df"] for x in tables) / len(tables)
    return cp.pool([x["estimate"] for x in tables], variances, df)


def widened(tables):
    """Stretch the sets' mean limits by as much as Rubin's rules stretch a symmetric interval."""
    rubin, mean = pooled(tables, True), sum(x[[*LIMITS, "df"]] for x in tables) / len(tables)
    ratio = (rubin.high - rubin.estimate) / (stats.t.ppf(0.975, mean["df"]) * np.sqrt(rubin.within))
    return np.array([rubin.estimate + ratio * (mean[x] - rubin.estimate) for x in LIMITS])


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_a_median_keeps_its_skew_in_any_units(unit):
    long = LONG.assign(pay=unit * (LONG["pay"] - 60))
    tables = [cp.Design(x).quantile("pay", by="sex") for _, x in long.groupby("imputation")]
    table = cp.ImputedDesign(long).quantile("pay", by="sex")
    assert_allclose(table[LIMITS].T, widened(tables))
    assert_allclose(table["missing_information"], pooled(tables).missing_information)


def modelled(y, spread):
    """Calibrate the sets together and one by one, each to draws around its own direct totals."""
    long = LONG.assign(y=y)
    designs = [cp.Design(x, strata="region") for _, x in long.groupby("imputation")]
    direct = [x.total("y", by="region") for x in designs]
    draws = [
        pd.concat({"y": draws_with(0.9 * x["estimate"], spread * x["standard_error"])}, axis=1)
        for x in direct
    ]
    totals = pd.concat(draws, keys=range(1, 5), names=["imputation"]).droplevel(1)
    together = cp.ImputedDesign(long, strata="region").calibrate(totals, domain="region")
    each = [cp.calibrate(*pair, domain="region") for pair in zip(designs, draws, strict=True)]
    return together, each, direct


@pytest.mark.parametrize(("method", "most"), [("total", np.inf), ("mean", 1)])
@pytest.mark.parametrize("condition", ["pay > 60", "pay > 160", "pay > 12"])
def test_credible_limits_are_widened_and_stay_in_range(method, most, condition):
    together, each, _ = modelled(LONG.eval(condition), 0.5)
    table, *tables = (
        getattr(x, method)("y", by="region", interval="phie") for x in [together, *each]
    )
    assert_allclose(table[LIMITS].T, widened(tables).clip(0, most))


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_fab_interval_pools_the_direct_estimates_as_well_as_the_draws(unit):
    together, each, direct = modelled(unit * LONG["pay"], 0.5)
    model, design = pooled([x.total("y", by="region") for x in each]), pooled(direct)
    slope, added = (model.standard_error / design.standard_error) ** 2, 1.25 * design.between
    table, z = together.total("y", by="region"), stats.norm.ppf(0.975)
    for limit, sign in ("low", 1), ("high", -1):
        # A side's standard error is its length over 1.96, pooled and widened by Student's t.
        truth, side = table[limit], np.where(table[limit] < design.estimate, "low", "high")
        lengths = [x["estimate"] - x["low"].where(side == "low", x["high"]) for x in direct]
        variance = added + np.mean(np.square(lengths), axis=0) / z**2
        error = np.sqrt(variance) * stats.t.ppf(0.975, 3 * (variance / added) ** 2) / z
        observed = sign * (design.estimate - truth)
        mirrored = observed - 2 * abs(model.estimate - truth) / slope
        chance = stats.norm.sf(observed / error) + stats.norm.cdf(mirrored / error)
        # Lopsided direct limits may hold the FAB limit a little further out.
        assert (chance < 0.05 + 1e-9).all() and (chance > 0.04).all()
        assert chance.max() == pytest.approx(0.05)


@pytest.mark.parametrize(("method", "most"), [("total", np.inf), ("mean", 1)])
@pytest.mark.parametrize("common", [False, True])
def test_widening_never_takes_a_count_below_zero_or_a_share_above_one(method, most, common):
    rare = (LONG["row"] % 40 == 0) | (LONG["imputed_pay"] & (LONG["imputation"] == 1))
    long = LONG.assign(y=rare != common)
    counts = long.groupby("imputation")["y"].sum()
    totals = pd.DataFrame({"y": counts.repeat(51) + np.tile(np.linspace(-1, 1, 51), 4)})
    final = cp.ImputedDesign(long).calibrate(totals, known={"region": {0: 40, 1: 40, 2: 40}})
    cell = getattr(final, method)("y", interval="phie").iloc[0]
    assert (cell["low"] == 0) == (not common)
    assert (cell["high"] == most) == (common and method == "mean")


def test_a_median_that_each_set_pins_down_has_only_the_spread_between_them():
    long = LONG.assign(y=LONG["imputation"] % 2)
    cell = cp.ImputedDesign(long).quantile("y").iloc[0]
    rubin = cp.pool([1, 0, 1, 0], [0] * 4)
    assert_allclose(cell[LIMITS].tolist(), [rubin.low, rubin.high])


def test_a_count_on_one_degree_of_freedom_keeps_limits_that_hold_it():
    frames = [pd.DataFrame({"id": range(6), "poor": [k % 2, 0, 0, 0, 0, 0]}) for k in range(3)]
    row = cp.ImputedDesign(frames, df=1).total("poor").iloc[0]
    assert row["df"] == 1
    assert row["low"] < row["estimate"] == pytest.approx(1 / 3) and row["high"] > 1
