"""Households, percentages and bounds on weights, against R's survey 4.1.1 with its design `d`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.designs.test_design import COLUMNS, estimates_and_errors, village_design
from tests.designs.test_replicates import KNOWN
from tests.samples import village_jackknife, villages

DATA = villages()
SHARES = {"sex": {"F": 52, "M": 48}, "yes": {0: 0.6, 1: 0.4}}


def test_one_factor_for_each_household_matches_r():
    # h <- svydesign(~village + home, strata=~region, weights=~weight, nest=TRUE, data=<data>)
    # svyby(~y, ~yes, calibrate(h, ~sex + x, c(880, 480, 6200), aggregate.stage=2), svymean)
    data = DATA.assign(weight=DATA.groupby("home")["weight"].transform("mean"))
    calibrated = cp.calibrate(cp.Design(data, **COLUMNS), known=KNOWN, same_within="home")
    expected = [15.7339810716, 12.388651257, 1.236495672, 1.5074131597]
    assert_allclose(estimates_and_errors(calibrated.mean("y", by="yes")), expected, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"method": "raking", "weight_bounds": (4.05, 10.8)}])
def test_a_household_keeps_one_factor_through_every_calibration(options):
    first = cp.calibrate(village_design(), known=KNOWN, same_within="home", **options)
    second = cp.calibrate(first, known={"y": 12_300})
    for weights in first.weights, second.weights:
        factors = (weights / DATA["weight"]).groupby(DATA["home"])
        assert_allclose(factors.min(), factors.max())
        assert weights @ DATA["x"] == pytest.approx(6200)
    assert first.weights.max() <= options.get("weight_bounds", [0, np.inf])[1] + 1e-9


def test_bounds_on_the_weights_match_r():
    # calibrate(d, ~sex + x, c(880, 480, 6200), bounds=c(4.1, 10.4), bounds.const=TRUE,
    #           calfun="raking")
    calibrated = cp.calibrate(
        village_design(), known=KNOWN, weight_bounds=(4.1, 10.4), method="raking"
    )
    expected = [15.6848033698, 12.3219627911, 1.0673276918, 1.3227644074]
    assert_allclose(estimates_and_errors(calibrated.mean("y", by="yes")), expected, rtol=1e-9)
    weights = calibrated.weights
    effect = 1 + weights.var(ddof=0) / weights.mean() ** 2
    assert f"to 10.4; design effect from weighting {effect:.2f}" in repr(calibrated)


def test_raking_to_percentages_within_each_poll_matches_r():
    # N <- tapply(v$weight, v$region, sum); svyby(~y, ~region, calibrate(d, ~0 + factor(region)
    #   + factor(region):(I((sex == "F") * 1) + yes),
    #   c(N, .52 * N, .4 * N), calfun="raking"), svymean)
    raked = cp.calibrate(village_design(), shares=SHARES, by="region")
    expected = [14.2056549831, 14.2564353226, 14.3964897091, 1.2591310086, 2.0057717359, 2.23366565]
    assert_allclose(estimates_and_errors(raked.mean("y", by="region")), expected, rtol=1e-9)
    assert_allclose(raked.constraints["achieved"], raked.constraints["target"])


@pytest.mark.parametrize("design", [village_design(), village_jackknife()], ids=["d", "j"])
def test_a_poll_keeps_its_sum_of_weights_and_that_sums_error(design):
    raked = cp.calibrate(design, shares=SHARES, by="region")
    assert_allclose(*(estimates_and_errors(x.total(by="region")) for x in (raked, design)))
    assert set(raked.proportion("sex", by="region")["status"]) == {"fixed"}
    counted = cp.calibrate(raked, known={"region": {0: 100, 1: 200, 2: 700}})
    assert_allclose(counted.total(by=["region", "sex"])["estimate"], [52, 48, 104, 96, 364, 336])


def test_each_poll_may_have_its_own_shares():
    own = pd.DataFrame({"M": [0.5, 0.4, 0.3], "F": [0.5, 0.6, 0.7]}, ["2", "0", "1"])
    raked = cp.calibrate(village_design(), shares={"sex": own}, by="region")
    assert_allclose(
        raked.proportion("sex", by="region")["estimate"], [0.6, 0.4, 0.7, 0.3, 0.5, 0.5]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": {"sex": {"F": 52, "M": 38}}}, "adds up to 90"),
        ({"shares": {"sex": {"F": 52, "M": 47, "X": 1}}, "by": "region"}, "in region 0.*'X'"),
        ({"shares": {"sex": 0.5}}, "by label"),
        ({"known": KNOWN, "by": "region"}, "no shares"),
        ({"known": KNOWN, "weight_bounds": (1, 5)}, "No weights within"),
        ({"known": KNOWN, "weight_bounds": (5, 1)}, "two rising numbers"),
        ({"known": KNOWN, "weight_bounds": (6, 9), "bounds": (0.9, 1.1)}, "within the bounds"),
        ({"known": KNOWN, "weight_bounds": (5, 20), "method": "logit"}, "every starting weight"),
        ({"known": KNOWN, "same_within": "house"}, "no column 'house'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        cp.calibrate(village_design(), **options)


def test_a_total_within_kept_sums_of_weights_has_the_error_of_a_product():
    # Post-stratified to fixed shares, a total is the sum of weights times a mix of means.
    shares = pd.Series({"F": 0.7, "M": 0.3})
    total = cp.calibrate(village_design(), shares={"sex": shares}).total("y").iloc[0]
    weights, sex = DATA["weight"], DATA["sex"]
    counts = weights.groupby(sex).sum()
    means = (weights * DATA["y"]).groupby(sex).sum() / counts
    factors = sex.map(shares * weights.sum() / counts)
    influence = shares @ means + factors * (DATA["y"] - sex.map(means))
    variance = village_design().variances(influence.to_numpy()[:, None]).item()
    assert total["standard_error"] ** 2 == pytest.approx(variance)
