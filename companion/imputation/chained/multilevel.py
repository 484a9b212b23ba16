"""The algebra of regressions whose coefficients all vary by survey (chapter 5).

In survey s they are theta_s = B' x_s + b_s, where x_s holds the survey's covariates. Each element
of b_s and of B is normal about zero, with a learnt variance for each family of terms. The data
enter only as each survey's gradient and Hessian at the mode, which makes this a linear mixed model.

Several regressions on the same terms run along the first axis of every array, and chains along
the last. The chains share the mode and the Hessians, and each has its own gradient.
"""

from typing import NamedTuple

import numpy as np

from companion._core.arrays import Floats, Integers, inverse_root
from companion.imputation.chained.terms import Kind
from companion.imputation.chained.variances import LONGEST_STEP, Blend, cavity, learn

# The prior medians of the standard deviations, in log odds: the intercept's, then a slope's.
_MAIN_EFFECTS = (2.5, 0.7)
_TRENDS = (0.1, 0.05)
_BETWEEN_SURVEYS = (0.15, 0.1)
_OFF_THE_LINE = 0.25  # a number's own levels are expected to matter this much less than its line


class Step(NamedTuple):
    """A Newton step for b and for B, in coordinates where the posterior is standard normal."""

    local: Floats
    common: Floats

    def squared_length(self) -> Floats:
        return (self.local**2).sum(axis=(1, 2)) + (self.common**2).sum(axis=1)


