"""Rubin's rules, on arrays whose first axis runs over the m imputations (chapter 1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from companion._core.arrays import Floats, inverse_root, is_singular


class Combined(NamedTuple):
    """What `combine` gives. ``variance`` is the total variance, T."""

    estimate: Floats
    within: Floats
    between: Floats
    variance: Floats
    df: Floats
    missing_information: Floats


def combine(estimates: ArrayLike, variances: ArrayLike, complete_df: ArrayLike) -> Combined:
    """Average the estimates, and give them the variance T = W + (1 + 1/m) B.

    W is the mean of the variances and B is the variance of the estimates. With the share
    lambda = (1 + 1/m) B / T, Barnard and Rubin's degrees of freedom are given by
    1 / df = lambda^2 / (m - 1) + 1 / df_observed. A blank in any imputation gives a blank.
    """
    estimates = np.asarray(estimates, float)
    m = len(estimates)
    within = np.asarray(variances, float).mean(axis=0)
    between = (estimates - estimates[0]).var(axis=0, ddof=1)  # exactly 0 if they are all equal
    added = (1 + 1 / m) * between
    total = within + added
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where(total == 0, 0.0, added / total)
        # With no sampling variance to estimate, the complete-data df set no limit.
        observed_df = np.where(share == 1, np.inf, _adjusted(complete_df) * (1 - share))
        df = 1 / (share**2 / (m - 1) + 1 / observed_df)
    missing_information = share + (1 - share) * 2 / (df + 3)
    return Combined(estimates.mean(axis=0), within, between, total, df, missing_information)


def wald_test(estimates: Floats, within: Floats, complete_df: float) -> tuple[float, float, float]:
    """Test that k quantities are all zero, by Li, Raghunathan and Rubin's D1.

    D1 = q' W^-1 q / (k (1 + r)), where q is the mean of the estimates, W is the mean of their
    covariance matrices, and r = (1 + 1/m) tr(B W^-1) / k is the relative increase in variance.
    Return D1, its denominator's degrees of freedom and the p-value. All three are NaN if W is
    blank or singular, as it is for a full set of shares.
    """
    m, k = estimates.shape
    if np.isnan(estimates).any() or is_singular(within):
        return np.nan, np.nan, np.nan
    whitened = inverse_root(within) @ estimates.T
    increase = (1 + 1 / m) * whitened.var(axis=1, ddof=1).mean()
    statistic = float((whitened.mean(axis=1) ** 2).mean() / (1 + increase))
    with np.errstate(divide="ignore"):
        df = float(_wald_df(increase, k, m, _adjusted(complete_df)))
    tail = special.chdtrc(k, k * statistic) if np.isinf(df) else special.fdtrc(k, df, statistic)
    return statistic, df, float(tail)


def _adjusted(df: ArrayLike) -> Floats:
    """Give df (df + 1) / (df + 3), in a form that holds for infinite df."""
    df = np.asarray(df, float)
    return df * (1 - 2 / (df + 3))


def _wald_df(increase: np.float64, k: int, m: int, limit: Floats) -> np.float64 | Floats:
    """Give Reiter's (2007) degrees of freedom, which never pass the complete data's ``limit``."""
    t = k * (m - 1)
    if t <= 4:
        large_sample = t * (1 + 1 / k) * (1 + 1 / increase) ** 2 / 2
    else:
        large_sample = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
        a = increase * t / (t - 2)
        c1, c2 = limit - 2 * (1 + a), limit - 4 * (1 + a)
        if 0 < c2 < np.inf:  # his equations 1 and 2
            series = c1 / (1 + a) ** 2 + (8 * c1 / c2 + 4) / (1 + a) + 4 / c1
            series += 16 * c1 / c2**2 + 8 / c2
            return 4 + c2 / (1 + a**2 * series / (t - 4))
    # Where Reiter's expansion does not hold, combine the two limits as Barnard and Rubin do.
    return 1 / (1 / large_sample + (1 + increase) / limit)
