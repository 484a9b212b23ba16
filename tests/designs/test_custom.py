"""A statistic that the user writes, against R's survey 4.1.1 and against the built-in ones.

With `v` the frame from `villages()`:
    s <- svydesign(~village, strata=~region, weights=~weight, nest=TRUE, data=v)
    r <- as.svrepdesign(s, type="JKn", mse=TRUE)
    gini <- function(w, data) { o <- order(data$pay); w <- w[o]; y <- data$pay[o]
      sum(w * y * (2 * cumsum(w) - w - sum(w))) / (sum(w) * sum(w * y)) }
"""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import companion as cp
from tests.samples import design_of, draws_for, labour_force, village_jackknife

FIGURES = ["estimate", "standard_error"]
SAMPLE = labour_force()
PLAIN = design_of(SAMPLE)
KNOWN = {"sex": {"Female": 26_000, "Male": 25_000}}
REPLICATES = 400
SIMULATION_ERROR = (2 * REPLICATES) ** -0.5


def gini(frame, weights):
    """Half the mean absolute difference between two people, over the mean."""
    pay, w = frame["pay"].to_numpy(), weights / weights.sum()
    return w @ abs(pay[:, None] - pay) @ w / (2 * w @ pay)


def mean_income(frame, weights):
    return weights @ frame["income"].to_numpy() / weights.sum()


def test_a_gini_coefficient_matches_r():
    design = village_jackknife()
    table = design.estimate(gini, by="sex", margins=True)[FIGURES]
    # withReplicates(r, gini); withReplicates(subset(r, sex == "F"), gini)
    assert_allclose(table.loc["All"], [0.392809297028, 0.022629991908])
    assert_allclose(table.loc["F"], [0.409691029115, 0.038663743065])
    # withReplicates(calibrate(r, ~0 + sex, c(400, 450), compress=FALSE), gini)
    calibrated = cp.calibrate(design, known={"sex": {"F": 400, "M": 450}})
    assert_allclose(calibrated.estimate(gini)[FIGURES].iloc[0], [0.393385983929, 0.022752651598])


def test_with_a_files_replicates_a_mean_is_the_designs_own():
    design, columns = village_jackknife(), [*FIGURES, "low", "high", "n", "df"]
    table = design.estimate(lambda x, w: np.average(x["pay"], weights=w), by="sex", where="x > 2")
    assert_allclose(table[columns], design.mean("pay", by="sex", where="x > 2")[columns])


DESIGNS = {
    "plain": lambda: PLAIN,
    "calibrated": lambda: cp.calibrate(PLAIN, known=KNOWN),
    "modelled": lambda: cp.calibrate(PLAIN, draws_for(SAMPLE), domain="state"),
}


@pytest.mark.parametrize("make", DESIGNS.values(), ids=DESIGNS)
def test_drawn_replicates_agree_with_mean_and_quantile(make):
    def both(frame, weights):
        median = np.quantile(frame["income"], 0.4, weights=weights.clip(0), method="inverted_cdf")
        return {"mean": mean_income(frame, weights), "quantile": median}

    design = make()
    table = design.estimate(both, by="state", replicates=REPLICATES, rng=1)
    ours, mean = table.xs("mean", level="statistic"), design.mean("income", by="state")
    assert_allclose(ours["estimate"], mean["estimate"])
    assert_allclose(ours["standard_error"], mean["standard_error"], rtol=4 * SIMULATION_ERROR)
    for limit in "low", "high":
        assert (
            abs(ours[limit] - mean[limit]) < 12 * SIMULATION_ERROR * mean["standard_error"]
        ).all()
    assert ours.filter(["interval"]).equals(mean.filter(["interval"]))
    design = design.assign(rank=lambda x: x["income"].rank())  # its quantiles are smooth
    ours = design.estimate(
        lambda x, w: both(x.assign(income=x["rank"]), w), replicates=REPLICATES, rng=1
    )
    quantile = design.quantile("rank", 0.4).iloc[0]
    assert ours.loc["quantile", "estimate"] == quantile["estimate"]
    assert_allclose(ours.loc["quantile", "standard_error"], quantile["standard_error"], rtol=0.3)
    assert len(cp.publish(table).table) == 6


def test_the_replicates_are_those_that_are_released():
    design = DESIGNS["modelled"]()
    weights = design.release_weights(20, rng=1)
    each = weights.apply(lambda w: mean_income(SAMPLE, w.to_numpy()))
    error = np.sqrt(((each.iloc[1:] - each.iloc[0]) ** 2).mean())
    table = design.estimate(mean_income, replicates=20, rng=1)
    assert table["standard_error"].item() == pytest.approx(error)


def test_a_known_total_has_no_error():
    table = DESIGNS["calibrated"]().estimate(lambda x, w: w.sum(), by="sex", replicates=5, rng=1)
    assert_allclose(table[FIGURES], [[26_000, 0], [25_000, 0]])


def test_replicates_that_all_agree_give_no_limits_and_publish_no_error():
    frame = pd.DataFrame({"cluster": np.arange(40) // 20, "y": np.arange(40.0), "w": 1.0})
    frame["up"], frame["down"] = 0.5 + frame["cluster"], 1.5 - frame["cluster"]
    design = cp.Design(frame, weights="w", replicates=["up", "down"], replicate_scale=2)
    table = design.estimate(lambda x, w: np.average(x["y"], weights=w), by="cluster")
    assert table["estimate"].tolist() == [9.5, 29.5]
    assert set(table["status"]) == {"no variation"}
    assert cp.publish(table).table[["standard_error", "low", "high"]].isna().all(axis=None)


def test_memory_does_not_grow_with_the_replicates():
    design = DESIGNS["calibrated"]()
    design.estimate(mean_income, replicates=2)
    tracemalloc.start()
    design.estimate(mean_income, replicates=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * design.weights.nbytes


def test_a_function_that_changes_its_arguments_spoils_nothing():
    def meddling(frame, weights):
        found = mean_income(frame, weights)
        frame.loc[frame.index[0], "income"] = 0
        frame["income"] *= 2
        weights *= 0
        return found

    first, second = (PLAIN.estimate(x, replicates=5, rng=1) for x in (meddling, mean_income))
    assert_frame_equal(first, second)


def test_results_are_matched_by_label():
    def shares(frame, weights):
        return pd.Series(weights / weights.sum()).groupby(frame["x"].to_numpy()).sum().sort_values()

    design = village_jackknife()
    assert_allclose(design.estimate(shares).sort_index()[FIGURES], design.proportion("x")[FIGURES])


def test_a_cell_that_a_replicate_drops_is_blank_with_a_status():
    design = village_jackknife().assign(alone="region == 0 and village == 0")
    table = design.estimate(gini, by="alone")
    assert table["status"].tolist() == ["ok", "undefined"]
    assert table.loc[True, [*FIGURES, "low", "high"]].isna().all()
    assert cp.publish(table).table.loc[True, "flag"]


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        ("income", "must be a function"),
        (
            lambda x, w: x["incme"].mean(),
            "cell 'Female', under the full weights.*KeyError: 'incme'",
        ),
        (lambda x, w: 1 / int(w.all()), "under replicate 1, whose least weight is 0. ZeroDiv"),
        (lambda x, w: w[:2], "must return a number"),
        (lambda x, w: pd.Series([1, 2], ["a", "a"]), "distinct labels"),
        (lambda x, w: np.nan, "gave no number"),
    ],
)
def test_a_statistic_that_fails_is_explained(statistic, message):
    with pytest.raises(ValueError, match=message):
        PLAIN.estimate(statistic, by="sex", rng=1)
