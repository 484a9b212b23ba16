"""Give any statistic its variance and its degrees of freedom under the design."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from companion._core.arrays import ROUNDING, Booleans, Floats, Integers
from companion._core.columns import Columns
from companion.designs.cells import Cells, caution
from companion.designs.grids import Factor, Totals
from companion.designs.replicates import Replicates
from companion.designs.variance import (
    Matrix,
    Plan,
    Sparse,
    Sums,
    scale_columns,
    scale_rows,
    squared,
)


@dataclass(frozen=True)
class Linearised:
    """Estimates of several cells, on which the delta method is arithmetic.

    To first order a cell is the weighted total of its column of ``influence``. ``replicates`` holds
    each replicate's estimates, if there are any. ``exact`` cells are made only of given totals.
    """

    estimate: Floats
    influence: Matrix
    replicates: Floats
    exact: Booleans

    def __truediv__(self, base: Self) -> Self:
        """The influence on a ratio R = Y / X is (y - R x) / X."""
        defined = base.estimate != 0
        inverse = np.divide(1, base.estimate, out=np.zeros(len(defined)), where=defined)
        ratio = np.divide(self.estimate, base.estimate, out=np.zeros(len(defined)), where=defined)
        return replace(
            self,
            estimate=np.where(defined, ratio, np.nan),
            influence=scale_columns(self.influence - scale_columns(base.influence, ratio), inverse),
            # A replicate that drops the whole cell says nothing about its ratio.
            replicates=self.replicates / np.where(base.replicates != 0, base.replicates, np.nan),
            # That everyone sampled said yes is never a matter of design.
            exact=self.exact & base.exact & defined & (self.estimate != base.estimate),
        )

    def __sub__(self, other: Self) -> Self:
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            influence=self.influence - other.influence,
            replicates=self.replicates - other.replicates,
            exact=self.exact & other.exact,
        )


class Measured(NamedTuple):
    """What a statistic gives: its cells, which lack only a variance, and the people in each."""

    linearised: Linearised
    cells: Cells
    members: Sparse


class Question(NamedTuple):
    """A way to ``measure`` some cells under any weights, the variables that they total, and the
    interval that is wanted."""

    measure: Callable[["Estimator"], Measured]
    outcomes: list[Floats]
    interval: str
    level: float


@dataclass(frozen=True, eq=False)
class Estimator:
    """A design as arrays. Its variances come from the ``replicates``, or else from the ``plan``.

    No estimate has more than ``df`` degrees of freedom.
    """

    plan: Plan
    weights: Floats
    replicates: Replicates | None
    df: float

    @property
    def width(self) -> int:
        """How many numbers a cell takes, besides those of its people."""
        return len(self.replicates.scales) if self.replicates else 0

    @property
    def labels(self) -> Mapping[str, pd.Categorical]:
        """The columns that have labels beyond the sample's."""
        return {}

    @cached_property
    def counted(self) -> list[tuple[Integers, Floats]]:
        """Groupings whose populations are fixed, with each person's part of their group's."""
        plan = self.plan
        if self.replicates or len(plan.cluster_strata) < len(plan.clusters):
            return []
        fixed = not plan.sums(np.ones((len(self.weights), 1)), self.weights).variance().any()
        return [(plan.strata, self.weights)] if fixed else []

    def factor(self, columns: Columns, name: str, blanks: bool = True) -> Factor:
        """Sort the people by a column, with a level for any ``blanks``."""
        return Factor.from_labels(name, columns.labels(name), blanks and columns.has_blanks(name))

    def total(self, totals: Totals) -> Linearised:
        fixed = totals.made_of(self.plan.strata, None, self.weights)
        return replace(self.weighted(totals.matrix), exact=fixed)

    def weighted(self, values: Sparse) -> Linearised:
        """Estimate the total of each column."""
        return self.statistic(self.weights @ values, values, self.replicate(values))

    def statistic(
        self, estimate: Floats, influence: Matrix, replicates: Floats, among: Totals | None = None
    ) -> Linearised:
        """Hold a statistic that was worked out from the weights, ``among`` some cells' people."""
        return Linearised(estimate, influence, replicates, np.zeros(len(estimate), bool))

    def replicate(self, values: Matrix) -> Floats:
        """Give a row of totals for each replicate."""
        return self.replicates.totals(values) if self.replicates else np.zeros((0, values.shape[1]))

    def sums(self, found: Linearised) -> Sums:
        if self.replicates:
            return self.replicates.sums(found.replicates, found.estimate)
        return self.plan.sums(found.influence, self.weights)

    def variance(self, found: Linearised) -> Floats:
        variance = self.sums(found).variance()
        return np.where(variance <= (ROUNDING / 100 * found.estimate) ** 2, 0, variance)

    def covariance(self, found: Linearised) -> Floats:
        sums = self.sums(found)
        return sums.covariance(sums)

    def answer(self, question: Question) -> Cells:
        if question.interval not in ("fab", "residual"):
            raise ValueError(
                f"interval={question.interval!r} needs posterior draws, in a design calibrated to "
                "modelled totals."
            )
        measured = question.measure(self)
        found, cells, _ = measured
        variance = cells.variance if cells.joint else self.variance(found)
        return self.completed(measured, variance, found.exact & (variance == 0))

    def completed(self, measured: Measured, variance: Floats, exact: Booleans) -> Cells:
        """Give cells their variances, and the size of a simple random sample of equal precision.

        A cell without variance gets Kish's size. One cluster shows no spread, though calibration
        may leave it a trace of one. So limits on under two degrees of freedom are at least those of
        Kish's size.
        """
        found, cells, members = measured
        population, sizes = self.weights @ members, abs(self.weights)
        spread = sizes @ squared(found.influence) - (sizes @ found.influence) ** 2 / sizes.sum()
        kish = population**2 / np.where(population > 0, self.weights**2 @ members, 1)
        measurable = (variance > 0) & (spread > 0)
        effective_n = np.divide(population * spread, variance, kish + 0 * spread, where=measurable)
        variance = np.where(np.isnan(cells.unit), np.nan, variance)
        unit = np.where(exact, 0, cells.unit)
        cells = replace(cells, variance=variance, unit=unit, effective_n=effective_n)
        least = caution(cells.df, 1) * effective_n / kish.clip(1)
        return replace(cells, inflation=np.fmax(cells.inflation, least))

    def degrees_of_freedom(
        self, loadings: Matrix, used_by_fit: Callable[[], Floats | float] = float
    ) -> tuple[Floats, Floats]:
        """Give the degrees of freedom of some variances, and the factor k that makes them unbiased.

        This is Bell and McCaffrey's (2002) rule. A column of ``loadings`` holds each person's
        weight in an estimate. If their outcomes were independent and alike, its variance estimate
        would have v degrees of freedom, by Satterthwaite's approximation. Residuals show only the
        part 1 / k of that variance which fitting has not used up, and so have v / k. Replicates
        repeat the fit, and need no k.
        """
        if self.replicates:
            df = self.replicates.degrees_of_freedom(loadings, self.weights)
            return np.fmin(df, self.df).clip(1), np.ones(len(df))
        mean, noise = (x.sum(axis=0) for x in self.plan.variance_moments(loadings))
        used = np.maximum(used_by_fit(), self._used_by_weights(loadings))
        with np.errstate(divide="ignore", invalid="ignore"):
            inflation = np.where(mean - used > ROUNDING * mean, mean / (mean - used), 1)
            return np.fmin(mean**2 / noise / inflation, self.df).clip(1), inflation

    def df_of_means(self, members: Sparse) -> tuple[Floats, Floats]:
        """A mean is a regression on the indicator of its cell."""
        sizes = abs(self.weights)

        def used_by_fit() -> Floats:
            population = sizes @ members
            return self.plan.sums(members, sizes**1.5).variance() / (population + (population == 0))

        return self.degrees_of_freedom(scale_rows(members, sizes), used_by_fit)

    def df_of_totals(self, members: Sparse) -> tuple[Floats, Floats]:
        """A total draws on every cluster of the strata that it touches, since zeros count too."""
        df, inflation = self.degrees_of_freedom(scale_rows(members, self.weights))
        if self.replicates:
            return df, inflation
        touched = self.plan.add_up(members)[1].astype(bool)
        mean, noise = (x[:, 0] @ touched for x in self.plan.variance_moments(self.weights[:, None]))
        with np.errstate(invalid="ignore"):
            return np.fmin(mean**2 / noise / inflation, self.df).clip(1), inflation

    def nominal_df(self, members: Sparse) -> Floats:
        """Count each cell's clusters less its strata, as R's ``degf`` does for a subset."""
        if self.replicates:
            return np.clip(np.diff(members.indptr) - 1, 1, self.df)
        clusters, strata = (np.diff(x.indptr) for x in self.plan.add_up(members))
        return np.clip(clusters - np.where(clusters > strata, strata, 1), 1, self.df)

    def bootstrap(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Draw factors on the weights that vary as samples do, for one replicate at a time."""
        if self.replicates:
            return self.replicates.bootstrap(self.weights, count, rng)
        return self.plan.bootstrap(count, rng)

    def released(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Draw sets of weights whose spread is the whole variance of any statistic."""
        return (factors * self.weights for factors in self.bootstrap(count, rng))

    def replication(self, count: int, rng: np.random.Generator) -> tuple[Floats, Iterable[Floats]]:
        """Give the scales and weights of the file's replicates, or of ``count`` released ones."""
        if self.replicates:
            return self.replicates.scales, self.replicates.weights
        return np.full(count, 1 / count), self.released(count, rng)

    def answer_by_replication(
        self, measure: Callable[["Estimator"], Cells], level: float, interval: str
    ) -> Cells:
        """Answer for a statistic that has no influence, and finds its own variance."""
        return measure(self)

    def _used_by_weights(self, loadings: Matrix) -> Floats | float:
        return 0.0
