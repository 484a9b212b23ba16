"""Turn users' columns into the terms of a regression, and find terms that follow from others."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Floats, Integers, indicators

MOST_CODES = 15
"""A numeric column with no more distinct values than this may be a code, and not an amount."""

MOST_LEVELS = 500
SEVERAL = 5
"""So many people do not give the same number by chance."""


@dataclass(frozen=True)
class Terms:
    """A design matrix with no intercept: numbers standardised, and categories as indicators.

    ``widths`` counts the terms that each of the user's columns became. A term's own values are
    ``centres + units * matrix``.
    """

    matrix: sparse.csr_array
    widths: list[int]
    names: list[str]
    centres: Floats
    units: Floats

    def to_frame(self) -> pd.DataFrame:
        """Give an intercept, and the terms in their own units."""
        values = self.centres + self.units * self.matrix.toarray()
        return pd.DataFrame(np.insert(values, 0, 1, axis=1), columns=["intercept", *self.names])


def design_matrix(
    table: pd.DataFrame, *, drop_first: bool = True, codes: Collection[str] = ()
) -> Terms:
    """Read complete columns, each numeric or categorical by its dtype.

    A column in ``codes`` that has few distinct numbers is read as categorical too, and counts as
    two columns. Without ``drop_first`` every level has a term. Both suit a prior that shrinks.
    """
    parts, names, scaling = [sparse.csr_array((len(table), 0))], [], []
    for name, column in table.items():
        if holds_numbers(column):
            values = checks.numbers(column)
            as_levels = name in codes and may_be_codes(values)
            if not as_levels or len(np.unique(values)) > 2:
                centre, unit = values.mean(), values.std() if np.ptp(values) else 1
                parts.append(sparse.csr_array((values[:, None] - centre) / unit))
                names.append(str(name))
                scaling.append((centre, unit))
            if not as_levels:
                continue
            column = pd.Series(values, name=name)
        labels = checks.occurring(checks.labels(column))
        kept = slice(int(drop_first and len(labels.categories) > 1), None)
        parts.append(indicators(labels.codes, len(labels.categories))[:, kept])
        names += [f"{name}={level}" for level in labels.categories[kept]]
        scaling += [(0, 1)] * len(labels.categories[kept])
    centres, units = np.reshape(scaling, (-1, 2)).T
    widths = [part.shape[1] for part in parts[1:]]
    return Terms(sparse.hstack(parts, format="csr"), widths, names, centres, units)


def holds_numbers(column: pd.Series) -> bool:
    """Tell a numeric column from a categorical one by dtype, seeing through numbers in text."""
    dtype = column.dtype
    if dtype.kind in "mM":
        raise ValueError(
            f"Column {column.name!r} holds dates or durations. Turn it into a number, such as "
            "days since the first, or into a category."
        )
    if types.is_bool_dtype(dtype) or isinstance(dtype, pd.CategoricalDtype):
        return False
    return types.is_numeric_dtype(dtype) or checks.mostly_numbers(column)


def may_be_codes(values: Floats) -> bool:
    """Say whether numbers have so few distinct values that they may only name categories."""
    return len(pd.unique(values[~np.isnan(values)])) <= MOST_CODES


def are_repeated(numbers: Floats) -> bool:
    """Say whether several people gave each number on average, as they do from a printed list."""
    return len(numbers) >= SEVERAL * len(pd.unique(numbers))


def are_whole_codes(numbers: Floats) -> bool:
    """Say whether over 15 whole numbers recur so often that they may name states, say, or jobs."""
    is_list = MOST_CODES < len(pd.unique(numbers)) <= MOST_LEVELS and are_repeated(numbers)
    return is_list and not (numbers % 1).any()


def collinear(matrix: Floats) -> Integers:
    """Find the first column that is a linear combination of those before it.

    The result lists the columns in that combination and, last, the column itself. It is empty if
    the matrix has full column rank. Include a column of ones to allow for an intercept.
    """
    lengths = np.linalg.norm(matrix, axis=0)
    triangle = np.asarray(np.linalg.qr(matrix / np.where(lengths > 0, lengths, 1), mode="r"))
    left = np.pad(np.abs(np.diag(triangle)), (0, max(matrix.shape[1] - len(matrix), 0)))
    if (left > 1e-7).all():
        return np.array([], dtype=int)
    first = int(np.argmax(left <= 1e-7))
    shares = np.linalg.solve(triangle[:first, :first], triangle[:first, first])
    return np.append(np.flatnonzero(np.abs(shares) > 1e-5), first)
