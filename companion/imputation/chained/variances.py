"""Sets of effects that are normal about zero: learn their standard deviation, and draw them.

The log of a standard deviation has a normal prior with sd 1. Its posterior is found on a grid,
with the effects integrated out. `Effects` are those of a long list of levels, and a `Blend` gives
those of a survey that did not ask.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from companion._core.arrays import Floats, Integers, sd_log_likelihood

LONGEST_STEP = 1.5  # in log odds, over which a quadratic stands in for the log likelihood
_TYPICAL_LEVEL_SD = 0.2
_PRIOR_SURVEYS = 2
_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(12)
# The grid is finest at the last estimate, and reaches a factor of 37 either way.
_OFFSETS = 0.6 * np.sinh(np.linspace(-2.5, 2.5, 21))


class LogSd(NamedTuple):
    """The posterior of some log standard deviations. The last axis of ``weights`` is the grid."""

    centre: Floats
    weights: Floats

    def mean(self) -> Floats:
        return self.centre + self.weights @ _OFFSETS

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] = ()) -> Floats:
        chance = rng.random((*size, *self.centre.shape, 1))
        return self.centre + _OFFSETS[(self.weights.cumsum(axis=-1)[..., :-1] < chance).sum(-1)]


def learn(
    precision: Floats, score: Floats, members: Floats, centre: Floats, typical: Floats | float
) -> LogSd:
    """Find the posterior of each group's log sd, whose prior is normal about ``typical``.

    An effect e has the log likelihood ``score * e - precision * e**2 / 2``.
    The two arrays have the shape (..., repeats, terms), and ``members`` marks each term's group.
    """
    grid = np.add.outer(_OFFSETS, centre)
    sds = (np.exp(grid) @ members.T)[..., None, :]
    fits = [sd_log_likelihood(sd, precision, score).sum(axis=-2) for sd in sds]
    log_weights = np.moveaxis(np.array(fits) @ members - (grid - typical) ** 2 / 2, 0, -1)
    return LogSd(centre, special.softmax(log_weights + np.log(np.gradient(_OFFSETS)), axis=-1))


def cavity(mean: Floats, variance: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Take each effect's prior out of its posterior, to leave the data's precision and score."""
    return _trusted(1 / variance - precision, mean * precision), mean / variance


def _trusted(curvature: Floats, slope: Floats) -> Floats:
    """Bend a log likelihood enough that it peaks within a step.

    An answer that was thought impossible gives a slope and no curvature, which would promise a
    gain without end from a larger variance.
    """
    return np.maximum(curvature, np.abs(slope) / LONGEST_STEP)


class Effects:
    """The posterior of the effects of a long list of levels, by chain, outcome and level.

    A level with no case of a rare answer allows any low effect and no high one. A normal curve
    about its mode would invent cases there, and push the intercept down and the effects' variance
    up without end. So each level has the binomial likelihood with its own curvature and skew.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mode: Floats = np.zeros(shape)
        self._log_sd: Floats = np.zeros((*shape[:-1], 1))

    def update(
        self,
        score: Floats,
        curvature: Floats,
        skew: Floats,
        log_unit: float,
        rng: np.random.Generator,
    ) -> None:
        """Step to the modes, given the log likelihood's derivatives there, and draw their sd."""
        prior = np.exp(-2 * self._log_sd)
        self._precision = _trusted(curvature, score) + prior
        self._curvature = curvature
        self._share = ((1 - skew / (curvature + 1e-30)) / 2).clip(1e-12, 1 - 1e-12)
        step = (score - prior * self.mode) / self._precision
        self.mode += step.clip(-LONGEST_STEP, LONGEST_STEP)
        precision, score = (x[..., None] for x in cavity(*self.moments(), prior))
        typical = np.log(_TYPICAL_LEVEL_SD) + log_unit
        self._log_sd = learn(precision, score, np.ones((1, 1)), self._log_sd, typical).draw(rng)

    def moments(self) -> tuple[Floats, Floats]:
        """Give the means and variances, by Gauss-Hermite quadrature about the modes."""
        sd = self._precision**-0.5
        misfit = np.moveaxis(self._misfit(np.multiply.outer(_NODES, sd)), 0, -1)
        weights = special.softmax(np.log(_NODE_WEIGHTS) + misfit, axis=-1)
        shift = weights @ _NODES
        # The nodes cannot measure a density that is much narrower than the gaps between them.
        return self.mode + sd * shift, sd**2 * np.maximum(weights @ _NODES**2 - shift**2, 0.1)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Choose among eight normal draws, by importance resampling."""
        moves = rng.standard_normal((8, *self.mode.shape)) / np.sqrt(self._precision)
        chosen = (self._misfit(moves) + rng.gumbel(size=moves.shape)).argmax(axis=0)
        return self.mode + np.take_along_axis(moves, chosen[None], axis=0)[0]

    def _misfit(self, moves: Floats) -> Floats:
        """Give the binomial log likelihood less the normal one."""
        share = self._share
        loss = np.log1p(share * np.expm1(moves.clip(max=700))) - share * moves
        return self._curvature * (moves**2 / 2 - loss / (share * (1 - share)))


class Blend(NamedTuple):
    """How the ``surveys`` that did not ask depart from what their covariates predict.

    Their coefficients are a random blend of the other surveys' drawn departures, with a share from
    the prior, scaled to be Student's t. One set of ``weights`` serves all of an item's regressions,
    so the coefficients move together as they do in real surveys. Independent draws would cancel,
    and leave a mean too sure.
    """

    surveys: Integers
    weights: Floats
    chances: Floats

    @classmethod
    def draw(cls, surveys: Integers, among: int, chains: int, rng: np.random.Generator) -> "Blend":
        weights = rng.standard_normal((chains, among, len(surveys)))
        return cls(surveys, weights, rng.random((chains, len(surveys))))

    def of(self, departures: Floats, asked: Integers, rng: np.random.Generator) -> Floats:
        """Blend standardised departures, by regression, survey that ``asked``, term and chain."""
        new = departures.transpose(3, 0, 2, 1) @ self.weights[:, None, asked]
        new += _PRIOR_SURVEYS**0.5 * rng.standard_normal(new.shape)
        new /= np.sqrt(special.chdtri(len(asked) + _PRIOR_SURVEYS, self.chances))[:, None, None]
        return new.transpose(1, 3, 2, 0)
