"""Spell labels, so that the one a user typed is found in a column, and quote them in messages."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types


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
