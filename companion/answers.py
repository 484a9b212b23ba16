"""Check the answer to an exercise against a key from which it cannot be read."""

import ast
import hashlib
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_Entry = float | str

_MOST_ENTRIES = 12
# A hash can only test equality, so numbers are rounded to a grid with this many steps to the
# tolerance, and an answer is tried at every step within its reach.
_STEPS = 10
_ROUNDING_ERROR = 1e-6
_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SLIPS: dict[str, Callable[[float], float]] = {
    "It is 100 times too large. Give a share, not a percentage.": lambda x: x / 100,
    "It is 100 times too small. Give a percentage, not a share.": lambda x: x * 100,
    "It has the wrong sign.": lambda x: -x,
    "Have you found the complement, 1 - p?": lambda x: 1 - x,
    "Have you left out a square root?": lambda x: math.sqrt(abs(x)),
    "Have you taken a square root too many?": lambda x: x * x,
}


class _NoAnswerError(ValueError):
    pass


def check(
    answer: str, *, within: float | str | None = None, hint: str = "", key: str | None = None
) -> None:
    """Say whether the answer to an exercise is right, and give a hint if it is not.

    A right answer prints "Correct". Any other prints a hint to standard error and raises
    nothing, so the rest of a notebook still runs, and nbgrader counts the cell as failed.

    Parameters
    ----------
    answer
        An expression, evaluated where `check` is called. Its value is up to twelve numbers or
        words: alone, or in a list, array, Series or dict. A result or a table stands for its
        `estimate`.
    within
        The tolerance: absolute (`0.01`) or relative (`"2%"`). An answer within it always passes,
        and one more than a tenth beyond it fails. Leave it out for whole numbers and words.
    hint
        What to tell someone whose answer is wrong.
    key
        A hash of the right answer. Without it, the answer is taken to be right, and its key is
        printed. A key hides the answer from a reader, but not from a program that tries every
        number.

    Returns
    -------
    None
        The verdict is printed.

    See Also
    --------
    coverage_study : Check a method, rather than an answer, against a known truth.

    Examples
    --------
    >>> share = 2 / 3
    >>> cp.check("share", within=0.01)
    Key: 51f70614
    >>> share = pd.Series([0.67])
    >>> cp.check("share", within=0.01, key="51f70614")
    Correct: share
    """
    caller = sys._getframe(1)
    names = {**caller.f_globals, **caller.f_locals}
    ruler = _Ruler.of(answer, within)
    if key is None:
        print(f"Key: {ruler.seal(_evaluate(answer, names))}")
        return
    try:
        entries = _evaluate(answer, names)
    except _NoAnswerError:
        print(f"Not answered yet: {answer}", file=sys.stderr)
    except Exception as error:  # A student's function may raise anything.
        print(f"Cannot check {answer}. {type(error).__name__}: {error}", file=sys.stderr)
    else:
        if ruler.fits(entries, key.split()):
            print(f"Correct: {answer}")
        else:
            advice = _slip(entries, key.split(), ruler) or hint
            print(f"Not right yet: {answer}. {advice}".strip(), file=sys.stderr)


@dataclass(frozen=True)
class _Ruler:
    """The steps to which an answer is rounded before it is hashed."""

    salt: str
    tolerance: float
    logarithmic: bool = False

    @classmethod
    def of(cls, salt: str, within: float | str | None) -> "_Ruler":
        if within is None:
            return cls(salt, _ROUNDING_ERROR)
        if not isinstance(within, str) and 0 < within < math.inf:
            return cls(salt, within)
        if isinstance(within, str) and within.endswith("%") and 0 < float(within[:-1]) < 100:
            return cls(salt, -math.log1p(-float(within[:-1]) / 100), logarithmic=True)
        raise ValueError(f'within must be a positive number or like "2%", not {within!r}.')

    def seal(self, entries: list[_Entry]) -> str:
        if not 0 < len(entries) <= _MOST_ENTRIES:
            raise ValueError(
                f"{self.salt} has {len(entries)} values, and a key holds 1 to {_MOST_ENTRIES}. "
                "Check a summary of them, or a few."
            )
        numbers = [entry for entry in entries if isinstance(entry, float)]
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"{self.salt} has a missing or infinite value.")
        if self.tolerance == _ROUNDING_ERROR and any(round(x, 9) % 1 for x in numbers):
            raise ValueError(f"{self.salt} is not a whole number, so give a tolerance in within=.")
        return " ".join(self._hash(entry, place, 0) for place, entry in enumerate(entries))

    def fits(self, entries: list[_Entry], key: list[str]) -> bool:
        return len(entries) == len(key) and all(
            self.fits_at(place, entry, key) for place, entry in enumerate(entries)
        )

    def fits_at(self, place: int, entry: _Entry, key: list[str]) -> bool:
        reach = range(-_STEPS, _STEPS + 1)
        return any(self._hash(entry, place, offset) == key[place] for offset in reach)

    def _hash(self, entry: _Entry, place: int, offset: int) -> str:
        if isinstance(entry, float):
            sign = np.sign(entry) + 0.0 if self.logarithmic else 0.0
            position = math.log(abs(entry)) if sign else entry
            # Rounded twice, so that the last digit cannot decide a value halfway between steps.
            step = np.rint(round(position / self.tolerance * _STEPS, 6))
            entry = f"{sign} {step + offset + 0.0}"
        return hashlib.blake2b(f"{self.salt} {place} {entry}".encode(), digest_size=4).hexdigest()


def _evaluate(expression: str, names: dict[str, Any]) -> list[_Entry]:
    syntax = ast.parse(expression, mode="eval")
    if any(names.get(node.id) is ... for node in ast.walk(syntax) if isinstance(node, ast.Name)):
        raise _NoAnswerError(f"{expression} has no value yet.")
    return _entries(eval(expression, names))


def _entries(value: Any) -> list[_Entry]:
    """Flatten an answer of any type into numbers and words."""
    value = getattr(value, "estimate", value)
    if value is None or value is ...:
        raise _NoAnswerError("The answer has no value yet.")
    if isinstance(value, str):
        return [_read(value)]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, set | frozenset):
        value = sorted(value)
    elif hasattr(value, "__array__"):
        return _entries(np.asarray(value).tolist())
    if hasattr(value, "__iter__"):
        return [entry for part in value for entry in _entries(part)]
    return [float(value)]


def _read(text: str) -> _Entry:
    words = " ".join(text.casefold().split())
    try:
        return float(words[:-1]) / 100 if words.endswith("%") else float(words)
    except ValueError:
        return _TRUTH_VALUES.get(words, words)


def _slip(entries: list[_Entry], key: list[str], ruler: _Ruler) -> str | None:
    """Name the common slip, if there is one, that would turn the right answer into this one."""
    if len(entries) != len(key):
        return f"It should have {len(key)} value{'s' * (len(key) > 1)}, and has {len(entries)}."
    if all(any(ruler.fits_at(place, entry, key) for entry in entries) for place in range(len(key))):
        return "Look at the order of the values."
    for advice, mend in _SLIPS.items():
        if ruler.fits([mend(x) if isinstance(x, float) else x for x in entries], key):
            return advice
    return None
