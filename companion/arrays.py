"""Names for the array and seed types in the package's signatures, and the one way to group rows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None


def indicators(groups: Integers, count: int, values: Floats | None = None) -> sparse.csr_array:
    """Make a matrix with a 1, or the row's value, in the column of each row's group.

    Its transpose adds up rows within groups.
    """
    entries = np.ones(len(groups)) if values is None else values
    places = groups.astype(np.int32), np.arange(len(groups) + 1, dtype=np.int32)
    return sparse.csr_array((entries, *places), (len(groups), count))
