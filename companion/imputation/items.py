"""Read an item: its kind, its answers, and the reason for each of its blanks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.conditions import Expression
from companion._core.regressors import MOST_CODES, MOST_LEVELS, SEVERAL, holds_numbers

REASONS = ("answered", "not answered", "not asked", "not applicable")
ANSWERED, NOT_ANSWERED, NOT_ASKED, NOT_APPLICABLE = range(4)


class Condition(NamedTuple):
    """Who is asked a follow-up question. ``filters`` are the items that decide it."""

    text: str
    expression: Expression
    filters: list[str]


@dataclass(frozen=True)
class Item:
    """One question. ``answers`` holds numbers, or positions among the levels, and NaN if blank.

    ``levels`` is None for a numeric item. ``dtype`` is the one that completed columns take.
    ``undecided`` marks the people for whom the ``condition`` rests on a blank that is to be filled.
    ``shift`` is added to an amount, or maps answers to what is added to their log odds.
    """

    name: str
    answers: Floats
    reasons: NDArray[np.int8]
    levels: pd.CategoricalDtype | None
    dtype: Any
    undecided: Booleans
    bounds: tuple[float, float] | None = None
    condition: Condition | None = None
    shift: float | dict[float, float] | None = None

    @property
    def answered(self) -> Booleans:
        return self.reasons == ANSWERED

    @property
    def wanted(self) -> Booleans:
        """Mark the blanks that are to be filled."""
        return (self.reasons == NOT_ANSWERED) | (self.reasons == NOT_ASKED)

    @property
    def is_discrete(self) -> bool:
        """Say whether it is categorical, or has so few numbers that they may be codes.

        That is at most 15, and at most twice the root of the number of answers: a small sample of
        measurements has few numbers too.
        """
        distinct = len(pd.unique(self.answers[self.answered]))
        return self.levels is not None or distinct <= min(
            MOST_CODES, 2 * self.answered.sum() ** 0.5
        )

    @property
    def is_constant(self) -> bool:
        """Say whether everyone gave the same answer, so that there is nothing to learn or fill."""
        return bool(self.answered.all() and np.ptp(self.answers) == 0)

    @property
    def limits(self) -> tuple[float, float]:
        """Find what an amount may not pass: bounds, an extreme that several gave, and its sign."""
        low, high = self.bounds or (-np.inf, np.inf)
        least, most = float(np.nanmin(self.answers)), float(np.nanmax(self.answers))
        floored, capped = ((self.answers == end).sum() >= SEVERAL for end in (least, most))
        floor = least if floored else 0 if least >= 0 else low
        ceiling = most if capped else 0 if most <= 0 else high
        return max(low, floor), min(high, ceiling)

    @property
    def is_boolean(self) -> bool:
        return self.levels is not None and self.levels.categories.inferred_type == "boolean"

    def label(self, answer: Any) -> Any:
        """Name the item's mean or a level's share. A false answer needs no row of its own."""
        if self.levels is None:
            return self.name
        if isinstance(answer, bool | np.bool_):
            return self.name if answer else None
        return f"{self.name}={answer}"

    def of(self, people: Integers) -> "Item":
        """Keep some people."""
        answers, reasons = self.answers[people], self.reasons[people]
        return replace(self, answers=answers, reasons=reasons, undecided=self.undecided[people])

    def as_column(self, answers: Floats) -> Any:
        """Put answers, or imputations of them, back in the item's own form."""
        if self.levels is None:
            return answers
        codes = np.where(np.isnan(answers), -1, answers).astype(int)
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Categorical.from_codes(codes, dtype=self.levels)
        dtype = "boolean" if self.dtype == np.dtype(bool) and (codes < 0).any() else self.dtype
        return pd.Series(self.levels.categories, dtype=dtype).array.take(codes, allow_fill=True)


def count_together(first: Booleans, second: Booleans | None = None) -> Floats:
    """Count the people marked in both of each pair of rows."""
    marks = first.astype(float)
    return marks @ (marks if second is None else second.astype(float)).T


