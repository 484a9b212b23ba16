"""The degrees of freedom of a pooled Wald test, against R's mitml 0.4-4 and theory."""

import numpy as np
import pytest

from companion._core import rubin

ESTIMATES = np.array([[1, 1.6, 0.7, 1.9, 1.2], [0.2, 0.9, 0.1, 0.4, -0.3]]).T
WITHIN = np.array([[0.5, 0.1], [0.1, 0.4]])


# mitml:::.D1(t(ESTIMATES), array(WITHIN, c(2, 2, 5)), df.com = <complete_df>)
@pytest.mark.parametrize(("complete_df", "df"), [(12, 4.894137814865), (40, 12.988996228254)])
def test_reiters_degrees_of_freedom_match_r(complete_df, df):
    found = rubin.wald_test(ESTIMATES, WITHIN, complete_df)
    assert found[:2] == pytest.approx((1.077162629758, df), rel=1e-10)


@pytest.mark.parametrize("complete_df", [3, 20, np.inf])
def test_one_quantity_in_few_imputations_has_barnard_and_rubins(complete_df):
    pooled = rubin.combine(ESTIMATES[:, 0], np.full(5, 0.5), complete_df)
    found = rubin.wald_test(ESTIMATES[:, :1], WITHIN[:1, :1], complete_df)
    assert found[:2] == pytest.approx((pooled.estimate**2 / pooled.variance, pooled.df))
