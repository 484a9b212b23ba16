"""Learn the standard deviation of a set of effects, on a grid, with the effects integrated out."""

from typing import NamedTuple

import numpy as np

from companion._core.arrays import Floats, batches

LONGEST_STEP = 1.5  # in log odds, over which a quadratic stands in for the log likelihood
# The grid is finest at the last estimate, and reaches a factor of 37 either way.
_EVEN = np.linspace(-2.5, 2.5, 21)
_OFFSETS, _WIDTHS = 0.6 * np.sinh(_EVEN), np.cosh(_EVEN)


class LogSd(NamedTuple):
    """The posterior of some log standard deviations. The last axis of ``weights`` is the grid."""

    centre: Floats
    weights: Floats

    @classmethod
    def at(cls, centre: Floats) -> "LogSd":
        return cls(centre, np.tile(_OFFSETS == 0, (*centre.shape, 1)).astype(float))

    def mean(self) -> Floats:
        return self.centre + self.weights @ _OFFSETS

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] = ()) -> Floats:
        chance = rng.random((*size, *self.centre.shape, 1))
        return self.centre + _OFFSETS[(self.weights.cumsum(axis=-1)[..., :-1] < chance).sum(-1)]


def trusted(curvature: Floats, slope: Floats) -> Floats:
    """Bend a log likelihood enough that it peaks within a step.

    An answer that was thought impossible gives a slope and no curvature, which would promise a
    gain without end from a larger variance.
    """
    return np.maximum(curvature, np.abs(slope) / LONGEST_STEP)


def without_prior(mean: Floats, variance: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Take each effect's own prior back out of its posterior, to leave what the data say."""
    return trusted(1 / variance - precision, mean * precision), mean / variance


def learn(
    precision: Floats, pull: Floats, members: Floats, centre: Floats, typical: Floats | float
) -> LogSd:
    """Find the posterior of each group's log sd, whose prior is normal about ``typical``, sd 1.

    An effect e has the log likelihood ``pull * e - precision * e**2 / 2``. Those two arrays have
    the shape (..., repeats, terms), and ``members`` marks each term's group.
    """
    grid = np.add.outer(_OFFSETS, centre)
    prior_precisions = (np.exp(-2 * grid) @ members.T)[..., None, :]
    fits = []
    for points in batches(len(grid), pull.size):
        total = precision + prior_precisions[points]
        fits.append((pull**2 / total + np.log(prior_precisions[points] / total)).sum(axis=-2))
    log_weights = np.moveaxis(np.concatenate(fits) @ members - (grid - typical) ** 2, 0, -1) / 2
    weights = _WIDTHS * np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return LogSd(centre, weights / weights.sum(axis=-1, keepdims=True))
