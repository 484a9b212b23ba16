"""How the sample's errors and the model's pass through a calibration, on arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from companion._core.arrays import Booleans, Floats
from companion.calibration.constraints import Constraints
from companion.calibration.reweighting import ordered_inverse, ordered_root
from companion.designs.estimator import Estimator
from companion.designs.variance import ROUNDING, Sparse, Sums, products, row_totals, scale_rows

Pairing: TypeAlias = Callable[[Floats, Floats], Floats]


def dots(first: Floats, second: Floats) -> Floats:
    """Pair each column with its counterpart, which gives variances."""
    return np.einsum("ij,ij->j", first, second)


def every_pair(first: Floats, second: Floats) -> Floats:
    """Pair each column with all the others, which gives a covariance matrix."""
    return (first.T @ second + second.T @ first) / 2


def changes(factors: Floats, weighted: Sparse) -> Floats:
    """Say how each row of factors on the weights changes some weighted totals."""
    return row_totals(factors, weighted) - weighted.sum(axis=0)


@dataclass(frozen=True)
class Propagation:
    """The covariances behind a calibration of the ``start`` design to the final ``weights``.

    The model saw direct estimates Y of its totals, which already met the ``given`` constraints.
    Their design covariance is S, and that of the draws is V.
    """

    start: Estimator
    constraints: Constraints
    weights: Floats
    given: Booleans
    independent: bool

    @cached_property
    def factors(self) -> Floats:
        start = self.start.weights
        return np.divide(self.weights, start, out=np.ones_like(start), where=start != 0)

    def sums(self, values: Sparse, factors: Floats | None = None) -> Sums:
        """Take sums under the final weights, or other factors, as if nothing were calibrated."""
        scaled = scale_rows(values, self.factors if factors is None else factors)
        if not (replicates := self.start.replicates):
            return self.start.plan.sums(scaled, self.start.weights)
        return replicates.sums(replicates.totals(scaled), self.start.weights @ scaled)

    def residuals(
        self, values: Sparse, slopes: Floats, pair: Pairing = dots
    ) -> tuple[Floats, Callable[[], Floats]]:
        """Give Var(E), and a way to Cov(Y, E), by expansion: the residuals themselves are dense."""
        sums, slopes = self.sums(values), np.vstack([slopes, self._with_sums(values, slopes)])
        own = sums.variance() if pair is dots else sums.covariance(sums)
        with_totals = self._met.covariance(sums)
        variance = own - pair(slopes, 2 * with_totals - self._met_covariance @ slopes)
        return (
            np.where(variance > ROUNDING * own, variance, 0) if pair is dots else variance,
            lambda: self.with_direct(sums) - self._met_with_direct @ slopes,
        )

    def with_direct(self, sums: Sums) -> Floats:
        return self.to_direct.T @ self._starting.covariance(sums)

    @cached_property
    def to_direct(self) -> Floats:
        """Turn the constraints' direct estimates into Y."""
        gram, modelled = self.constraints.regression.gram, self.constraints.modelled
        combined = np.eye(len(gram))[:, modelled]
        inverse = ordered_inverse(gram[np.ix_(self.given, self.given)])[0]
        combined[self.given] = -inverse @ gram[self.given, modelled]
        return combined

    @cached_property
    def direct_gaps(self) -> Floats:
        """Y, less the mean of the draws."""
        gaps = self.start.weights @ self.constraints.regression.y - self.constraints.targets
        return gaps @ self.to_direct

    @cached_property
    def direct_covariance(self) -> Floats:
        return self.with_direct(self._starting) @ self.to_direct

    @cached_property
    def posterior_covariance(self) -> Floats:
        shifts = self.constraints.shifts
        return shifts.T @ shifts / max(len(shifts) - 1, 1)

    @cached_property
    def pull(self) -> Floats:
        """How the posterior mean moves with Y: by V S^-1, but never further than Y itself.

        With few clusters S has directions that seem almost free of error, and is no guide in them.
        """
        s, v = self.direct_covariance, self.posterior_covariance
        pull = np.zeros_like(v)
        sampled = np.diag(s) > ROUNDING * np.diag(v)
        kept = np.diag(ordered_root((s + v) * np.outer(sampled, sampled))) > 0
        if kept.any() and not self.independent:
            block = np.ix_(kept, kept)
            shares, directions = linalg.eigh(v[block], (s + v)[block])
            pull[:, kept] = (
                v[:, kept] @ (directions / np.maximum(shares, 1 - shares)) @ directions.T
            )
        return pull

    def replicated_shifts(self, factors: Floats, rng: np.random.Generator) -> Floats:
        """Draw the posterior mean that each bootstrap sample might have given, less this one."""
        s, v, y = self.direct_covariance, self.posterior_covariance, self.constraints.regression.y
        errors = changes(factors, scale_rows(y, self.start.weights)) @ self.to_direct
        root = ordered_root(v - self.pull @ s @ self.pull.T, 100 * np.diag(v))
        return errors @ self.pull.T + rng.standard_normal(errors.shape) @ root.T

    @cached_property
    def kept_sums(self) -> Sparse:
        """What each person adds to the targets that are only sums of weights."""
        parts = [
            sparse.csc_array(x.totals.matrix.shape)
            if x.weights is None
            else scale_rows(x.totals.matrix, x.weights)
            for x in self.constraints.margins
        ]
        return sparse.hstack(parts, format="csc")

    def _with_sums(self, values: Sparse, slopes: Floats) -> Floats:
        """Say how cells grow with each sum of weights: by their slope, and their mean residual."""
        y, sums = self.constraints.regression.y, self.constraints.sources == "sum"
        if not sums.any():
            return slopes[sums]
        shares = scale_rows(y[:, sums], self.weights).T / self.constraints.targets[sums, None]
        return slopes[sums] + products(shares.T, values) - (shares @ y) @ slopes

    @cached_property
    def _met(self) -> Sums:
        """The constraints, whose errors calibration takes away, and the sums, which keep theirs."""
        start = np.where(self.start.weights != 0, self.start.weights, np.inf)
        met = scale_rows(self.constraints.regression.y, self.weights)
        kept = self.kept_sums[:, self.constraints.sources == "sum"]
        return self.sums(sparse.hstack([met, -kept], format="csc"), 1 / start)

    @cached_property
    def _met_covariance(self) -> Floats:
        return self._met.covariance(self._met)

    @cached_property
    def _met_with_direct(self) -> Floats:
        return self.with_direct(self._met)

    @cached_property
    def _starting(self) -> Sums:
        return self.sums(self.constraints.regression.y, np.ones(len(self.weights)))
