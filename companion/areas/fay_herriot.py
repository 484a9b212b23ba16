"""Fit the Fay-Herriot model (10.1) to direct estimates that were made elsewhere."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from companion._core import checks, intervals
from companion._core.arrays import ROUNDING, Floats, Seed, batches, inverse_root
from companion.areas.layout import covariate_matrix
from companion.areas.results import FayHerriotFit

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
    posterior = _Posterior(np.nan_to_num(direct - trend), errors**-2, x)
    log_sds, weights = posterior.tabulate()
    sds, coefficients, means = posterior.draw(log_sds, weights, draws, checks.generator(rng))
    means += trend
    mean, variance = posterior.moments(np.exp(log_sds), weights)
    table = pd.DataFrame({"estimate": trend + mean, "variance": variance}, areas.index)
    table["direct"], table["direct_error"] = direct, np.where(sampled, errors, np.nan)
    table["direct_low"], table["direct_high"] = intervals.symmetric(direct, table["direct_error"])
    return FayHerriotFit(
        means=pd.DataFrame(means, columns=areas.index, copy=False),
        coefficients=pd.DataFrame(
            (coefficients + least_squares) @ to_coefficients.T, columns=matrix.columns
        ),
        spread=pd.Series(sds, name="spread"),
        _areas=table.assign(n=np.inf, df=np.inf, floor=-np.inf, ceiling=np.inf),
    )


def _read_errors(column: pd.Series) -> Floats:
    errors = checks.numbers(column, minimum=0)
    if not errors.any():
        raise ValueError(f"No area has both an estimate and a positive {column.name!r}.")
    # A variance that should be zero often comes out as rounding error.
    return np.where(errors > ROUNDING * errors.max(), errors, errors.max())


@dataclass(frozen=True)
class _Posterior:
    """Direct estimates ``y``, their ``precision``, which is 0 with no sample, and covariates ``x``.

    Arrays have a row for each value of sigma, the area effects' standard deviation.
    """

    y: Floats
    precision: Floats
    x: Floats

    def given(self, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """Give 1 - gamma of (10.2), and the coefficients' mean and a root R'R of their covariance.

        That is weighted least squares, with the weights p = 1 / (psi + sigma^2).
        """
        shrinkage = 1 / (1 + sds[:, None] ** 2 * self.precision)
        weights = shrinkage * self.precision
        root = inverse_root((self.x.T * weights[:, None]) @ self.x)
        coefficients = root.mT @ root @ (weights @ (self.x * self.y[:, None]))[..., None]
        return shrinkage, coefficients[..., 0], root

    def log_density(self, log_sds: Floats) -> Floats:
        """Evaluate (10.3), plus the Jacobian that makes it the posterior of log sigma."""
        shrinkage, coefficients, root = self.given(np.exp(log_sds))
        residuals = self.y - coefficients @ self.x.T
        fit = (np.log(shrinkage) - shrinkage * self.precision * residuals**2).sum(axis=1) / 2
        return fit + np.linalg.slogdet(root).logabsdet + 2 * log_sds

    def tabulate(self) -> tuple[Floats, Floats]:
        """Give an even grid of log sigma, narrowed to where the posterior is, and its weights."""
        errors = self.precision[self.precision > 0] ** -0.5
        low, high = np.log([errors.min() / 1e4, max(errors.max(), np.abs(self.y).max()) * 1e4])
        for points in 50, 50, 400:
            grid = np.linspace(low, high, points)
            heights = np.concatenate([self.log_density(grid[x]) for x in self._batches(points)])
            held = grid[heights > heights.max() - 30]
            low, high = held[[0, -1]] + np.diff(grid[:2]) * [-1, 1]
        return grid, special.softmax(heights)

    def draw(
        self, log_sds: Floats, weights: Floats, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        """Draw sigma from its cell of the grid, then the coefficients, then the means by (10.2)."""
        within_cell = (log_sds[1] - log_sds[0]) * rng.uniform(-0.5, 0.5, draws)
        sds = np.exp(rng.choice(log_sds, draws, p=weights) + within_cell)
        coefficients = rng.standard_normal((draws, self.x.shape[1]))
        means = rng.standard_normal((draws, len(self.y)))
        for batch in self._batches(draws):  # each batch of noise is turned into draws in place
            shrinkage, centre, root = self.given(sds[batch])
            coefficients[batch] = centre + (root.mT @ coefficients[batch, :, None])[..., 0]
            residuals = self.y - coefficients[batch] @ self.x.T
            means[batch] *= sds[batch, None] * np.sqrt(shrinkage)
            means[batch] += self.y - shrinkage * residuals
        return sds, coefficients, means

    def moments(self, sds: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Integrate each area's posterior mean and variance over the coefficients and the grid."""
        means, variances = np.empty((2, len(sds), len(self.y)))
        for batch in self._batches(len(sds)):
            shrinkage, coefficients, root = self.given(sds[batch])
            means[batch] = self.y - shrinkage * (self.y - coefficients @ self.x.T)
            regression_variance = ((root @ self.x.T) ** 2).sum(axis=1)
            variances[batch] = shrinkage * (sds[batch, None] ** 2 + shrinkage * regression_variance)
        mean = weights @ means
        return mean, weights @ (variances + (means - mean) ** 2)

    def _batches(self, rows: int) -> list[slice]:
        return batches(rows, self.x.size)
