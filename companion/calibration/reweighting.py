"""Move design weights as little as possible to meet totals. Arrays in, arrays out."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import linalg, special
from scipy.linalg import lapack

from companion._core.arrays import Booleans, Floats, Integers, indicators
from companion.designs.variance import ROUNDING, Sparse, products, scale_rows

_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 40


def ordered_root(matrix: Floats, sizes: Floats | None = None) -> Floats:
    """Take a Cholesky factor, with zeros for each column that earlier ones determine.

    What is left of a column is dropped if it is rounding error beside its entry in ``sizes``.
    """
    sizes = np.diag(matrix) if sizes is None else sizes
    root, failed = lapack.dpotrf(matrix, lower=True)
    if not failed and (np.diag(root) ** 2 > ROUNDING * sizes).all():
        return root
    root = np.zeros_like(matrix)
    for j in range(len(matrix)):
        earlier = np.flatnonzero(root[j, :j])  # few, when the constraints are by domain
        column = matrix[j:, j] - root[j:, earlier] @ root[j, earlier]
        if column[0] > ROUNDING * sizes[j] > 0:
            root[j:, j] = column / np.sqrt(column[0])
    return root


def ordered_inverse(matrix: Floats) -> tuple[Floats, Booleans]:
    """Invert a covariance matrix, leaving out each column that earlier ones determine.

    Return the inverse, with zeros for the columns left out, and a mask of those kept. Unlike a
    pseudo-inverse, this gives up the later of two constraints whole and keeps the earlier exact.
    """
    root = ordered_root(matrix)
    kept = np.diag(root) > 0
    inverse, block = np.zeros_like(matrix), np.ix_(kept, kept)
    if not kept.any():
        return inverse, kept
    whitener = lapack.dtrtri(root[block], lower=True)[0]
    # Columns that nearly determine each other magnify the rounding error in later ones.
    if (noise := whitener**2 @ np.diag(matrix)[kept] > 100 / ROUNDING).any():
        others = np.arange(len(kept)) != np.flatnonzero(kept)[noise.argmax()]
        return ordered_inverse(matrix * np.outer(others, others))
    inverse[block] = whitener.T @ whitener
    return inverse, kept


@dataclass(frozen=True)
class Adjustment:
    """One of Deville and Särndal's ways to turn a score into a factor between two bounds."""

    method: str
    low: Floats | float
    high: Floats | float

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        """Give each person's factor, and its derivative."""
        low, high = self.low, self.high
        if self.method == "logit":
            steepness = (high - low) / ((1 - low) * (high - 1))
            share = special.expit(steepness * scores + np.log((1 - low) / (high - 1)))
            return low + (high - low) * share, (high - low) * steepness * share * (1 - share)
        factors = 1 + scores if self.method == "linear" else np.exp(np.minimum(scores, 50))
        inside = (factors > low) & (factors < high)
        return np.clip(factors, low, high), inside * (1 if self.method == "linear" else factors)


@dataclass(frozen=True)
class Regression:
    """Least squares on the constraint vectors ``y``, under the size of the ``start`` weights.

    A person's score is linear in ``x``. That is y itself or, for one factor in each household, its
    mean there (Lemaître and Dufour). ``gram`` is G, the weighted sum of x x', and ``inverse``
    inverts it on the ``kept`` columns.
    """

    y: Sparse
    x: Sparse
    households: Integers | None
    start: Floats
    weighted: Sparse
    gram: Floats
    inverse: Floats
    kept: Booleans

    @classmethod
    def on(cls, y: Sparse, start: Floats, households: Integers | None = None) -> "Regression":
        x, sizes = y, abs(start)
        if households is not None:
            sums = np.bincount(households, sizes)
            shares = indicators(households, len(sums), sizes / np.where(sums, sums, 1)[households])
            x = (indicators(households, len(sums)) @ (shares.T @ y)).tocsc()
        weighted = scale_rows(x, sizes).tocsr()
        gram = products(weighted, x)
        return cls(y, x, households, start, weighted, gram, *ordered_inverse(gram))

    def slopes(self, values: Sparse) -> Floats:
        """Regress each column of values on the constraint vectors."""
        return self.inverse @ products(self.weighted, values)

    def leverages(self, inverse: Floats) -> Floats:
        """Say how much of each person's fitted value is their own, from 0 to 1."""
        rows = self.x.tocsr()
        counts, found = np.diff(rows.indptr), np.zeros(len(self.start))
        places = [(rows.indptr[:-1] + k).clip(max=rows.nnz - 1) for k in range(counts.max())]
        terms = [(rows.indices[x], rows.data[x] * (k < counts)) for k, x in enumerate(places)]
        for (i, first), (j, second) in product(terms, repeat=2):
            found += first * second * inverse[i, j]
        return (found * abs(self.start)).clip(0, 1)

    def ties(self) -> Floats:
        """Give, for each constraint left out, the combination of totals that is always zero."""
        left_out = ~self.kept
        return np.eye(len(left_out))[:, left_out] - self.inverse @ self.gram[:, left_out]

    def linear(self, weights: Floats, targets: Floats) -> Floats:
        """Close the gap between some weights and each row of targets, by chi-square calibration."""
        moved = (self.weighted @ (self.inverse @ (targets - weights @ self.y).T)).T
        moved += weights
        return moved

    def solve(self, targets: Floats, adjustment: Adjustment | None) -> Floats | None:
        """Meet the kept targets by Newton's method, or return None if no such weights exist."""
        if adjustment is None:
            return self.linear(self.start, targets)
        x, y, targets = self.x[:, self.kept], self._kept_y, targets[self.kept]
        sizes, magnitudes = abs(self.start), abs(y)
        ridge = 1e-10 * self.gram[np.ix_(self.kept, self.kept)]  # for weights stuck on a bound
        ridge *= np.clip(abs(targets).sum() / (sizes @ magnitudes).sum(), 1e-12, 1)

        def attempt(multipliers: Floats) -> tuple[Floats, Floats, Floats]:
            factors, derivatives = adjustment(x @ multipliers)
            weights = np.where(self.start < 0, 2 * self.start, 0) + sizes * factors
            return weights, derivatives, targets - weights @ y

        multipliers = np.zeros(len(targets))
        weights, derivatives, gaps = attempt(multipliers)
        for _ in range(_MOST_NEWTON_STEPS):
            scale = abs(targets) + abs(weights) @ magnitudes + np.finfo(float).tiny
            if (abs(gaps) <= 1e-12 * scale).all():
                return weights
            curvature = (x.T @ scale_rows(x, sizes * derivatives)).toarray()
            step = np.linalg.solve(curvature + ridge, gaps)
            miss = linalg.norm(gaps / scale)
            for _ in range(_MOST_HALVINGS):
                weights, derivatives, gaps = attempt(multipliers + step)
                if gaps @ step >= 0 or linalg.norm(gaps / scale) < miss:
                    break
                step /= 2
            multipliers += step
        return None

    def repeat(self, start: Floats, targets: Floats, adjustment: Adjustment | None) -> Floats:
        """Calibrate a replicate. Where its own people cannot meet a total, the sample's step in."""
        own = Regression.on(self._kept_y, start, self.households)
        weights = own.solve(targets[self.kept], adjustment)
        weights = own.linear(start, targets[self.kept]) if weights is None else weights
        return weights if own.kept.all() else self.linear(weights, targets)

    @cached_property
    def _kept_y(self) -> Sparse:
        return self.y[:, self.kept]
