"""Read a column as numbers or as labels, whatever its dtype."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from companion._core.arrays import Booleans, Floats, Integers
from companion._core.spelling import folded, listed, tidied


def numbers(column: pd.Series, *, blanks: bool = False, minimum: float | None = None) -> Floats:
    """Read a column as finite numbers. Blanks are refused, or become NaN if ``blanks``."""
    if types.is_numeric_dtype(column.dtype) and not types.is_complex_dtype(column.dtype):
        values = _as_floats(column)
    else:
        values = _parse_numbers(column)
    _refuse_rows(column, np.isinf(values), "infinite", "Correct those values.")
    if not blanks:
        _refuse_rows(column, np.isnan(values), "blank", "Fill them in or drop those rows.")
    if minimum is not None:
        fault = "negative" if minimum == 0 else f"below {minimum:g}"
        _refuse_rows(column, values < minimum, fault, "Correct those values.")
    return values


def mostly_numbers(column: pd.Series) -> bool:
    """Tell numbers stored as text, as "1,200" and "12%" are, from labels."""
    texts = (re.sub(r"[,%\s]", "", str(value)) for value in distinct(column)[1].tolist())
    parsed = pd.to_numeric(np.array(list(filter(None, texts)), object), errors="coerce")
    return bool(pd.notna(parsed).sum() > len(parsed) / 2)


def weights(column: pd.Series) -> Floats:
    """Read a column of weights: none blank or negative, and not all zero."""
    values = numbers(column, minimum=0)
    if not values.any():
        raise ValueError(f"Every weight in column {column.name!r} is zero.")
    return values


def labels(column: pd.Series, *, blanks: bool = False) -> pd.Categorical:
    """Read a column as labels. Blanks are refused, or get the code -1 if ``blanks``.

    Spaces around a label are dropped and whole floats become integers. A categorical column keeps
    its order and its unused levels; other labels are sorted. Labels that differ only in letter
    case, in a full stop, or as 1 does from "1", may be one level or two, so they are refused.
    """
    column = plain(column)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared:
        codes, found = column.cat.codes.to_numpy(), _widened(column.cat.categories)
    else:
        codes, found = distinct(column)
    tidy = [tidied(value) for value in found.tolist()]
    levels = [level for level in dict.fromkeys(tidy) if level != ""]
    if not types.is_numeric_dtype(found.dtype):
        _refuse_lookalikes(column.name, levels)
    if not declared:
        levels.sort(key=lambda level: (type(level).__name__.replace("float", "int"), level))
    places = {level: index for index, level in enumerate(levels)}
    codes = np.array([*(places.get(level, -1) for level in tidy), -1]).take(codes)
    if not blanks:
        _refuse_rows(column, codes < 0, "blank", "Give each row a label or drop those rows.")
    categories = pd.Index(levels, tupleize_cols=False)
    ordered = declared and column.cat.ordered
    return pd.Categorical.from_codes(codes, categories, ordered=ordered, validate=False)


def groups(frame: pd.DataFrame, name: str | None) -> pd.Categorical:
    """Read the labels that occur in a column. Without a column, everyone is in one group."""
    if name is None:
        return pd.Categorical.from_codes(np.zeros(len(frame), np.int8), ["All"])
    return occurring(labels(frame[name]))


def occurring(found: pd.Categorical) -> pd.Categorical:
    """Drop unused levels. pandas would sort the codes, even if every level is used."""
    used = np.bincount(found.codes.astype(np.intp) + 1, minlength=len(found.categories) + 1)[1:]
    return found if used.all() else found.remove_unused_categories()


def distinct(column: pd.Series) -> tuple[Integers, pd.Index]:
    """Number the values of a column as they stand, with -1 for a blank, and list them."""
    column = plain(column)
    try:
        rows, found = column.factorize()
    except TypeError:
        several = ~column.map(types.is_hashable).to_numpy(bool)
        fault = f"a {type(column[several].iloc[0]).__name__}"
        _refuse_rows(column, several, fault, "Give each of its values a column of its own.")
        raise
    if isinstance(found, pd.CategoricalIndex):
        found = found.categories[found.codes]
    return rows, _widened(found)


def plain(column: pd.Series) -> pd.Series:
    """Turn an Arrow dictionary into a categorical, and Stata's tagged blanks into blanks."""
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "ordered"):
        return column.array.__arrow_array__().to_pandas().set_axis(column.index).rename(column.name)
    if (tagged := stata_blanks(column)).any():
        return column.mask(tagged).infer_objects()
    return column


def stata_blanks(column: pd.Series) -> Booleans:
    """Mark the objects that ``read_stata(convert_missing=True)`` puts for ., .a, .b and so on."""
    if column.dtype != object:
        return np.zeros(len(column), dtype=bool)
    return np.array([type(value) is StataMissingValue for value in column.to_numpy()], dtype=bool)


def is_float32(dtype: Any) -> bool:
    """Say whether a dtype holds single precision, be it NumPy's, nullable, Arrow or categorical."""
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return bool(dtype.kind == "f" and getattr(dtype, "itemsize", None) == 4)


def _as_floats(values: pd.Series | pd.Index) -> Floats:
    """Widen a float32 to the decimal that it was typed as: 0.1, and not 0.10000000149."""
    floats: Floats = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if is_float32(values.dtype):
        stored = floats.copy()
        with np.errstate(all="ignore"):
            before_point = np.floor(np.log10(np.abs(stored))) + 1
            for digits in 7, 6:  # the fewest digits that give the stored number back
                scale = 10 ** (digits - before_point).clip(min=0)
                typed = np.round(stored * scale) / scale
                np.copyto(floats, typed, where=typed.astype(np.float32) == stored)
    return floats


def _widened(found: pd.Index) -> pd.Index:
    return pd.Index(_as_floats(found)) if is_float32(found.dtype) else found


def _refuse_lookalikes(name: Hashable, levels: list[Any]) -> None:
    seen: dict[str, Any] = {}
    for label in levels:
        twin = seen.setdefault(folded(label), label)
        if twin is not label:
            raise ValueError(
                f"Column {name!r} holds both {twin!r} and {label!r}. If they are the same answer, "
                "spell them alike; if not, give them distinct labels."
            )


def _parse_numbers(column: pd.Series) -> Floats:
    rows, found = distinct(column)
    tidy = pd.Series([tidied(value) for value in found.tolist()], dtype=object)
    parsed = pd.to_numeric(tidy, errors="coerce").to_numpy(dtype=float)
    unreadable = tidy[np.isnan(parsed) & (tidy != "")].tolist()
    if unreadable:
        remedy = (
            "Read the file with decimal=',' or thousands=',', whichever the commas mean."
            if any("," in str(value) for value in unreadable)
            else "Correct them, or declare them if they are codes for a missing answer."
        )
        raise ValueError(
            f"Column {column.name!r} must hold numbers, but has {listed(unreadable)}. {remedy}"
        )
    return np.append(parsed, np.nan)[rows]


def _refuse_rows(column: pd.Series, faulty: Booleans, fault: str, remedy: str) -> None:
    if faulty.any():
        count = int(faulty.sum())
        raise ValueError(
            f"Column {column.name!r} is {fault} in {count:,} row{'s' * (count > 1)} "
            f"(index {listed(column.index[faulty][:3])}{', ...' * (count > 3)}). {remedy}"
        )
