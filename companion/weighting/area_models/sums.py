"""Add up large arrays whose last axis runs over the areas, without large temporary ones."""

from scipy import sparse

from companion.arrays import Floats

_BLOCK = 200_000  # numbers in a temporary array; more would leave the processor's cache


def blocks(rows: int, width: int) -> list[slice]:
    """Split rows of ``width`` numbers each into blocks that fit the cache."""
    step = max(_BLOCK // width, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def sum_by(groups: sparse.sparray, values: Floats) -> Floats:
    """Multiply along the last axis by ``groups``, which has a row for each sum."""
    flat = values.reshape(-1, values.shape[-1])
    return (groups @ flat.T).T.reshape(*values.shape[:-1], -1)
