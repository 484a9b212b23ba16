"""Check what users pass in: the options of a call, and the names of columns.

This module also offers what `columns` and `codes` do to a column, so that every subject
writes ``checks.numbers(...)``. Untidy input gives the result that tidy input would, or a
``ValueError`` that names the column, the values at fault and the remedy. Nothing here changes its
argument.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

import difflib
import math
from collections.abc import Collection, Hashable, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core.arrays import Seed
from companion._core.codes import Codes, codes_by_column, has_code, match_codes, without_codes
from companion._core.columns import (
    as_list,
    as_text,
    distinct,
    find,
    folded,
    groups,
    labels,
    listed,
    mostly_numbers,
    numbers,
    occurring,
    plain,
    position,
    same_labels,
    weights,
)

Names: TypeAlias = str | Sequence[str] | None

MOST_NUMBERS = 250_000_000
"""The budget for memory: no job holds more numbers at once than this, which is 2 GB of them."""


def within_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a job past a stated limit. Call it before allocating."""
    if count > limit:
        raise ValueError(f"This needs {count:,} {what}, and the limit is {limit:,}. {remedy}")


def within_memory(count: int, what: str, remedy: str) -> None:
    """Refuse a job that would hold more numbers than the budget. Call it before allocating."""
    within_limit(count, MOST_NUMBERS, what, remedy)


def whole_number(value: Any, name: str, *, minimum: int = 1) -> int:
    """Check an option that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def is_number(value: Any) -> bool:
    """Say whether an option is one finite number."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def level(value: Any) -> float:
    """Check the probability that an interval is to hold."""
    if not (is_number(value) and 0 < value < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {value!r}.")
    return float(value)


def one_of(value: Any, choices: Collection[Any], name: str) -> None:
    """Check an option that picks from a fixed list."""
    if not isinstance(value, Hashable) or value is pd.NA or value not in list(choices):
        raise ValueError(f"{name} must be one of {listed(choices, most=20)}, not {value!r}.")


def switches(**options: Any) -> None:
    """Check options that are on or off. Otherwise the text "no" would count as True."""
    for name, value in options.items():
        one_of(value, [True, False], name)


def generator(rng: Seed) -> np.random.Generator:
    """Make the generator for an ``rng=`` option."""
    try:
        if not isinstance(rng, np.random.RandomState):  # which cannot spawn others
            return np.random.default_rng(rng)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"rng must be a whole number or a np.random.default_rng(), not {rng!r}.")


def columns(frame: pd.DataFrame, names: Names, role: str) -> list[str]:
    """Return the names as a list, once each is known to be exactly one column of the frame."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"The data must be a pandas DataFrame, not {type(frame).__name__}.")
    if len(frame) == 0:
        raise ValueError("The data have no rows.")
    wanted = as_list(names)
    for name in wanted:
        if isinstance(name, pd.Series | np.ndarray) or (
            isinstance(names, pd.Series) and len(names) == len(frame) and name not in frame.columns
        ):
            raise ValueError(f"{role}: give the name of a column of the data, not its values.")
        if not isinstance(name, Hashable) or name not in frame.columns:
            raise ValueError(f"{role}: there is no column {name!r}. {_column_hint(frame, name)}")
        if wanted.count(name) > 1:
            raise ValueError(f"{role}: {name!r} is named twice. Name it once.")
        if frame.columns.has_duplicates and (frame.columns == name).sum() > 1:
            raise ValueError(f"{role}: several columns are called {name!r}. Rename or drop one.")
    return wanted


def column(frame: pd.DataFrame, name: str, role: str) -> str:
    """Check a name where one column is meant, and not a list of them."""
    if isinstance(name, list):
        raise ValueError(f"{role}: name one column, not the list {name!r}.")
    return columns(frame, [name], role)[0]


def optional_columns(frame: pd.DataFrame, **roles: str | None) -> list[str]:
    """Check the options that each name one column or none, and return the names given."""
    columns(frame, None, "data")
    return [column(frame, name, role) for role, name in roles.items() if name is not None]


def _column_hint(frame: pd.DataFrame, name: Any) -> str:
    header = [str(column) for column in frame.columns]
    for separator in ";\t|,":
        if any(separator in column and str(name) in column for column in header):
            return f"The header was not split: read the file with sep={separator!r}."
    top = frame.head(20).reset_index(allow_duplicates=True).to_numpy().ravel()
    if any(isinstance(cell, str) and cell.strip() == name for cell in top):
        return "That name is further down: if the file has title rows, read it with skiprows=."
    spellings = {folded(column): column for column in header}
    if close := difflib.get_close_matches(folded(name), spellings, n=1):
        return f"Did you mean {spellings[close[0]]!r}? Names must match exactly."
    return f"The columns are {listed(frame.columns, most=12)}."
