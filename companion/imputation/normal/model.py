"""The normal model in arrays: the data, the prior and the parameters.

Person i of survey s has a normal vector y_i with mean mu_s + gamma' x_i and covariance Psi. Each
survey mean mu_sj is normal about a regression on the survey's covariates, with the coefficients
beta_j and the standard deviation sigma_j. Without the predictors x, these are (2.2) and (2.3).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from companion._core.arrays import Booleans, Floats, Integers, indicators


@dataclass(frozen=True)
class Prior:
    """Inverse-Wishart for Psi, half-t for sigma, and normal for beta, as in (2.5).

    Infinite scales for beta and sigma, with a zero scale and df for Psi, make the flat prior (2.4).

    The scales of Psi and of the slopes are learnt, since fixed ones would add noise to a tight
    relation. Each diagonal element of Psi's scale is a scaled chi-square with mean ``psi_scale``.
    A slope on x, given the earlier items and over the residual sd, is Student's t, with a
    half-normal scale for each item and family of terms.
    """

    psi_df: float
    psi_scale: float
    beta_sd: Floats
    sigma_scale: Floats
    sigma_df: float = 4
    family_df: float = 4
    scale_df: float = 1

    def log_density(self, sigma: Floats, item: int) -> Floats:
        """Give the prior of an item's log sigma. An infinite scale means flat in sigma squared."""
        scale, df = self.sigma_scale[item], self.sigma_df
        if np.isinf(scale):
            return 2 * np.log(sigma)
        return np.log(sigma) - (df + 1) / 2 * np.log1p((sigma / scale) ** 2 / df)


@dataclass(frozen=True)
class NormalModel:
    """The data and the prior.

    ``y`` has a row for each person and a column for each item, with NaN for a blank. ``applies``
    is false at the blanks that are to stay. ``survey`` numbers each person's survey, and
    ``covariates`` has a row for each survey. The predictors ``x`` act through their deviations from
    the survey's means, and ``families`` parts them into sets whose slopes share a scale. Item j is
    regressed on an earlier item k if ``parents[j, k]``, and otherwise is independent of it given
    the other earlier items.
    """

    y: Floats
    applies: Booleans
    parents: Booleans
    survey: Integers
    covariates: Floats
    x: sparse.csr_array
    families: list[Integers]
    prior: Prior

    @cached_property
    def by_survey(self) -> sparse.csc_array:
        """Give the matrix that adds up people's rows within each survey."""
        return indicators(self.survey, len(self.covariates)).T

    @cached_property
    def x_means(self) -> Floats:
        return (self.by_survey @ self.x).toarray() / np.bincount(self.survey)[:, None]

    @cached_property
    def applicable_offsets(self) -> Floats:
        """Find how the predictors of those to whom an item applies differ from their survey's."""
        offsets = np.zeros((self.y.shape[1], *self.x_means.shape))
        for j in np.flatnonzero(~self.applies.all(axis=0)):
            members = self.by_survey * self.applies[:, j]
            sizes = members.sum(axis=1)[:, None]
            excess = (members @ self.x).toarray() - sizes * self.x_means
            offsets[j] = excess / np.maximum(sizes, 1)
        return offsets


@dataclass
class Parameters:
    """The parameters of several chains, which run along the first axis of every array.

    The shapes after that axis are (surveys, items) for ``mu``, (covariates, items) for ``beta`` and
    (predictors, items) for ``gamma``. ``root`` is chapter 3's lower triangular matrix A, with A' A
    the inverse of Psi. ``slope_precisions`` holds the prior precision of each element of A gamma'.
    """

    mu: Floats
    beta: Floats
    sigma: Floats
    gamma: Floats
    root: Floats
    slope_precisions: Floats

    @classmethod
    def dispersed(cls, model: NormalModel, chains: int, rng: np.random.Generator) -> "Parameters":
        """Start the chains further apart than the posterior would, so that R-hat can judge them."""
        counts = np.maximum(model.by_survey @ np.isfinite(model.y), 1)
        (surveys, items), terms = counts.shape, model.x.shape[1]
        noise = 3 * rng.standard_normal((chains, surveys, items)) / np.sqrt(counts + 25)
        sigma = np.tile(np.nanstd(model.y, axis=0), (chains, 1))
        if surveys > 1:  # with one survey, sigma stays fixed and only widens the prior of mu
            sigma *= rng.uniform(0.05, 0.5, sigma.shape)
        return cls(
            mu=model.by_survey @ np.nan_to_num(model.y) / counts + noise,
            beta=np.zeros((chains, model.covariates.shape[1], items)),
            sigma=sigma,
            gamma=np.zeros((chains, terms, items)),
            root=np.eye(items) * rng.uniform(0.8, 1.25, (chains, items, 1)),
            slope_precisions=np.full((chains, items, terms), 0.5),
        )

    @property
    def psi(self) -> Floats:
        factor = np.linalg.inv(self.root)
        return factor @ factor.mT
