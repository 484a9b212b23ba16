"""Weight totals, and give any statistic its variance under the design."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion._core.arrays import Booleans, Floats
from companion._core.fab import Evidence
from companion.designs.grids import Factor
from companion.designs.linearised import Linearised
from companion.designs.replicates import Replicates
from companion.designs.totals import Totals
from companion.designs.variance import Plan, Sparse, Sums


class Asked(NamedTuple):
    """What some cells estimate, how many people each rests on, and which interval is wanted."""

    kind: str
    outcomes: Floats | None
    n: Floats
    interval: str
    level: float


@dataclass(frozen=True)
class Errors:
    """Each cell's variance, and whether it is free of sampling error.

    A model adds ``limits`` from its draws (NaN where the usual ones stand), the ``evidence`` for
    an interval that covers each domain, and further ``columns`` for the table.
    """

    variance: Floats
    exact: Booleans
    limits: Floats | None = None
    evidence: Evidence | None = None
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimator:
    """A design as arrays. Its variances come from the ``replicates``, or else from the ``plan``."""

    plan: Plan
    weights: Floats
    replicates: Replicates | None

    @property
    def constraints(self) -> int:
        return 0

    @property
    def labels(self) -> Mapping[str, pd.Categorical]:
        """The columns that have labels beyond the sample's."""
        return {}

    def placed(self, factor: Factor) -> Factor:
        """Say where a factor puts the domains that have no sample."""
        return factor

    def total(self, totals: Totals) -> Linearised:
        fixed = totals.made_of(self.plan.strata, None, self.weights)
        return replace(self.weighted(totals.matrix), exact=fixed)

    def weighted(self, values: Sparse) -> Linearised:
        """Estimate the total of each column."""
        return self.statistic(self.weights @ values, values, self.replicate(values))

    def statistic(self, estimate: Floats, influence: Sparse, replicates: Floats) -> Linearised:
        return Linearised.linear(estimate, influence, replicates, np.zeros((0, len(estimate))))

    def replicate(self, values: Sparse) -> Floats:
        """Give a row of totals for each replicate."""
        return self.replicates.totals(values) if self.replicates else np.zeros((0, values.shape[1]))

    def sums(self, cells: Linearised) -> Sums:
        if self.replicates:
            return self.replicates.sums(cells.replicates, cells.estimate)
        return self.plan.sums(cells.influence, self.weights)

    def variance(self, cells: Linearised) -> Floats:
        return self.sums(cells).variance()

    def covariance(self, cells: Linearised) -> Floats:
        sums = self.sums(cells)
        return sums.covariance(sums)

    def errors(self, cells: Linearised, asked: Asked) -> Errors:
        if asked.interval != "residual":
            raise ValueError(
                f"interval={asked.interval!r} needs posterior draws, in a design calibrated to "
                "modelled totals."
            )
        variance = self.variance(cells)
        variance[variance <= (1e-12 * cells.estimate) ** 2] = 0
        return Errors(variance, cells.exact & (variance == 0))

    def bootstrap(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw factors on the weights that vary as samples do, with a row for each replicate."""
        if not self.replicates:
            return self.plan.bootstrap(count, rng)
        drawn = self.replicates.bootstrap(self.weights, count, rng)
        return np.divide(drawn, self.weights, out=np.ones_like(drawn), where=self.weights != 0)

    def released(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw rows of weights whose spread is the whole variance of any statistic."""
        drawn = self.bootstrap(count, rng)
        return np.multiply(drawn, self.weights, out=drawn)

    def degrees_of_freedom(self, members: Sparse, rule: str) -> Floats:
        if not self.replicates:
            return self.plan.degrees_of_freedom(members, rule)
        people = np.inf if rule == "total" else np.maximum(np.diff(members.indptr) - 1, 1)
        return np.minimum(np.full(members.shape[1], self.replicates.df), people)
