"""Weighted quantiles, with Woodruff's interval."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from companion._core import checks, intervals
from companion._core.arrays import ROUNDING, Floats, Integers
from companion._core.columns import Columns
from companion.designs.cells import Cells, caution
from companion.designs.estimator import Estimator, Measured
from companion.designs.grids import Factor, Grid, Totals
from companion.designs.ratios import added_weight, answering, not_all_blank
from companion.designs.variance import Sparse, scale_columns, with_entries


@dataclass(frozen=True)
class Quantile:
    """The least ``y`` at or below which each cell has each of some shares of its weight."""

    people: Grid
    blanks: Floats
    y: Floats
    shares: Floats
    labelled: bool
    outcomes: list[Floats] = field(default_factory=list)

    @classmethod
    def read(
        cls, name: str, q: Any, columns: Columns, grid: Grid, estimator: Estimator
    ) -> "Quantile":
        shares = checks.as_list(q)
        if not shares or not all(checks.is_number(x) and 0 <= x <= 1 for x in shares):
            raise ValueError(f"q must lie between 0 and 1, as the median's 0.5 does, not {q!r}.")
        y = columns.numbers(checks.column(columns.frame, name, "y"))
        people, blanks = answering(grid, not_all_blank(np.isnan(y), name), estimator)
        return cls(people, blanks, np.nan_to_num(y), np.unique(shares) * 1.0, np.ndim(q) > 0)

    @cached_property
    def grid(self) -> Grid:
        label = "quantile" if self.labelled else None
        return self.people.adding(Factor(label, self.shares.tolist(), np.zeros(0, int)))

    @property
    def rows_per_cell(self) -> int:
        return len(self.shares)

    def members(self, cells: Integers) -> Sparse:
        return self._base(cells).members

    def measure(self, estimator: Estimator, cells: Integers, level: float) -> Measured:
        """Put an interval around the share of people below the quantile, and read it back off."""
        base, wanted = self._base(cells), self.shares[cells % len(self.shares)]
        members, everyone = base.members, estimator.weighted(base.members)
        curve = _Distributions(members, self.y, estimator.weights)
        estimate = curve.inverse(wanted)
        share = estimator.weighted(curve.at_or_below(estimate)) / everyone
        size = np.where(everyone.estimate > 0, everyone.estimate, np.nan)
        unit, variance = added_weight(estimator, base) / size, estimator.variance(share)
        # Where nobody sampled is above the quantile, the share's variance is the binomial one.
        varies, inner = share.estimate < 1 - ROUNDING, (wanted > 0) & (wanted < 1)
        binomial = wanted * (1 - wanted) * unit
        error = np.sqrt(np.where(varies, variance, binomial))
        # A heap of equal values takes the share well past the one wanted. Go one person past it.
        centre = np.minimum(share.estimate, wanted + curve.heaviest_at(estimate) / size)

        # The standard error is R's, and so counts degrees of freedom as R does.
        reach = intervals.multiplier(estimator.nominal_df(members), level) * error
        width = curve.inverse(centre + reach) - curve.inverse(centre - reach)
        slope = np.divide(width, 2 * reach, out=np.zeros(len(cells)), where=reach > 0)
        known = np.isfinite(slope) & (varies | (slope == 0)) & inner
        slope = np.where(known, slope, 0)
        replicates = estimate - slope * (share.replicates - share.estimate)
        influence = scale_columns(share.influence, -slope)

        df, inflation = estimator.df_of_means(members)
        cautious = np.maximum(inflation * error**2, caution(df, 1) * binomial)
        reach = intervals.multiplier(df, level) * np.sqrt(cautious)
        described = Cells.of(
            "quantile",
            estimate,
            n=np.diff(members.indptr).astype(np.int64),
            blank=self.blanks[base.cells],
            df=df,
            inflation=inflation,
            # Heaped values can leave a quantile no room to move, and that is no census.
            unit=np.where(known, np.where(slope > 0, slope, np.finfo(float).eps) * unit, np.nan),
            low=np.where(inner, np.minimum(curve.inverse(centre - reach), estimate), np.nan),
            high=np.where(inner, curve.inverse(centre + reach), np.nan),
        )
        found = estimator.statistic(estimate, influence, replicates, base)
        return Measured(found, described, members)

    def _base(self, cells: Integers) -> Totals:
        return Totals(self.people, None, cells // len(self.shares))


class _Distributions:
    """The weighted distribution function of ``y`` in each column of members, laid end to end."""

    def __init__(self, members: Sparse, y: Floats, weights: Floats) -> None:
        self.members, self.count = members, members.shape[1]
        self.cell = np.repeat(np.arange(self.count), np.diff(members.indptr))
        self.y, self.weights = y[members.indices], weights[members.indices]
        values, ranks = np.unique(y, return_inverse=True)
        places = self.cell * len(values) + ranks[members.indices]
        keys, step = np.unique(places, return_inverse=True)
        owner, self.values = keys // len(values), np.append(values[keys % len(values)], np.nan)
        sums = np.bincount(self.cell, self.weights, self.count)
        self.defined = sums > 0
        steps = np.bincount(step, self.weights, len(keys))
        steps = steps / np.where(self.defined, sums, np.inf)[owner]
        below = np.cumsum(steps) - (np.cumsum(self.defined) - 1)[owner]
        # With negative weights the function can fall, and its first crossing counts.
        self.heights = np.maximum.accumulate(2 * owner + below.clip(0, 1))

    def inverse(self, shares: Floats) -> Floats:
        """Find the least value that reaches each share, or NaN for one outside 0 to 1."""
        inside = self.defined & (shares >= 0) & (shares <= 1)
        wanted = 2 * np.arange(self.count) + np.where(inside, shares, 0) - ROUNDING
        return np.where(inside, self.values[np.searchsorted(self.heights, wanted)], np.nan)

    def at_or_below(self, values: Floats) -> Sparse:
        return with_entries(self.members, (self.y <= values[self.cell]) * 1.0)

    def heaviest_at(self, values: Floats) -> Floats:
        heaviest, tied = np.zeros(self.count), self.y == values[self.cell]
        np.maximum.at(heaviest, self.cell[tied], self.weights[tied])
        return heaviest
