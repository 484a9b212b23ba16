import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import companion as cp


@pytest.fixture
def areas():
    rng = np.random.default_rng(1)
    x, se = rng.normal(size=20), rng.uniform(0.5, 2, 20)
    return pd.DataFrame({"x": x, "y": rng.normal(rng.normal(3 + x), se), "se": se})


def fit(areas, **options):
    options = {"covariates": "x", "rng": 1} | options
    return cp.fit_fay_herriot(areas, estimate="y", standard_error="se", **options)


def test_summary_and_draws_match_adaptive_quadrature_of_the_dense_formulas(areas):
    x, y, d = (
        np.column_stack([np.ones(20), areas["x"]]),
        areas["y"].to_numpy(),
        areas["se"].to_numpy() ** 2,
    )

    def moments(variance):
        w = np.diag(1 / (d + variance))
        p = w - w @ x @ np.linalg.solve(x.T @ w @ x, x.T @ w)
        density = np.sqrt(np.linalg.det(w) / np.linalg.det(x.T @ w @ x) * np.exp(-y @ p @ y))
        mean = y - d * (p @ y)
        return density * np.array([np.ones(20), mean, mean**2 + d - d**2 * np.diag(p)])

    mass, first, second = integrate.quad_vec(moments, 0, np.inf, epsabs=0, epsrel=1e-9)[0]
    mean = first / mass
    sd = np.sqrt(second / mass - mean**2)
    found = fit(areas, draws=40_000)
    np.testing.assert_allclose(found.summary()["estimate"], mean, atol=1e-4)
    np.testing.assert_allclose(found.summary()["standard_error"], sd, rtol=1e-4)
    assert (abs(found.means.mean() - mean) < 0.02 * sd).all()
    np.testing.assert_allclose(found.means.std(), sd, rtol=0.02)


def test_without_sampling_error_it_is_ordinary_regression(areas):
    found = fit(areas.assign(se=1e-6), draws=20_000)
    line = stats.linregress(areas["x"], areas["y"])
    squares = ((areas["y"] - line.intercept - line.slope * areas["x"]) ** 2).sum()
    assert stats.kstest(squares / found.spread**2, stats.chi2(20 - 2 - 2).cdf).pvalue > 0.001
    np.testing.assert_allclose(found.coefficients.mean(), [line.intercept, line.slope], atol=0.02)


def test_units_and_offsets_do_not_matter(areas):
    moved = pd.DataFrame(
        {"x": areas["x"] + 1e6, "y": areas["y"] * 1e3 + 1e10, "se": areas["se"] * 1e3}
    )
    expected = fit(areas).summary()["estimate"]
    np.testing.assert_allclose((fit(moved).summary()["estimate"] - 1e10) / 1e3, expected, atol=1e-2)


def test_an_area_without_a_sample_is_predicted_and_changes_nothing(areas):
    found = fit(pd.concat([areas, pd.DataFrame({"x": [2.0]}, index=["new"])]))
    table = found.summary()
    np.testing.assert_allclose(table["estimate"][:20], fit(areas).summary()["estimate"], atol=1e-4)
    assert table.loc["new", "estimate"] == pytest.approx(
        found.coefficients.mean() @ [1, 2], abs=0.05
    )
    # Its variance is the regression's, plus that of an area's effect.
    variance = (found.coefficients @ [1, 2]).var() + (found.spread**2).mean()
    assert table.loc["new", "standard_error"] ** 2 == pytest.approx(variance, rel=0.1)
    effect = (found.means["new"] - found.coefficients @ [1, 2]) / found.spread
    assert stats.kstest(effect, "norm").pvalue > 0.001


def test_a_zero_standard_error_is_not_taken_as_exact(areas):
    areas.loc[0, ["y", "se"]] = 0
    least_precise = areas.assign(se=areas["se"].replace(0, areas["se"].max()))
    pd.testing.assert_frame_equal(fit(areas).summary(), fit(least_precise).summary())


def test_labels_become_indicators_and_numbers_in_text_stay_numbers(areas):
    typed = areas.assign(x=areas["x"].astype(str), kind=["town ", "farm", "town", "farm"] * 5)
    found = fit(typed, covariates=["x", "kind"])
    assert found.coefficients.columns.tolist() == ["intercept", "x", "kind=town"]


def test_it_prints_and_plots(areas):
    found = fit(areas.rename(index={0: "<b>"}))
    assert "&lt;b&gt;" in found._repr_html_()
    assert "independent draws" in repr(found)
    direct, model = found.plot_shrinkage().lines
    np.testing.assert_allclose(direct.get_ydata(), areas["y"])
    np.testing.assert_allclose(model.get_ydata(), found.summary()["estimate"])
    plt.close()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"se": -1}, {}, "'se' is negative"),
        ({"se": np.nan}, {}, "'se' is blank"),
        ({"se": 0}, {}, "positive 'se'"),
        ({"x": 1}, {}, "'x' is constant"),
        ({"x": ["1,5", "2,5"] * 10}, {}, "decimal=','"),
        ({"z": lambda frame: 2 * frame["x"]}, {"covariates": ["x", "z"]}, "'z'.*follows"),
        ({"y": [1, 2, 4] + [np.nan] * 17}, {}, "needs 7 areas"),
        ({}, {"draws": 10**9}, "limit"),
    ],
)
def test_bad_input_is_named(areas, change, options, message):
    with pytest.raises(ValueError, match=message):
        fit(areas.assign(**change), **options)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("intercept", np.arange(20), "its own"),
        ("day", pd.date_range("2020", periods=20), "number"),
    ],
)
def test_covariates_that_would_be_misread_are_refused(name, values, message):
    areas = pd.DataFrame({"y": np.arange(20) % 7, "se": 1, name: values})
    with pytest.raises(ValueError, match=message):
        cp.fit_fay_herriot(areas, estimate="y", standard_error="se", covariates=name)
