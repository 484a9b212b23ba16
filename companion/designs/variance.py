"""Design variances of totals under stratified sampling of clusters, on sparse arrays.

A table's cells are the columns of a sparse matrix with a row for each person. Each person falls in
few cells, so the work grows with people plus cells and not with their product.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from companion._core.arrays import ROUNDING, Floats, Integers, indicators

Sparse: TypeAlias = Any
"""A SciPy sparse array."""
Matrix: TypeAlias = Any
"""A sparse array, or a full one, as the scores of a regression are."""


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Multiply each row by its factor."""
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    by_column = matrix.tocsc()
    return with_entries(by_column, by_column.data * factors.take(by_column.indices))


def scale_columns(matrix: Sparse, factors: Floats) -> Sparse:
    """Multiply each column by its factor."""
    by_column = matrix.tocsc()
    return with_entries(by_column, by_column.data * factors.repeat(np.diff(by_column.indptr)))


def squared(matrix: Matrix) -> Matrix:
    """Square each entry. A sparse array's own ``power`` would first sort every column."""
    return with_entries(matrix, matrix.data**2) if sparse.issparse(matrix) else matrix**2


def products(by_row: Matrix, by_column: Matrix) -> Floats:
    """Multiply the transpose of one matrix by another, in the order that converts neither."""
    found = by_column.T @ by_row
    return (found.toarray() if sparse.issparse(found) else found).T


def with_entries(matrix: Sparse, entries: Floats) -> Sparse:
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

    @cached_property
    def _by_row(self) -> list[Matrix]:
        return [x.tocsr() if sparse.issparse(x) else x for x in (self.clusters, self.strata)]

    def variance(self) -> Floats:
        """Find the variance of each column's total."""
        raw, centres = (np.ones(x.shape[0]) @ squared(x) for x in (self.clusters, self.strata))
        return np.where(raw - centres > ROUNDING / 1000 * raw, raw - centres, 0.0)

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
        """Weight each column of values, and add it up by cluster and by stratum.

        The variance is the sum over strata of (1 - n / N) n / (n - 1) times the sum of squares of
        their n clusters' totals about their mean (chapter 9).
        """
        clusters, strata = self.add_up(scale_rows(values, weights * self._scales))
        return Sums(clusters, scale_rows(strata, np.sqrt(self._centring)))

    def variance_moments(self, loadings: Matrix) -> tuple[Matrix, Matrix]:
        """Say what each stratum adds to the mean of a variance estimate, and to half its variance.

        The estimate is the sum of a y, where a is a column of ``loadings`` and the y are taken to
        be independent standard normals. With s the sum of a^2 in each of a stratum's n clusters,
        these are sum(s) and [n (n - 2) sum(s^2) + sum(s)^2] / (n - 1)^2 (Bell and McCaffrey 2002).
        """
        clusters, strata = self.add_up(squared(loadings))
        centring = np.where(self.sampled > 1, 1 / np.maximum(self.sampled - 1, 1) ** 2, 0)
        own = scale_rows(self._adders[1] @ squared(clusters), 1 - centring)
        noise = own + scale_rows(squared(strata), centring)
        return scale_rows(strata, self.unsampled), scale_rows(noise, self.unsampled**2)

    def used_by_fit(self, loadings: Floats, basis: Floats) -> Floats:
        """Find the variance that a fit takes from the residuals, for each column a of loadings.

        It is the sum of the design variances of the totals of a q, over the columns q of ``basis``.
        """
        into_clusters, into_strata = self._adders
        lengths, used = np.einsum("ij,ij->i", basis, basis), []
        for a in np.multiply(loadings.T, self._scales, order="C"):
            if into_clusters is None:  # each person is a cluster, which spares a product
                raw, strata = a**2 @ lengths, with_entries(into_strata, a) @ basis
            else:
                clusters = with_entries(into_clusters, a) @ basis
                raw, strata = np.vdot(clusters, clusters), into_strata @ clusters
            used.append(raw - (self._centring @ strata**2).sum())
        return np.array(used)

    def bootstrap(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Draw Rao and Wu's factors on the weights, for one replicate at a time.

        Each stratum draws one cluster fewer than it has, with replacement. A lone cluster is
        doubled or dropped, which measures it from zero.
        """
        order = np.argsort(self.cluster_strata, kind="stable")
        starts = np.cumsum(self.sampled) - self.sampled
        drawing = np.repeat(np.arange(len(starts)), self.sampled - 1)
        n, root = self.sampled[self.cluster_strata], np.sqrt(self.unsampled)[self.cluster_strata]
        first, among, lone = starts[drawing], self.sampled[drawing] * 1.0, np.flatnonzero(n == 1)
        each = root * n / np.maximum(n - 1, 1)
        for _ in range(count):
            picks = first + (rng.random(len(drawing)) * among).astype(int)
            times = np.bincount(order.take(picks), minlength=len(n))
            times[lone] = 2 * rng.integers(2, size=len(lone))
            yield (1 - root + each * times).take(self.clusters)

    def add_up(self, values: Matrix) -> tuple[Matrix, Matrix]:
        """Sum each column within clusters, and within strata."""
        into_clusters, into_strata = self._adders
        clusters = values if into_clusters is None else into_clusters @ values
        return clusters, into_strata @ clusters

    @cached_property
    def _scales(self) -> Floats:
        return np.sqrt(self.unsampled * self.sampled / np.maximum(self.sampled - 1, 1))[self.strata]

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
