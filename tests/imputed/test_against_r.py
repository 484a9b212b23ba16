"""Pooled statistics, against R's survey 4.1.1 and mitools 2.4.

With `long` the frame from `completed_villages()`:
    s <- svydesign(~village, strata=~region, weights=~weight, fpc=~villages, nest=TRUE,
                   data=imputationList(split(long, long$imputation)))
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.designs.test_design import COLUMNS, estimates_and_errors, village_design
from tests.samples import completed_villages

LONG = completed_villages()
DESIGN = cp.ImputedDesign(LONG, **COLUMNS, population="villages")


def test_means_match_r():
    # MIcombine(with(s, svyby(~pay, ~sex, FUN=svymean)))
    expected = [75.7689472296, 72.4842347162, 7.9493611583, 6.2929993204]
    assert_allclose(estimates_and_errors(DESIGN.mean("pay", by="sex")), expected, rtol=1e-9)


def test_a_regression_matches_r():
    # MIcombine(with(s, svyglm(yes ~ pay + sex, family=quasibinomial)))
    expected = [-0.347521124, 0.000574646599, 0.794919685, 0.37701593, 0.0037812147, 0.45195433]
    table = DESIGN.regress("yes ~ pay + sex", family="binomial")
    assert_allclose(estimates_and_errors(table), expected, rtol=1e-6)


def test_a_median_matches_r():
    # q <- with(s, svyquantile(~pay, quantiles=0.5)); MIcombine(lapply(q, coef), lapply(q, vcov))
    assert_allclose(estimates_and_errors(DESIGN.quantile("pay")), [62.205, 8.1991243049])


def test_the_joint_test_is_that_of_pool():
    """Each coefficient brings its own inflation, and Korn and Graubard's factor is 12 / 11."""
    estimates, covariances, df = [], [], []
    for _, frame in LONG.groupby("imputation"):
        design = village_design(frame)
        means = design.mean("pay", by="region")["estimate"]
        scores = [(frame["region"] == k) * (frame["pay"] - means[k]) for k in range(3)]
        sizes = frame.groupby("region")["weight"].sum()
        gaps = [scores[k] / sizes[k] - scores[0] / sizes[0] for k in (1, 2)]
        estimates.append((means - means[0]).to_numpy()[1:])
        own = design.regress("pay ~ C(region)").iloc[1:]
        inflation = np.sqrt(np.outer(own["inflation"], own["inflation"])) * 12 / 11
        covariances.append(inflation * design.covariance(list(zip(*gaps, strict=True))))
        df.append(own["df"])
    expected = cp.pool(estimates, covariances, df=np.mean(df, axis=0)).test().p_value
    assert_allclose(DESIGN.regress("pay ~ C(region)")["joint_p_value"].iloc[1:], expected)


def test_a_term_that_the_imputation_left_out_is_refused():
    with pytest.raises(ValueError, match="left out 'y'"):
        DESIGN.regress("pay ~ x + y")


# mitml 0.4.4, with q <- outer(1:k, 1:m, \(j, i) j / 2 + sin(i * j)):
#   mitml:::.D1(q, array(diag(k) + 0.5, c(k, k, m)), df.com=df)[c("F", "v")]
@pytest.mark.parametrize(
    ("m", "k", "df", "expected"),
    [
        (2, 3, None, [0.4520822949229, 16.44190688393]),
        (3, 3, None, [0.4950499694127, 20.26759795208]),
        (6, 1, None, [0.1045800729605, 8.994872580045]),
        (6, 3, 40, [0.3507287136525, 22.97867837936]),
        (4, 2, 25, [0.3146144591361, 5.632654978832]),
    ],
)
def test_the_joint_test_matches_mitml(m, k, df, expected):
    test = joint_test(m, k, df)
    assert_allclose([test.statistic, test.df_denominator], expected, rtol=1e-10)


@pytest.mark.parametrize("m", [2, 5])
def test_one_term_and_few_imputations_give_barnard_and_rubins_t_test(m):
    pooled = cp.pool(0.5 + np.sin(np.arange(1, m + 1)), [1.5] * m, 12)
    test = joint_test(m, 1, 12)
    assert test.statistic == pytest.approx((pooled.estimate / pooled.standard_error) ** 2)
    assert test.df_denominator == pytest.approx(pooled.df)


def joint_test(m, k, df):
    terms = np.arange(1, k + 1)
    estimates = terms / 2 + np.sin(np.outer(np.arange(1, m + 1), terms))
    return cp.pool(estimates, [np.eye(k) + 0.5] * m, df).test()


def test_the_joint_test_moves_with_its_null_and_has_no_units():
    estimates = np.sin(np.outer(range(1, 6), [1, 2]))
    plain = cp.pool(estimates, [np.eye(2)] * 5).test()
    assert_allclose(cp.pool(1e-6 * (estimates + 3), [1e-12 * np.eye(2)] * 5).test(null=3e-6), plain)


@pytest.mark.parametrize(("estimate", "variance"), [(np.nan, 1), (1, np.nan), (1, 0)])
def test_a_term_that_is_blank_or_has_no_variance_cannot_be_tested(estimate, variance):
    pooled = cp.pool([[estimate, 1], [2, 2]], [np.diag([variance, 1])] * 2)
    with pytest.raises(ValueError, match="is blank, has no variance"):
        pooled.test()
