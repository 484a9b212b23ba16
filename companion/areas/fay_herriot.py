"""Fit the Fay-Herriot model (10.1) to direct estimates that were made elsewhere."""

import numpy as np
import pandas as pd
from scipy import special

from companion._core import checks
from companion._core.arrays import ROUNDING, Floats, Seed, inverse_root
from companion.areas.layout import covariate_matrix
from companion.areas.results import Estimates, FayHerriotFit
from companion.designs.cells import Cells

# With fewer areas beyond the coefficients, the flat prior leaves an infinite posterior variance.
_SPARE_AREAS = 5


def fit_fay_herriot(
    areas: pd.DataFrame,
    *,
    estimate: str,
    standard_error: str,
    covariates: checks.Names = None,
    draws: int = 4000,
    rng: Seed = None,
) -> FayHerriotFit:
    """Shrink each area's direct estimate towards a regression on what is known of the areas.

    A direct estimate is normal about the area's true value, with a known standard error, and the
    true values are normal about the regression. The coefficients and the variance about the
    regression have flat priors. That variance's posterior is tabulated and everything else is
    normal given it, so the draws are independent and there is no convergence to check.

    It needs five more sampled areas than coefficients. The limit is 250 million draws x areas.

    Parameters
    ----------
    areas
        One row for each area. Its index labels the results.
    estimate
        The column of direct estimates. An area with a blank is predicted from its covariates.
    standard_error
        The column of their standard errors. Zero comes from a sample too small to show any spread,
        so the largest standard error of the other areas is used in its place.
    covariates
        Columns that are known without sampling error. Columns of labels become indicators.
    draws
        How many posterior draws to return.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    FayHerriotFit
        The draws. Its ``summary()`` gives each area's estimate and interval.

    See Also
    --------
    fit_areas : Model several variables, and domains of several areas, from the sample itself.

    Examples
    --------
    Rubin's eight schools, and a ninth that ran no experiment:

    >>> schools = pd.DataFrame(
    ...     {"y": [28, 8, -3, 7, -1, 1, 18, 12, None], "se": [15, 10, 16, 11, 9, 11, 10, 18, None]},
    ...     index=list("ABCDEFGHI"),
    ... )
    >>> fit = cp.fit_fay_herriot(schools, estimate="y", standard_error="se", rng=1)
    >>> fit.summary().loc[["A", "I"], ["direct", "estimate", "standard_error"]].round(1)
       direct  estimate  standard_error
    A    28.0      14.6            10.5
    I     NaN       8.1            15.3
    """
    checks.columns(areas, [estimate, standard_error], "estimate and standard_error")
    names = checks.columns(areas, covariates, "covariates")
    draws = checks.whole_number(draws, "draws")
    checks.within_memory(draws * len(areas), "numbers", "Use fewer draws.")
    direct = checks.numbers(areas[estimate], blanks=True)
    sampled = ~np.isnan(direct)
    errors = np.full(len(areas), np.inf)
    errors[sampled] = _read_errors(areas.loc[sampled, standard_error])
    matrix = covariate_matrix(areas[names], sampled)
    if sampled.sum() < matrix.shape[1] + _SPARE_AREAS:
        raise ValueError(
            f"This model needs {matrix.shape[1] + _SPARE_AREAS} areas with an estimate, and has "
            f"{sampled.sum()}. Use fewer covariates, or cp.fit_areas on the sample itself."
        )

    # Orthonormal covariates and least-squares residuals keep large offsets from costing digits.
    to_coefficients = np.linalg.inv(np.linalg.qr(matrix.to_numpy()[sampled], mode="r"))
    x = matrix.to_numpy() @ to_coefficients
    least_squares = x[sampled].T @ direct[sampled]
    trend = x @ least_squares
    log_sds, grid = _tabulate(np.nan_to_num(direct - trend), errors**-2, x)
    weights = special.softmax([point.log_density for point in grid])
    mean = weights @ [point.means for point in grid]
    variance = weights @ [point.variances() + (point.means - mean) ** 2 for point in grid]

    rng = checks.generator(rng)
    chosen = rng.choice(len(grid), draws, p=weights)
    coefficients, means = np.empty((draws, x.shape[1])), np.empty((draws, len(x)))
    for index in np.unique(chosen):
        rows = chosen == index
        coefficients[rows], means[rows] = grid[index].draw(rows.sum(), rng)
    means += trend
    within_cell = (log_sds[1] - log_sds[0]) * rng.uniform(-0.5, 0.5, draws)
    frame = pd.DataFrame(means, columns=areas.index, copy=False)
    cells = Cells.of("other", direct, variance=errors**2, n=np.inf, df=np.inf, unit=1)
    return FayHerriotFit(
        means=frame,
        coefficients=pd.DataFrame(
            (coefficients + least_squares) @ to_coefficients.T, columns=matrix.columns
        ),
        spread=pd.Series(np.exp(log_sds[chosen] + within_cell), name="spread"),
        _estimates=Estimates(frame, trend + mean, variance, cells),
    )


