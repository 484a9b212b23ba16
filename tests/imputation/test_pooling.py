import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp

ESTIMATES, VARIANCES = [3.1, 2.4, 2.9, 3.6], [0.21, 0.18, 0.25, 0.2]


def regressions(m=8, seed=0):
    rng = np.random.default_rng(seed)
    roots = np.eye(3) + rng.normal(0, 0.2, (m, 3, 3))
    return rng.normal([2, 1, 0], 0.5, (m, 3)), roots @ roots.transpose(0, 2, 1)


@pytest.mark.parametrize(
    ("estimates", "variances", "df", "expected"),
    # mice 3.15: pool.scalar(Q, U, n = df + 1, k = 1)[c("qbar", "t", "df", "fmi")]
    [
        (ESTIMATES, VARIANCES, None, [3, 0.5183333333333, 8.478100803506, 0.6654496836599]),
        (ESTIMATES, VARIANCES, 24, [3, 0.5183333333333, 4.366385629574, 0.7048535365953]),
        ([-1, 1.5], [2, 3], 9, [0.25, 7.1875, 1.236607316788, 0.8163742086801]),
    ],
)
def test_against_mice(estimates, variances, df, expected):
    pooled = cp.pool(estimates, variances, df, level=0.9)
    found = [pooled.estimate, pooled.standard_error**2, pooled.df, pooled.missing_information]
    assert_allclose(found, expected, rtol=1e-11)
    limits = stats.t.interval(0.9, expected[2], expected[0], expected[1] ** 0.5)
    assert_allclose([pooled.low, pooled.high], limits, rtol=1e-8)
    assert type(pooled.estimate) is float


def test_no_variance_between_imputations_gives_the_complete_data_answer():
    pooled = cp.pool([0.1] * 3, [4] * 3, np.inf)
    assert (pooled.between, pooled.df, pooled.missing_information) == (0, np.inf, 0)
    assert_allclose(pooled.high, 0.1 + 2 * stats.norm.ppf(0.975))
    assert_allclose(cp.pool([0.1] * 3, [4] * 3, 10).df, 10 * 11 / 13)


def test_no_variance_within_imputations_leaves_only_the_spread_between():
    pooled = cp.pool([1, 2, 3], [0, 0, 0], 10)
    assert (pooled.df, pooled.missing_information) == (2, 1)
    exact = cp.pool([5, 5], [0, 0], 10)
    assert (exact.low, exact.high) == (5, 5)


def test_intervals_cover_under_proper_imputation():
    rng = np.random.default_rng(1)
    studies, m, n, answered = 4000, 5, 200, 120
    seen = rng.normal(0, answered**-0.5, studies)
    mu = rng.normal(seen, answered**-0.5, (m, studies))
    filled = rng.normal(mu, (n - answered) ** -0.5)
    pooled = cp.pool((answered * seen + (n - answered) * filled) / n, np.full((m, studies), 1 / n))
    assert abs(np.mean((pooled.low < 0) & (pooled.high > 0)) - 0.95) < 0.012


@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.permutations(range(4)))
def test_units_and_order_do_not_matter(shift, scale, order):
    plain = cp.pool(ESTIMATES, VARIANCES, 24)
    estimates, variances = np.array(ESTIMATES)[order], np.array(VARIANCES)[order]
    moved = cp.pool(shift + scale * estimates, scale**2 * variances, 24)
    assert_allclose([moved.df, (moved.high - shift) / scale], [plain.df, plain.high], rtol=1e-6)


def test_every_form_of_a_vector_gives_each_elements_own_answer():
    points, covariances = regressions()
    variances, terms, df = np.einsum("ijj->ij", covariances), ["a", "b", "c"], [10, 20, np.inf]
    expected = [cp.pool(points[:, j], variances[:, j], df[j]).high for j in range(3)]
    labelled_df = pd.Series(df, terms)[::-1]
    series = [pd.Series(row, terms) for row in points]
    rows, row_variances = (pd.DataFrame(x, columns=terms) for x in (points, variances))
    for pooled in (
        cp.pool(points, variances, df),
        cp.pool(points, covariances, df),
        cp.pool(series, [pd.DataFrame(c, terms, terms).iloc[::-1] for c in covariances], df),
        cp.pool(rows, row_variances.iloc[::-1, ::-1], labelled_df),
        cp.pool(rows.to_dict("records"), row_variances.astype("Float64"), labelled_df),
    ):
        assert_allclose(pooled.high, expected)


