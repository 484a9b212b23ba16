"""Names for the array and seed types in the package's signatures, and ways to group arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None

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


def batches(rows: int, width: int) -> list[slice]:
    """Split rows of ``width`` numbers each into batches that fit the cache."""
    step = max(_BATCH // width, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]
