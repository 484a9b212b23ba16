import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize

import companion as cp

SUMMARIES = {"strata": "stratum", "weights": "people", "spreads": {"a": "a_sd", "b": "b_sd"}}


def summaries(seed, strata=6):
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(1, 6, strata) for name in ["a", "b", "a_sd", "b_sd", "cost"]}
    frame = pd.DataFrame(columns).assign(people=rng.integers(100, 3000, strata))
    return frame.assign(stratum=frame.index, region=frame.index % 2)


def textbook_cvs(frame, sizes):
    cvs = []
    for name in "ab":
        variance = (frame["people"] * frame[f"{name}_sd"]) ** 2 * (1 / sizes - 1 / frame["people"])
        total = (frame["people"] * frame[name]).groupby(frame["region"]).sum()
        cvs.extend(variance.groupby(frame["region"]).sum().clip(lower=0) ** 0.5 / total)
    return np.array(cvs)


@pytest.mark.parametrize("method", ["bethel", "neyman"])
def test_one_target_gives_cochrans_formula(method):
    frame = summaries(1)
    people, sd, cost = frame["people"], frame["a_sd"], frame["cost"]
    allowed = (0.05 * people @ frame["a"]) ** 2 + people @ sd**2
    expected = people * sd / cost**0.5 * (people * sd * cost**0.5).sum() / allowed
    options = SUMMARIES | {"spreads": {"a": "a_sd"}}
    found = cp.allocate(frame, "a", **options, cv=0.05, cost=cost, minimum=1, method=method)
    np.testing.assert_allclose(found.strata["optimum"], expected, rtol=1e-9)
    assert found.sizes.tolist() == np.ceil(expected).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_bethel_matches_a_general_optimiser_within_limits(seed):
    frame = summaries(seed)
    cv = max(0.09, 1.2 * textbook_cvs(frame, frame["people"].clip(upper=200)).max())  # within reach
    options = {"domain": "region", "cv": cv, "cost": frame["cost"], "minimum": 25, "maximum": 200}
    found = cp.allocate(frame, ["a", "b"], **SUMMARIES, **options)
    best = optimize.minimize(
        lambda n: frame["cost"] @ n / 10,
        np.full(6, 100.0),
        bounds=[(25, min(200, people)) for people in frame["people"]],
        constraints={"type": "ineq", "fun": lambda n: 100 * (1 - textbook_cvs(frame, n) / cv)},
        tol=1e-9,
    )
    np.testing.assert_allclose(found.strata["optimum"], best.x, rtol=2e-3)


@given(st.integers(0, 10_000), st.floats(0.002, 0.5))
@example(30, 0.002)  # nearly a census
@example(18_000, 0.002)
def test_both_methods_meet_every_target_and_bethel_costs_no_more(seed, cv):
    frame = summaries(seed)
    costs = []
    for method in ["bethel", "neyman"]:
        options = {"domain": "region", "cv": cv, "cost": frame["cost"], "method": method}
        found = cp.allocate(frame, ["a", "b"], **SUMMARIES, **options)
        np.testing.assert_allclose(found.targets["cv"], textbook_cvs(frame, found.sizes), atol=1e-9)
        assert (found.targets["cv"] <= cv * (1 + 1e-9)).all()
        assert found.sizes.between(2, frame["people"]).all()
        costs.append(found.strata["optimum"] @ frame["cost"])
    assert costs[0] <= costs[1] * (1 + 1e-7)


@pytest.fixture(scope="module")
def census():
    return cp.datasets.simulate_census(people=20_000)


def test_a_census_and_its_summaries_give_the_same_sizes(census):
    table = census.groupby("stratum")["hours"].agg(["mean", "std", "size"]).reset_index()
    rows = cp.allocate(census, "hours", strata="stratum", cv=0.02)
    summed = cp.allocate(
        table, "mean", strata="stratum", cv=0.02, weights="size", spreads={"mean": "std"}
    )
    np.testing.assert_allclose(rows.strata["optimum"], summed.strata["optimum"])


def test_a_pilot_survey_predicts_its_own_standard_errors_in_domains_across_strata(census):
    pilot = cp.draw_sample(census, strata="state", size=100, rng=1)
    design = cp.Design(pilot, weights="weight", strata="state", population="population")
    options = {"weights": "weight", "cv": 0.9, "minimum": 100, "maximum": 100}
    found = cp.allocate(pilot, "hours", strata="state", domain="sex", **options)
    np.testing.assert_allclose(found.targets["cv"], design.total("hours", by="sex")["cv"])


def test_targets_are_matched_by_label_and_a_blank_is_no_target():
    targets = pd.DataFrame({"b": [0.3, np.nan], "a": [0.05, 0.1]}, index=[1, 0])
    found = cp.allocate(
        summaries(1).assign(a=6.0, a_sd=1.0, b=1.0, b_sd=2.0),
        ["a", "b"],
        **SUMMARIES,
        domain="region",
        cv=targets,
        overall_cv={"b": 0.04, "a": 0.2},
    )
    assert found.targets["target"].to_dict() == {
        ("a", 0): 0.1, ("a", 1): 0.05, ("b", 1): 0.3, ("a", "All"): 0.2, ("b", "All"): 0.04
    }  # fmt: skip
    assert found.targets.loc[("b", "All"), "binding"]
    assert not found.targets.loc[("b", 1), "binding"]


def test_labels_stay_text_in_html():
    frame = summaries(1).assign(region="<b>")
    page = cp.allocate(frame, ["a", "b"], **SUMMARIES, domain="region", cv=0.1)._repr_html_()
    assert "&lt;b&gt;" in page


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"cv": 5}, "write 5% as 0.05"),
        ({}, {"cv": {"a": 0.1}}, "'b'"),
        ({}, {"cv": 0.001, "maximum": 5}, "out of reach"),
        ({}, {"cost": 0}, "cost must be positive"),
        ({}, {"minimum": 9, "maximum": 5}, "maximum must be at least"),
        ({}, {"overall_cv": 0.1}, "Leave out overall_cv"),
        ({}, {"spreads": None}, "too few rows"),
        ({}, {"weights": None}, "weights= must name"),
        ({"a": 0}, {}, "is zero"),
        ({"a_sd": "1,5"}, {}, "decimal=','"),
        ({"people": 0.2}, {}, "must count people"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(ValueError, match=message):
        cp.allocate(summaries(1).assign(**change), ["a", "b"], **SUMMARIES | {"cv": 0.1} | options)