def test_tables_are_aligned_by_label():
    first = pd.DataFrame([[1.0, 2.0], [3, 4]], ["x", "y"], ["<b>", "v"])
    tables = [first, (first + 2).iloc[::-1, ::-1]]
    pooled = cp.pool(tables, [table.iloc[::-1] / 10 for table in tables])
    pd.testing.assert_frame_equal(pooled.estimate, first + 1)
    pd.testing.assert_frame_equal(pooled.within, (first + 1) / 10)
    assert pooled.to_frame().loc[("y", "<b>"), "estimate"] == 4
    assert "<b>" not in pooled._repr_html_()


def test_tables_with_several_levels_of_labels_are_laid_out_by_cell():
    labels = pd.MultiIndex.from_product([["x", "y"], [2, 1]])
    table = pd.DataFrame(np.arange(16.0).reshape(4, 4), labels, labels[[2, 0, 3, 1]])
    cells = cp.pool([table, table], [table, table]).to_frame()["estimate"]
    assert all(value == table.loc[key[:2], key[2:]] for key, value in cells.items())


def test_a_category_in_only_some_imputations_is_blank_unless_it_counts_as_zero():
    counts = [pd.Series({"yes": 8, "no": 2}), pd.Series({"other": 1, "no": 4, "yes": 5})]
    pooled = cp.pool(counts, counts)
    assert pooled.estimate.dropna().to_dict() == {"yes": 6.5, "no": 3}
    assert "fill_value" in repr(pooled)
    filled = cp.pool(counts, counts, fill_value=0)
    assert filled.high["other"] == cp.pool([0, 1], [0, 1]).high


def test_d1_against_its_definition():
    points, covariances = regressions()
    m, k = 8, 2
    mean, inverse = points[:, 1:].mean(axis=0), np.linalg.inv(covariances[:, 1:, 1:].mean(axis=0))
    increase = (1 + 1 / m) * np.trace(np.cov(points[:, 1:].T) @ inverse) / k
    statistic, t = mean @ inverse @ mean / k / (1 + increase), k * (m - 1)
    df = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
    expected = [statistic, k, df, stats.f.sf(statistic, k, df)]
    assert_allclose(cp.pool(points, covariances).test([1, 2]), expected)
    # Reiter's small-sample df rise to the large-sample df.
    assert_allclose(cp.pool(points, covariances, 1e10).test([1, 2]), expected, rtol=1e-6)


@pytest.mark.parametrize("m", [2, 3, 8])
@pytest.mark.parametrize("df", [2, 6, 30])
def test_d1_never_has_more_df_than_complete_data(m, df):
    assert 0 < cp.pool(*regressions(m), df).test([0, 1]).df_denominator < df


def test_d1_with_no_variance_between_imputations_is_walds_test():
    test = cp.pool([[1, 2]] * 5, [np.eye(2)] * 5).test()
    assert_allclose(test.p_value, stats.chi2.sf(5, 2))


def test_d1_holds_its_size():
    rng = np.random.default_rng(2)
    centres = rng.normal(0, 1.5**0.5, (1500, 1, 3))
    draws = centres + rng.normal(0, 0.5**0.5, (1500, 5, 3))
    p_values = np.array([cp.pool(points, [np.eye(3)] * 5).test().p_value for points in draws])
    assert abs(np.mean(p_values < 0.05) - 0.05) < 0.017


