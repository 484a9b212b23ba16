"""Conditions written as text, against the same conditions written with pandas."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import companion as cp
from tests.samples import design_of, draws_for, labour_force

CLEAN = labour_force(240).assign(day=lambda x: pd.to_datetime(x["stratum"], unit="D"))
GAPS = CLEAN.assign(
    sex=CLEAN["sex"].mask(CLEAN.index < 30), hours=CLEAN["hours"].mask(CLEAN.index % 7 == 0)
)
FORMS = {
    "plain": GAPS,
    "nullable": GAPS.convert_dtypes().set_axis([0] * 240),
    "categorical": GAPS.astype({"sex": "category", "job": "category"}),
    "untidy": GAPS.assign(sex=GAPS["sex"] + " ", stratum=GAPS["stratum"].astype(str)),
}
FEMALE = GAPS["sex"] == "Female"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("sex != 'Male'", FEMALE),
        ("sex not in ['Male ']", FEMALE),
        ("not hours < 40", GAPS["hours"] >= 40),
        ("hours >= 40 | `sex` == 'Female'", (GAPS["hours"] >= 40) | FEMALE),
        ("~(employed & (hours < 40))", ~GAPS["employed"] | (GAPS["hours"] >= 40)),
        ("hours.isna() and sex.notna()", GAPS["hours"].isna() & GAPS["sex"].notna()),
        ("hours != hours", GAPS["hours"].isna()),
        ("20 < hours <= 30", GAPS["hours"].between(21, 30)),
        ("job.str.contains('a|b')", GAPS["job"] < "c"),
        ("stratum in (1, '2', 99)", GAPS["stratum"].between(1, 2)),
        ("day == '1970-01-02' or day > '1970-01-05'", GAPS["stratum"].isin([1, 5])),
    ],
)
def test_a_condition_includes_those_known_to_meet_it(form, where, rows):
    table = design_of(FORMS[form]).total(where=where)
    assert table["estimate"].item() == GAPS["weight"] @ rows > 0


def test_a_blank_in_a_boolean_series_is_not_true():
    sample = FORMS["nullable"]
    table = design_of(sample).total(where=sample["hours"] >= 40)
    assert table["n"].item() == (GAPS["hours"] >= 40).sum()


@pytest.mark.parametrize("method", ["total", "mean"])
@pytest.mark.parametrize("state", ["East", "West"])
def test_several_conditions_give_the_cell_of_by_even_in_a_state_with_no_sample(method, state):
    sample = CLEAN[CLEAN["state"] != "West"]
    calibrated = cp.calibrate(design_of(sample), draws_for(CLEAN), domain="state")
    tabulate = getattr(calibrated, method)
    for by, where in [("job", "job == 'd'"), ("employed", "employed == True")]:
        cell = tabulate("hours", by=["state", by]).loc[state].tail(1).set_axis(["All"])
        assert_frame_equal(tabulate("hours", where=f"state == '{state}' & {where}"), cell)


def test_a_quoted_label_may_hold_operators():
    sample = CLEAN.assign(job=np.where(CLEAN["job"] == "a", "R&D | `x`", "other"))
    table = design_of(sample).total(where="job == 'R&D | `x`'")
    assert table["n"].item() == (CLEAN["job"] == "a").sum()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sex == 'Femle' or hours > 40", "one of 'Female', 'Male', not 'Femle'"),
        ("sex = 'Female'", "Write it like"),
        ("", "Write it like"),
        ("sex.upper", "cannot evaluate"),
        ("`Sex` == 'Male'", "Did you mean 'sex'"),
        ("sex", "True or False"),
        ("hours and employed", "True or False"),
        ({"sex": pd.NA}, "one of 'Female', 'Male'"),
    ],
)
def test_bad_conditions_are_explained(where, message):
    with pytest.raises(ValueError, match=message):
        design_of(CLEAN).total(where=where)


@pytest.mark.parametrize("where", [{"state": ["East", "West"]}, "state != 'North'"])
def test_labels_that_where_rules_out_get_no_row(where):
    design = design_of(CLEAN)
    table = design.proportion("sex", by="state", where=where, margins=True)
    assert table.index.unique("state").tolist() == ["East", "West", "All"]
    assert_frame_equal(table.loc["West"], design.proportion("sex", by="state").loc["West"])
    with pytest.raises(ValueError, match="rules out"):
        design.total(by="state", where=where, minus={"state": "North"})


NUMBERS = pd.DataFrame(
    {"a": [40, 100, 0, -7, 1], "b": [52, 100, 1, 0, 1], "c": [0.1, 0.7, None, 0.3, 1]}
)


@pytest.mark.parametrize(
    "dtypes",
    [
        ("int8", "float32"),
        ("Int8", "Float32"),
        ("int8[pyarrow]", "float32[pyarrow]"),
        ("category",) * 2,
        ("str",) * 2,
    ],
)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b", [2080, 10_000, 0, 0, 1]),
        ("-a ** 2 // 3 % 5", -(NUMBERS["a"] ** 2) // 3 % 5),
        ("c > 0.1", [0, 1, np.nan, 1, 1]),
        ("0.7 == c", [0, 1, np.nan, 0, 0]),
        ("c ** 0", [1, 1, np.nan, 1, 1]),
        ("(a > 0) + (b > 0)", [2, 2, 1, 0, 2]),
        ("a == -7 or c < 0.5", [1, 0, np.nan, 1, 0]),
        ("a > 0 and c < 0.5", [1, 0, 0, 0, 0]),
        ("not (a.fillna(0) + c > 1)", [0, 0, np.nan, 1, 0]),
        ("c.fillna(b) * 2", [0.2, 1.4, 2, 0.6, 2]),
        ("(a + b).isin([2, -7])", [0, 0, 0, 1, 1]),
        ("a.between(0, b)", [1, 1, 1, 0, 1]),
        ("round(sqrt(abs(a)), 1).clip(1, 7)", [6.3, 7, 1, 2.6, 1]),
    ],
)
def test_expressions_give_the_float64_answer_on_every_dtype(dtypes, text, expected):
    frame = NUMBERS.astype({"a": dtypes[0], "b": dtypes[0], "c": dtypes[1]}).mask(NUMBERS.isna())
    found = cp.Design(frame).assign(new=text).data["new"]
    np.testing.assert_allclose(found.to_numpy(float, na_value=np.nan), expected)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object, "int8"])
def test_booleans_add_up_as_numbers(dtype):
    frame = pd.DataFrame({"p": [True, True, False], "q": [True, False, False]}).astype(dtype)
    design = cp.Design(frame)
    assert (
        design.total(where="p + q == 2")["n"].item() == design.total(where="p - q")["n"].item() == 1
    )
    assert design.total(where="p == True and ~q")["n"].item() == 1


def test_labels_compare_by_their_order_and_must_exist():
    levels = pd.Categorical(["Low", "High", "Mid", None], ["Low", "Mid", "High"], ordered=True)
    design = cp.Design(pd.DataFrame({"trust": levels, "day": ["2018-10-01", "2018-09-30"] * 2}))
    assert design.total(where="trust >= 'Mid'")["n"].item() == 2
    assert design.total(where="trust.fillna('Low') == 'Low'")["n"].item() == 2
    assert design.total(where="day > '2018-09-31'")["n"].item() == 2
    for text in "trust != 8", "trust > 1", "not trust.isin(['Low', 'Hi'])", "trust < 'high'":
        for use in lambda x: design.total(where=x), lambda x: design.assign(new=x):
            with pytest.raises(ValueError, match="one of 'Low', 'Mid', 'High'"):
                use(text)


@pytest.mark.parametrize(
    "text",
    [
        "hours.to_csv('{}') == hours",
        "open('{}', 'w')",
        "hours.__class__",
        "hours[0]",
        "hours > hours.mean()",
    ],
)
def test_only_the_listed_functions_can_be_called(text, tmp_path):
    with pytest.raises(ValueError, match="is not allowed"):
        design_of(CLEAN).total(where=text.format((tmp_path / "file").as_posix()))
    assert not any(tmp_path.iterdir())


CODES = pd.DataFrame(
    {
        "job": [4700, 4965, 5111, 1234],
        "long": [10**17, 10**17 + 1, 10**17 + 2, 10**17 + 11],
        "some": [4700, 4965, None, 1234],
        "version": ["v1.0", "v2.5", "v2", "v3"],
        "rank": pd.Categorical([5, 4, None, 1], [5, 4, 3, 2, 1], ordered=True),
        "rising": pd.Categorical([5, 4, None, 1], [1, 2, 3, 4, 5], ordered=True),
        "size": pd.Categorical(["low", "mid", None, "high"], ["low", "mid", "high"], ordered=True),
        "nº": [1, 2, 3, 4],
        "no": 9,
        "µg": [1, 2, 3, 4],  # the micro sign, which Python would read as a Greek letter
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("job.str.endswith('0')", [0]),
        ("some.str.contains('[.]')", []),
        ("(job + 5).str.endswith('0')", [1]),
        ("some.fillna('none').str.endswith('0')", [0]),
        ("long.str.endswith('1')", [1, 3]),
        ("version.str.endswith('.0')", [0]),
        ("rank > 3", [3]),
        ("3 > rank", [0, 1]),
        ("rank.between(4, 1)", [1, 3]),
        ("rank.fillna(2) > 3", [2, 3]),
        ("rank == `nº` + 4", [0]),
        ("rank + 0 > 3", [0, 1]),
        ("rising.fillna(0) < 2.5", [2, 3]),
        ("size.fillna('low') >= 'mid'", [1, 3]),
        ("size.fillna('unknown') == 'unknown'", [2]),
        ("nº > 2", [2, 3]),
        ("µg > 2 and no == 9", [2, 3]),
    ],
)
def test_codes_keep_their_spelling_and_their_declared_order(where, rows):
    design = cp.Design(CODES.assign(w=[1, 2, 4, 8]), weights="w")
    assert design.total(where=where)["estimate"].item() == sum(2**row for row in rows)
