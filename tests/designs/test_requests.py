"""Requests as people mistype them, and labels that could be mistaken for each other."""

import pytest

from tests.designs.test_design import village_design


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("y == None", "'None' is not allowed.*isna"),
        ("region in [1, north]", "no column 'north'"),
        ("sex == Female", "no column 'Female'. The columns are 'region'"),
    ],
)
def test_a_condition_that_picks_no_label_is_refused(where, message):
    with pytest.raises(ValueError, match=message):
        village_design().total(where=where)


def test_a_formula_in_parts_is_refused():
    with pytest.raises(ValueError, match="one sum of terms"):
        village_design().regress("y ~ x | region")


def test_a_banner_keeps_true_apart_from_one():
    design = village_design().assign(high="y > 10")
    banner = design.mean("x", by=["yes", "high"], crossed=False)
    assert banner.index.get_level_values("group").tolist() == [0, 1, "False", "True"]
