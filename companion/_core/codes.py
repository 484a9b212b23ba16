"""Match the codes that a caller declares for blanks."""

import math
import string
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from companion._core.arrays import Booleans, Integers
from companion._core.columns import (
    as_list,
    as_text,
    distinct,
    folded,
    is_float32,
    listed,
    plain,
    stata_blanks,
    tidied,
)

Codes: TypeAlias = Hashable | Collection[Hashable] | Mapping[str, Any]
Key: TypeAlias = str | float | None

_TAGS = frozenset(string.ascii_lowercase)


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
