import numpy as np
import pandas as pd
import pytest

from companion._core.regressors import collinear, design_matrix, holds_numbers

TABLE = pd.DataFrame({"x": [1.0, 2, 4, 2], "g": ["b", "a", "c", "a"], "t": ["1", "2", " 4", "2"]})


def test_terms_are_those_of_get_dummies():
    expected = pd.get_dummies(TABLE.astype({"t": float}), prefix_sep="=", drop_first=True)
    found = design_matrix(TABLE).to_frame()
    assert found.columns.tolist() == ["intercept", "x", "g=b", "g=c", "t"]
    np.testing.assert_allclose(found[expected.columns], expected.astype(float))


def test_few_numbers_may_be_read_as_levels():
    assert design_matrix(TABLE[["x"]], drop_first=False, codes=["x"]).names == [
        "x",
        "x=1",
        "x=2",
        "x=4",
    ]
    assert design_matrix(pd.DataFrame({"x": range(16)}), codes=["x"]).names == ["x"]


def test_dates_are_refused():
    with pytest.raises(ValueError, match="'day' holds dates"):
        design_matrix(pd.DataFrame({"day": pd.date_range("2020", periods=3)}))


def test_collinear_names_the_columns_of_the_first_relation():
    x = np.random.default_rng(1).normal(size=(30, 5)) * [1, 1e6, 1, 1e-6, 1]
    assert collinear(x).size == 0
    assert collinear(x[:3]).tolist() == [0, 1, 2, 3]
    x[:, 3] = x[:, 0] - 2e-6 * x[:, 1]
    assert collinear(x).tolist() == [0, 1, 3]
    x[:, 0] = 0
    assert collinear(x).tolist() == [0]


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [(["01", "06", "36"], False), (["0", "0.5", "10"], True), (["0,5", "1,5", "2"], True)],
)
def test_a_leading_zero_marks_a_code(texts, numbers):
    assert holds_numbers(pd.Series(texts)) == numbers