A, B = pd.Series({"a": 1.0}), pd.Series({"b": 1.0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cp.pool([1], [1]), "at least 2 imputations"),
        (lambda: cp.pool(1, 1), "at least 2 imputations"),
        (lambda: cp.pool([1, 2], [1, 1, 1]), "variances for 3"),
        (lambda: cp.pool([1, 2], [1, -1]), "negative"),
        (lambda: cp.pool([1, np.inf], [1, 1]), "infinite"),
        (lambda: cp.pool(["1,5", 2], [1, 1]), "must be numbers"),
        (lambda: cp.pool([[1, 2], [1]], [1, 1]), "same shape"),
        (lambda: cp.pool([[1, 2], [1, 3]], [1, 1]), "a variance for each"),
        (lambda: cp.pool([1, 2], [1, 1], 0), "df must be"),
        (lambda: cp.pool([1, 2], [1, 1], level=95), "level"),
        (lambda: cp.pool([A, A], [A, B]), "Only in estimates: 'a'. Only in variances: 'b'"),
        (lambda: cp.pool([A, A], [A, A], B), "Only in df: 'b'"),
        (lambda: cp.pool([A, A], [[1], [1]]), "label all"),
        (lambda: cp.pool([pd.concat([A, A])] * 2, [A, A]), "several estimates for 'a'"),
        (lambda: cp.pool([A, A], [A, A]).test(), "needs covariances"),
        (lambda: cp.pool(*regressions()).test("slope"), "terms must be one of"),
        (lambda: cp.pool([[1, 2], [2, 1]], [np.ones((2, 2))] * 2).test(), "fixed by the others"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def completed_sets():
    i = np.arange(1, 31)
    x, moved = np.sin(i), [(i % 4 == 0) * np.sin(k * i) for k in range(1, 5)]
    y, z = x + np.cos(3 * i) + i % 3 / 2, x + 2 * np.cos(3 * i)
    return [pd.DataFrame({"x": x, "g": i % 3, "y": y + d, "z": 1 * (z + 2 * d > 0)}) for d in moved]


def test_linear_fits_against_mice():
    # mice 3.15, on completed_sets(): summary(pool(lapply(sets, \(d) lm(y ~ x + factor(g), d))))
    pooled = cp.pool([smf.ols("y ~ x + C(g)", frame).fit() for frame in completed_sets()])
    found = pooled.to_frame().loc[["x", "C(g)[T.2]"], ["estimate", "standard_error", "df"]]
    expected = [
        [1.039424000813, 0.262024244208, 10.8301812771],
        [1.239684064739, 0.437925551760, 13.7611700570],
    ]
    assert_allclose(found, expected, rtol=1e-9)
    assert pooled.test(["C(g)[T.1]", "C(g)[T.2]"]).df_numerator == 2
    assert cp.publish(pooled.to_frame()).table["estimate"].notna().all()  # though some CVs are high


@pytest.mark.parametrize(("df", "expected"), [(None, 16.6883155422), (np.inf, 79.6654826254)])
def test_logistic_fits_against_mice_and_mitools(df, expected):
    # fits <- lapply(sets, \(d) glm(z ~ x, binomial, d)); mice::pool(fits); mitools::MIcombine(fits)
    fits = (smf.logit("z ~ x", frame).fit(disp=0) for frame in completed_sets())
    found = cp.pool(fits, df=df).to_frame().loc["x", ["estimate", "standard_error", "df"]]
    assert_allclose(found.tolist(), [0.8000181551278, 0.603161703081, expected], rtol=1e-6)


def test_fits_of_other_shapes():
    sets = completed_sets()
    fits = [smf.mnlogit("g ~ y", frame).fit(disp=0) for frame in sets]
    pooled = cp.pool(fits)
    assert pooled.estimate["1", "y"] == pytest.approx(np.mean([x.params.loc["y", 0] for x in fits]))
    assert pooled.within["1", "y"] == pytest.approx(np.mean([x.bse.loc["y", 0] ** 2 for x in fits]))
    bare = [sm.OLS(x["y"].to_numpy(), x[["x"]].to_numpy()).fit() for x in sets]
    assert cp.pool(bare).estimate == pytest.approx(np.mean([x.params for x in bare]))
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(30) // 5}}
    assert (cp.pool([smf.ols("y ~ x", x).fit(**clusters) for x in sets]).df < 5).all()


def test_fits_that_cannot_be_pooled_are_named():
    first, second, *_ = completed_sets()
    with pytest.raises(ValueError, match=r"Only in the first fit: 'C\(g\)\[T.1\]'"):
        cp.pool([smf.ols("y ~ C(g)", x).fit() for x in (first, second.query("g > 0"))])
    with pytest.raises(ValueError, match="Give the variances too"):
        cp.pool(ESTIMATES)
    with pytest.raises(ValueError, match="at least 2"):
        cp.pool(smf.ols("y ~ x", first).fit())
