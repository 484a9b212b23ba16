"""Model matrices against formulaic's own, and offsets against R and theory."""

import itertools
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from companion._core.columns import Columns
from companion.designs.formulas import read_formula
from tests.samples import villages


def people(count=200):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(count, 3)), columns=["y", "x", "z"])
    labels = {"a": ["p", "q", "r"], "b": ["u", "v"], "c": ["k", "l", "m"], "code": [1, 2, 5]}
    return frame.assign(**{name: rng.choice(levels, count) for name, levels in labels.items()})


PEOPLE = people()


def assert_same_as_formulaic(formula):
    ours = read_formula(formula, Columns(PEOPLE), np.ones(len(PEOPLE), bool))
    outcome, matrix = formulaic.model_matrix(formula, PEOPLE, context={})
    assert ours.matrix.names == matrix.columns.tolist(), formula
    assert_allclose(ours.matrix.x.T, matrix.to_numpy(float), atol=1e-12)
    assert_allclose(ours.y, outcome.iloc[:, 0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 2) + bs(z, df=4)",
        "scale(y) ~ center(x):a + standardize(z) + cr(x, df=3)",
        "np.exp(y) ~ {x * z} + I(x > 0) + x.clip(0, 1)",
        "y ~ C(code) + C(a, contr.sum) + C(c, contr.poly) + C(b, contr.treatment('v'))",
        "y ~ 0 + C(a, levels=['r', 'p', 'q']) + C(x > 0) + a.str.upper():x",
        "y ~ C(a, {'first': [1, -1, 0], 'second': [1, 1, -2]}) + C(code, Helmert)",
        "y ~ (a + b + x)**2 - a:b",
        "y ~ a / b + poly(x, 2):c",
        "y ~ . - z",
    ],
)
def test_transforms_and_contrasts_are_formulaics(formula):
    assert_same_as_formulaic(formula)


def test_any_set_of_interactions_is_coded_as_formulaic_codes_it():
    rng = np.random.default_rng()
    terms = [":".join(x) for k in (1, 2, 3, 4) for x in itertools.permutations("abcx", k)]
    for intercept in "01" * 15:
        assert_same_as_formulaic(f"y ~ {intercept} + {' + '.join(rng.choice(terms, 4))}")


@pytest.mark.parametrize("name", ["avg.ed", "scale", "np", "C", "df", "nº", "my age", "class", "1"])
def test_a_column_may_have_any_name(name):
    design = cp.Design(PEOPLE.assign(no=0, **{name: PEOPLE["x"]}))
    form = "y ~ {0} + scale(np.exp({0})) + C(a) + bs(z, df=3)"
    expected = design.regress(form.format("x"))["estimate"]
    for written in [f"`{name}`", f"Q('{name}')", name][: 2 if name in ("my age", "1") else 3]:
        found = design.regress(form.format(written))["estimate"]
        assert found.index[1:3].tolist() == [name, f"scale(np.exp({name}))"]
        assert_allclose(found, expected)


def test_with_an_offset_each_groups_rate_is_its_ratio_of_totals():
    design = cp.Design(villages().eval("years = x + 1"), weights="weight")
    fit = design.regress("y ~ 0 + sex + offset(np.log(years))", family="poisson")
    rates = design.ratio("y", "years", by="sex")
    assert_allclose(np.exp(fit["estimate"]), rates["estimate"])
    assert_allclose(fit["standard_error"], rates["cv"], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_offsets_add_up_and_take_their_slopes_from_the_coefficients(family):
    design = cp.Design(PEOPLE.eval("y = y > 0"))
    plain = design.regress("y ~ x + z", family=family)
    moved = design.regress("y ~ x + offset(x) + z + offset(2 * z)", family=family)
    assert_allclose(moved["estimate"], plain["estimate"] - [0, 1, 2])
    assert_allclose(moved["standard_error"], plain["standard_error"], rtol=1e-6)


@pytest.mark.parametrize("terms", ["C(x)", "C(one):C(other)", "C(one) * poly(x, 9) * a * c * b"])
def test_too_many_coefficients_are_refused_before_they_are_made(terms):
    rows = np.arange(20_000)
    design = cp.Design(people(len(rows)).assign(one=rows % 200, other=rows // 100))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"coefficients\. Merge labels"):
        design.regress(f"y ~ {terms}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def completed(**sets):
    """Stack two completed sets, in which every value of the given columns was imputed."""
    long = pd.concat([PEOPLE, PEOPLE], keys=[1, 2], names=["imputation", "row"]).reset_index()
    flags = {f"imputed_{name}": name in sets for name in PEOPLE}
    return cp.ImputedDesign(long.assign(**flags, **sets))


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)", "bs(x, df=4)"])
def test_a_coefficient_means_the_same_in_every_completed_set(term):
    # The second set lies far from the first, and both lie on one line. If each had its own basis,
    # their coefficients would differ.
    x = np.concatenate([PEOPLE["x"], 1.5 * PEOPLE["x"] + 0.5])
    table = completed(x=x, y=1 + 2 * x).regress(f"y ~ {term}")
    assert_allclose(table["standard_error"], 0, atol=1e-8)


def test_completed_sets_cannot_have_different_reference_levels():
    code = np.concatenate([PEOPLE["code"], PEOPLE["code"].replace(1, 0)])
    with pytest.raises(ValueError, match=r"Only some completed data sets have 0, 1 in C\(code\)"):
        completed(code=code).regress("y ~ C(code)")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ np.log(X)", "no column 'X'. Did you mean 'x'"),
        ("y ~ `x x`", "no column 'x x'"),
        ("y ~ avg.ed", "no column 'avg"),
        ("y ~ poly(a, 2)", r"cannot evaluate poly\(a, 2\)"),
        ("y ~ x:offset(z)", "a term of its own"),
        ("y ~ 0 + offset(z)", "number of coefficients"),
        ("y ~ C(a, levels=['p', 'q'])", "Only in the data: 'r'"),
        ("y + z ~ x", "needs an outcome"),
        ("poly(y, 2) ~ x", "must be one number"),
        ("y ~ I(x +)", "cannot read"),
        (None, "cannot read"),
    ],
)
def test_bad_formulas_are_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        cp.Design(PEOPLE).regress(formula)


@pytest.mark.parametrize("rare", [1, 10, 50])
@pytest.mark.parametrize("common", [5, 8, 10, 14])
def test_a_small_group_far_from_a_rare_outcome_has_its_own_log_odds(rare, common):
    """Newton's steps swing across this solution for ever, unless they are shortened."""
    counts = [rare, 10_000 - rare, common, 20 - common]
    frame = pd.DataFrame({"y": [1, 0, 1, 0], "x": [0, 0, 1, 1]})
    table = cp.Design(frame.loc[frame.index.repeat(counts)]).regress("y ~ x", family="binomial")
    log_odds = np.log(np.divide(counts[::2], counts[1::2]))
    assert_allclose(table["estimate"].cumsum(), log_odds, atol=1e-9)


def test_a_coefficient_rests_on_the_smaller_of_the_groups_that_it_compares():
    frame = PEOPLE.assign(a=np.repeat(["p", "q", "r"], [7, 4, 189]))
    people = cp.Design(frame).regress("y ~ a + x")["n"]
    assert people.to_dict() == {"Intercept": 7, "a[T.q]": 4, "a[T.r]": 7, "x": 200}