class Multilevel:
    """The posterior of the coefficients, as a normal distribution about their mode ``theta``.

    A family is the terms of one kind in one of the ``groups``, of which 0 is the intercept.
    ``covariates`` has a row for every survey, and ``asked`` lists those that have data.
    """

    def __init__(
        self,
        intercepts: Floats,
        groups: Integers,
        kinds: Integers,
        covariates: Floats,
        asked: Integers,
    ) -> None:
        count, terms, width = len(intercepts), len(groups), covariates.shape[1]
        self._covariates, self._asked, self._x = covariates, asked, covariates[asked]
        self._pairs = (self._x[:, :, None] * self._x[:, None, :]).reshape(len(asked), -1)
        self.theta: Floats = np.zeros((count, len(asked), terms))
        self._b: Floats = np.zeros((count, width, terms))
        self.theta[..., 0] = self._b[:, :1, 0] = intercepts[:, None]
        self.effective_terms = np.zeros(count)

        families = groups * len(Kind) + kinds
        found, first = np.unique(families, return_index=True)
        self._members = (families[:, None] == found).astype(float)
        is_slope = np.minimum(groups[first], 1)
        discount = np.log(_OFF_THE_LINE) * (kinds[first] == Kind.LEVEL)
        self._typical = np.log([_MAIN_EFFECTS] + [_TRENDS] * (width - 1))[:, is_slope] + discount
        self._typical_between = np.log(_BETWEEN_SURVEYS)[is_slope] + discount
        self._log_sd = np.tile(self._typical, (count, 1, 1))
        self._log_between = np.tile(self._typical_between, (count, 1))

    def factor(self, hessians: Floats) -> None:
        """Take new Hessians, with the latest variances.

        This keeps the prior precisions, roots of the posterior covariances of b given B and of B,
        and the posterior variances of both.
        """
        count, surveys, terms, _ = hessians.shape
        width = self._x.shape[1]
        self._precision = precision = (np.exp(-2 * self._log_between) @ self._members.T)[:, None]
        self._b_precision = np.exp(-2 * self._log_sd) @ self._members.T
        # Collinear terms would leave a Hessian singular to rounding.
        diagonal = 1e-10 * _diagonal(hessians) + precision
        self._root = inverse_root(hessians + diagonal[..., None] * np.eye(terms))
        given_b = self._root.mT @ self._root
        # How far each survey's data, and not B, fix its coefficients.
        own = np.eye(terms) - given_b * precision[..., None, :]

        blocks = self._pairs.T @ own.reshape(count, surveys, -1)
        blocks = blocks.reshape(count, width, width, terms, terms) * precision[:, None, :, :, None]
        information = blocks.swapaxes(2, 3).reshape(count, width * terms, -1)
        _diagonal(information)[:] += self._b_precision.reshape(count, -1)
        self._b_root = inverse_root(information)
        covariance = self._b_root.mT @ self._b_root
        blocks = covariance.reshape(count, width, terms, width, terms).swapaxes(2, 3)
        fitted = (self._pairs @ blocks.reshape(count, width * width, -1)).reshape(own.shape)

        self._variance = _diagonal(given_b) + np.vecdot(own @ fitted, own)
        self._b_variance = _diagonal(covariance).reshape(self._b.shape)
        learnt = 1 - self._variance * precision, 1 - self._b_variance * self._b_precision
        self.effective_terms = np.concatenate(learnt, axis=1).sum(axis=(1, 2))

    def step(self, gradient: Floats) -> Step:
        """Find the way to the mode that each chain's gradient implies, damped if it is long.

        Near separation the curvature is tiny, so one imputed exception to a rule would throw a
        coefficient far, and bring many more exceptions.
        """
        count, chains = len(gradient), gradient.shape[-1]
        shrinkage = (self._precision * (self.theta - self._x @ self._b))[..., None]
        local = self._root @ (gradient - shrinkage)
        score = shrinkage + self._precision[..., None] * (self._root.mT @ local)
        score = (self._x.T @ score.reshape(count, len(self._x), -1)).reshape(count, -1, chains)
        common = self._b_root @ (score - (self._b_precision * self._b).reshape(count, -1, 1))
        reach = abs(self._after(Step(local, common))[0] - self.theta[..., None]).max(axis=(1, 2))
        damping = np.hypot(1, reach / LONGEST_STEP)
        return Step(local / damping[:, None, None], common / damping[:, None])

    def _after(self, step: Step) -> tuple[Floats, Floats]:
        """Give theta and B, with a last axis for the chains, after a step."""
        change = (self._b_root.mT @ step.common).reshape(*self._b.shape, -1)
        local = step.local + self._root @ (self._precision[..., None] * _combine(self._x, change))
        return self.theta[..., None] + self._root.mT @ local, self._b[..., None] + change

    def move(self, step: Step) -> None:
        """Move the mode by the first chain's step."""
        self.theta, self._b = (x[..., 0] for x in self._after(step))

    def learn_variances(self, log_unit: float) -> None:
        """Learn them for the next Hessians, with the priors between surveys in a given unit."""
        evidence = cavity(self.theta - self._x @ self._b, self._variance, self._precision)
        typical, last = self._typical_between + log_unit, self._log_between
        between = learn(*evidence, self._members, last, typical)
        # Correlated predictors would each claim the same variation, so go only part of the way.
        self._between = between._replace(centre=last - 0.4 * (between.mean() - last))
        self._log_between = self._between.mean()

        evidence = cavity(self._b, self._b_variance, self._b_precision)
        precision, score = (x[:, :, None] for x in evidence)
        self._log_sd = learn(precision, score, self._members, self._log_sd, self._typical).mean()

    def draw(self, step: Step, blend: Blend, rng: np.random.Generator) -> Floats:
        """Draw the coefficients of every survey, about the end of each chain's step."""
        theta, b = self._after(Step(*(part + rng.standard_normal(part.shape) for part in step)))
        if len(self._asked) == len(self._covariates):
            return theta
        everywhere = _combine(self._covariates, b)
        departures = (theta - everywhere[:, self._asked]) * np.sqrt(self._precision)[..., None]
        sd = np.exp(self._between.draw(rng, theta.shape[-1:])) @ self._members.T
        new = blend.of(departures, self._asked, rng)
        everywhere[:, blend.surveys] += new * np.moveaxis(sd, 0, -1)[:, None]
        everywhere[:, self._asked] = theta
        return everywhere


def _combine(covariates: Floats, b: Floats) -> Floats:
    return (covariates @ b.reshape(*b.shape[:2], -1)).reshape(len(b), -1, *b.shape[2:])


def _diagonal(matrices: Floats) -> Floats:
    return np.einsum("...ii->...i", matrices)
