"""The array types in the package's signatures, and the numerical steps that its kernels share."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None

ROUNDING = 1e-10
"""Anything smaller than this share of what it was computed from is rounding error."""

_BATCH = 200_000  # numbers in a temporary array; more would leave the processor's cache


def indicators(groups: Integers, count: int, values: Floats | None = None) -> sparse.csr_array:
    """Make a matrix with a 1, or the row's value, in the column of each row's group.

    Its transpose adds up rows within groups.
    """
    entries = np.ones(len(groups)) if values is None else values
    places = groups.astype(np.int32), np.arange(len(groups) + 1, dtype=np.int32)
    return sparse.csr_array((entries, *places), (len(groups), count))


def sum_by(groups: sparse.sparray, values: Floats) -> Floats:
    """Multiply along the last axis by ``groups``, which has a row for each sum."""
    flat = values.reshape(-1, values.shape[-1])
    return (groups @ flat.T).T.reshape(*values.shape[:-1], -1)


def is_binary(values: Floats) -> Booleans:
    """Mark the variables, which run along the last axis, that are always 0 or 1."""
    return np.asarray(((values == 0) | (values == 1)).all(axis=-1))


def varying_groups(values: Floats | Integers | Booleans, groups: Integers) -> Integers:
    """List the groups whose values are not all the same."""
    example, varies = np.zeros(groups.max() + 1, values.dtype), np.zeros(groups.max() + 1, bool)
    example[groups] = values
    varies[groups.compress(values != example.take(groups))] = True
    return np.flatnonzero(varies)


def row_patterns(flags: Booleans) -> Integers:
    """Number the distinct rows. NumPy's ``unique`` would take several times as long."""
    packed = pd.DataFrame(np.packbits(flags, axis=1))
    return packed.groupby(list(packed)).ngroup().to_numpy()


def batches(rows: int, width: int) -> list[slice]:
    """Split rows of ``width`` numbers each into batches that fit the cache."""
    step = max(_BATCH // width, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def expit(log_odds: Floats) -> Floats:
    """Turn log odds x into probabilities, 1 / (1 + exp(-x)), several times faster than SciPy."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


def inverse_root(matrices: Floats) -> Floats:
    """Invert the Cholesky factors of positive definite matrices, which are the last two axes.

    The result W is lower triangular, and W' W is the matrix's inverse. So W whitens a vector with
    that covariance, and W' z has that precision if z is standard normal. NumPy has no triangular
    inverse, and its general one takes three times as long.
    """
    factor = np.linalg.cholesky(matrices)
    root = np.zeros_like(factor)
    for j in range(factor.shape[-1]):  # forward substitution, in all the matrices at once
        row = slice(j, j + 1)
        root[..., row, :j] = -factor[..., row, :j] @ root[..., :j, :j]
        root[..., j, j] = 1
        root[..., row, : j + 1] /= factor[..., row, row]
    return root


def is_singular(covariance: Floats) -> bool:
    """Say whether some combination of the variables has no variance, whatever their units."""
    sds = np.sqrt(np.diag(covariance).clip(min=0))
    if not (np.isfinite(covariance).all() and sds.all()):
        return True
    return bool(np.linalg.eigvalsh(covariance / np.outer(sds, sds))[0] < ROUNDING)


def sd_log_likelihood(sds: Floats, information: Floats, score: Floats) -> Floats:
    """Give what each normal effect says about its standard deviation, at each point of a grid.

    An effect e ~ N(0, sd^2) has the log likelihood ``score * e - information * e^2 / 2``. With e
    integrated out, and v = 1 / (information + 1 / sd^2) its posterior variance, that leaves
    ``(v * score^2 + log(v / sd^2)) / 2``. The arguments broadcast; sum over the effects.
    """
    shrinkage = 1 / (1 + information * sds**2)
    return (shrinkage * (sds * score) ** 2 + np.log(shrinkage)) / 2


def pick(log_weights: Floats, uniforms: Floats) -> Integers:
    """Draw a point of a grid, which is the last axis, by inverting the cumulative weights."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    cumulative = weights.cumsum(axis=-1)
    return (cumulative[..., :-1] < uniforms[..., None] * cumulative[..., -1:]).sum(axis=-1)
