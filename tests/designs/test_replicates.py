"""Replicate weights, against R's survey 4.1.1 and theory.

In R, with `v` the frame from `villages()`:
    j <- as.svrepdesign(svydesign(~village, strata=~region, weights=~weight, nest=TRUE, data=v),
                        type="JKn", mse=TRUE)
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.designs.test_design import COLUMNS, estimates_and_errors
from tests.samples import design_of, draws_for, labour_force, village_jackknife, villages

KNOWN = {"sex": {"M": 480, "F": 400}, "x": 6200}
NAMES = [f"r{h}{v}" for h in range(3) for v in range(5)]


# svyby(~y, ~yes, j, svymean), and the same after calibrate(j, ~sex + x, c(880, 480, 6200), calfun=)
@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (None, [15.6887755102, 12.3528089888, 1.2154145563, 1.5656979530]),
        ("linear", [15.7014848894, 12.3241642457, 1.2537205317, 1.5246880141]),
        ("raking", [15.7014299530, 12.3246079713, 1.2539997644, 1.5263269916]),
    ],
)
def test_means_match_r(method, expected):
    design = village_jackknife()
    design = cp.calibrate(design, known=KNOWN, method=method) if method else design
    assert design.df == 12  # degf(j)
    assert_allclose(estimates_and_errors(design.mean("y", by="yes")), expected, rtol=1e-9)


def test_the_jackknife_of_a_total_is_its_linearised_variance():
    options = {"by": ["sex", "yes"], "margins": True, "minus": {"sex": "F"}}
    tables = (
        x.total("y", **options) for x in (village_jackknife(), cp.Design(villages(), **COLUMNS))
    )
    assert_allclose(*map(estimates_and_errors, tables))


def test_scales_follow_their_replicates_and_negative_weights_count():
    data = pd.DataFrame({"w": 2.0, "a": [5.0, -1, 2], "b": [1.0, 2, 4], "y": [1, 10, 100]})
    for scale in [0.5, 3], pd.Series({"b": 3, "a": 0.5}):
        design = cp.Design(data, weights="w", replicates=["a", "b"], replicate_scale=scale)
        variance = 0.5 * (195 - 222) ** 2 + 3 * (421 - 222) ** 2
        assert design.total("y")["standard_error"].item() ** 2 == pytest.approx(variance)


def test_known_totals_are_fixed_in_every_replicate():
    calibrated = cp.calibrate(village_jackknife(), known=KNOWN)
    assert (
        set(calibrated.total(by="sex")["status"])
        == set(calibrated.total("x")["status"])
        == {"fixed"}
    )


def test_a_replicate_that_drops_a_whole_label_still_meets_its_total():
    data = villages().eval("remote = region == 0 and village == 0")
    calibrated = cp.calibrate(village_jackknife(data), known={"remote": {True: 60, False: 800}})
    assert calibrated.variances(data[["remote"]].to_numpy(float)) == 0


def test_modelled_totals_get_the_errors_of_the_design_behind_the_replicates():
    sample = labour_force()
    file = design_of(sample).release_weights(2000, rng=1)
    names = file.columns[1:].tolist()
    replicated = cp.Design(
        sample.join(file[names]), weights="weight", replicates=names, replicate_scale=1 / 2000
    )
    first, second = (
        cp.calibrate(x, draws_for(sample), domain="state").total("income", by="job")
        for x in (design_of(sample), replicated)
    )
    assert_allclose(second["estimate"], first["estimate"])
    assert_allclose(second["standard_error"], first["standard_error"], rtol=4 / np.sqrt(2 * 2000))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"r01": np.nan}, {}, "'r01' is blank"),
        ({}, {"replicate_scale": [0.8] * 14}, "14 numbers, for 15 replicates"),
        ({}, {"replicate_scale": None}, "4/R for the ACS"),
        ({}, {"replicate_scale": -1}, "negative"),
        ({}, {"replicate_scale": 0}, "above zero"),
        ({}, {"replicates": ["r00"]}, "at least 2"),
        ({}, {"replicates": None}, "at least 2"),
        ({}, {"clusters": "village"}, "replaces clusters="),
        (dict.fromkeys(NAMES, 1.0), {}, "if they are factors"),
    ],
)
def test_bad_replicates_are_explained(change, options, message):
    usual = {"weights": "weight", "replicates": NAMES, "replicate_scale": 0.8}
    with pytest.raises(ValueError, match=message):
        cp.Design(village_jackknife().data.assign(**change), **usual | options)


def test_the_rank_of_the_replicates_is_taken_from_everyone():
    # Sorted, the first few hundred people all come from one village.
    data = pd.concat([villages()] * 30).sort_values(["region", "village"], ignore_index=True)
    assert village_jackknife(data).df == 12


def test_a_replicate_that_drops_a_whole_cell_adds_nothing_to_its_mean():
    data = pd.DataFrame({"w": 1.0, "a": [0, 0, 3], "b": [0.25, 0.75, 2], "y": [0, 8, 1]})
    design = cp.Design(data, weights="w", replicates=["a", "b"], replicate_scale=1)
    mean = design.mean("y", where="y != 1").iloc[0]
    assert mean[["estimate", "standard_error", "df"]].tolist() == [4, 2, 1]
