"""Untidy input gives the tidy result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest
from pandas.io.stata import StataMissingValue

import companion as cp
from tests.imputation.surveys import polls, with_blanks

ITEMS = ["a", "b", "c"]


def tidy():
    full = polls(3, 60).assign(a=lambda x: x["a"].round())
    return with_blanks(full.assign(c=np.where(full["c"] > 0, "Yes", "No")))


def run(frame, **options):
    return cp.impute(frame, **{"survey": "poll", "items": ITEMS, "m": 2, "rng": 1} | options)


@pytest.fixture(scope="module")
def expected():
    return run(tidy())[1]


def coded(frame):
    return frame.astype({"a": object, "c": object}).fillna({"a": "DK", "b": -9, "c": "Refused"})


def through_stata(frame):
    file = io.BytesIO()
    frame.fillna({"c": "Refused"}).astype({"c": "category"}).to_stata(file, write_index=False)
    return pd.read_stata(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "untidy",
    [
        lambda x: x.convert_dtypes(),
        lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
        lambda x: x.astype({"c": "category", "poll": "category"}),
        lambda x: x.assign(c=x["c"].mask((x.index % 2 == 0) & (x["c"] == "Yes"), "Yes ")),
        lambda x: x.assign(a=x["a"].map("{:g}".format, na_action="ignore")),
        lambda x: x.assign(poll=pd.Timestamp("2018") + pd.to_timedelta(x["poll"], "D")),
        lambda x: x.assign(poll="poll " + x["poll"].astype(str)).set_axis([7] * len(x)),
        lambda x: pd.read_csv(io.StringIO(coded(x).to_csv(index=False))),
        lambda x: coded(x).astype({"a": "category"}),
        through_stata,
    ],
)
def test_other_forms_of_the_same_data_give_the_same_imputations(untidy, expected):
    frame = untidy(tidy())
    before = frame.copy()
    completed = run(frame, not_answered=["dk", "Refused", -9])[1]
    np.testing.assert_allclose(completed[["a", "b"]], expected[["a", "b"]], atol=1e-6)
    assert completed["c"].tolist() == expected["c"].tolist()
    assert completed["c"].dtype.name == frame["c"].dtype.name
    pd.testing.assert_frame_equal(frame, before)


def test_codes_keep_their_reasons_and_nothing_is_recoded_by_guess():
    frame = polls(2, 40)
    frame.loc[:3, ITEMS] = [[98, 98, 0], [99, 99, 1], [50, -1, -1], [np.nan, 0, 2]]
    imputed = run(frame, not_answered={"b": 98}, not_applicable={"b": [99]}, not_asked=-1)
    assert imputed.reasons.loc[:3, "a"].tolist() == ["answered"] * 3 + ["not answered"]
    assert imputed.reasons.loc[:2, "b"].tolist() == ["not answered", "not applicable", "not asked"]
    assert imputed[0].loc[0, "a"] == 98
    assert imputed[0].loc[:2, "b"].isna().tolist() == [False, True, False]


def test_tagged_blanks_keep_their_reasons_and_idle_codes_are_listed():
    frame = polls(2, 40).astype({"a": object})
    tags = [StataMissingValue(StataMissingValue.BASE_MISSING_VALUES["int8"] + k) for k in (1, 2)]
    frame.loc[:1, "a"] = tags
    imputed = run(frame, not_answered={"a": ".a", "b": 98}, not_applicable={"a": ".b"})
    assert imputed.reasons.loc[:1, "a"].tolist() == ["not answered", "not applicable"]
    assert imputed.unmatched_codes == ["not_answered=98 in 'b'"]
    assert "not_answered=98 in 'b'" in repr(imputed)


def test_integer_column_names_survive_the_long_table():
    imputed = run(tidy().rename(columns={"a": 1, "b": 2, "c": 3}), items=[1, 2, 3])
    saved, own = (cp.ImputedDesign(x).mean(1, by=3) for x in (imputed.to_long(), imputed))
    pd.testing.assert_frame_equal(saved, own)
    assert len(imputed.means()) == 3 * 4


def test_a_frame_with_no_blanks_comes_back_as_it_was():
    pd.testing.assert_frame_equal(run(polls(3, 60))[1], polls(3, 60))


def test_no_complete_row_and_a_survey_of_one_person():
    frame = polls(3, 90)
    frame[ITEMS] = frame[ITEMS].mask(np.eye(3, dtype=bool)[frame.index % 3])
    frame.loc[0, "poll"] = 9
    imputed = run(frame)
    assert imputed[0].notna().all(axis=None)
    assert imputed.means().loc[(9, "b"), "estimate"] == frame.loc[0, "b"]


def test_a_level_that_nobody_gave_is_never_imputed_but_keeps_an_interval():
    frame = tidy().astype({"c": pd.CategoricalDtype(["No", "Perhaps", "Yes"])})
    row = run(frame).proportions().loc[0, "c", "Perhaps"]
    assert row["estimate"] == row["low"] == 0
    assert row["high"] == pytest.approx(1 - 0.025 ** (1 / 60))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": lambda x: (0 * x["a"]).mask(x.index < 5)}, {}, "'a' is constant"),
        ({"a": lambda x: x["poll"]}, {}, "'a' is constant within each survey"),
        ({"a": np.nan}, {}, "'a' is wholly blank"),
        ({"c": None}, {}, "'c' is wholly blank"),
        ({"a": lambda x: x["a"].fillna(np.inf)}, {}, "'a' is infinite"),
        ({"a": lambda x: 2 * x["b"]}, {}, "'a', 'b' are duplicated or collinear"),
        ({"d": lambda x: x["c"]}, {"items": [*ITEMS, "d"]}, "'c', 'd' are duplicated"),
        ({"d": lambda x: x["a"] - x["b"]}, {"items": [*ITEMS, "d"]}, "'a', 'b', 'd' are dup"),
        ({"c": lambda x: x["c"].fillna("yes")}, {}, "both '[Yy]es' and '[Yy]es'"),
        ({"b": lambda x: x["b"].map("{:.2f}".format).str.replace(".", ",")}, {}, "decimal=','"),
        ({"a": lambda x: x["a"].astype(object).fillna("DK")}, {}, "'a' must hold numbers.*'DK'"),
        ({"a": lambda x: (x.index % 3).astype(str) + "0%"}, {}, "'a' must hold numbers"),
        ({"a": lambda x: [[1, 2]] * len(x)}, {}, "'a' is a list"),
        ({"d": lambda x: [[1, 2]] * len(x)}, {"predictors": "d"}, "'d' is a list"),
        ({"d": lambda x: [[1, 2]] * len(x)}, {"covariates": "d"}, "'d' is a list"),
        ({"a": pd.Timestamp("2018")}, {}, "'a' holds dates"),
        ({"c": lambda x: "id" + x.index.astype(str)}, {}, "180 levels for item 'c'"),
        ({"poll": lambda x: x["poll"].mask(x.index == 4)}, {}, "'poll' is blank"),
        ({"week": lambda x: x.index}, {"covariates": "week"}, "'week' varies within survey 0"),
        ({"d": lambda x: 7 * x["week"]}, {"covariates": ["week", "d"]}, "'week', 'd' are confou"),
        ({"d": "phone"}, {"covariates": "d"}, "'d=phone' are confounded"),
        ({}, {"covariates": "week", "survey": None}, "need survey="),
        ({}, {"items": "a", "predictors": "b"}, "'b' is blank in some rows"),
        ({"d": -9}, {"predictors": "d", "not_answered": -9}, "Predictor 'd' holds -9"),
        ({}, {"predictors": "a"}, "'a' is named twice"),
        ({}, {"items": ["A"]}, "no column 'A'"),
        (
            {},
            {"items": ["a"], "model": "normal", "prior": "flat"},
            "improper.*3 surveys, and needs 4",
        ),
        ({}, {"prior": "flat"}, "Add model='normal'"),
        ({}, {"model": "normal"}, "amounts only, and 'c' is categorical"),
        ({}, {"model": "normal", "bounds": {"a": (0, 100)}}, "bounds needs the default model"),
        ({}, {"not_answered": {"c": 8}}, "'c' has no label 8"),
        ({}, {"shift": {"c": 1}}, "as in {'No': 0.7}"),
        ({}, {"shift": {"c": {"Maybe": 1}}}, "must be one of 'No', 'Yes'"),
        ({}, {"shift": {"a": {1: 1}}}, "give the number to add"),
        ({}, {"applies": {"a": "c == 'Yes'"}}, "people answered although"),
        ({}, {"applies": {"a": "c == 'Yse'"}}, "must be one of 'No', 'Yes'"),
        ({}, {"applies": {"a": "b"}}, "true or false"),
        ({}, {"applies": {"a": "b > 0", "b": "a > 0"}}, "depend on themselves"),
        ({}, {"applies": {"a": "b > 0"}, "items": "a"}, "'b' has blanks"),
        ({"w": -1}, {"weights": "w"}, "'w' is negative"),
        ({}, {"bounds": {"a": (40, None)}}, "'a' has answers outside its bounds"),
        ({}, {"bounds": {"a": (100, 0)}}, "lower bound"),
        ({}, {"bounds": {"a": 0}}, "give 'a' a pair"),
        ({}, {"bounds": {"c": (0, 1)}}, "'c' is categorical"),
        ({}, {"not_asked": {"d": -1}}, "not_asked: 'd'"),
        ({}, {"not_asked": "No", "not_answered": "no"}, "two kinds of blank"),
        ({}, {"m": 0}, "m must be"),
        ({}, {"m": 10**6}, "the limit is 1,000"),
        ({}, {"method": "pooled"}, "method must be one of"),
    ],
)
def test_faults_are_named_before_sampling(change, options, message):
    with pytest.raises(ValueError, match=message):
        run(tidy().assign(**change), **options)
