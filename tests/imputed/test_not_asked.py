"""The mean of an item in a survey that did not ask it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp

COLUMNS = ["estimate", "standard_error", "within_error", "low", "high", "n"]
POLL = np.repeat(range(12), 100)


def polls(noise):
    rng = np.random.default_rng(1)
    x = rng.normal(size=len(POLL))
    y = np.where(POLL < 11, x + noise * rng.normal(size=len(POLL)), np.nan)
    return pd.DataFrame({"poll": POLL, "x": x, "y": y})


def test_means_proportions_and_a_design_give_the_same_cells_asked_or_not():
    frame = polls(1).assign(weight=np.arange(len(POLL)) % 4)
    frame["vote"] = pd.cut(frame["y"].shift(100), [-9, -1, 1, 9], labels=["Red", "Blue", "Green"])
    imputed = cp.impute(frame, survey="poll", weights="weight", m=5, rng=1)
    design, means = cp.ImputedDesign(imputed, weights="weight"), imputed.means()
    assert not means.loc[(11, "y"), "asked"] and not means.loc[(0, "vote=Red"), "asked"]
    assert_allclose(means.xs("y", level="item")[COLUMNS], design.mean("y", by="poll")[COLUMNS])
    for shares in imputed.proportions(), means.drop(["x", "y"], level="item"):
        assert_allclose(shares[COLUMNS], design.proportion("vote", by="poll")[COLUMNS])


@pytest.mark.parametrize("model", ["chained", "normal"])
def test_an_item_that_other_answers_give_away_keeps_its_sampling_error(model):
    frame = polls(0.1)
    imputed = cp.impute(frame, survey="poll", model=model, rng=1)
    each = pd.DataFrame(x["y"][POLL == 11].agg(["mean", "sem"]) for x in imputed)
    error = imputed.means().loc[(11, "y"), "standard_error"]
    # A domain's variance has n / (n - 1) for the whole sample, and not for its own 100 people.
    assert error**2 == pytest.approx(
        (each["sem"] ** 2).mean() + 1.05 * each["mean"].var(), rel=0.01
    )
    # The imputations hardly differ, and yet the poll is no surer of y than of x.
    assert error > 0.9 * frame["x"][POLL == 11].sem() > each["mean"].std()
