"""Designs and their tables, against R's survey 4.1.1 and against theory.

In R, with `v` the frame from `villages()`:
    d <- svydesign(~village, strata=~region, weights=~weight, fpc=~villages, nest=TRUE, data=v)
"""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import companion as cp
from companion.designs import tables
from tests.samples import design_of, labour_force, stratified_covariance, villages

COLUMNS = {"weights": "weight", "strata": "region", "clusters": "village"}


def village_design(data=None):
    return cp.Design(villages() if data is None else data, **COLUMNS, population="villages")


def estimates_and_errors(table):
    return [*table["estimate"], *table["standard_error"]]


@pytest.mark.parametrize(
    ("method", "columns", "options", "expected"),
    [
        # svyby(~y, ~sex, d, svytotal)
        ("total", ["y"], {"by": "sex"}, [5211, 6436, 428.4084541316, 579.2805420766]),
        # svyby(~y, ~sex, d, svymean)
        ("mean", ["y"], {"by": "sex"}, [13.74934036939, 14.05240174672, 1.325386190, 1.096639695]),
        # svyby(~y, ~sex, d, svyratio, denominator=~x)
        ("ratio", ["y", "x"], {"by": "sex"}, [2.01119259, 1.985194324, 0.1786917946, 0.2414036491]),
        # svymean(~sex, d)
        ("proportion", ["sex"], {}, [0.452807646356, 0.547192353644, 0.01611921435, 0.01611921435]),
        # svycontrast(svyby(~y, ~sex, d, svymean, covmat=TRUE), c(-1, 1))
        ("mean", ["y"], {"by": "sex", "minus": {"sex": "F"}}, [0.3030613773318, 0.915194387575]),
        # svycontrast(svymean(~sex, d), c(-1, 1))
        ("proportion", ["sex"], {"minus": {"sex": "F"}}, [0.09438470728793, 0.03223842869351]),
    ],
)
def test_estimates_and_errors_match_r(method, columns, options, expected):
    table = getattr(village_design(), method)(*columns, **options)
    assert_allclose(estimates_and_errors(table), expected, rtol=1e-9)


def test_limits_match_r_where_clusters_and_weights_are_equal():
    # e <- svydesign(~village, strata=~region, weights=~one, fpc=~twelve, nest=TRUE, data=v)
    design = village_design(villages().assign(weight=1, villages=12))
    mean, share = design.mean("y").loc["All"], design.mean("yes").loc["All"]
    assert mean["df"] == pytest.approx(design.df) == 12  # degf(e)
    # confint(svymean(~y, e), df=degf(e))
    assert_allclose([mean["low"], mean["high"]], [11.72100418976, 16.11232914357], rtol=1e-9)
    # confint(svyciprop(~yes, e, method="beta"))
    assert_allclose([share["low"], share["high"]], [0.4877319981980, 0.5785244781246], rtol=1e-9)


def test_variance_is_unbiased_over_every_possible_sample():
    values = [[3.0, 8, 1, 9], [20.0, 14, 31]]
    rows = []
    for first, second in product(combinations(values[0], 2), combinations(values[1], 2)):
        sample = pd.DataFrame({"y": [*first, *second], "h": [0, 0, 1, 1], "size": [4, 4, 3, 3]})
        rows.append(cp.Design(sample, strata="h", population="size").total("y"))
    results = pd.concat(rows)
    assert results["estimate"].mean() == pytest.approx(sum(map(sum, values)))
    assert (results["standard_error"] ** 2).mean() == pytest.approx(results["estimate"].var(ddof=0))


def test_covariances_are_the_textbook_ones():
    sample = labour_force(120)
    design, values = design_of(sample), sample[["hours", "income"]].to_numpy()
    weighted = values * sample[["weight"]].to_numpy()
    assert_allclose(design.covariance(values), stratified_covariance(sample, weighted))


