"""The algebra of regressions whose coefficients all vary by survey.

In survey s they are theta_s = B' x_s + b_s, where x_s holds the survey's covariates. Each element
of b_s and of B is normal about zero, with a learnt variance for each group of terms. The data
enter only as each survey's gradient and Hessian at the mode, which makes this a linear mixed model.

Several regressions on the same terms run along the first axis of every array, and chains along
the last. The chains share the mode and the Hessians, and each has its own gradient.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from companion._core.arrays import Booleans, Floats, Integers
from companion.imputation.chained.blind import Blend, Slide
from companion.imputation.chained.variances import LogSd, learn, without_prior

# The prior medians of the standard deviations, in log odds: the intercept's, then a slope's.
_MAIN_EFFECTS = (2.5, 0.7)
_TRENDS = (0.1, 0.05)
_BETWEEN_SURVEYS = (0.15, 0.1)
_RELAXATION = 0.6
_ROUNDING = 1e-5  # keeps a Hessian positive definite where terms are collinear


class Step(NamedTuple):
    """A Newton step for b and for B, in coordinates where the posterior is standard normal."""

    local: Floats
    common: Floats

    def squared_length(self) -> Floats:
        return (self.local**2).sum(axis=(1, 2)) + (self.common**2).sum(axis=1)

    def blended(self, shares: Floats) -> "Step":
        """Average the chains' steps, with a row of shares for each regression."""
        return Step(self.local @ shares[:, None, :, None], self.common @ shares[..., None])

    def times(self, factors: Floats) -> "Step":
        return Step(self.local * factors[:, None, None], self.common * factors[:, None])


