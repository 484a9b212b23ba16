"""Predictors with many levels must not distort what is left for the items to explain."""

import numpy as np
import pandas as pd
import pytest

import companion as cp


def strata(count, people, effects, rng):
    stratum = np.repeat(np.arange(count), people)
    y = effects[stratum] + rng.normal(size=len(stratum))
    blank = rng.random(len(y)) < 0.3
    return pd.DataFrame({"stratum": pd.Categorical(stratum), "y": np.where(blank, np.nan, y)})


@pytest.mark.parametrize("spread", [0.5, 3])
def test_the_variance_within_small_strata_is_that_of_an_analysis_of_variance(spread):
    rng = np.random.default_rng(1)
    frame = strata(150, 5, rng.normal(0, spread, 150), rng)
    given = frame.dropna().groupby("stratum", observed=True)["y"]
    within = (given.var() * (given.size() - 1)).sum() / (given.size() - 1).sum()
    psi = cp.impute(frame, predictors="stratum", rng=rng).parameters["psi"]["y", "y"]
    assert psi.mean() == pytest.approx(within, rel=0.08)


def test_one_unusual_stratum_among_many_keeps_its_own_level():
    rng = np.random.default_rng(2)
    frame = strata(40, 100, 1.5 * (np.arange(40) == 0), rng)
    imputed = cp.impute(frame, predictors="stratum", m=50, rng=rng).values("y")
    assert imputed.loc[:99].mean(axis=None) == pytest.approx(frame["y"][:100].mean(), abs=0.15)


def test_idle_strata_leave_the_correlation_of_yes_or_no_items_alone():
    rng = np.random.default_rng(3)
    z = rng.multivariate_normal([-1.3, -0.5], [[1, 0.45], [0.45, 1]], 1600)
    frame = pd.DataFrame(z > 0, columns=["a", "b"], dtype="boolean").mask(rng.random(z.shape) < 0.1)
    frame["stratum"] = pd.Categorical(frame.index % 80)
    fits = [cp.impute(frame, items=["a", "b"], predictors=x, rng=rng) for x in (None, "stratum")]
    alone, stratified = (fit.parameters["psi"]["a", "b"].mean() for fit in fits)
    assert stratified == pytest.approx(alone, abs=0.05)


def test_an_item_that_the_stratum_fixes_converges_to_the_stratum_s_answer():
    rng = np.random.default_rng(4)
    stratum = np.repeat(np.arange(12), 60)
    urban = pd.Series(stratum % 3 == 0, dtype="boolean")
    blank = rng.random(len(urban)) < 0.2
    frame = pd.DataFrame({"stratum": pd.Categorical(stratum), "urban": urban.mask(blank)})
    imputed = cp.impute(frame, predictors="stratum", m=5, rng=rng)
    assert imputed.values("urban").eq(urban[blank], axis=0).mean(axis=None) > 0.95
    assert imputed.convergence.steps < 3000