def read_item(
    column: pd.Series, codes: Mapping[int, list[Any]], bounds: Any, shift: Any, survey: Integers
) -> Item:
    """Read a column, given the codes that stand for each reason for a blank."""
    name = column.name
    reasons = np.zeros(len(column), dtype=np.int8)
    for reason, declared in codes.items():
        marked = checks.has_code(column, declared)
        if (twice := marked & (reasons > 0)).any():
            raise ValueError(
                f"In item {name!r}, {checks.listed(column[twice].unique())} is declared as a code "
                "for two kinds of blank. Give each code one reason."
            )
        reasons[marked] = reason
    given = checks.without_codes(column, [c for each in codes.values() for c in each])

    if holds_numbers(given) or _only_codes_were_labelled(checks.plain(column), given):
        answers, levels, dtype = checks.numbers(given, blanks=True), None, np.dtype(float)
    else:
        answers, levels, dtype = _read_levels(given)
        dtype = (
            column.dtype if column.dtype == object or types.is_bool_dtype(column.dtype) else dtype
        )

    # A blank without a code was not asked if there is no sign of the question in its survey.
    unexplained = np.isnan(answers) & (reasons == ANSWERED)
    asked = np.bincount(survey, ~np.isnan(answers) | (reasons == NOT_ANSWERED)) > 0
    reasons[unexplained] = np.where(asked[survey[unexplained]], NOT_ANSWERED, NOT_ASKED)
    if bounds is not None and levels is not None:
        raise ValueError(f"bounds: {name!r} is categorical, and only numeric items take bounds.")
    decided = np.zeros(len(column), dtype=bool)
    item = Item(name, answers, reasons, levels, dtype, decided, _read_bounds(name, bounds, answers))
    return item if shift is None else replace(item, shift=_read_shift(item, shift))


def _only_codes_were_labelled(column: pd.Series, given: pd.Series) -> bool:
    """Recognise a number whose codes alone have labels: Stata and SPSS files give it as levels."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or given.nunique() <= MOST_CODES:
        return False
    labelled = pd.to_numeric(column.cat.categories.astype(str), errors="coerce").isna().any()
    return labelled and checks.mostly_numbers(given)


def _read_levels(column: pd.Series) -> tuple[Floats, pd.CategoricalDtype, Any]:
    labels = checks.labels(column, blanks=True)
    given = labels.codes[labels.codes >= 0]
    checks.within_limit(
        len(np.unique(given)),
        min(MOST_LEVELS, max(len(given) // 2, MOST_CODES)),  # or it is an identifier, or free text
        f"levels for item {column.name!r}",
        "Merge rare levels, or leave the column out of items.",
    )
    levels, dtype = pd.CategoricalDtype(labels.categories, labels.ordered), column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        untouched = dtype.categories.tolist() == levels.categories.tolist()
        levels = dtype = dtype if untouched else levels
    return np.where(labels.codes < 0, np.nan, labels.codes), levels, dtype


def _read_bounds(name: str, bounds: Any, answers: Floats) -> tuple[float, float] | None:
    if bounds is None:
        return None
    pair = checks.as_list(bounds)
    if len(pair) != 2 or not all(end is None or isinstance(end, Real) for end in pair):
        raise ValueError(f"bounds: give {name!r} a pair such as (0, 100) or (0, None).")
    low = -np.inf if pair[0] is None else float(pair[0])
    high = np.inf if pair[1] is None else float(pair[1])
    if not low < high:
        raise ValueError(f"bounds: the lower bound of {name!r} must be below the upper one.")
    if (outside := answers[(answers < low) | (answers > high)]).size:
        raise ValueError(
            f"Item {name!r} has answers outside its bounds: {checks.listed(np.unique(outside))}. "
            "Correct them, or declare them if they are codes for a missing answer."
        )
    return None if np.isinf([low, high]).all() else (low, high)


def _read_shift(item: Item, shift: Any) -> float | dict[float, float]:
    role = f"shift[{item.name!r}]"
    if not item.is_discrete:
        if not checks.is_number(shift):
            raise ValueError(f"{role}: give the number to add to this amount, not {shift!r}.")
        return float(shift)
    given = np.unique(item.answers[item.answered])
    labels = (given if item.levels is None else item.levels.categories[given.astype(int)]).tolist()
    if not isinstance(shift, Mapping) or not all(map(checks.is_number, shift.values())):
        raise ValueError(
            f"{role}: this item is imputed as levels, so map them to what is added to their log "
            f"odds, as in { ({labels[0]: 0.7} if labels else {})!r}."
        )
    return {given[checks.position(x, labels, role)]: float(value) for x, value in shift.items()}
