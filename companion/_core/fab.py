"""Give a modelled estimate an interval that covers its true value, however wrong the model is.

This is the frequentist-assisted-by-Bayes (FAB) interval: Pratt's (1963) construction, which Yu and
Hoff (2018) named and Burris and Hoff (2020) applied to small areas. A value is rejected if, were it
the truth, few samples would put the model's estimate as far from it as this sample did. The model
only chooses which samples count as extreme. Their chance comes from the design, so a wrong model
costs width and not coverage. Chapter 14 derives it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from companion._core import intervals, rubin
from companion._core.arrays import Floats

FEWEST_PEOPLE = 10
"""With fewer people than this, limits that follow the direct estimate would give answers away."""


@dataclass(frozen=True)
class Evidence:
    """What a model and the design each say of some cells.

    Attributes
    ----------
    estimate, variance
        The model's.
    direct, direct_variance
        The design's.
    errors
        Two rows: the lengths of the direct interval below and above its estimate, in standard
        normal multipliers. They carry its skew and its degrees of freedom. They are blank where the
        model's own interval is to stay.
    n
        The number of people that each cell rests on.
    one_sided
        As ``errors``, for the direct interval whose limits each leave out a whole ``1 - level``.
    """

    estimate: Floats
    variance: Floats
    direct: Floats
    direct_variance: Floats
    errors: Floats
    n: Floats
    one_sided: Floats = field(default_factory=lambda: np.full((2, 1), np.nan))


def errors_of(direct: Floats, limits: Floats, level: float) -> Floats:
    """Turn two rows of limits into a standard error for each side."""
    return abs(limits - direct) / intervals.multiplier(level=level)


def p_value(evidence: Evidence, truth: Floats | float) -> Floats:
    """Give the chance of a modelled estimate as far from ``truth`` as this one, by (14.3).

    The estimate m moves by b = its variance / the direct variance for each unit that the direct
    estimate y moves. So y - 2 (m - truth) / b would have put it equally far on the other side, and
    the p-value adds the tails beyond that point and beyond y.

    It is never less than the direct estimate's own tail. That holds anyway if y is normal, and
    keeps the coverage where y is a rare count.
    """
    error, one_sided = (
        np.where(truth < evidence.direct, below, above).clip(np.finfo(float).tiny ** 0.5)
        for below, above in (evidence.errors, evidence.one_sided)
    )
    side = np.where(truth < evidence.estimate, 1, -1)
    observed = side * (evidence.direct - truth)
    mirrored = observed - 2 * abs(evidence.estimate - truth) / _weight_of_direct(evidence)
    with np.errstate(over="ignore"):
        tails = special.ndtr(-observed / error) + special.ndtr(mirrored / error)
        return np.fmax(tails, special.ndtr(-abs(observed) / one_sided))


def limits(evidence: Evidence, level: float = 0.95) -> Floats:
    """Go down and up from the model's estimate, to where the p-value falls to ``1 - level``.

    The two rows are blank for a cell that has under ten people, or no direct interval.
    """
    sides = np.array([[-1], [1]])
    reach = intervals.multiplier(level=level) * evidence.errors.max(axis=0)
    inside = np.zeros_like(evidence.errors)
    outside = inside + abs(evidence.direct - evidence.estimate) + reach
    for _ in range(40):  # bisection, to twelve digits
        distance = (inside + outside) / 2
        kept = p_value(evidence, evidence.estimate + sides * distance) > 1 - level
        inside, outside = np.where(kept, distance, inside), np.where(kept, outside, distance)
    return np.where(evidence.n >= FEWEST_PEOPLE, evidence.estimate + sides * outside, np.nan)


def pooled(sets: Sequence[Evidence], level: float = 0.95) -> Evidence:
    """Pool the evidence of several completed data sets, by Rubin's rules."""
    model = rubin.combine([x.estimate for x in sets], [x.variance for x in sets], np.inf)
    estimates = [x.direct for x in sets]
    direct = rubin.combine(estimates, [x.direct_variance for x in sets], np.inf)
    squares = [np.square(np.broadcast_arrays(x.errors, x.one_sided)) for x in sets]
    sides = rubin.combine(estimates, squares, np.inf)
    errors, one_sided = np.sqrt(sides.variance) * intervals.widening(sides.df, level)
    n = np.min([x.n for x in sets], axis=0)
    moments = model.estimate, model.variance, direct.estimate, direct.variance
    return Evidence(*moments, errors, n, one_sided)


def _weight_of_direct(evidence: Evidence) -> Floats:
    """Find b. It is 1 unless the model gains on the design, and 1 gives the direct width."""
    gains = (evidence.variance > 0) & (evidence.variance < evidence.direct_variance)
    return np.divide(evidence.variance, evidence.direct_variance, np.ones(gains.shape), where=gains)
