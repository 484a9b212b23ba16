"""Check what users pass in: options, the names of columns, and the codes that stand for blanks.

This module also offers what `columns` does to a column, so that every subject writes
``checks.numbers(...)``. Untidy input gives the result that tidy input would, or a ``ValueError``
that names the column, the values at fault and the remedy. Nothing here changes its argument.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

import difflib
import math
import string
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from companion._core.arrays import Booleans, Integers, Seed
from companion._core.columns import (
    as_list,
    as_text,
    distinct,
    find,
    folded,
    groups,
    is_float32,
    labels,
    listed,
    mostly_numbers,
    numbers,
    occurring,
    plain,
    position,
    same_labels,
    stata_blanks,
    tidied,
    weights,
)

Names: TypeAlias = str | Sequence[str] | None
Codes: TypeAlias = Hashable | Collection[Hashable] | Mapping[str, Any]
Key: TypeAlias = str | float | None

_TAGS = frozenset(string.ascii_lowercase)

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


def match_codes(
    frame: pd.DataFrame, names: Sequence[str], codes: Codes, role: str
) -> tuple[dict[str, list[Any]], list[str]]:
    """Return each column's declared codes, and a phrase for each code that matched nothing.

    Codes that were declared for labelled columns alone are refused if none is among the labels:
    they are mistyped, or the numbers behind the labels, and the blanks would pass for answers.
    """
    by_column = codes_by_column(codes, names, role)
    absent = {name: _absent(frame[name], declared) for name, declared in by_column.items()}
    suspects = [
        name
        for name, declared in by_column.items()
        if 0 < len(absent[name]) == sum(pd.notna(code) for code in declared)
        and _is_labelled(frame[name])
    ]
    if isinstance(codes, Mapping):
        unmatched = [f"{role}={listed([x])} in {name!r}" for name in names for x in absent[name]]
    else:
        first, *others = absent.values() or [[]]
        unmatched = [f"{role}={listed([x])}" for x in first if all(x in own for own in others)]
        # Two levels leave no room for a blank beside the answers.
        everywhere = len(suspects) == len(names)
        suspects = [name for name in suspects if everywhere and len(_levels(frame[name])) > 2]
    for name in suspects:
        raise ValueError(
            f"{role}: {name!r} has no label {listed(absent[name])}. Its levels are "
            f"{listed(_levels(frame[name]), most=20)}. Declare the label that means a blank, "
            "or leave the code out if there is none."
        )
    return by_column, unmatched


def codes_by_column(codes: Codes, names: Sequence[str], role: str) -> dict[str, list[Any]]:
    """Spell out codes that were declared for all columns, or in a mapping by column."""
    if not isinstance(codes, Mapping):
        return {name: as_list(codes) for name in names}
    if unknown := [name for name in codes if name not in names]:
        raise ValueError(f"{role}: {listed(unknown)} is not among {listed(names)}.")
    return {name: as_list(codes.get(name)) for name in names}


def has_code(column: pd.Series, codes: Collection[Any]) -> Booleans:
    """Mark the rows that hold one of the codes, however it was typed: 99, 99.0 or " 99".

    The code None means a blank, and not the answer "None". Stata's tagged blanks are ".a", ".b"
    and so on, whether pandas or pyreadstat read them.
    """
    if not codes:
        return np.zeros(len(column), dtype=bool)
    rows, keys = _keys(column)
    wanted = set().union(*(_forms(code, column) for code in codes))
    return np.array([key in wanted for key in keys])[rows]


def without_codes(column: pd.Series, codes: Collection[Any]) -> pd.Series:
    """Blank the codes. A categorical loses them as levels, and what is left may be numbers."""
    coded, column = has_code(column, codes), plain(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.set_categories(levels[~has_code(levels.to_series(), codes)])
    return column.mask(coded).infer_objects() if coded.any() else column


def _keys(column: pd.Series) -> tuple[Integers, list[Key]]:
    """Number the values of a column, and spell each for matching. The last one is the blank."""
    if (tagged := stata_blanks(column)).any():
        column = column.copy()
        column[tagged] = [None if str(tag) == "." else str(tag) for tag in column[tagged]]
    rows, found = distinct(column)
    values = found.tolist()
    if any(isinstance(value, Real) for value in values):
        # Among numbers, pyreadstat writes the tagged blank .a as "a".
        values = [f".{value}" if value in _TAGS else value for value in values]
    return rows, [*map(_key, values), None]


def _key(value: Any) -> Key:
    value = tidied(str(value) if isinstance(value, StataMissingValue) else value)
    if pd.isna(value) is True:
        return None
    try:
        return folded(value) if math.isnan(number := float(value)) else number
    except (TypeError, ValueError):
        return folded(as_text(value))


def _forms(code: Any, column: pd.Series) -> set[Key]:
    """List what a code may have become in a file. A float32 turns 999.9 into 999.90002."""
    key = _key(code)
    if isinstance(key, float) and abs(key) < 1e38 and (key % 1 or is_float32(column.dtype)):
        return {key, float(np.float32(key)), _key(np.float32(key))}
    return {key, f".{key}"} if key in _TAGS else {key}


def _levels(column: pd.Series) -> pd.Index:
    column = plain(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    found = column.cat.categories if declared else distinct(column)[1]
    return found[[tidied(value) != "" for value in found]]


def _absent(column: pd.Series, codes: list[Any]) -> list[Any]:
    if not codes:
        return []
    present = set(_keys(column)[1])
    if isinstance(plain(column).dtype, pd.CategoricalDtype):
        present.update(map(_key, _levels(column)))
    return [code for code in codes if not _forms(code, column) & present]


def _is_labelled(column: pd.Series) -> bool:
    keys = _keys(_levels(column).to_series())[1]
    return any(isinstance(key, str) and not key.startswith(".") for key in keys)
