"""Calibrated weights and their constraints, against brute force and R's survey 4.1.1."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import companion as cp
from tests.designs.test_design import estimates_and_errors, village_design
from tests.samples import (
    calibrate_one,
    constraint_vectors,
    design_of,
    draws_for,
    labour_force,
)

SAMPLE = labour_force()
DESIGN, TOTALS = design_of(SAMPLE), draws_for(SAMPLE)
KNOWN = {"sex": {"M": 480, "F": 400}, "x": 6200}
BOUNDS = (0.98, 1.075)


# With d as in test_design, and the options as calfun= and bounds=:
#   svyby(~y, ~yes, calibrate(d, ~sex + x, c(880, 480, 6200), epsilon=1e-13, ...), svymean)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [15.7014848894, 12.32416424574, 1.070562774214, 1.320441232168]),
        ({"method": "raking"}, [15.70142995295, 12.32460797134, 1.0705662078, 1.320444451912]),
        ({"bounds": BOUNDS}, [15.70111570248, 12.31484164571, 1.070643089552, 1.319779878677]),
        (
            {"method": "logit", "bounds": BOUNDS},
            [15.70246890215, 12.30718221205, 1.070401401935, 1.320700230313],
        ),
    ],
)
def test_known_totals_match_r(options, expected):
    table = cp.calibrate(village_design(), known=KNOWN, **options).mean("y", by="yes")
    assert_allclose(estimates_and_errors(table), expected, rtol=1e-9)


def test_replicates_equal_calibrating_each_draw_and_meet_it():
    calibrated = cp.calibrate(DESIGN, TOTALS, domain="state")
    blocks = list(calibrated.replicate_weights(block=128))
    replicates = pd.concat(blocks, axis=1)
    y, targets = constraint_vectors(SAMPLE, TOTALS)
    separately = [calibrate_one(DESIGN.weights, y, row) for row in targets]
    assert [block.shape[1] for block in blocks] == [128, 128, 44]
    assert replicates.columns[-1] == "posterior_draw_299"
    assert_allclose(replicates.T, separately, rtol=1e-9)
    assert_allclose(replicates.T @ y, targets, rtol=1e-11)
    assert_allclose(calibrated.weights, replicates.mean(axis=1))


def test_bounded_replicates_keep_their_bounds_and_their_totals():
    totals = draws_for(SAMPLE, ["employed"], draws=20)
    calibrated = cp.calibrate(
        DESIGN,
        totals,
        domain="state",
        known={"income": 1.02 * DESIGN.weights @ SAMPLE["income"]},
        bounds=(0.85, 1.15),
    )
    factors = next(calibrated.replicate_weights()).div(DESIGN.weights, axis=0)
    y, targets = constraint_vectors(SAMPLE, totals)
    assert factors.min(axis=None) >= 0.85 - 1e-12
    assert factors.max(axis=None) == pytest.approx(1.15)
    assert_allclose(factors.T * DESIGN.weights @ y, targets, rtol=1e-10)


@given(st.permutations(range(9)))
def test_the_order_of_the_totals_does_not_matter(order):
    weights = (
        cp.calibrate(DESIGN, x, domain="state").weights for x in (TOTALS, TOTALS.iloc[:, order])
    )
    assert_allclose(*weights, rtol=1e-12)


@pytest.mark.parametrize("labels", [["East", "North", "West"], [9, 36, 100], [9.0, 36.0, 2.5]])
@pytest.mark.parametrize("interval", ["fab", "cbi", "phie"])
def test_saved_draws_give_identical_tables(labels, interval):
    sample = SAMPLE.assign(state=np.array(labels)[SAMPLE["stratum"] // 2])
    totals = draws_for(sample).rename_axis(index="draw", columns=["variable", "state"])
    saved = io.StringIO(totals.to_csv())
    restored = pd.read_csv(saved, header=[0, 1], index_col=0)
    calibrated = (cp.calibrate(design_of(sample), x, domain="state") for x in (totals, restored))
    tables = (
        x.total("hours", by=["state", "sex"], margins=True, interval=interval) for x in calibrated
    )
    # Older versions of pandas can misread the last digit of a number.
    assert_frame_equal(*tables, rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"index_col": 0}, {"header": [0, 1]}])
def test_draws_read_back_wrongly_say_how_to_read_them(options):
    with pytest.raises(ValueError, match=r"header=\[0, 1\], index_col=0"):
        cp.calibrate(DESIGN, pd.read_csv(io.StringIO(TOTALS.to_csv()), **options), domain="state")


def test_populations_are_fixed_only_where_the_design_fixes_them():
    def fixed(design, **options):
        rows = cp.calibrate(design, TOTALS, domain="state", **options).constraints
        return rows.query("source == 'design'").index.get_level_values("domain").tolist()

    uneven = SAMPLE.assign(
        weight=SAMPLE["weight"] + (SAMPLE["state"] == "West") * SAMPLE["hours"] / 50
    )
    clustered = SAMPLE.assign(block=SAMPLE.index // 60)
    assert fixed(DESIGN) == ["East", "North", "West"]
    assert fixed(design_of(uneven)) == ["East", "North"]
    assert not fixed(DESIGN, fix_population=False)
    assert not fixed(cp.Design(SAMPLE, weights="weight", strata="sex"))
    assert not fixed(cp.Design(clustered, weights="weight", strata="stratum", clusters="block"))


def test_known_counts_are_met_by_label_beside_the_draws():
    counts = 1.02 * SAMPLE.groupby(["sex", "state"])["weight"].sum()
    known = {("state", "sex"): counts[::-1], "state": counts.groupby("state").sum()}
    calibrated = cp.calibrate(DESIGN, TOTALS, domain="state", known=known, independent=True)
    table = calibrated.total(by=["sex", "state"])
    assert_allclose(table["estimate"], counts)
    assert (table["status"] == "fixed").all()
    assert calibrated.constraints["status"].value_counts().to_dict() == {"met": 15, "redundant": 3}


def test_a_redundant_variable_is_harmless_and_an_inconsistent_one_is_refused():
    design = design_of(SAMPLE.assign(in_work=SAMPLE["employed"]))
    copy = pd.concat({"in_work": TOTALS["employed"]}, axis=1)
    calibrated = cp.calibrate(design, TOTALS.join(copy), domain="state")
    assert_allclose(calibrated.weights, cp.calibrate(design, TOTALS, domain="state").weights)
    assert calibrated.constraints.loc[("in_work", "East"), "status"] == "redundant"
    with pytest.raises(ValueError, match=r"'in_work', 'East'.*'employed', 'East'.* 250 away"):
        cp.calibrate(design, TOTALS.join(copy + 250), domain="state")


def test_negative_weights_are_reported_and_bounds_prevent_them():
    known = {"sex": KNOWN["sex"], "x": 8400}
    calibrated = cp.calibrate(village_design(), known=known)
    assert calibrated.negative_weights == (calibrated.weights < 0).sum() > 0
    assert "Negative weights" in repr(calibrated)
    bounded = cp.calibrate(village_design(), known=known, bounds=(0.1, 5))
    assert bounded.weights.min() > 0
    assert_allclose(bounded.constraints["achieved"], bounded.constraints["target"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": KNOWN | {"yes": {0: 400, 1: 500}}}, r"inconsistent.* 20 away"),
        ({"known": {"sex": {"F": 400, "X": 480}}}, r"Only in the sample: 'M'.*'X'"),
        ({"known": {"sex": {"F": 400, "M": 480, "X": 5}}}, r"someone in the sample.*'X'"),
        ({"known": {"sex": {"F": 400, "M": np.nan}}}, "blank"),
        ({"known": {"sex": [400, 480]}}, "by label"),
        ({"known": {"zero": 5}}, r"'zero'.* is empty"),
        ({"known": KNOWN, "bounds": (0.99, 1.01)}, "No weights within the bounds"),
        ({"known": KNOWN, "bounds": (0.99, 1.01), "method": "logit"}, "No weights within"),
        ({"known": {"x": -5}, "method": "raking"}, "No weights within"),
        ({"known": KNOWN, "bounds": (2, 50)}, "must enclose 1"),
        ({"known": KNOWN, "method": "logit"}, "finite bounds"),
        ({"known": KNOWN, "domain": "region"}, "no totals"),
        ({}, "nothing to calibrate"),
    ],
)
def test_bad_known_totals_are_explained(options, message):
    design = village_design(village_design().data.assign(zero=0))
    with pytest.raises(ValueError, match=message):
        cp.calibrate(design, **options)


@pytest.mark.parametrize(
    ("totals", "message"),
    [
        (TOTALS.rename(columns={"West": "Wset"}), r"Only in the sample: 'West'.*'Wset'"),
        (TOTALS.iloc[:, :-1], r"Only in the sample: 'West'"),
        (TOTALS.rename(columns={"hours": "Hours"}), "Did you mean 'hours'"),
        (TOTALS.iloc[:, [0, 0, 1, 2]], "more than one column"),
        (TOTALS.shift(), "blank"),
        (TOTALS / 1000, "totals, not means"),
        (TOTALS * 1000, "weights must add up to the population"),
        (TOTALS.head(1), "known="),
        (TOTALS.to_numpy(), "DataFrame"),
    ],
)
def test_bad_draws_are_explained(totals, message):
    with pytest.raises(ValueError, match=message):
        cp.calibrate(DESIGN, totals, domain="state")


def test_too_many_constraints_are_refused():
    design = cp.Design(pd.DataFrame({"id": range(6000)}))
    with pytest.raises(ValueError, match="6,000 constraints, and the limit is 5,000"):
        cp.calibrate(design, known={"id": dict.fromkeys(range(6000), 2)})


def test_options_that_need_draws_are_not_ignored():
    calibrated = cp.calibrate(village_design(), known=KNOWN)
    with pytest.raises(ValueError, match="needs posterior draws"):
        calibrated.total("y", interval="phie")
    with pytest.raises(ValueError, match="needs posterior draws"):
        calibrated.replicate_weights()


@pytest.mark.parametrize(("label", "factor"), [("Nation", 1), ("Total", 1.02)])
def test_a_national_total_is_not_taken_for_a_domain_with_no_sample(label, factor):
    totals = TOTALS[["employed"]].copy()
    totals["employed", label] = factor * totals.sum(axis=1)
    with pytest.raises(ValueError, match=f"'{label}'.*sum of the others"):
        cp.calibrate(DESIGN, totals, domain="state")


def test_swapped_levels_and_a_switch_in_words_are_refused():
    with pytest.raises(ValueError, match="swaplevel"):
        cp.calibrate(DESIGN, TOTALS.swaplevel(axis=1), domain="state")
    with pytest.raises(ValueError, match="independent must be one of True, False"):
        cp.calibrate(DESIGN, TOTALS, domain="state", independent="no")
