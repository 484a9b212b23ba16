"""The cells of a table: their estimates, the interval that suits each, and how far to trust it.

A small cell needs more caution than a large one. That caution fades as cases are added, so that no
interval jumps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import special

from companion._core import intervals
from companion._core.arrays import Booleans, Floats, Integers, is_singular

FEW_CASES = 30
"""A cell with fewer non-zero values than this is flagged as small."""

FEW_AMOUNTS = 100
"""The same for totals of amounts, whose long tails a small sample tends to miss."""


@dataclass(frozen=True)
class JointTests:
    """What it takes to test that all the coefficients of one of a formula's ``terms`` are zero.

    The ``covariance`` is inflated as the single tests' variances are. It was estimated with
    ``design_df`` degrees of freedom in all, and each coefficient's own variance with ``df``.
    """

    terms: tuple[int, ...]
    estimate: Floats
    covariance: Floats
    df: Floats
    design_df: float

    def p_values(self, alone: Floats) -> Floats:
        """Give each coefficient its term's p-value, by Korn and Graubard's (1990) adjusted Wald F.

        With q coefficients, the statistic is scaled by (d - q + 1) / d, where d is ``design_df``.
        Its denominator has d - q + 1 degrees of freedom. A rare level has fewer, so the verdict
        must also hold with the fewest of any coefficient, or for one of them alone after
        Bonferroni's correction.
        """
        together, terms = alone.copy(), np.array(self.terms)
        for term in np.flatnonzero(np.bincount(terms) > 1):
            rows = np.flatnonzero(terms == term)
            block, left = self.covariance[np.ix_(rows, rows)], self.design_df - len(rows) + 1
            together[rows] = np.nan
            if left >= 1 and not is_singular(block):
                test = partial(self.p_value, rows, block * self.design_df / left)
                singly = min(map(self._alone, rows[:, None]))
                cautious = min(test(self.df[rows].min()), len(rows) * singly)
                together[rows] = max(test(left), cautious)
        return together

    def p_value(self, rows: Integers, covariance: Floats, df: float) -> float:
        wald = self.estimate[rows] @ np.linalg.solve(covariance, self.estimate[rows])
        return special.fdtrc(len(rows), df, wald / len(rows))

    def _alone(self, row: Integers) -> float:
        return self.p_value(row, self.covariance[np.ix_(row, row)], self.df[row].item())


@dataclass(frozen=True)
class Cells:
    """The estimates of a table, with all that their intervals need.

    `Design.total` describes those fields that are its columns. A cell lies between ``least`` and
    ``most``. ``skew`` runs from 0 for a total whose signs cancel to 1 for one of positive amounts.
    ``low`` and ``high`` are any limits that the statistic forms for itself. A ``synthetic`` cell
    rests on no answer of its own. ``columns`` holds whatever else the table is to show.
    """

    kind: str
    estimate: Floats
    variance: Floats
    n: Floats
    cases: Floats
    blank: Floats
    effective_n: Floats
    df: Floats
    inflation: Floats
    unit: Floats
    least: Floats
    most: Floats
    skew: Floats
    low: Floats
    high: Floats
    synthetic: Booleans
    columns: dict[str, Any]
    joint: JointTests | None

    @classmethod
    def of(cls, kind: str, estimate: Floats, joint: JointTests | None = None, **given: Any) -> Self:
        """Spread single values over the cells. Only ``n``, ``df`` and ``unit`` have no default."""
        usual = dict.fromkeys(["variance", "effective_n", "low", "high"], np.nan)
        usual |= {"cases": given["n"], "blank": 0, "inflation": 1.0, "synthetic": False}
        usual |= {"least": -np.inf, "most": np.inf, "skew": 1.0}
        arrays = {name: np.full(len(estimate), x) for name, x in (usual | given).items()}
        return cls(kind, estimate, columns={}, joint=joint, **arrays)

    @property
    def error(self) -> Floats:
        return np.where(np.isnan(self.estimate), np.nan, np.sqrt(self.variance))

    @property
    def exact(self) -> Booleans:
        """Mark the cells that no further person could change."""
        return self.unit == 0

    def limits(self, level: float) -> Floats:
        """Give the lower and the upper limits as two rows."""
        estimate, own = self.estimate, np.array([self.low, self.high])
        with np.errstate(divide="ignore", invalid="ignore"):  # an empty cell has no variance
            limits = np.array(_RULES.get(self.kind, _student)(self, level))
            # Negative weights or amounts can push an estimate out of the range of its rule.
            if (strays := (estimate < 0) | (self.kind == "share") & (estimate > 1)).any():
                limits = np.where(strays, _student(self, level), limits)
        limits[:, np.isnan(self.variance) & ~np.isnan(estimate)] = np.nan
        limits = np.where(self.exact & (self.variance == 0), estimate, limits)
        limits = np.where(~np.isnan(own).all(axis=0) | (self.kind == "quantile"), own, limits)
        return self.within_range(limits)

    def p_values(self) -> Floats:
        """Test that each cell is zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t = self.estimate / np.sqrt(self.variance * self.inflation)
        return 2 * special.stdtr(self.df, -abs(t))

    def within_range(self, limits: Floats) -> Floats:
        return limits.clip(np.fmin(self.least, self.estimate), np.fmax(self.most, self.estimate))

    def status(self) -> np.ndarray:
        error, exact, total = self.error, self.exact, self.kind in ("count", "amount")
        few = _rarer_answers(self) < (FEW_AMOUNTS if self.kind == "amount" else FEW_CASES)
        nobody = ((self.n == 0) & ~exact) | (total & (self.cases == 0))
        conditions = {
            "fixed": exact & (error == 0),
            "model only": self.synthetic & ~np.isnan(self.estimate),
            "undefined": np.isnan(self.estimate) & ~nobody & (self.kind == "statistic"),
            "empty": np.isnan(self.estimate) | nobody,
            "no variation": error == 0,
            "small": ((few | (self.df < 2)) & ~exact) | np.isnan(error),
            "blanks left out": self.blank > 0,
        }
        return np.select(list(conditions.values()), list(conditions), "ok")

    def figures(self, level: float) -> dict[str, Any]:
        """Give the columns of the table."""
        (low, high), tests = self.limits(level), {}
        if self.joint:
            alone = self.p_values()
            tests = {"p_value": alone, "joint_p_value": self.joint.p_values(alone)}
        return {
            "estimate": self.estimate,
            "standard_error": self.error,
            "low": low,
            "high": high,
            "cv": self.error / np.where(self.estimate != 0, abs(self.estimate), np.nan),
            "n": self.n,
            "effective_n": self.effective_n,
            "df": self.df,
            "status": self.status(),
            **tests,
            "cases": self.cases,
            "blank": self.blank,
            "unit": self.unit,
            "inflation": self.inflation,
            "kind": self.kind,
            **self.columns,
        }


