"""Move design weights as little as possible to meet totals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats, Integers, indicators
from companion.designs.variance import Matrix, Sparse, scale_rows

Households: TypeAlias = Integers | None
"""Each person's household, if all its members are to get the same factor."""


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


def ordered_inverse(matrix: Floats) -> Floats:
    """Invert a covariance matrix, leaving out each column that earlier ones determine.

    Those columns get zeros. Unlike a pseudo-inverse, this gives up the later of two constraints
    whole and keeps the earlier exact.
    """
    root = ordered_root(matrix)
    kept = np.diag(root) > 0
    inverse, block = np.zeros_like(matrix), np.ix_(kept, kept)
    if not kept.any():
        return inverse
    whitener = lapack.dtrtri(root[block], lower=True)[0]
    # What is left of a column must be more than rounding beside all that was taken from it.
    if (noise := whitener**2 @ np.diag(matrix)[kept] > 1 / ROUNDING).any():
        others = np.arange(len(kept)) != np.flatnonzero(kept)[noise.argmax()]
        return ordered_inverse(matrix * np.outer(others, others))
    inverse[block] = whitener.T @ whitener
    return inverse


@dataclass(frozen=True)
class Adjustment:
    """One of Deville and Särndal's ways to turn a score into a factor between two bounds."""

    method: str
    low: Floats | float
    high: Floats | float

    @classmethod
    def read(
        cls, method: str, bounds: Any, weight_bounds: Any, start: Floats, households: Households
    ) -> Self | None:
        """Return None for the linear method without bounds, which has a closed form."""
        checks.one_of(method, ["linear", "raking", "logit"], "method")
        if bounds is None and weight_bounds is None and method == "linear":
            return None
        low, high = np.full((2, len(start)), _pair(bounds, "bounds")[:, None])
        if not low[0] < 1 < high[0]:
            raise ValueError(f"bounds limit a weight's factor, so {bounds!r} must enclose 1.")
        live, sizes = start != 0, abs(start[start != 0])
        least, most = 1 + (_pair(weight_bounds, "weight_bounds")[:, None] - start[live]) / sizes
        low[live], high[live] = np.maximum(low[live], least), np.minimum(high[live], most)
        if households is not None:
            low = pd.Series(low).groupby(households).transform("max").to_numpy()
            high = pd.Series(high).groupby(households).transform("min").to_numpy()
        if (low > high).any():
            raise ValueError("For some weights, no factor lies within the bounds. Widen them.")
        if method == "logit":
            low, high = np.where(live, low, 0), np.where(live, high, 2)
            if not (np.isfinite(high - low) & (low < 1) & (high > 1)).all():
                raise ValueError(
                    "method='logit' needs finite bounds that enclose every starting weight, such "
                    "as bounds=(0.5, 2)."
                )
        return cls(method, low, high)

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


def _pair(bounds: Any, name: str) -> Floats:
    if bounds is None:
        return np.array([-np.inf, np.inf])
    pair = np.asarray(bounds)
    if pair.shape != (2,) or pair.dtype.kind not in "iuf" or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be two rising numbers, as (0.5, 2) is, not {bounds!r}.")
    return pair.astype(float)


