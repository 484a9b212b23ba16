import io
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from companion._core import checks


def column(*values, dtype=None):
    return pd.Series(values, name="q", dtype=dtype)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("state;age\nVT;3\n", "sep=';'"),
        ("state\tage\nVT\t3\n", r"sep='\\t'"),
        ("Spring poll,\nstate,age\nVT,3\n", "skiprows"),
        ("Spring poll\nstate,age\nVT,3\n", "skiprows"),
        ("state, Age\nVT,3\n", "Did you mean ' Age'"),
        ("state,x\nVT,3\n", "The columns are 'state', 'x'"),
    ],
)
def test_a_missing_column_comes_with_its_likely_cause(text, hint):
    with pytest.raises(ValueError, match=hint):
        checks.columns(pd.read_csv(io.StringIO(text)), "age", "items")


def test_repeated_columns_are_refused():
    with pytest.raises(ValueError, match="several columns"):
        checks.columns(pd.DataFrame([[1, 2]], columns=["a", "a"]), "a", "items")
    with pytest.raises(ValueError, match="named twice"):
        checks.columns(pd.DataFrame({"a": [1]}), ["a", "a"], "items")


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1), st.sampled_from(["{}", " {} ", "{}.0"]))
def test_numbers_stored_as_text_equal_the_numbers(values, form):
    assert checks.numbers(column(*map(form.format, values))).tolist() == values


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "category", "string", object])
def test_nullable_columns_give_nan(dtype):
    found = checks.numbers(column(1, None, dtype="Int64").astype(dtype), blanks=True)
    np.testing.assert_array_equal(found, [1, np.nan])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2"], "decimal=','"),
        (["1", "n/a"], "'n/a'"),
        ([1, np.inf], "infinite in 1 row"),
        ([1, None], "blank in 1 row"),
        ([-1, -2], "negative in 2 rows"),
    ],
)
def test_bad_numbers_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        checks.numbers(column(*values), minimum=0)


def test_labels_lose_stray_spaces_and_keep_blanks():
    found = checks.labels(column("Yes ", "No", " Yes", " ", None), blanks=True)
    assert found.categories.tolist() == ["No", "Yes"]
    assert found.codes.tolist() == [1, 0, 1, -1, -1]


@pytest.mark.parametrize("dtype", [float, "Float64", "double[pyarrow]", "float32", "category"])
@given(st.lists(st.sampled_from([None, -2, 0, 0.5, 3, 10, 99999]), min_size=1))
def test_numbers_are_the_same_labels_as_an_array_and_one_by_one(dtype, values):
    numeric = checks.labels(column(*values, dtype=float).astype(dtype), blanks=True)
    objects = checks.labels(column(*values, dtype=object), blanks=True)
    assert numeric.codes.tolist() == objects.codes.tolist()
    assert list(map(repr, numeric.categories)) == list(map(repr, objects.categories))


def test_an_accent_is_one_label_however_it_is_encoded():
    assert checks.labels(column("né", "ne\u0301")).categories.tolist() == ["né"]


def test_a_categorical_keeps_its_order_and_unused_levels():
    declared = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    assert checks.labels(column("high", "low", dtype=declared)).dtype == declared


@pytest.mark.parametrize(
    "values", [("Yes", "yes"), (1, "1"), ("Male", "Male."), ("don't know", "Don’t  know")]
)
def test_labels_that_may_be_one_level_are_refused(values):
    with pytest.raises(ValueError, match="holds both"):
        checks.labels(column(*values))


def test_codes_match_however_they_were_typed():
    found = checks.has_code(column("dk ", "99", 99.0, 9, None, "Yes"), ["DK", 99])
    assert found.tolist() == [True, True, True, False, False, False]


def test_unmatched_labels_are_listed_from_both_sides():
    with pytest.raises(ValueError, match=r"Only in draws: 'ME'\. Only in sample: 'VT'"):
        checks.same_labels(["NY", "ME"], ["VT", "NY"], ("draws", "sample"))


def test_values_or_a_list_in_place_of_a_name_are_explained():
    frame = pd.DataFrame({"sex": ["F", "M"], "weight": [1, 2]})
    for check in (checks.column, checks.columns):
        with pytest.raises(ValueError, match="not its values"):
            check(frame, frame["sex"], "by")
    with pytest.raises(ValueError, match="name one column"):
        checks.optional_columns(frame, strata=["sex"])


def test_a_typed_label_is_found_as_it_stands_or_as_text():
    levels = ["None", "Yes", 36, pd.Timestamp("2020-01-31")]
    typed = [" Yes", "36.0", "2020-01-31", "yes", None, pd.NA, ["Yes"]]
    assert [checks.find(label, levels) for label in typed] == [1, 2, 3, None, None, None, None]


@pytest.mark.parametrize("rng", ["1", 1.5, -1, np.random.RandomState(1)])
def test_a_bad_seed_is_named(rng):
    with pytest.raises(ValueError, match="rng must be"):
        checks.generator(rng)


def test_the_code_none_means_a_blank_and_not_the_answer_none():
    assert checks.has_code(column("None", None, "Some"), [None]).tolist() == [False, True, False]


@pytest.mark.parametrize("value", [["a", "b"], {"a"}, {"a": 1}, np.arange(2)])
@pytest.mark.parametrize("read", [checks.labels, checks.numbers, lambda x: checks.has_code(x, [9])])
def test_several_values_in_one_cell_are_named(read, value):
    with pytest.raises(ValueError, match=r"'q' is a \w+ in 1 row \(index 1\)"):
        read(column("a", value, None))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_numbers_in_text_are_told_from_labels(dtype):
    assert checks.mostly_numbers(column("1,200", "12%", "1 200", "n/a", " ", None, dtype=dtype))
    assert not checks.mostly_numbers(column("1", "2", "3 or more", "None", dtype=dtype))
    assert not checks.mostly_numbers(column(None, dtype=dtype))