def test_a_lonely_cluster_is_refused_with_remedies_that_work():
    data = villages().query("region > 0 or village == 0")
    with pytest.raises(ValueError, match=r"Stratum 0 has only one.*Merge.*certainty.*lonely="):
        cp.Design(data, **COLUMNS)
    # options(survey.lonely.psu="adjust"); svytotal(~y, <the design without fpc>)
    adjusted = cp.Design(data, **COLUMNS, lonely="conservative").total("y")
    assert_allclose(estimates_and_errors(adjusted), [8201, 1018.170417956])
    data = data.assign(villages=data["villages"].where(data["region"] > 0, 1))
    certain = village_design(data.assign(weight=data["weight"].where(data["region"] > 0, 1)))
    rest = village_design(data.query("region > 0"))
    assert_allclose(certain.total("y")["standard_error"], rest.total("y")["standard_error"])


def test_cluster_labels_are_nested_in_strata():
    distinct = villages().eval("village = 100 * region + village")
    assert_frame_equal(village_design().total("y"), village_design(distinct).total("y"))


@pytest.mark.parametrize("method", ["total", "mean"])
@pytest.mark.parametrize(
    "where",
    [{"job": "d"}, {"job": ["d"]}, "job == 'd'", labour_force()["job"].eq("d").iloc[::-1]],
    ids=["label", "labels", "query", "reversed series"],
)
def test_by_and_where_give_the_same_answer(method, where):
    tabulate = getattr(design_of(labour_force()), method)
    by = tabulate("income", by=["job", "state"]).loc["d"]
    assert_frame_equal(tabulate("income", by="state", where=where), by)


def test_margins_equal_the_smaller_tables():
    design = design_of(labour_force())
    table = design.mean("income", by=["state", "sex"], margins=True)
    assert len(table) == 4 * 3
    assert_frame_equal(table.xs("All", level="state").drop("All"), design.mean("income", by="sex"))
    assert_allclose(table.loc[("All", "All"), "high"], design.mean("income")["high"])


def test_a_state_minus_the_nation_is_minus_the_other_states():
    design = design_of(labour_force())
    gap = design.total("income", by="state", margins=True, minus={"state": "All"}).loc["East"]
    others = design.total("income", where="state != 'East'").loc["All"]
    assert gap["estimate"] == pytest.approx(-others["estimate"])
    assert gap["standard_error"] == pytest.approx(others["standard_error"])


def test_blank_labels_get_a_row_and_blank_outcomes_a_count():
    sample = labour_force()
    sample.loc[:99, "sex"], sample.loc[1000:, "income"] = None, np.nan
    design = design_of(sample)
    people, mean = design.total(by="sex"), design.mean("income").loc["All"]
    assert people["n"].to_dict()["(blank)"] == 100
    assert people["estimate"].sum() == pytest.approx(sample["weight"].sum())
    assert mean[["n", "blank", "status"]].tolist() == [1000, 200, "blanks left out"]
    answered = sample.iloc[:1000]
    assert mean["estimate"] == pytest.approx(np.average(answered.income, weights=answered.weight))
    shares = design.proportion("sex")
    assert shares["estimate"].sum() == pytest.approx(1)
    assert shares[["n", "blank"]].to_numpy().tolist() == [[1100, 100]] * 2


def test_people_without_weight_are_not_counted():
    sample = labour_force()
    sample.loc[:59, "weight"] = 0
    assert design_of(sample).mean("income")["n"].item() == 1140


def test_effective_size_of_a_simple_random_sample_is_its_size():
    table = cp.Design(labour_force()).mean("income", by="sex")
    assert_allclose(table["effective_n"], table["n"], rtol=1e-2)


def test_untidy_columns_give_the_clean_table_and_are_left_alone():
    clean = villages()
    untidy = clean.assign(sex=clean["sex"] + np.tile([" ", ""], 60), y=clean["y"].astype(str))
    untidy = untidy.convert_dtypes().set_axis([7] * 120)
    before = untidy.copy()
    assert_frame_equal(*(village_design(x).mean("y", by="sex") for x in (untidy, clean)))
    assert_frame_equal(*(village_design(x).mean("y", where="sex == 'F'") for x in (untidy, clean)))
    assert_frame_equal(untidy, before)