@dataclass(frozen=True)
class Reweighting:
    """Calibration of the ``start`` weights d to totals of the constraint vectors ``y``.

    The chi-square solution (11.3) is w = d + |d| x'G^-1 (targets - sum of d y), where G is the sum
    of |d| x x'. Here x is y itself or, for one factor in each household, its mean there (Lemaître
    and Dufour). The weights meet the constraints that are ``kept``: those that are ``allowed``, and
    do not follow from earlier ones.
    """

    y: Sparse
    start: Floats
    households: Households = None
    allowed: Booleans | bool = True

    @cached_property
    def x(self) -> Sparse:
        if (households := self.households) is None:
            return self.y
        sizes = abs(self.start)
        sums = np.bincount(households, sizes)
        shares = indicators(households, len(sums), sizes / np.where(sums, sums, 1)[households])
        return (indicators(households, len(sums)) @ (shares.T @ self.y)).tocsc()

    @cached_property
    def gram(self) -> Sparse:
        return self.x.T @ self._weighted

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of G on the kept constraints, with zeros for the others."""
        return ordered_inverse(self.gram.toarray() * np.outer(self.allowed, self.allowed))

    @cached_property
    def kept(self) -> Booleans:
        return np.diag(self.inverse) > 0

    def slopes(self, values: Matrix) -> Floats:
        """Regress each column of values on the constraint vectors."""
        return ((values.T @ self._weighted) @ self.inverse).T

    def unmet(self) -> Floats:
        """For each constraint that is not kept, say what the weights leave of the gaps to all.

        If it follows from the others, its column is in the null space of G.
        """
        return np.eye(len(self.kept))[:, ~self.kept] - self.inverse @ self.gram[:, ~self.kept]

    def linear(self, weights: Floats, targets: Floats) -> Floats:
        """Close the gap between some weights and each row of targets."""
        moved = (self._weighted @ (self.inverse @ (targets - weights @ self.y).T)).T
        moved += weights
        return moved

    def solve(self, targets: Floats, adjustment: Adjustment | None) -> Floats | None:
        """Meet the kept targets by Newton's method, or return None if no such weights exist."""
        if adjustment is None:
            return self.linear(self.start, targets)
        x, y, targets = self.x[:, self.kept], self._kept_y, targets[self.kept]
        sizes, magnitudes = abs(self.start), abs(y)
        ridge = self._ridge.toarray()  # for weights stuck on a bound
        ridge *= np.clip(abs(targets).sum() / (sizes @ magnitudes).sum(), 1e-12, 1)

        def attempt(multipliers: Floats) -> tuple[Floats, Floats, Floats]:
            factors, derivatives = adjustment(x @ multipliers)
            weights = np.where(self.start < 0, 2 * self.start, 0) + sizes * factors
            return weights, derivatives, targets - weights @ y

        multipliers = np.zeros(len(targets))
        weights, derivatives, gaps = attempt(multipliers)
        for _ in range(100):
            scale = abs(targets) + abs(weights) @ magnitudes + np.finfo(float).tiny
            if (abs(gaps) <= 1e-12 * scale).all():
                return weights
            curvature = (x.T @ scale_rows(x, sizes * derivatives)).toarray()
            step = np.linalg.solve(curvature + ridge, gaps)
            miss = linalg.norm(gaps / scale)
            for _ in range(40):
                weights, derivatives, gaps = attempt(multipliers + step)
                if gaps @ step >= 0 or linalg.norm(gaps / scale) < miss:
                    break
                step /= 2
            multipliers += step
        return None

    def repeat(self, start: Floats, targets: Floats, adjustment: Adjustment | None) -> Floats:
        """Calibrate a replicate. Where its own people cannot meet a total, the sample's step in.

        The linear method factorises G as a sparse matrix, so its time grows with the domains and
        not with their cube.
        """
        own, kept_targets = Reweighting(self._kept_y, start, self.households), targets[self.kept]
        if adjustment is None or (weights := own.solve(kept_targets, adjustment)) is None:
            factorised = splu((own.gram + self._ridge).tocsc(), "MMD_AT_PLUS_A", 0)
            weights = start + own._weighted @ factorised.solve(kept_targets - start @ own.y)
        return self.linear(weights, targets)

    @cached_property
    def _weighted(self) -> Sparse:
        return scale_rows(self.x, abs(self.start)).tocsr()

    @cached_property
    def _kept_y(self) -> Sparse:
        return self.y[:, self.kept]

    @cached_property
    def _ridge(self) -> Sparse:
        return ROUNDING * self.gram[self.kept][:, self.kept]