NARROW = ["float32", "Float32", "float32[pyarrow]"]
FLOATS = [*NARROW, "float64", "Float64", "double[pyarrow]"]


@pytest.mark.parametrize("then", [lambda x: x, lambda x: x.astype("category")])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_type_reads_as_the_typed_decimals(dtype, then):
    stored = then(column(0.1, 999.9, None, 2, dtype=dtype))
    np.testing.assert_array_equal(checks.numbers(stored, blanks=True), [0.1, 999.9, np.nan, 2])
    assert checks.labels(stored, blanks=True).categories.tolist() == [0.1, 2, 999.9]
    for code in 999.9, "999.9", np.float32(999.9):
        assert checks.has_code(stored, [code]).tolist() == [False, True, False, False]


@given(st.integers(-999_999, 999_999), st.integers(0, 9))
@example(976_565, 9)  # just above 2^-10, where seven digits do not survive
def test_six_digits_survive_single_precision(digits, places):
    typed = float(f"{digits}e-{places}")
    assert checks.numbers(column(typed, dtype="float32")).item() == typed


def test_a_code_survives_rounding_by_its_file_but_claims_no_neighbour():
    assert checks.has_code(column(999.9, dtype="float32").astype(float), [999.9]).all()
    assert checks.has_code(column(99_999_999, dtype="float32"), [99_999_999]).all()
    assert not checks.has_code(column(1e8, 999.90001), [99_999_999, 999.9]).any()


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
@pytest.mark.parametrize(
    "values",
    [
        [3, None, 1],
        [True, None, False],
        ["b ", None, "a"],
        [Decimal("1.50"), None, Decimal("1.00")],
        pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
        pd.to_datetime(["2020-02-01", None, "2020-01-31"]).tz_localize("Europe/Ljubljana"),
    ],
)
def test_labels_are_the_same_from_any_backend(values, backend):
    frame = pd.DataFrame({"q": values})
    stored = pd.read_parquet(io.BytesIO(frame.to_parquet()), dtype_backend=backend)
    expected, found = (checks.labels(x["q"], blanks=True) for x in (frame, stored))
    pd.testing.assert_extension_array_equal(found, expected)


def test_a_date_with_a_time_zone_is_found_by_its_day():
    days = column(*pd.date_range("2020-01-30", periods=2, tz="America/New_York"))
    assert checks.find("2020-01-31", checks.labels(days).categories.tolist()) == 1
    with pytest.raises(ValueError, match="must hold numbers"):
        checks.numbers(days)


def test_tagged_blanks_can_be_declared_whoever_read_them(tmp_path):
    path = tmp_path / "tagged.dta"
    pd.DataFrame({"q": [1, 111, 222, np.nan, 2.5]}).to_stata(path, write_index=False)
    for stand_in, tag in (111, 1), (222, 2):  # .a and .b, as Stata stores them in a double
        stored = struct.pack("<d", 2.0**1023 * (1 + tag / 4096))
        path.write_bytes(path.read_bytes().replace(struct.pack("<d", stand_in), stored))
    by_pandas = pd.read_stata(path, convert_missing=True)
    for read in by_pandas, pyreadstat.read_dta(path, user_missing=True)[0]:
        for code in ".a", "a", by_pandas["q"][1]:
            assert np.flatnonzero(checks.has_code(read["q"], [code])).tolist() == [1]
        assert np.flatnonzero(checks.has_code(read["q"], [None])).tolist() == [3]
        left = checks.without_codes(read["q"], [".a", ".b"])
        pd.testing.assert_series_equal(left, column(1, None, None, None, 2.5))
        assert checks.match_codes(read, ["q"], {"q": ".c"}, "skip")[1] == ["skip='.c' in 'q'"]
    assert np.isnan(checks.numbers(by_pandas["q"], blanks=True)).sum() == 3
    assert not checks.has_code(column("a", "b"), [".a"]).any()


@pytest.mark.parametrize("dtype", [object, "str", "category", "string[pyarrow]"])
def test_codes_that_match_nothing_are_refused_or_listed(dtype):
    frame = pd.DataFrame({"trust": column("Low", "High", "DK", dtype=dtype), "age": [20, 30, 99]})

    def unmatched(codes):
        return checks.match_codes(frame, ["trust", "age"], codes, "missing")[1]

    with pytest.raises(ValueError, match=r"'trust' has no label 8, 9\. Its levels are .*'DK'"):
        unmatched({"trust": [8, 9, None]})
    assert unmatched({"trust": ["dk", 9], "age": 98}) == [
        "missing=9 in 'trust'",
        "missing=98 in 'age'",
    ]
    assert unmatched(["DK", 99, "Refused", None]) == ["missing='Refused'"]
    assert unmatched({"trust": [None]}) == unmatched(None) == []


def test_a_label_that_nobody_chose_is_still_a_label():
    frame = pd.DataFrame({"q": pd.Categorical(["Yes"], ["Yes", "Refused"])})
    assert checks.match_codes(frame, ["q"], {"q": "Refused"}, "missing") == ({"q": ["Refused"]}, [])
    assert checks.without_codes(frame["q"], ["Refused"]).cat.categories.tolist() == ["Yes"]


@pytest.mark.parametrize("text", ["1,5", "1,200", "1.001.447", "11\xa0632", "1'200"])
def test_any_mark_of_thousands_gets_its_remedy(text):
    with pytest.raises(ValueError, match="thousands="):
        checks.numbers(pd.Series(["1", text]))
