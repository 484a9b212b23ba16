"""Check the options of a call, and quote values in messages."""

import math
from collections.abc import Collection, Hashable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from companion._core.arrays import Seed

MOST_NUMBERS = 250_000_000
"""The budget for memory: no job holds more numbers at once than this, which is 2 GB of them."""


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


def builtin(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value that a user would type."""
    if isinstance(value, tuple):
        return tuple(builtin(part) for part in value)
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return value.item() if isinstance(value, np.generic) else value
