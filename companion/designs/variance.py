"""Design variances of totals under stratified sampling of clusters, on sparse arrays.

A table's cells are the columns of a sparse matrix with a row for each person. Each person falls in
few cells, so the work grows with people plus cells and not with their product.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from companion._core.arrays import Floats, Integers, indicators

Sparse: TypeAlias = Any
"""A SciPy sparse array."""
Matrix: TypeAlias = Any
"""A sparse array, or a full one, as the scores of a regression are."""

# A sum of squares that is this small beside the terms that made it is rounding error.
ROUNDING = 1e-11


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Multiply each row by its factor."""
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    by_column = matrix.tocsc()
    return _with_entries(by_column, by_column.data * factors.take(by_column.indices))


def scale_columns(matrix: Sparse, factors: Floats) -> Sparse:
    """Multiply each column by its factor."""
    by_column = matrix.tocsc()
    return _with_entries(by_column, by_column.data * factors.repeat(np.diff(by_column.indptr)))


def squares(matrix: Matrix, weights: Floats) -> Floats:
    """Take each column's weighted sum of squares."""
    if not sparse.issparse(matrix):
        return weights @ matrix**2
    return weights @ _with_entries(matrix, matrix.data**2)  # `power` would first sort every column


def products(by_row: Matrix, by_column: Matrix) -> Floats:
    """Multiply the transpose of one matrix by another, in the order that converts neither."""
    found = by_column.T @ by_row
    return (found.toarray() if sparse.issparse(found) else found).T


def row_totals(weights: Floats, values: Matrix) -> Floats:
    """Total the columns of values under each row of weights, which are too many to copy."""
    if not sparse.issparse(values):
        return weights @ values
    by_person = values.tocsr().T.tocoo()  # which reads each row in order, and with no branching
    return np.array([by_person @ row for row in weights]).reshape(len(weights), -1)


def _with_entries(matrix: Sparse, entries: Floats) -> Sparse:
    twin = copy.copy(matrix)  # which spares SciPy's checks of the indices
    twin.data = entries
    return twin


@dataclass(frozen=True)
class Sums:
    """Weighted values, summed within each cluster and within each stratum.

    They are scaled so that a variance is the first's sum of squares minus the second's.
    """

    clusters: Matrix
    strata: Matrix

    @classmethod
    def of_deviations(cls, deviations: Floats) -> "Sums":
        """Hold rows whose sum of squares is already a variance."""
        return cls(deviations, deviations[:0])

    @cached_property
    def _by_row(self) -> list[Matrix]:
        return [x.tocsr() if sparse.issparse(x) else x for x in (self.clusters, self.strata)]

    def variance(self) -> Floats:
        """Find the variance of each column's total."""
        raw, centres = (squares(x, np.ones(x.shape[0])) for x in (self.clusters, self.strata))
        return np.where(raw - centres > ROUNDING / 100 * raw, raw - centres, 0.0)

    def covariance(self, other: "Sums") -> Floats:
        """Find the covariance of each of these totals with each of the others."""
        clusters, strata = self._by_row
        return products(clusters, other.clusters) - products(strata, other.strata)


@dataclass(frozen=True)
class Plan:
    """Who was sampled together: each person's cluster, and each cluster's stratum.

    ``population`` counts each stratum's clusters, and is infinite for sampling with replacement.
    """

    clusters: Integers
    cluster_strata: Integers
    population: Floats

    @cached_property
    def sampled(self) -> Integers:
        """The number of clusters sampled in each stratum."""
        return np.bincount(self.cluster_strata)

    @cached_property
    def strata(self) -> Integers:
        """Each person's stratum."""
        return self.cluster_strata[self.clusters]

    @cached_property
    def unsampled(self) -> Floats:
        """The finite-population correction of each stratum."""
        return 1 - self.sampled / self.population

    def sums(self, values: Matrix, weights: Floats) -> Sums:
        """Weight each column of values, and add it up by cluster and by stratum."""
        clusters, strata = self._add_up(scale_rows(values, weights * self._scales[self.strata]))
        return Sums(clusters, scale_rows(strata, np.sqrt(self._centring)))

    def degrees_of_freedom(self, members: Sparse, rule: str) -> Floats:
        """Count clusters minus strata for each column of members.

        A ``"total"`` draws on every cluster of the strata that it touches. A ``"ratio"`` also has
        fewer than its own clusters. A ``"subset"`` counts only its own, as R's ``degf`` does.
        """
        clusters, strata = self._add_up(members)
        df = (self.sampled - 1) @ strata.astype(bool)
        df = np.where(df > 0, df, (self.sampled - 1).sum())
        own = np.diff(clusters.indptr)
        if rule != "total":
            df = np.minimum(df, own - 1)
        if rule == "subset":
            df = np.where(own > np.diff(strata.indptr), own - np.diff(strata.indptr), df)
        return np.maximum(df, 1).astype(float)

    def bootstrap(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw Rao and Wu's factors on the weights, with a row for each replicate.

        Each stratum draws one cluster fewer than it has, with replacement. A lone cluster is
        doubled or dropped, which measures it from zero.
        """
        order = np.argsort(self.cluster_strata, kind="stable")
        starts = np.cumsum(self.sampled) - self.sampled
        drawing = np.repeat(np.arange(len(starts)), self.sampled - 1)
        n, root = self.sampled[self.cluster_strata], np.sqrt(self.unsampled)[self.cluster_strata]
        first, among, lone = starts[drawing], self.sampled[drawing] * 1.0, np.flatnonzero(n == 1)
        each, factors = root * n / np.maximum(n - 1, 1), np.empty((count, len(self.clusters)))
        for row in factors:
            picks = first + (rng.random(len(drawing)) * among).astype(int)
            times = np.bincount(order.take(picks), minlength=len(n))
            times[lone] = 2 * rng.integers(2, size=len(lone))
            row[:] = (1 - root + each * times).take(self.clusters)
        return factors

    @cached_property
    def _scales(self) -> Floats:
        return np.sqrt(self.unsampled * self.sampled / np.maximum(self.sampled - 1, 1))

    @cached_property
    def _centring(self) -> Floats:
        # A lone cluster has no stratum mean to be compared with, so it is compared with zero.
        return np.where(self.sampled > 1, 1 / self.sampled, 0)

    @cached_property
    def _adders(self) -> tuple[Sparse | None, Sparse]:
        alone = np.array_equal(self.clusters, np.arange(len(self.clusters)))
        return (
            None if alone else indicators(self.clusters, len(self.cluster_strata)).T,
            indicators(self.cluster_strata, len(self.population)).T,
        )

    def _add_up(self, values: Matrix) -> tuple[Matrix, Matrix]:
        into_clusters, into_strata = self._adders
        clusters = values if into_clusters is None else into_clusters @ values
        return clusters, into_strata @ clusters
