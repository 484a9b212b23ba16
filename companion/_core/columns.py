"""Read a frame's columns as numbers or as labels, whatever their dtypes.

The spelling of labels is here too, so that the one a user typed is found in a column.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from companion._core.arrays import Booleans, Floats, Integers

T = TypeVar("T")


class Columns:
    """The columns that one request reads. Blanks are NaN, or have the code -1.

    ``labels`` gives columns whose levels go beyond those in the frame, as domains with no sample
    do. ``as_numbers`` and ``as_labels`` hold what has been read so far, and so say how it was used.
    """

    def __init__(
        self, frame: pd.DataFrame, labels: Mapping[str, pd.Categorical] | None = None
    ) -> None:
        self.frame, self.given = frame, labels or {}
        self.as_numbers: dict[str, Floats] = {}
        self.as_labels: dict[str, pd.Categorical] = {}
        self._kept: dict[Hashable, Any] = {}

    def numbers(self, name: str) -> Floats:
        if name not in self.as_numbers:
            self.as_numbers[name] = numbers(self.frame[name], blanks=True)
        return self.as_numbers[name]

    def labels(self, name: str) -> pd.Categorical:
        if name not in self.as_labels:
            self.as_labels[name] = self._read_labels(name)
        return self.as_labels[name]

    def once(self, key: Hashable, names: Iterable[str], make: Callable[[], T]) -> T:
        """Make something from the named columns, unless it has been made before.

        Completed data sets share it, if none of those columns was imputed.
        """
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def has_blanks(self, name: str) -> bool:
        """Say whether a table by this column needs a row for blanks."""
        return bool((self.labels(name).codes < 0).any())

    def _read_labels(self, name: str) -> pd.Categorical:
        given = self.given.get(name)
        return labels(self.frame[name], blanks=True) if given is None else given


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
    """Tell numbers stored as text, as "1,200" and "12%" are, from labels and codes like "01"."""
    texts = [str(value).strip() for value in distinct(column)[1].tolist()]
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return False
    bare = [re.sub(r"[,%\s]", "", text) for text in texts if text]
    parsed = pd.to_numeric(np.array(bare, object), errors="coerce")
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
    places, levels = _levels(found, column.name, sort=not declared)
    codes = np.append(places, -1).take(codes)
    if not blanks:
        _refuse_rows(column, codes < 0, "blank", "Give each row a label or drop those rows.")
    ordered = declared and column.cat.ordered
    return pd.Categorical.from_codes(codes, levels, ordered=ordered, validate=False)


def _levels(found: pd.Index, name: Hashable, *, sort: bool) -> tuple[Integers, pd.Index]:
    """Tidy distinct values into levels, and give each value's place among them."""
    if found.dtype.kind in "iuf":  # as arrays, since households may number millions
        values = found.to_numpy()
        whole = ((values == values.round()) & (abs(values) < 2**63)).all()
        return pd.Index(values.astype(np.int64) if whole else values).factorize(sort=sort)
    tidy = [tidied(value) for value in found.tolist()]
    levels = [level for level in dict.fromkeys(tidy) if level != ""]
    _refuse_lookalikes(name, levels)
    if sort:
        levels.sort(key=lambda level: (type(level).__name__.replace("float", "int"), level))
    places = {level: place for place, level in enumerate(levels)}
    return np.array([places.get(x, -1) for x in tidy], int), pd.Index(levels, tupleize_cols=False)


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
            "Read the file with its own marks, such as decimal=',' or thousands=','."
            if any(re.search(r"\d[,.'\s]\d{3}|\d,\d", str(value)) for value in unreadable)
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


def listed(values: Iterable[Any], most: int = 6) -> str:
    """Quote the first few values for an error message."""
    shown = [repr(builtin(value)) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def as_list(values: Any) -> list[Any]:
    """Accept nothing, one value or several where a list is meant."""
    if values is None:
        return []
    return list(values) if types.is_list_like(values) else [values]


def as_text(label: Any) -> str:
    """Spell a label so that 36, 36.0 and the "36" of a file's header are the same."""
    if isinstance(label, tuple):
        return ", ".join(map(as_text, label))
    if isinstance(label, datetime) and label is not pd.NaT and label.time() == time():
        label = label.date()
    return str(tidied(label)).removesuffix(".0").removesuffix(" 00:00:00")


def find(label: Any, levels: Sequence[Any]) -> int | None:
    """Find a label that a user typed among a column's levels, as it stands or else as text."""
    if not isinstance(label, Hashable) or pd.isna(label):
        return None
    if label in levels:
        return levels.index(label)
    texts = [as_text(level) for level in levels]
    return texts.index(as_text(label)) if as_text(label) in texts else None


def position(label: Any, levels: Sequence[Any], role: str) -> int:
    """Find a label as `find` does, and refuse one that is not there."""
    if (found := find(label, levels)) is None:
        raise ValueError(f"{role} must be one of {listed(levels, most=20)}, not {label!r}.")
    return found


def same_labels(first: Iterable[Any], second: Iterable[Any], names: tuple[str, str]) -> None:
    """Refuse two sets of labels that differ, listing the unmatched ones from both sides."""
    sides = dict.fromkeys(first), dict.fromkeys(second)
    faults = [
        f"Only in {name}: {listed(unmatched)}."
        for name, own, other in zip(names, sides, sides[::-1], strict=True)
        if (unmatched := [label for label in own if label not in other])
    ]
    if faults:
        raise ValueError(" ".join([f"The labels of {names[0]} and {names[1]} differ.", *faults]))


def tidied(value: Any) -> Any:
    """Drop the spaces around text, and the point of a whole number."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value)).strip()
    value = builtin(value)
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral_value() else float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def folded(value: Any) -> str:
    """Spell a label without regard to case, spacing or a final full stop."""
    text = unicodedata.normalize("NFKC", str(tidied(value)))
    return " ".join(text.casefold().replace("’", "'").split()).rstrip(".")


def builtin(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value that a user would type."""
    if isinstance(value, tuple):
        return tuple(builtin(part) for part in value)
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return value.item() if isinstance(value, np.generic) else value