class Multilevel:
    """The posterior of the coefficients, as a normal distribution about their mode.

    ``groups`` numbers the terms that share variances. 0 is the intercept. ``covariates`` has a
    row for every survey, and ``informed`` lists those that have data.
    """

    def __init__(
        self,
        intercepts: Floats,
        groups: Integers,
        covariates: Floats,
        informed: Integers,
        slide: Slide | None = None,
    ) -> None:
        self._slide = slide if len(informed) < len(covariates) else None
        count, terms, width = len(intercepts), len(groups), covariates.shape[1]
        self._covariates, self._informed, self._x = covariates, informed, covariates[informed]
        self._pairs = (self._x[:, :, None] * self._x[:, None, :]).reshape(len(informed), -1)
        self._members = (groups[:, None] == np.unique(groups)).astype(float)
        self.theta = np.zeros((count, len(informed), terms))
        self._b = np.zeros((count, width, terms))
        self.theta[..., 0] = self._b[:, :1, 0] = intercepts[:, None]

        is_slope = np.minimum(np.unique(groups), 1)
        self._typical = np.log([_MAIN_EFFECTS] + [_TRENDS] * (width - 1))[:, is_slope]
        self._typical_between = np.log(_BETWEEN_SURVEYS)[is_slope]
        self._log_sd = np.tile(self._typical, (count, 1, 1))
        self._between = LogSd.at(np.tile(self._typical_between, (count, 1)))
        self.effective_terms = np.zeros(count)

        # What `factor` last saw: the prior precisions, roots of the posterior covariances of b
        # given B and of B, and the posterior variances of b.
        self._precision, self._b_precision = np.ones((count, 1, terms)), np.ones(self._b.shape)
        self._root = np.zeros((*self.theta.shape, terms))
        self._b_root = np.zeros((count, width * terms, width * terms))
        self._variance = np.zeros(self.theta.shape)

    def factor(self, chosen: Booleans, hessians: Floats) -> None:
        """Take new Hessians for some of the regressions, with the latest variances."""
        count, surveys, terms, _ = hessians.shape
        width = self._x.shape[1]
        precision = (np.exp(-2 * self._between.mean()[chosen]) @ self._members.T)[:, None]
        b_precision = np.exp(-2 * self._log_sd[chosen]) @ self._members.T
        _diagonal(hessians)[:] += _ROUNDING * _diagonal(hessians) + precision
        root = _inverse_root(hessians)
        # How far each survey's data, and not B, fix its coefficients.
        own = root.mT @ root
        variance = _diagonal(own).copy()
        own *= -precision[..., None, :]
        _diagonal(own)[:] += 1

        blocks = (self._pairs.T @ own.reshape(count, surveys, -1)).reshape(
            count, width, width, terms, terms
        )
        blocks *= precision[:, None, :, :, None]
        information = blocks.swapaxes(2, 3).reshape(count, width * terms, -1)
        _diagonal(information)[:] += b_precision.reshape(count, -1)
        b_root = _inverse_root(information)
        blocks = (b_root.mT @ b_root).reshape(count, width, terms, width, terms).swapaxes(2, 3)
        fitted = (self._pairs @ blocks.reshape(count, width * width, -1)).reshape(own.shape)
        variance += np.vecdot(own @ fitted, own)

        self._precision[chosen], self._b_precision[chosen] = precision, b_precision
        self._root[chosen], self._b_root[chosen], self._variance[chosen] = root, b_root, variance
        b_variance = (b_root**2).sum(axis=1).reshape(b_precision.shape)
        learnt = np.concatenate([1 - variance * precision, 1 - b_variance * b_precision], axis=1)
        self.effective_terms[chosen] = learnt.sum(axis=(1, 2))

    def step(self, gradient: Floats) -> Step:
        """Find the way to the mode that each chain's gradient implies."""
        count, chains = len(gradient), gradient.shape[-1]
        pull = (self._precision * (self.theta - self._x @ self._b))[..., None]
        local = self._root @ (gradient - pull)
        pull = pull + self._precision[..., None] * (self._root.mT @ local)
        pull = (self._x.T @ pull.reshape(count, len(self._x), -1)).reshape(count, -1, chains)
        return Step(
            local, self._b_root @ (pull - (self._b_precision * self._b).reshape(count, -1, 1))
        )

    def _after(self, step: Step) -> tuple[Floats, Floats]:
        """Give theta and B, with a last axis for the chains, after a step."""
        change = (self._b_root.mT @ step.common).reshape(*self._b.shape, -1)
        pull = self._precision[..., None] * _combine(self._x, change)
        local = step.local + self._root @ pull
        return self.theta[..., None] + self._root.mT @ local, self._b[..., None] + change

    def reach(self, step: Step) -> Floats:
        """Find the largest change that each chain's step makes to a coefficient."""
        return abs(self._after(step)[0] - self.theta[..., None]).max(axis=(1, 2))

    def move(self, chosen: Booleans, step: Step) -> None:
        """Move some modes by one step."""
        self.theta[chosen], self._b[chosen] = (x[chosen, ..., 0] for x in self._after(step))

    def learn_variances(self, chosen: Booleans, log_unit: float) -> None:
        """Learn them for the next Hessians, with the priors between surveys in a given unit."""
        departures, b = self.theta - self._x @ self._b, self._b[chosen]
        precision, pull = without_prior(departures, self._variance, self._precision)
        typical = self._typical_between + log_unit
        if self._slide:
            self._slide.learn(precision[..., 0], pull[..., 0], typical[0])
        last = self._between.mean()[chosen]
        between = learn(precision[chosen], pull[chosen], self._members, last, typical)
        # Correlated predictors would each claim the same variation, so go only part of the way.
        self._between.centre[chosen] = last - (1 - _RELAXATION) * (between.mean() - last)
        self._between.weights[chosen] = between.weights

        variance = (self._b_root[chosen] ** 2).sum(axis=1).reshape(b.shape)
        precision, pull = (
            x[:, :, None] for x in without_prior(b, variance, self._b_precision[chosen])
        )
        learnt = learn(precision, pull, self._members, self._log_sd[chosen], self._typical)
        self._log_sd[chosen] = learnt.mean()

    def draw(self, step: Step, blend: Blend, rng: np.random.Generator) -> Floats:
        """Draw the coefficients of every survey, about the end of each chain's step."""
        noisy = Step(*(part + rng.standard_normal(part.shape) for part in step))
        theta, b = self._after(noisy)
        if len(self._informed) == len(self._covariates):
            return theta
        everywhere = _combine(self._covariates, b)
        departures = self.theta - self._x @ self._b
        new = blend.of(departures, self._informed, self._between, self._members, rng)
        if self._slide:
            self._slide.impose(new[:, :, 0], blend, self._informed, rng)
        everywhere[:, blend.surveys] += new
        everywhere[:, self._informed] = theta
        return everywhere


def _combine(covariates: Floats, b: Floats) -> Floats:
    return (covariates @ b.reshape(*b.shape[:2], -1)).reshape(len(b), -1, *b.shape[2:])


def _diagonal(matrices: Floats) -> Floats:
    return np.einsum("...ii->...i", matrices)


def _inverse_root(matrices: Floats) -> Floats:
    """Give triangular R with ``R' R`` the inverse of each matrix."""
    roots = np.linalg.cholesky(matrices)
    for root in roots.reshape(-1, *roots.shape[-2:]):
        root[:] = lapack.dtrtri(root.T, overwrite_c=True)[0].T
    return roots