def test_working_in_blocks_changes_nothing(monkeypatch):
    design = design_of(labour_force())
    options = {"by": ["state", "sex"], "margins": True, "minus": {"job": "a"}}
    whole = design.proportion("job", **options)
    monkeypatch.setattr(tables, "NUMBERS_AT_ONCE", 3000)
    assert_frame_equal(design.proportion("job", **options), whole)


@given(st.integers(0, 10_000), st.floats(1e-3, 1e6))
def test_row_order_and_units_do_not_matter(seed, scale):
    changed = villages().sample(frac=1, random_state=seed).eval(f"y = y * {scale}")
    columns = ["estimate", "standard_error", "low", "high"]
    first, second = (village_design(x).total("y", by="x")[columns] for x in (villages(), changed))
    assert_allclose(second, first * scale, rtol=1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": -1}, "'weight' is negative"),
        ({"weight": np.nan}, "'weight' is blank"),
        ({"weight": "1,5"}, "decimal=','"),
        ({"region": np.nan}, "'region' is blank"),
        ({"village": " "}, "'village' is blank"),
        ({"villages": 0.05}, "sampling fraction"),
        ({"villages": np.arange(100, 220)}, "varies within stratum"),
    ],
)
def test_bad_design_columns_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        village_design(villages().assign(**change))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "Y"}, "Did you mean 'y'"),
        ({"y": "sex"}, "must hold numbers"),
        ({"y": "nothing"}, "blank in every row"),
        ({"by": "spelling"}, "both 'Yes' and 'yes'"),
        ({"by": "total", "margins": True}, "rename"),
        ({"by": ["id", "id2", "id3"]}, "limit is 1,000,000"),
        ({"where": {"sex": "f"}}, "'F', 'M'"),
        ({"where": "age > 3"}, "cannot evaluate"),
        ({"where": "x"}, "True or False"),
        ({"where": pd.Series([True, False])}, "index"),
        ({"by": "sex", "minus": {"sex": "X"}}, "'F', 'M'"),
        ({"minus": "F"}, "must map"),
        ({"level": 95}, "between 0 and 1"),
        ({"interval": "cbi"}, "calibrated"),
    ],
)
def test_bad_requests_are_explained(options, message):
    ids = dict.fromkeys(["id", "id2", "id3"], np.arange(120))
    data = villages().assign(nothing=np.nan, spelling=["Yes", "yes"] * 60, total="All", **ids)
    with pytest.raises(ValueError, match=message):
        village_design(data).total(**options)


def test_labels_are_found_as_users_type_them():
    sample = villages().assign(pair=lambda x: list(zip(x["sex"], x["yes"], strict=True)))
    design = village_design(sample)
    plain = design.mean("y", by="sex", minus={"sex": "F"}, where={"region": 1})
    assert_frame_equal(
        design.mean("y", by="sex", minus={"sex": "F "}, where={"region": "1"}), plain
    )
    assert_allclose(design.total(by="pair")["cv"], design.total(by=["sex", "yes"])["cv"])


def test_a_mean_is_not_fixed_because_everyone_sampled_agrees():
    row = village_design(villages().assign(y=5)).mean("y").iloc[0]
    assert row["status"] == "no variation"
    assert 4 < row["low"] < 5 < row["high"] < 6


def test_changing_the_frame_afterwards_changes_no_table():
    sample = villages()
    design = village_design(sample)
    before = design.mean("y", by="sex")
    sample.loc[:50, ["y", "weight"]] = 99
    assert_frame_equal(design.mean("y", by="sex"), before)


def test_a_certainty_cluster_keeps_the_error_of_its_subsample():
    data = villages().query("region > 0 or village == 0").assign(weight=50.0)
    design = village_design(data.assign(villages=data["villages"].where(data["region"] > 0, 1)))
    own = data.loc[data["region"] == 0, "y"]
    mean = design.mean("y", by="region").loc[0]
    assert mean["standard_error"] == pytest.approx(own.sem() * np.sqrt(1 - 1 / 50))
    assert mean["df"] == pytest.approx(len(own) - 1)


