"""A normal model of pseudo-data that stands in for the logit-normal binomial model.

It is fitted by expectation propagation: each area's pseudo-datum is adjusted until putting the
binomial likelihood in its place would change neither the mean nor the variance of the area's log
odds. The standard deviations depend on the effects through those two moments alone, so both models
put them in the same place. Matching the likelihood's slope and curvature instead leaves a bias that
more areas do not shrink, and that soon exceeds the posterior's width.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from companion._core.arrays import Floats, Integers
from companion._core.quadrature import tilted_moments
from companion.areas.density import Density
from companion.areas.single import SingleModel

_COEFFICIENT_SD = 5.0
_COARSE_LOG_SDS = np.linspace(np.log(1e-5), np.log(8), 14)
_FINE_POINTS = 48
_MOST_ROUNDS = 40
_DAMPING = 0.7  # going only part of the way stops the fit from oscillating when cases are few
_NODES = 24


class Parameters(NamedTuple):
    """Draws of what all areas share, with two log densities that are known up to a constant.

    ``log_posterior`` is the normal model's, and ``log_proposal`` that of its tabulated version.
    """

    sds: Floats
    coefficients: Floats
    log_posterior: Floats
    log_proposal: Floats


class StandIn:
    """The ``normal`` model of some counts, and the ``density`` of its log standard deviations."""

    def __init__(self, cases: Floats, trials: Floats, x: Floats, domain: Integers | None) -> None:
        self.cases, self.trials = cases, trials
        precision, linear = _first_guess(cases, trials)
        axes: list[Floats] = [_COARSE_LOG_SDS] * (1 if domain is None else 2)
        previous = np.full(len(cases), np.inf)
        for _ in range(_MOST_ROUNDS):
            pseudo_data = linear / np.where(precision > 0, precision, 1)
            self.normal = SingleModel(pseudo_data, precision, x, domain, _COEFFICIENT_SD**-2)
            self.density = Density(self._log_posterior, axes)
            axes = self.density.finer_axes(_COARSE_LOG_SDS, _FINE_POINTS // len(axes))
            sds = self.density.weights @ np.exp(self.density.points)
            (mean,), (variance,) = self.normal.marginals(sds[None])
            # The more areas there are, the narrower the posterior and the closer the fit must be.
            if ((mean - previous) ** 2 / variance).max() < 0.04 / len(cases):
                break
            previous = mean
            more_precision, more_linear = self._corrections(mean, variance)
            precision = np.where(trials > 0, precision + _DAMPING * more_precision, 0).clip(0)
            linear = linear + _DAMPING * more_linear

    def misfit(self, log_odds: Floats) -> Floats:
        """Give each area's binomial log likelihood less the normal one."""
        # This is np.logaddexp(0, log_odds), which is several times slower.
        softplus = np.maximum(np.log1p(np.exp(np.minimum(log_odds, 700))), log_odds)
        binomial = self.cases * log_odds - self.trials * softplus
        return binomial + self.normal.precision / 2 * (log_odds - self.normal.y) ** 2

    def propose(self, count: int, power: float, rng: np.random.Generator) -> Parameters:
        """Draw from the tabulated posterior raised to a power. Below 1, that widens it."""
        log_sds, log_density = self.density.draw(count, rng, power)
        scores = rng.standard_normal((count, self.normal.x.shape[1])) / np.sqrt(power)
        coefficients, log_likelihood = self.normal.coefficients(np.exp(log_sds), scores)
        log_normal = -0.5 * (scores**2).sum(axis=1)
        return Parameters(
            sds=np.exp(log_sds),
            coefficients=coefficients,
            log_posterior=log_likelihood + _log_prior(log_sds) + log_normal,
            log_proposal=log_density + log_normal,
        )

    def _corrections(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Find what the misfit adds to each area's precision, and to its precision x mean."""
        sd = np.sqrt(variance)
        shift, narrowing = tilted_moments(lambda z: self.misfit(mean + sd * z[:, None]), _NODES)
        precision = (1 / narrowing - 1) / variance
        return precision, precision * mean + shift / (narrowing * sd)

    def _log_posterior(self, log_sds: Floats) -> Floats:
        return self.normal.integrate(np.exp(log_sds)) + _log_prior(log_sds)


def _first_guess(cases: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Expand each log likelihood about the area's share, moved a little towards the overall one."""
    overall = (cases.sum() + 0.5) / (trials.sum() + 1)
    borrowed = 1 / (overall * (1 - overall))
    share = (cases + borrowed * overall) / (trials + borrowed)
    precision = trials * share * (1 - share)
    return precision, cases - trials * share + precision * special.logit(share)


def _log_prior(log_sds: Floats) -> Floats:
    return (log_sds - 0.5 * np.exp(2 * log_sds)).sum(axis=1)