def combine(parts: Sequence[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Join the arrays of several `Cells`, or of their parts. Anything else comes from the first."""
    first = parts[0]
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(first, **{x: combine([getattr(y, x) for y in parts], join) for x in names})
    if isinstance(first, dict):
        return {key: combine([part[key] for part in parts], join) for key in first}
    return join(list(parts)) if isinstance(first, np.ndarray) else first


def caution(cases: Floats, full_until: float = 20) -> Floats:
    """Fall from 1 to 0 as the cases double."""
    return np.clip(2 - cases / full_until, 0, 1)


def _rarer_answers(cells: Cells) -> Floats:
    if cells.kind != "share":
        return cells.cases
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmin(cells.cases, np.round((1 - cells.estimate) / cells.unit))


def _widening(cells: Cells, level: float) -> Floats:
    """Allow for having fewer degrees of freedom than a simple sample of the cell's size has.

    The gamma and beta limits allow for that size themselves (Korn and Graubard 1998).
    """
    simple = intervals.multiplier(np.maximum(cells.n - 1, 1), level)
    return np.maximum(intervals.multiplier(cells.df, level) / simple, 1) ** 2


def _count(cells: Cells, level: float, doubt: Floats | float = 1) -> tuple[Floats, Floats]:
    """Fay and Feuer's gamma limits, which allow for one more person in or out of the cell.

    With equal weights and a rare event, these are the exact Poisson limits. As ``doubt`` falls,
    that person's size is judged from the cell's own cases, and not from the whole sample.
    """
    # The variance per unit of total is what one independent case adds: a cluster, perhaps.
    per_case = np.where(cells.estimate > 0, cells.variance / cells.estimate, 0)
    added = np.where(cells.variance > 0, doubt * cells.unit + (1 - doubt) * per_case, cells.unit)
    one_more = np.where(cells.exact, 0, np.maximum(added, per_case))
    # A variance below Poisson's means that the cell nearly fills something of known size. Then,
    # as in a binomial, one more person outside the cell would take something from it.
    one_fewer = np.maximum(added - per_case, 0)
    variance = cells.variance * cells.inflation * _widening(cells, level)
    return intervals.gamma(cells.estimate, variance, one_fewer, one_more, level)


def _amount(cells: Cells, level: float) -> tuple[Floats, Floats]:
    """Treat a small cell as a count of unequal cases, and a large one as normal."""
    small = caution(cells.cases, FEW_AMOUNTS) * cells.skew * ~cells.exact
    skewed = np.array(_count(cells, level, caution(cells.cases)))
    normal = np.array(_student(cells, level))
    low, high = np.where(small > 0, small * skewed + (1 - small) * normal, normal)
    return low, high


def _share(cells: Cells, level: float) -> tuple[Floats, Floats]:
    """Korn and Graubard's limits: the exact binomial ones, at the effective sample size."""
    share, variance = cells.estimate, cells.variance * cells.inflation
    spread = share * (1 - share)
    per_person = np.where((variance > 0) & (spread > 0), variance / spread, cells.unit)
    # A handful of cases cannot show that the design does better than its weights imply.
    per_person += caution(_rarer_answers(cells)) * (cells.unit - per_person).clip(0)
    low, high = intervals.clopper_pearson(share, 1 / per_person / _widening(cells, level), level)
    return np.where(np.isnan(share), 0, low), np.where(np.isnan(share), 1, high)


def _student(cells: Cells, level: float) -> tuple[Floats, Floats]:
    """Student's limits. A cell that shows no spread borrows that of its strata."""
    flat = cells.variance == 0
    variance = np.where(flat, cells.unit**2 * cells.cases, cells.variance * cells.inflation)
    doubt = caution(cells.cases) * ("difference" in cells.kind)
    # This many cases can go unseen: the upper Poisson limit for a count of none.
    unseen = np.where(flat | (cells.cases == 0), 1, doubt) * -np.log((1 - level) / 2)
    reach = np.hypot(intervals.multiplier(cells.df, level) * np.sqrt(variance), unseen * cells.unit)
    return cells.estimate - reach, cells.estimate + reach


_RULES = {"count": _count, "amount": _amount, "share": _share}
