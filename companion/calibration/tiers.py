"""Tam's tiers, calibrated Bayes interval and diagnostics (chapter 12)."""

from dataclasses import replace

import numpy as np

from companion._core import intervals
from companion._core.arrays import ROUNDING, Booleans, Floats, indicators
from companion.calibration.cells import Propagated
from companion.calibration.domains import Domains
from companion.calibration.estimator import CalibratedEstimator, dots
from companion.calibration.reweighting import ordered_inverse
from companion.designs.cells import Cells
from companion.designs.variance import squared


def tier(domains: Domains, exact: Booleans, outcomes: list[Floats]) -> np.ndarray:
    """A cell is in Tier 2 if it adds up modelled variables, but over only some of a domain."""
    modelled = outcomes and np.ptp(outcomes[0]) > 0 and domains.fit(np.transpose(outcomes))[1].all()
    return np.where(exact, "1-E", "2" if modelled else "3-NCV")


def most_correlated(domains: Domains, outcome: Floats) -> int:
    """Choose the linking variable. A constant outcome takes the one that varies least."""
    variables, weights = domains.terms[:, 1:], domains.weights
    if np.ptp(outcome) > 0:
        variables = variables - weights @ variables / weights.sum()
    lengths = np.sqrt(weights @ variables**2)
    return int(np.argmax(abs((weights * outcome) @ variables) / np.where(lengths, lengths, np.inf)))


def cbi(
    estimator: CalibratedEstimator, domains: Domains, found: Propagated, outcome: Floats
) -> tuple[str, Floats]:
    """Treat the cell as a share of, or a ratio to, the linking variable in each domain: (12.3).

    Give its name, and rows for the shares' variance, the totals' and a cross term of zero. As in
    the paper, the domains count as independent.
    """
    y, weights, factor = estimator.constraints.reweighting.y, estimator.weights, domains.factor
    count = len(factor.levels)
    from_end = most_correlated(domains, outcome) + 1 - domains.terms.shape[1]
    rows = from_end * count + np.arange(count) + y.shape[1]
    totals = weights @ y[:, rows]
    parts = indicators(factor.codes, count, weights).T @ found.influence
    shares = np.zeros(found.slopes.shape)
    shares[rows] = parts.toarray() / np.where(totals == 0, np.inf, totals)[:, None]
    # A total that no weights can meet still enters the cells that are made of it.
    shares[rows] += found.slopes[rows] * (totals == 0)[:, None]
    link = estimator.constraints.margins[from_end]
    sampling = estimator.residuals(found.influence, shares, dots).variance
    model = link.draws.var(axis=0, ddof=1) @ shares[rows] ** 2
    return link.name, np.array([sampling, model, np.zeros_like(model)])


def with_symmetric_limits(cells: Cells, level: float) -> Cells:
    """Go the normal multiplier either side, as the paper does, even past what a cell can be."""
    low, high = intervals.symmetric(cells.estimate, cells.error, level=level)
    endless = np.full(len(low), np.inf)
    cells = replace(cells, least=-endless, most=endless)
    return replace(cells, low=low, high=high, df=endless, inflation=np.ones_like(low))


def diagnostics(estimator: CalibratedEstimator, found: Propagated) -> dict[str, Floats]:
    """Measure the slopes against the cell's own size and against the targets' shift: (12.4).

    Lengths are in the metric of G, so units do not matter. Fixed totals never move from draw to
    draw, so whatever they explain is taken out first.
    """
    reweighting, slopes = estimator.constraints.reweighting, found.slopes
    gram, fixed = reweighting.gram, estimator.constraints.sources != "modelled"
    inverse = ordered_inverse(gram[fixed][:, fixed].toarray())
    moments, shift = gram @ slopes, (estimator.weights - reweighting.start) @ reweighting.y
    settled = dots(inverse @ moments[fixed], moments[fixed])
    # The mean of one person has an influence of rounding error alone, which has no direction.
    least = (ROUNDING * np.nan_to_num(found.estimate)) ** 2 / abs(reweighting.start).sum()
    length, size = (
        np.sqrt(np.where(x - settled > ROUNDING * x + least, x - settled, 0))
        for x in (dots(slopes, moments), abs(reweighting.start) @ squared(found.influence))
    )
    shift = shift - gram[:, fixed] @ (inverse @ shift[fixed])
    both = length * np.sqrt(np.maximum(shift @ reweighting.inverse @ shift, 0))
    return {
        "a_norm": np.minimum(length / np.where(size > 0, size, np.nan), 1),
        "cos_theta": np.clip(shift @ slopes / np.where(both > 0, both, np.nan), -1, 1),
    }
