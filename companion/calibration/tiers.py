"""Tam's tiers, intervals and diagnostics, and the evidence on each domain's modelled totals."""

from typing import NamedTuple

import numpy as np

from companion._core import intervals
from companion._core.arrays import Booleans, Floats, batches, indicators
from companion._core.fab import Evidence
from companion.calibration.propagation import Propagation, dots
from companion.calibration.reweighting import ordered_inverse
from companion.designs.estimator import Asked
from companion.designs.linearised import Linearised
from companion.designs.variance import ROUNDING, squares


class Variances(NamedTuple):
    """The parts of each cell's variance."""

    sampling_variance: Floats
    model_variance: Floats
    cross_term: Floats


def tier(propagation: Propagation, exact: Booleans, outcomes: Floats | None) -> np.ndarray:
    domains = propagation.constraints.domains
    filtered = (
        outcomes is not None and np.ptp(outcomes[:, 0]) > 0 and domains.fit(outcomes)[1].all()
    )
    return np.where(exact, "1-E", "2" if filtered else "3-NCV")


def most_correlated(propagation: Propagation, outcome: Floats) -> int:
    """Choose the linking variable. A constant outcome takes the one that varies least."""
    domains = propagation.constraints.domains
    variables, weights = domains.terms[:, 1:], domains.weights
    if np.ptp(outcome) > 0:
        variables = variables - weights @ variables / weights.sum()
    lengths = np.sqrt(weights @ variables**2)
    return int(np.argmax(abs((weights * outcome) @ variables) / np.where(lengths, lengths, np.inf)))


def cbi(propagation: Propagation, cells: Linearised, link: int) -> tuple[Floats, Floats]:
    """Treat the cell as a share of, or a ratio to, the linking variable in each domain.

    Give the shares' variance and the totals'. As in the paper, the domains count as independent.
    """
    constraints, weights = propagation.constraints, propagation.weights
    factor, y = constraints.domains.factor, constraints.regression.y
    own = link * len(factor.levels) + np.arange(len(factor.levels))
    rows = constraints.modelled.start + own
    totals = weights @ y[:, rows]
    parts = indicators(factor.codes, len(own), weights).T @ cells.influence
    shares = np.zeros((y.shape[1], len(cells.estimate)))
    shares[rows] = parts.toarray() / np.where(totals == 0, np.inf, totals)[:, None]
    # A total that no weights can meet still enters the cells that are made of it.
    shares[rows] += cells.slopes[rows] * (totals == 0)[:, None]
    sampling = propagation.residuals(cells.influence, shares)[0]
    return sampling, np.diag(propagation.posterior_covariance)[own] @ shares[rows] ** 2


def over_draws(
    propagation: Propagation, cells: Linearised, chosen: Booleans, level: float
) -> Floats:
    """Take the chosen cells through every draw, a few cells at a time, and give their limits."""
    limits, shifts = np.full((2, len(chosen)), np.nan), propagation.constraints.shifts
    places = np.flatnonzero(chosen)
    for batch in batches(len(places), len(shifts)):
        limits[:, places[batch]] = intervals.from_draws(cells.moved(shifts, places[batch]), level)
    return limits


def evidence(
    propagation: Propagation, cells: Linearised, asked: Asked, parts: Variances, with_direct: Floats
) -> Evidence:
    """Set each domain's modelled total, or its rate, beside the one from its own sample alone.

    Other cells get no people, and so keep their intervals.
    """
    start, constraints = propagation.start, propagation.constraints
    factor, slopes = constraints.domains.factor, cells.slopes[constraints.modelled]
    moves = abs(slopes) * np.sqrt(np.diag(propagation.posterior_covariance))[:, None]
    benchmarked = cells.exact & (constraints.benchmarked @ moves > 1e-6 * moves.sum(axis=0))
    chosen = (cells.domain >= 0) & ~benchmarked & (factor.name is not None)
    chosen &= not propagation.independent
    home, members = cells.domain.clip(0), indicators(factor.codes, len(factor.levels)).tocsc()
    people = factor.sums(start.weights != 0)[home]
    n = people if asked.kind in ("count", "amount") else asked.n
    y, *base = np.array([[-1.0]]) if asked.outcomes is None else asked.outcomes.T
    otherwise = np.inf if y.min() >= 0 and np.all(np.equal(base, 1)) else np.nan
    whole = {"count": factor.sums(propagation.weights)[home], "share": 1}.get(asked.kind, otherwise)
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = factor.sums(start.weights**2 * start.plan.unsampled[start.plan.strata])
        effective_n = (factor.sums(start.weights) ** 2 / noise)[home] * n / people
    spread = dots(slopes, propagation.direct_covariance @ slopes + 2 * with_direct)
    return Evidence(
        direct=cells.estimate + propagation.direct_gaps @ slopes,
        direct_variance=(parts.sampling_variance + spread).clip(0),
        mean=cells.estimate,
        variance=np.sum(parts, axis=0),
        df=start.degrees_of_freedom(members, "ratio")[home],
        n=np.where(chosen, n, 0),
        effective_n=effective_n,
        whole=whole * np.ones(len(home)),
    )


def diagnostics(propagation: Propagation, cells: Linearised) -> dict[str, Floats]:
    """Measure the slopes against the cell's own size and against the targets' shift.

    Lengths are in the metric of G, so units do not matter. Fixed totals never move from draw to
    draw, so whatever they explain is taken out first.
    """
    regression, slopes = propagation.constraints.regression, cells.slopes
    gram, fixed = regression.gram, slice(propagation.constraints.modelled.start)
    inverse = ordered_inverse(gram[fixed, fixed])[0]
    moments, shift = gram @ slopes, (propagation.weights - regression.start) @ regression.y
    settled = dots(inverse @ moments[fixed], moments[fixed])
    # The mean of one person has an influence of rounding error alone, which has no direction.
    least = (ROUNDING * np.nan_to_num(cells.estimate)) ** 2 / abs(regression.start).sum()
    length, size = (
        np.sqrt(np.where(x - settled > 10 * ROUNDING * x + least, x - settled, 0))
        for x in (dots(slopes, moments), squares(cells.influence, abs(regression.start)))
    )
    shift = shift - gram[:, fixed] @ (inverse @ shift[fixed])
    both = length * np.sqrt(np.maximum(shift @ regression.inverse @ shift, 0))
    return {
        "a_norm": np.minimum(length / np.where(size > 0, size, np.nan), 1),
        "cos_theta": np.clip(shift @ slopes / np.where(both > 0, both, np.nan), -1, 1),
    }