def _read_errors(column: pd.Series) -> Floats:
    errors = checks.numbers(column, minimum=0)
    if not errors.any():
        raise ValueError(f"No area has both an estimate and a positive {column.name!r}.")
    # A variance that should be zero often comes out as rounding error.
    return np.where(errors > ROUNDING * errors.max(), errors, errors.max())


class _GivenSigma:
    """The posterior given ``sd``, the area effects' standard deviation sigma.

    The direct estimates ``y`` have the ``precision`` 1 / psi, which is 0 with no sample, and the
    covariates are ``x``. The ``coefficients`` are those of weighted least squares, with the weights
    1 / (psi + sigma^2) and the covariance R'R for R = ``root``. The ``means`` are (10.2), in which
    ``shrinkage`` is 1 - gamma. ``log_density`` is (10.3), with the Jacobian of log sigma.
    """

    def __init__(self, sd: float, y: Floats, precision: Floats, x: Floats) -> None:
        self.sd, self.x = sd, x
        self.shrinkage = 1 / (1 + sd**2 * precision)
        weights = self.shrinkage * precision
        self.root = inverse_root(x.T * weights @ x)
        self.coefficients = self.root.T @ self.root @ (weights * y @ x)
        residuals = y - x @ self.coefficients
        self.means = y - self.shrinkage * residuals
        fit = (np.log(self.shrinkage).sum() - weights @ residuals**2) / 2
        self.log_density = fit + np.log(np.diag(self.root)).sum() + 2 * np.log(sd)

    def variances(self) -> Floats:
        of_regression = ((self.root @ self.x.T) ** 2).sum(axis=0)
        return self.shrinkage * (self.sd**2 + self.shrinkage * of_regression)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw the coefficients, and then the areas' means."""
        shifts = rng.standard_normal((count, len(self.root))) @ self.root
        own = rng.standard_normal((count, len(self.x))) * (self.sd * np.sqrt(self.shrinkage))
        return self.coefficients + shifts, self.means + shifts @ (self.x.T * self.shrinkage) + own


def _tabulate(y: Floats, precision: Floats, x: Floats) -> tuple[Floats, list[_GivenSigma]]:
    """Lay an even grid over log sigma, and twice narrow it to where the posterior is."""
    errors = precision[precision > 0] ** -0.5
    low, high = np.log([errors.min() / 1e4, max(errors.max(), np.abs(y).max()) * 1e4])
    for points in 50, 50, 200:
        log_sds = np.linspace(low, high, points)
        grid = [_GivenSigma(sd, y, precision, x) for sd in np.exp(log_sds)]
        heights = np.array([point.log_density for point in grid])
        held = log_sds[heights > heights.max() - 30]
        low, high = held[[0, -1]] + np.diff(log_sds[:2]) * [-1, 1]
    return log_sds, grid
