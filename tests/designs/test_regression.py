"""Regressions, against R's survey 4.1.1. Its designs `d` and `j` are in tests/designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import companion as cp
from tests.designs.test_design import estimates_and_errors, village_design
from tests.designs.test_replicates import KNOWN
from tests.samples import (
    design_of,
    draws_for,
    labour_force,
    simulation_error,
    village_jackknife,
    villages,
)

DESIGNS = {
    "d": village_design(),
    "j": village_jackknife(),
    "calibrated d": cp.calibrate(village_design(), known=KNOWN),
    "calibrated j": cp.calibrate(village_jackknife(), known=KNOWN),
}


# svyglm(yes ~ y + sex, <design>, family=quasibinomial, control=glm.control(1e-14))
@pytest.mark.parametrize(
    ("design", "estimates", "errors"),
    [
        ("d", [0.661958475, -0.071679724, 0.860263315], [0.2853446, 0.017097023, 0.4365417]),
        ("j", [0.661958475, -0.071679724, 0.860263315], [0.35478846, 0.021191278, 0.50758575]),
        ("calibrated d", [0.6653908, -0.07234338, 0.86591777], [0.29220602, 0.01786969, 0.4378239]),
        ("calibrated j", [0.6653908, -0.07234338, 0.86591777], [0.3633766, 0.02201873, 0.5105764]),
    ],
)
def test_logistic_regressions_match_r(design, estimates, errors):
    table = DESIGNS[design].regress("yes ~ y + sex", family="binomial")
    assert table.index.tolist() == ["Intercept", "y", "sex[T.M]"]
    assert_allclose(estimates_and_errors(table), estimates + errors, rtol=1e-6)


# svyglm(y ~ x, subset(<design>, pay > 20), family=quasipoisson, control=glm.control(1e-14))
@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ("d", [2.7910071003, -0.0133719658, 0.0766205051, 0.0097460656]),
        ("j", [2.7910071003, -0.0133719658, 0.0888636325, 0.0114659939]),
        ("calibrated d", [2.7900176752, -0.0132220783, 0.0761511732, 0.0100442735]),
    ],
)
def test_poisson_regressions_of_a_subgroup_match_r(design, expected):
    table = DESIGNS[design].regress("y ~ x", family="poisson", where="pay > 20")
    assert_allclose(estimates_and_errors(table), expected, rtol=1e-6)


# The coefficient of x and its error, in svyglm(pay ~ x + factor(region) + sex, <design>)
@pytest.mark.parametrize(
    ("design", "slope"),
    [
        ("d", [0.119491372, 1.063402175]),
        ("j", [0.119491372, 1.347902521]),
        ("calibrated d", [0.119205856, 1.05615465]),
    ],
)
def test_linear_regressions_match_r(design, slope):
    table = DESIGNS[design].regress("pay ~ x + C(region) + sex")
    assert_allclose(table.loc["x", ["estimate", "standard_error"]].tolist(), slope, rtol=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_limit_touches_zero_at_the_level_of_the_p_value(design):
    p_value = DESIGNS[design].regress("yes ~ y + sex").loc["y", "p_value"]
    high = DESIGNS[design].regress("yes ~ y + sex", level=1 - p_value).loc["y", "high"]
    assert high == pytest.approx(0, abs=1e-9)


def test_with_balanced_clusters_a_joint_test_is_hotellings():
    # Each of 12 clusters holds one person of each level, so its differences are one observation.
    y = np.random.default_rng(1).uniform(size=(12, 4)) + np.array([0, 0.1, 0.3, 0])
    cluster, level = np.indices(y.shape).reshape(2, -1)
    frame = pd.DataFrame({"cluster": cluster, "level": level, "y": y.ravel()})
    table = cp.Design(frame, clusters="cluster").regress("y ~ C(level)")
    gaps = y[:, 1:] - y[:, :1]
    t2 = 12 * gaps.mean(axis=0) @ np.linalg.solve(np.cov(gaps.T), gaps.mean(axis=0))
    assert_allclose(table["joint_p_value"][1:], stats.f.sf(t2 * 9 / 33, 3, 9))


def test_rare_levels_of_a_skewed_outcome_keep_the_size_of_their_tests():
    rng, level = np.random.default_rng(2), np.repeat(range(7), [400, 5, 8, 10, 15, 20, 40])
    frames = (pd.DataFrame({"level": level, "y": rng.lognormal(size=498)}) for _ in range(150))
    tests = pd.concat(cp.Design(x).regress("y ~ C(level)")[1:] for x in frames)
    most = 0.05 + 3 * simulation_error(0.05, 450)
    assert (abs(tests["estimate"]) > 1.96 * tests["standard_error"]).mean() > most
    assert (tests["p_value"] < 0.05).mean() < most
    assert (tests["joint_p_value"] < 0.05).mean() < most


def test_a_rare_level_does_not_hide_an_effect_among_the_common_ones():
    level = np.repeat(range(3), [200, 200, 2])
    y = np.random.default_rng(1).normal(level == 1)
    table = cp.Design(pd.DataFrame({"level": level, "y": y})).regress("y ~ C(level)")
    assert table["df"].iloc[2] < 2
    assert table["joint_p_value"].iloc[1] < 1e-6


def test_with_modelled_totals_a_saturated_regression_is_the_table_of_means():
    sample = labour_force()
    design = cp.calibrate(design_of(sample), draws_for(sample), domain="state")
    parts = ["estimate", "standard_error", "sampling_variance", "model_variance", "cross_term"]
    assert_allclose(
        design.regress("income ~ 0 + job")[parts], design.mean("income", by="job")[parts]
    )


def test_blanks_are_left_out_and_counted_whatever_the_dtype():
    data = villages().assign(x=lambda x: x["x"].mask(x.index < 10))
    table = village_design(data).regress("pay ~ I(x**5) + sex + C(region)")
    assert table.loc["I(x ** 5)", ["n", "blank"]].tolist() == [110, 10]
    other = data.astype({"x": "Int8", "region": "float32"}).assign(sex=data["sex"] + " ")
    assert_frame_equal(village_design(other).regress("pay ~ I(x**5) + sex + C(region)"), table)


def test_a_coefficient_that_would_give_one_persons_pay_away_is_withheld():
    design = village_design(villages().assign(town=["City"] * 79 + ["Hamlet"] + ["Port"] * 40))
    table = design.regress("pay ~ town + x")
    assert table["n"].tolist() == [79, 1, 40, 120]
    assert cp.publish(table).table["estimate"].isna().tolist()[:2] == [False, True]
    assert design.regress("pay ~ 0 + town")["n"].tolist() == [79, 1, 40]
    assert design.regress("pay ~ town", where="town != 'City'")["n"].tolist() == [1, 1]


def test_a_year_and_its_square_lose_no_digits():
    design = village_design(villages().eval("year = 2000 + x"))
    raw, centred = (
        design.regress(f"yes ~ {x} + I({x}**2)", family="binomial") for x in ("year", "x")
    )
    assert_allclose(*(estimates_and_errors(x.tail(1)) for x in (raw, centred)), rtol=1e-6)


def test_large_counts_converge():
    table = village_design(villages().eval("big = 1e9 * y")).regress("big ~ x", family="poisson")
    small = village_design().regress("y ~ x", family="poisson")
    assert_allclose(table["estimate"], small["estimate"] + [np.log(1e9), 0])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("pay ~ X", "gaussian", "no column 'X'. Did you mean 'x'"),
        ("pay + x", "gaussian", "needs an outcome"),
        ("pay ~ x +", "gaussian", "formula"),
        ("pay ~ x + sex + twice", "gaussian", "collinear: 'twice' follows from 'x'"),
        ("pay ~ np.log(y)", "gaussian", r"'np.log\(y\)' is not finite"),
        ("sex ~ x", "binomial", "assign"),
        ("y ~ x", "binomial", "between 0 and 1"),
        ("yes ~ x + sure", "binomial", "separation by 'sure':"),
        ("I(x > 6) ~ x", "binomial", "separation by .*'x'"),
        ("I(1 - yes) ~ x + sure", "poisson", "separation by 'sure':"),
        ("pay ~ x", "logit", "'binomial'"),
    ],
)
def test_bad_regressions_are_explained(formula, family, message):
    design = village_design().assign(twice="2 * x", sure="yes == 1 and y > 25")
    with pytest.raises(ValueError, match=message):
        design.regress(formula, family=family)
