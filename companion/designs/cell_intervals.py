"""Give each cell of a table the interval that suits it, and say how far to trust it.

A small cell needs more caution than a large one. That caution fades as cases are added, so that no
interval jumps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from companion._core import intervals
from companion._core.arrays import Floats

FEW_CASES = 30
"""A cell with fewer non-zero values than this is flagged as small."""

FEW_AMOUNTS = 100
"""The same for totals of amounts, whose long tails a small sample tends to miss."""


@dataclass(frozen=True)
class Support:
    """How much sample each cell rests on. `Design.total` describes these as columns."""

    n: NDArray[Any]
    cases: NDArray[Any]
    blank: NDArray[Any]
    df: Floats
    unit: Floats

    def weaker(self, other: "Support") -> "Support":
        """A difference is as weak as the weaker of its two sides."""
        return Support(
            np.minimum(self.n, other.n),
            np.minimum(self.cases, other.cases),
            np.maximum(self.blank, other.blank),
            np.minimum(self.df, other.df),
            np.maximum(self.unit, other.unit),
        )


def caution(cases: Floats, full_until: float = 20) -> Floats:
    """Fall from 1 to 0 as the cases double."""
    return np.clip(2 - cases / full_until, 0, 1)


def limits_and_status(
    kind: str, estimate: Floats, error: Floats, support: Support, level: float
) -> tuple[Floats, np.ndarray]:
    with np.errstate(divide="ignore", invalid="ignore"):  # an empty cell has no variance
        limits = np.array(_RULES.get(kind, _student)(estimate, error, support, level))
        # Negative weights or amounts can push an estimate out of the range that its kind implies.
        strays = (estimate < 0) | ((kind == "share") & (estimate > 1))
        if kind in ("count", "amount", "share") and strays.any():
            limits = np.where(strays, _student(estimate, error, support, level), limits)
        status = _status(kind, estimate, error, support)
    unknown = np.isnan(error) & ~np.isnan(estimate)
    return np.where(status == "fixed", estimate, np.where(unknown, np.nan, limits)), status


def _status(kind: str, estimate: Floats, error: Floats, support: Support) -> np.ndarray:
    cases, exact, total = support.cases, support.unit == 0, kind in ("count", "amount")
    rarer = _rarer_answers(estimate, support) if kind == "share" else cases
    modelled = (exact & (error > 0) & ("difference" not in kind)) | (total & (estimate != 0))
    conditions = {
        "fixed": exact & (error == 0),
        "model only": modelled & (cases == 0),
        "empty": np.isnan(estimate) | ((support.n == 0) & ~exact) | (total & (cases == 0)),
        "no variation": error == 0,
        "small": ~exact & (rarer < (FEW_AMOUNTS if kind == "amount" else FEW_CASES))
        | np.isnan(error),
        "blanks left out": support.blank > 0,
    }
    return np.select(list(conditions.values()), list(conditions), "ok")


def _rarer_answers(share: Floats, support: Support) -> Floats:
    return np.fmin(support.cases, np.round((1 - share) / support.unit))


def _count(
    total: Floats, error: Floats, support: Support, level: float, doubt: Floats | float = 1
) -> tuple[Floats, Floats]:
    """Fay and Feuer's gamma limits, which allow for one more person in or out of the cell.

    With equal weights and a rare event, these are the exact Poisson limits. As ``doubt`` falls,
    that person's size is judged from the cell's own cases, and not from the whole sample.
    """
    variance = (error * intervals.widening(support.df, level)) ** 2
    # The variance per unit of total is what one independent case adds: a cluster, perhaps.
    per_case = np.where(total > 0, error**2 / total, 0)
    added = np.where(error > 0, doubt * support.unit + (1 - doubt) * per_case, support.unit)
    one_more = np.where(support.unit > 0, np.maximum(added, per_case), 0)
    # A variance below Poisson's means that the cell nearly fills something of known size. Then,
    # as in a binomial, one more person outside the cell would take something from it.
    one_fewer = np.maximum(added - per_case, 0)
    return intervals.gamma(total, variance, one_fewer, one_more, level)


def _amount(total: Floats, error: Floats, support: Support, level: float) -> tuple[Floats, Floats]:
    """Treat a small cell as a count of unequal cases, and a large one as normal."""
    small = caution(support.cases, FEW_AMOUNTS) * (support.unit > 0)
    skewed = np.array(_count(total, error, support, level, caution(support.cases)))
    normal = np.array(_student(total, error, support, level))
    low, high = np.where(small > 0, small * skewed + (1 - small) * normal, normal)
    return low, high


def _share(share: Floats, error: Floats, support: Support, level: float) -> tuple[Floats, Floats]:
    """Korn and Graubard's limits: the exact binomial ones, at the effective sample size."""
    spread = share * (1 - share)
    per_person = np.where((error > 0) & (spread > 0), error**2 / spread, support.unit)
    # A handful of cases cannot show that the design does better than its weights imply.
    per_person += caution(_rarer_answers(share, support)) * (support.unit - per_person).clip(0)
    simple = intervals.multiplier(np.maximum(support.n - 1, 1), level)
    size = np.minimum(simple / intervals.multiplier(support.df, level), 1) ** 2 / per_person
    low, high = intervals.clopper_pearson(share, size, level)
    return np.where(np.isnan(share), 0, low), np.where(np.isnan(share), 1, high)


def _student(
    estimate: Floats, error: Floats, support: Support, level: float, doubt: Floats | float = 0
) -> tuple[Floats, Floats]:
    """Student's limits. A cell that shows no spread borrows the whole sample's."""
    spread = np.where(error == 0, support.unit * np.sqrt(support.cases), error)
    # This many cases can go unseen: the upper Poisson limit for a count of none.
    unseen = np.where((error == 0) | (support.cases == 0), 1, doubt) * -np.log((1 - level) / 2)
    half_width = np.hypot(intervals.multiplier(support.df, level) * spread, unseen * support.unit)
    return estimate - half_width, estimate + half_width


def _difference(
    gap: Floats, error: Floats, support: Support, level: float
) -> tuple[Floats, Floats]:
    return _student(gap, error, support, level, caution(support.cases))


_RULES: dict[str, Callable[[Floats, Floats, Support, float], tuple[Floats, Floats]]] = {
    "count": _count,
    "amount": _amount,
    "share": _share,
    "difference": _difference,
    "share difference": _difference,
}
