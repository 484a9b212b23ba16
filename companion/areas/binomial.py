"""A Metropolis-within-Gibbs sampler for the logit-normal binomial area model (10.6).

    cases ~ Binomial(trials, mu),   logit(mu) = x'beta + u + v

The effects of the domain and of the area are u = tau z and v = sigma z, for standard normal scores
z. Written so, the model is non-centred, and each unknown is a coefficient of a logistic regression
with a normal prior: a half-normal standard deviation is a normal one whose sign is ignored. So one
kind of step updates them all. It mixes well where the areas have few cases. Where they have many,
Gibbs steps that hold the log odds still do better, and each sweep interweaves the two (Yu and Meng
2011).

Arrays run over chains, then variables, and last areas, domains or coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from companion._core.arrays import Floats, Integers, expit, indicators, inverse_root, sum_by
from companion._core.chains import Draws

_COEFFICIENT_SD = 5.0
_LOGISTIC_SCALE = 0.6  # the logistic density that is closest to the standard normal


class _Grouping(NamedTuple):
    """Each area's ``group``, and the matrix that adds up each group's ``members``."""

    group: Integers
    members: sparse.sparray

    @classmethod
    def of(cls, group: Integers) -> "_Grouping":
        return cls(group, indicators(group, int(group.max()) + 1).T.tocsr())


class BinomialSampler:
    """Several chains that move together, for variables that are each modelled alone.

    ``cases`` and ``trials`` are (variables, areas), and need not be whole numbers. The first column
    of ``covariates`` is 1 and the others are standardised. The coefficients have normal priors of
    scale 5, and the effects' standard deviations half-normal ones of scale 1.
    """

    def __init__(
        self,
        cases: Floats,
        trials: Floats,
        covariates: Floats,
        domain: Integers | None,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.cases, self.trials, self.rng = cases, trials, rng
        self.x = _COEFFICIENT_SD * covariates  # so that every prior is standard normal
        areas = np.arange(len(covariates))
        self.whole = _Grouping.of(0 * areas)
        self.levels = [_Grouping.of(group) for group in (domain, areas) if group is not None]

        coefficients, root = _logistic_regression(cases, trials, self.x)
        # Along the rows of `root` the coefficients are nearly independent in the posterior.
        self.directions = (root / np.linalg.norm(root, axis=-1, keepdims=True)).swapaxes(0, 1)
        self.coefficients = np.tile(coefficients, (chains, 1, 1))
        self.sds = rng.uniform(0.1, 1, (len(self.levels), chains, len(cases), 1))
        self.scores = [np.zeros((chains, len(cases), x.members.shape[0])) for x in self.levels]
        self.log_odds = self.coefficients @ self.x.T

    def advance(self, steps: int) -> Draws:
        """Return the area ``means`` and the effects' ``sds``, (levels, variables) for each step."""
        means, sds = [], []
        for _ in range(steps):
            self._draw_non_centred()
            self._draw_centred()
            means.append(expit(self.log_odds))
            sds.append(np.abs(self.sds[..., 0]).swapaxes(0, 1))
        return {"means": np.stack(means, axis=1), "sds": np.stack(sds, axis=1)}

    def _draw_non_centred(self) -> None:
        """Update each unknown with the others held still, so that the log odds move with it."""
        for level, sd, scores in zip(self.levels, self.sds, self.scores, strict=True):
            scores += self._metropolis_step(scores, sd, level)
            sd += self._metropolis_step(sd, scores[..., level.group], self.whole)
        for direction in self.directions:
            position = (self.coefficients * direction).sum(axis=-1, keepdims=True)
            step = self._metropolis_step(position, direction @ self.x.T, self.whole)
            self.coefficients += step * direction

    def _metropolis_step(self, values: Floats, slopes: Floats, grouping: _Grouping) -> Floats:
        """Move one unknown for each group of areas, and return how far each went.

        A unit of the unknown adds ``slopes`` to its areas' log odds. The proposal is centred one
        Newton step away (Gamerman 1997), and has logistic tails so that no chain sticks in a tail.
        """
        density, centre, scale = self._newton(values, self.log_odds, slopes, grouping)
        forward = self.rng.logistic(size=values.shape)
        step = centre + scale * forward - values
        log_odds = self.log_odds + slopes * step[..., grouping.group]
        new_density, new_centre, new_scale = self._newton(values + step, log_odds, slopes, grouping)
        backward = (values - new_centre) / new_scale
        log_ratio = new_density - density + np.log(scale / new_scale)
        log_ratio += _log_logistic(backward) - _log_logistic(forward)
        accepted = log_ratio > -self.rng.standard_exponential(values.shape)
        np.copyto(self.log_odds, log_odds, where=accepted[..., grouping.group])
        return step * accepted

    def _newton(
        self, values: Floats, log_odds: Floats, slopes: Floats, grouping: _Grouping
    ) -> tuple[Floats, Floats, Floats]:
        """Give the log posterior density, and the centre and scale of a proposal made from here."""
        log_odds = log_odds.clip(-500)  # or a wild proposal's probability would underflow
        rate = expit(log_odds)
        terms = [
            self.trials * np.log(rate) + (self.cases - self.trials) * log_odds,
            slopes * (self.cases - self.trials * rate),
            slopes**2 * self.trials * rate * (1 - rate),
        ]
        log_likelihood, score, information = sum_by(grouping.members, np.array(terms))
        sd = 1 / np.sqrt(information + 1)
        # Far from the mode a whole step overshoots, so it stops at three standard deviations.
        centre = values + sd * (sd * (score - values)).clip(-3, 3)
        return log_likelihood - values**2 / 2, centre, _LOGISTIC_SCALE * sd

    def _draw_centred(self) -> None:
        """Divide the same log odds anew between the regression and the effects, and rescale those.

        Given its K effects e, a variance is proposed as sum(e^2) / chi-square(K). That is its
        posterior under a flat prior on the log, and the acceptance ratio puts in the true prior.
        """
        for sd, scores, effects in zip(self.sds, self.scores, self._divide(), strict=True):
            squares = (effects**2).sum(axis=-1, keepdims=True)
            proposed = np.sqrt(squares / self.rng.chisquare(effects.shape[-1], sd.shape))
            log_ratio = np.log(proposed / np.abs(sd)) - (proposed**2 - sd**2) / 2
            np.copyto(sd, proposed, where=log_ratio > -self.rng.standard_exponential(sd.shape))
            scores[:] = effects / sd

    def _divide(self) -> list[Floats]:
        """Draw the coefficients and then the effects, given the log odds and standard deviations.

        The domains' effects are integrated out of the first draw. A domain's m areas then have a
        mean of variance tau^2 + sigma^2 / m, and deviations from it of variance sigma^2.
        """
        upper, area_variance = self.levels[0], self.sds[-1] ** 2
        count = np.bincount(upper.group)
        x_mean, mean = (sum_by(upper.members, x) / count for x in (self.x.T, self.log_odds))
        x_within = self.x.T - x_mean[:, upper.group]
        domain_variance = self.sds[0] ** 2 * (len(self.levels) > 1)
        precision = 1 / (domain_variance + area_variance / count)

        information = (x_mean * precision[..., None, :]) @ x_mean.T + np.eye(len(x_mean))
        information += x_within @ x_within.T / area_variance[..., None]
        target = (precision * mean) @ x_mean.T + self.log_odds @ x_within.T / area_variance
        root = inverse_root(information)
        whitened = (root @ target[..., None])[..., 0] + self.rng.standard_normal(target.shape)
        self.coefficients = (root.mT @ whitened[..., None])[..., 0]

        residual = self.log_odds - self.coefficients @ self.x.T
        if len(self.levels) == 1:
            return [residual]
        shrinkage = domain_variance * precision
        shared = shrinkage * (mean - self.coefficients @ x_mean)
        shared += np.sqrt(shrinkage * area_variance / count) * self.rng.standard_normal(mean.shape)
        return [shared, residual - shared[..., upper.group]]


def _logistic_regression(cases: Floats, trials: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Find the posterior mode with no effects, and a root R'R of the coefficients' covariance."""
    coefficients = np.zeros((len(cases), x.shape[1]))
    for _ in range(20):  # Newton's method; the result only starts the chains and aims their steps
        rate = expit(coefficients @ x.T)
        weights = trials * rate * (1 - rate)
        root = inverse_root((x.T * weights[:, None]) @ x + np.eye(x.shape[1]))
        score = (cases - trials * rate) @ x - coefficients
        coefficients += (root.mT @ root @ score[..., None])[..., 0]
    return coefficients, root


def _log_logistic(z: Floats) -> Floats:
    """Give the log of the standard logistic density."""
    return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))
