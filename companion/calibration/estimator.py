"""Estimate from weights that meet known totals. A variance is that of the residuals from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from companion._core.arrays import ROUNDING, Booleans, Floats, Integers
from companion.calibration.constraints import Constraints
from companion.calibration.margins import Margin
from companion.calibration.reweighting import Adjustment
from companion.designs.estimator import Estimator, Linearised
from companion.designs.grids import Totals
from companion.designs.variance import Matrix, Sparse, Sums, products, scale_rows, squared

Pairing: TypeAlias = Callable[[Floats, Floats], Floats]


def dots(first: Floats, second: Floats) -> Floats:
    """Pair each column with its counterpart, which gives variances."""
    return np.einsum("ij,ij->j", first, second)


def every_pair(first: Floats, second: Floats) -> Floats:
    """Pair each column with all the others, which gives a covariance matrix."""
    return (first.T @ second + second.T @ first) / 2


class Residuals(NamedTuple):
    """The variance of cells' residuals, and a way to their covariance with the starting totals."""

    variance: Floats
    with_starting: Callable[[], Floats]


@dataclass(frozen=True, eq=False)
class CalibratedEstimator(Estimator):
    """The ``start`` design, with weights that meet some ``constraints``."""

    start: Estimator
    constraints: Constraints
    adjustment: Adjustment | None

    @classmethod
    def meeting(
        cls,
        start: Estimator,
        constraints: Constraints,
        adjustment: Adjustment | None,
        carried: Callable[[Floats], Floats] | None = None,
        *others: Any,
    ) -> Self:
        """Calibrate the weights, and each replicate.

        Given a sample's own totals, ``carried`` says what its weights must meet, if not the
        targets.
        """
        reweighting, sums = constraints.reweighting, constraints.sources == "sum"
        carried = carried or (lambda _: constraints.targets)
        weights = solved(constraints, carried(start.weights @ reweighting.y), adjustment)
        if replicates := start.replicates:
            pairs = zip(replicates.weights, start.replicate(reweighting.y), strict=True)
            rows = [
                reweighting.repeat(own, np.where(sums, totals, carried(totals)), adjustment)
                for own, totals in pairs
            ]
            replicates = replace(replicates, weights=np.array(rows))
        design = start.plan, weights, replicates, start.df
        return cls(*design, start, constraints, adjustment, *others)

    @property
    def width(self) -> int:
        return super().width + len(self.constraints.targets)

    @cached_property
    def counted(self) -> list[tuple[Integers, Floats]]:
        found = []
        for margin in self.constraints.margins:
            if margin.counts_people and margin.source in ("known", "design"):
                sizes = np.full(margin.totals.grid.size, np.inf)
                sizes[margin.totals.cells] = margin.draws[0]
                each = sizes / np.bincount(margin.groups, None, len(sizes)).clip(1)
                found.append((margin.groups, each[margin.groups]))
        return found

    def total(self, totals: Totals) -> Linearised:
        exact = self.known(totals, self.constraints.margins)
        return replace(self.weighted(totals.matrix), exact=exact)

    def known(self, totals: Totals, margins: list[Margin]) -> Booleans:
        """Mark the cells that add up whole cells of a margin that does not move with any draws."""
        known = np.zeros(len(totals.cells), bool)
        for margin in margins:
            if margin.source == "modelled":
                continue
            if (made := totals.made_of(margin.groups, margin.totals.values, self.weights)).any():
                outside = ~np.isin(margin.groups, margin.totals.cells)
                known |= made & (outside @ totals.members == 0)
        return known

    def variance(self, found: Linearised) -> Floats:
        slopes = self.constraints.reweighting.slopes(found.influence)
        return self.sampling_variance(found, slopes, dots)[0]

    def covariance(self, found: Linearised) -> Floats:
        slopes = self.constraints.reweighting.slopes(found.influence)
        return self.sampling_variance(found, slopes, every_pair)[0]

    def sampling_variance(self, found: Linearised, slopes: Floats, pair: Pairing) -> Residuals:
        # Only a sum of weights leaves an exact cell more than rounding error.
        certain = found.exact & (self._kept_sums.nnz == 0)
        if pair is dots and certain.all():
            return Residuals(np.zeros(len(certain)), lambda: 0 * slopes)
        if self.replicates:  # which were calibrated, and so vary as the residuals do
            sums = self.sums(found)
            variance = sums.variance() if pair is dots else sums.covariance(sums)
            residuals = Residuals(variance, lambda: self._starting.covariance(sums))
        else:
            residuals = self.residuals(found.influence, slopes, pair)
        if pair is dots:
            rounding = residuals.variance <= (10 * ROUNDING * found.estimate) ** 2
            residuals.variance[rounding | certain] = 0
        return residuals

    def residuals(self, values: Matrix, slopes: Floats, pair: Pairing) -> Residuals:
        """Describe the residuals z - a'y of any values z, from any slopes a.

        They are dense, so Var(z - a'y) is expanded as Var(z) - 2 a'Cov(y, z) + a'Var(y) a.
        """
        sums = self.uncalibrated_sums(values, self.weights)
        slopes = np.vstack([slopes, self._slopes_on_sums(values, slopes)])
        own = sums.variance() if pair is dots else sums.covariance(sums)
        explained = pair(slopes, 2 * self._met.covariance(sums) - self._met_covariance @ slopes)
        variance = own - explained
        if pair is dots:
            variance[variance <= ROUNDING / 10 * own] = 0
        return Residuals(
            variance, lambda: self._starting.covariance(sums) - self._starting_with_met @ slopes
        )

    def uncalibrated_sums(self, values: Matrix, weights: Floats) -> Sums:
        """Take the design's sums under some weights, as if those were not calibrated."""
        if not (replicates := self.start.replicates):
            return self.plan.sums(values, weights)
        start = self.start.weights
        scaled = scale_rows(values, weights / np.where(start != 0, start, np.inf))
        return replicates.sums(replicates.totals(scaled), start @ scaled)

    def bootstrap(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        return self.start.bootstrap(count, rng)

    def released(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        for factors in self.bootstrap(count, rng):
            targets = self.replicated_targets(factors, rng) + (factors - 1) @ self._kept_sums
            yield self.constraints.reweighting.repeat(factors * self.weights, targets, None)

    def replicated_targets(self, factors: Floats, rng: np.random.Generator) -> Floats:
        """Say what a bootstrap sample's weights must meet."""
        return self.constraints.targets

    def _used_by_weights(self, loadings: Matrix) -> Floats:
        return self._leverages @ squared(loadings)

    @cached_property
    def _leverages(self) -> Floats:
        """The share of each person's variance that meeting the constraints uses up.

        In all it is the trace of G^-1 Var(y). Each constraint's term of that trace is divided among
        the people as its entry on the diagonal of G is.
        """
        reweighting = self.constraints.reweighting
        used = dots(reweighting.inverse, self._starting_covariance)
        sizes = np.where(reweighting.kept, reweighting.gram.diagonal(), np.inf)
        return (squared(reweighting.x) @ (used / sizes)).clip(0)

    @cached_property
    def _starting(self) -> Sums:
        return self.uncalibrated_sums(self.constraints.reweighting.y, self.start.weights)

    @cached_property
    def _starting_covariance(self) -> Floats:
        return self._starting.covariance(self._starting)

    @cached_property
    def _starting_with_met(self) -> Floats:
        return self._starting.covariance(self._met)

    @cached_property
    def _kept_sums(self) -> Sparse:
        """What each person adds to the targets that are only sums of weights."""
        parts = [
            sparse.csc_array(x.totals.matrix.shape)
            if x.weights is None
            else scale_rows(x.totals.matrix, x.weights)
            for x in self.constraints.margins
        ]
        return sparse.hstack(parts, format="csc")

    def _slopes_on_sums(self, values: Matrix, slopes: Floats) -> Floats:
        """Say how cells grow with each sum of weights: by their slope, and their mean residual."""
        y, sums = self.constraints.reweighting.y, self.constraints.sources == "sum"
        if not sums.any():
            return slopes[sums]
        shares = scale_rows(y[:, sums], self.weights).T / self.constraints.targets[sums, None]
        return slopes[sums] + products(shares.T, values) - (shares @ y) @ slopes

    @cached_property
    def _met(self) -> Sums:
        """The constraints, whose errors calibration takes away, and the sums, which keep theirs."""
        met = scale_rows(self.constraints.reweighting.y, self.weights)
        kept = self._kept_sums[:, self.constraints.sources == "sum"]
        both = sparse.hstack([met, -kept], format="csc")
        return self.uncalibrated_sums(both, np.ones(len(self.weights)))

    @cached_property
    def _met_covariance(self) -> Floats:
        return self._met.covariance(self._met)


def solved(constraints: Constraints, targets: Floats, adjustment: Adjustment | None) -> Floats:
    if (weights := constraints.reweighting.solve(targets, adjustment)) is None:
        raise ValueError(
            "No weights within the bounds, and the method's range, meet the totals. Widen the "
            "bounds, or merge the domains or labels that have few people."
        )
    return weights
