"""Form equal-tailed intervals. Every function works on arrays and returns (low, high)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from companion._core.arrays import Floats


def from_draws(draws: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
    """Take the quantiles of draws that run along the first axis."""
    low, high = np.quantile(np.asarray(draws, float), [(1 - level) / 2, (1 + level) / 2], axis=0)
    return low, high


def multiplier(df: ArrayLike = np.inf, level: float = 0.95) -> Floats:
    """Give the number of standard errors on each side: Student's t, or normal for infinite df."""
    # The quantile is slow, and the cells of a table mostly share their degrees of freedom.
    distinct, which = np.unique(np.asarray(df, float), return_inverse=True)
    tail = (1 + level) / 2
    quantiles = np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail))
    return quantiles[which].reshape(np.shape(df))


def widening(df: ArrayLike, level: float = 0.95) -> Floats:
    """Say how many times wider Student's interval is than the normal one."""
    return multiplier(df, level) / multiplier(np.inf, level)


def symmetric(
    estimate: ArrayLike, standard_error: ArrayLike, df: ArrayLike = np.inf, level: float = 0.95
) -> tuple[Floats, Floats]:
    """Go the same number of standard errors either side of the estimate."""
    centre = np.asarray(estimate, float)
    half_width = multiplier(df, level) * np.asarray(standard_error, float)
    return centre - half_width, centre + half_width


def on_logit_scale(
    share: ArrayLike, standard_error: ArrayLike, df: ArrayLike = np.inf, level: float = 0.95
) -> tuple[Floats, Floats]:
    """Be symmetric in the log odds, so that the limits of a share stay between 0 and 1."""
    p = np.asarray(share, float)
    logit_error = np.asarray(standard_error, float) / (p * (1 - p))
    low, high = symmetric(special.logit(p), logit_error, df, level)
    return special.expit(low), special.expit(high)


def gamma(
    total: Floats, variance: Floats, one_fewer: Floats, one_more: Floats, level: float = 0.95
) -> tuple[Floats, Floats]:
    """Give Fay and Feuer's limits for a weighted count, which have width even at zero.

    Each limit is a quantile of the gamma distribution that has the count's mean and variance, once
    a case of weight ``one_fewer`` is taken away, or one of weight ``one_more`` is added. With
    ``one_fewer=0`` and equal weights, these are the exact Poisson limits.

    As a variance grows far beyond the count, all the gamma's quantiles fall to zero. So the upper
    limit is at least the normal one.
    """

    def quantile(change: Floats, probability: float) -> Floats:
        mean, spread = total + change, variance + change**2
        limit = special.gammaincinv(mean**2 / spread, probability) * spread / mean
        return np.where(mean > 0, limit, 0.0)

    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = quantile(-one_fewer, (1 - level) / 2), quantile(one_more, (1 + level) / 2)
    return low, np.maximum(high, symmetric(total, np.sqrt(variance), level=level)[1])


def clopper_pearson(
    share: ArrayLike, size: ArrayLike, level: float = 0.95
) -> tuple[Floats, Floats]:
    """Give the exact binomial limits for a share, which have width even at 0 and 1.

    With a design's effective sample size as ``size``, this is Korn and Graubard's interval.
    """
    n = np.asarray(size, float)
    yes = np.clip(np.asarray(share, float), 0, 1) * n
    no = n - yes
    low = np.where(yes == 0, 0.0, special.betaincinv(yes, no + 1, (1 - level) / 2))
    high = np.where(no == 0, 1.0, special.betaincinv(yes + 1, no, (1 + level) / 2))
    return low, high