def test_several_columns_of_strata_are_crossed():
    data = villages().eval("both = 2 * region + yes")
    first, second = (
        cp.Design(data, weights="weight", strata=x) for x in (["region", "yes"], "both")
    )
    assert_frame_equal(first.mean("y", by="sex"), second.mean("y", by="sex"))


def test_two_keys_of_minus_give_the_change_in_a_lead():
    design = village_design().assign(lead="(sex == 'M') - (sex == 'F')")
    change = design.proportion("sex", by="region", minus={"sex": "F", "region": 0})
    expected = design.mean("lead", by="region", minus={"region": 0})
    assert change.index.tolist() == [(1, "M"), (2, "M")]
    assert set(change["kind"]) == {"share difference"}
    assert_allclose(estimates_and_errors(change), estimates_and_errors(expected))


def test_n_counts_a_ratios_denominator_and_the_smaller_side_of_a_difference():
    data = villages()
    design, sizes = village_design(), data.groupby("sex").size()
    assert (
        design.ratio("y", "yes", by="sex")["n"].tolist()
        == data.groupby("sex")["yes"].sum().tolist()
    )
    assert design.mean("y", by="sex", minus={"sex": "M"})["n"].item() == sizes.min() < sizes.max()


def test_a_banner_stacks_each_breakdown_alone():
    design = village_design()
    banner = design.proportion("yes", by=["sex", "region"], crossed=False, margins=True)
    assert banner.index.names == ["breakdown", "group", "yes"]
    assert banner.index.unique("breakdown").tolist() == ["All", "sex", "region"]
    assert_allclose(banner.loc["region"]["high"], design.proportion("yes", by="region")["high"])
    assert_allclose(banner.loc["All"]["high"], design.proportion("yes")["high"])
    gaps = design.mean("y", by=["sex", "region"], crossed=False, minus={"sex": "F", "region": 2})
    assert gaps.index.tolist() == [("sex", "M"), ("region", 0), ("region", 1)]
    with pytest.raises(ValueError, match="'region' nothing to compare"):
        design.mean("y", by=["sex", "region"], crossed=False, minus={"sex": "F"})


def test_two_clusters_a_stratum_give_the_sum_of_squared_differences():
    sample = villages().query("village < 2")
    totals = (sample["y"] * sample["weight"]).groupby([sample["region"], sample["village"]]).sum()
    variance = (totals.unstack().diff(axis=1)[1] ** 2).sum()
    total = cp.Design(sample, **COLUMNS).total("y").iloc[0]
    assert total["standard_error"] ** 2 == pytest.approx(variance)


@pytest.mark.parametrize(("weight", "unsampled"), [(50, 0.98), (0.5, 1)])
def test_certainty_clusters_are_strata_and_relative_weights_earn_no_correction(weight, unsampled):
    data = villages().assign(weight=weight, villages=5)
    strata = data.eval("5 * region + village")
    variance = (weight**2 * 8 * data["y"].groupby(strata).var()).sum() * unsampled
    assert village_design(data).total("y")["standard_error"].item() ** 2 == pytest.approx(variance)


def test_a_gap_from_a_fixed_total_is_not_fixed():
    sample = labour_force().assign(part=lambda x: x["state"].where(x["stratum"] < 2, x["sex"]))
    design = design_of(sample)
    gaps = design.total(by="part", minus={"part": "East"})
    assert_allclose(gaps["standard_error"], design.total(by="part")["standard_error"].drop("East"))
    assert set(gaps["status"]) == {"ok"}


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_no_unit_makes_a_real_error_pass_for_rounding(unit):
    design = village_design().assign(z=f"y * {unit}")
    for x in design, cp.calibrate(design, known={"x": 6200}):
        assert x.total("z")["cv"].item() == pytest.approx(x.total("y")["cv"].item())
