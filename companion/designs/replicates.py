"""Replicate weights, whose spread measures the sampling variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import ROUNDING, Floats, Integers, row_patterns
from companion.designs.variance import Matrix, Sums


@dataclass(frozen=True)
class Replicates:
    """A row of ``weights`` for each replicate, and the scale of its squared deviation."""

    weights: Floats
    scales: Floats
    df: int

    @classmethod
    def read(
        cls, data: pd.DataFrame, names: checks.Names, scale: Any, full: Floats
    ) -> "Replicates":
        names = checks.columns(data, names, "replicates")
        checks.whole_number(len(names), "The number of replicates", minimum=2)
        if scale is None:
            raise ValueError(
                "replicates= needs replicate_scale=, which the file's documentation gives. For R "
                "replicates it is 4/R for the ACS, (R-1)/R for the jackknife, 1/(R(1-k)^2) for "
                "Fay's method with coefficient k, and 1/R for the bootstrap."
            )
        scales = checks.numbers(pd.Series(checks.as_list(scale), name="replicate_scale"), minimum=0)
        if np.ndim(scale) and len(scales) != len(names):
            raise ValueError(
                f"replicate_scale has {len(scales)} numbers, for {len(names)} replicates. Give one "
                "number, or one for each."
            )
        if isinstance(scale, pd.Series) and set(scale.index) == set(names):
            scales = scales[scale.index.get_indexer(names)]
        if not scales.any():
            raise ValueError("replicate_scale must be above zero.")
        weights, total = _rows(data[names])
        if not 0.5 < (ratio := total / len(names) / full.sum()) < 2:
            raise ValueError(
                f"The replicates add up to {ratio:.3g} times the weights. They must be whole "
                "weights in the same units: if they are factors, multiply each by the weight."
            )
        return cls(weights, np.broadcast_to(scales, len(names)), max(_rank(weights) - 1, 1))

    def clusters(self, full: Floats) -> Integers:
        """Number the groups of people whom the same replicates drop, or weight well down.

        The replicates' factors themselves would differ within a cluster, if they were calibrated.
        """
        return row_patterns((self.weights < 0.75 * full).T)

    def units(self, groups: Integers, count: int) -> Integers:
        """Count the clusters that the replicates tell apart in each group of people."""
        ends = np.cumsum(np.bincount(groups, minlength=count))[:-1]
        members = np.split(np.argsort(groups), ends)
        return np.array([_rank(self.weights[:, rows]) for rows in members])

    def totals(self, values: Matrix) -> Floats:
        """Give a row of weighted totals for each replicate."""
        if not sparse.issparse(values):
            return self.weights @ values
        by_person = values.tocsr().T.tocoo()  # which reads each row in order, and copies none
        return np.array([by_person @ row for row in self.weights]).reshape(len(self.weights), -1)

    def sums(self, replicated: Floats, estimate: Floats) -> Sums:
        """Scale the deviations from the full estimate, so that their squares add to a variance."""
        deviations = np.nan_to_num(replicated - estimate)
        deviations[abs(deviations) <= 10 * ROUNDING * abs(estimate)] = 0
        return Sums(deviations * np.sqrt(self.scales)[:, None], deviations[:0])

    def degrees_of_freedom(self, loadings: Matrix, full: Floats) -> Floats:
        """Give Satterthwaite's tr(M)^2 / tr(M^2) for each column a of loadings.

        M = D diag(a^2) D', where D holds the scaled deviations of the replicates' factors. So tr(M)
        is a sum over people, and tr(M^2) is a sum over people and another over pairs of them. In a
        large cell, all three are scaled up from people who are evenly spaced through the file.
        """
        columns, found = sparse.csc_array(loadings), []
        most = max(2**19 // len(self.scales) ** 2, 64)
        for start, stop in pairwise(columns.indptr):
            some = slice(None, None, (stop - start) // most + 1)
            people, a = columns.indices[start:stop][some], columns.data[start:stop]
            factors = self.weights[:, people] / np.where(full[people] != 0, full[people], np.inf)
            deviations = (factors - 1) * a[some] * np.sqrt(self.scales)[:, None]
            with np.errstate(divide="ignore", invalid="ignore"):
                scale = np.nan_to_num(_trace_terms(a[None]) / _trace_terms(a[None, some]))
                squared_trace, own, pairs = _trace_terms(deviations) * scale
                found.append(squared_trace / (own + pairs))
        return np.array(found)

    def bootstrap(self, full: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Mix the deviations with random signs, which gives factors that vary as much."""
        for signs in rng.choice([-1.0, 1.0], (count, len(self.scales))) * np.sqrt(self.scales):
            change = signs @ self.weights - signs.sum() * full
            yield 1 + change / np.where(full != 0, full, np.inf)


def _trace_terms(deviations: Floats) -> Floats:
    """For M = D D', give tr(M)^2, and the parts of tr(M^2) that come from people and from pairs."""
    lengths = (deviations**2).sum(axis=0)
    both = ((deviations @ deviations.T) ** 2).sum()
    return np.array([lengths.sum() ** 2, lengths @ lengths, max(both - lengths @ lengths, 0)])


def _rank(weights: Floats) -> int:
    for some in weights[:, : 10 * len(weights)], weights:  # a few people may show full rank
        if (rank := np.linalg.matrix_rank(some @ some.T, hermitian=True)) == len(weights):
            break
    return int(rank)


def _rows(columns: pd.DataFrame) -> tuple[Floats, float]:
    """Read the replicates and add them up, with no copy if they are finite float64 already."""
    if set(columns.dtypes) == {np.dtype(float)}:
        weights = np.ascontiguousarray(columns.to_numpy().T)
        if np.isfinite(total := (weights @ np.ones(len(columns))).sum()):
            return weights, total
    weights = np.array([checks.numbers(column) for _, column in columns.items()])
    return weights, weights.sum()
