"""Refuse an exact skip pattern that imputation would break, and show how to declare it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.regressors import MOST_CODES, holds_numbers
from companion.imputation.items import NOT_ASKED, REASONS, Item
from companion.imputation.skips import downstream

# A pattern is taken as exact if chance would give so many blanks less often than this.
_CHANCE = 1e-9
_FEWEST_SKIPPED = 20


def refuse_undeclared(items: list[Item], predictors: pd.DataFrame, declared: list[str]) -> None:
    """Look for a filter of each item that has no entry in ``applies``."""
    follow_ups, lines = downstream(items), {}
    filters = [_Filter.of(item) for item in items]
    filters += [_Filter.of_column(column) for _, column in predictors.items()]
    for item in (x for x in items if x.name not in declared and not x.answered.all()):
        others = (x for x in filters if x.name not in [item.name, *follow_ups[item.name]])
        if patterns := [pattern for x in others for pattern in x.patterns(item)]:
            lines[item.name] = max(patterns).condition
    if lines:
        raise ValueError(
            f"{checks.listed(lines)} was answered only where a condition holds, which looks like a "
            f"skip pattern. If it is, add applies={lines!r}, and nothing is imputed elsewhere. If "
            "that column names surveys, of which some did not ask, give it as survey= instead. If "
            "a question does apply to everyone, give it the condition None."
        )


class _Pattern(NamedTuple):
    """A condition outside which nobody answered. The best has the most response within it."""

    response: float
    skipped: int
    condition: str


class _Filter:
    """A column that may decide who is asked a question. ``labels`` is None if it is numeric."""

    def __init__(
        self, name: str, values: Floats, labels: pd.Index | None, wanted: Booleans
    ) -> None:
        self.name, self._labels, self._wanted = name, labels, wanted
        self._known = ~np.isnan(values)
        self._values, self._codes = np.unique(values[self._known], return_inverse=True)
        self._few = len(self._values) <= MOST_CODES

    @classmethod
    def of(cls, item: Item) -> "_Filter":
        labels = None if item.levels is None else item.levels.categories
        return cls(item.name, item.answers, labels, item.wanted)

    @classmethod
    def of_column(cls, column: pd.Series) -> "_Filter":
        none = np.zeros(len(column), dtype=bool)
        if holds_numbers(column):
            return cls(column.name, checks.numbers(column), None, none)
        labels = checks.labels(column)
        return cls(column.name, labels.codes.astype(float), labels.categories, none)

    def patterns(self, item: Item) -> Iterator[_Pattern]:
        shape = len(self._values), len(REASONS)
        cells = self._codes * shape[1] + item.reasons[self._known]
        answered, refused, _, coded = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).T
        blank = refused + coded
        share = (blank.sum() + 1) / (blank.sum() + answered.sum() + 2)
        for skipped, rest, condition in self._splits(np.flatnonzero(answered)):
            count = int(blank[skipped].sum())
            if count < _FEWEST_SKIPPED or share**count > _CHANCE:
                continue
            harmful = refused[skipped].any() or (self._wanted & (item.reasons != NOT_ASKED)).any()
            # Response that fades away with an amount is no skip, which starts at a stroke.
            people = (answered + blank)[rest].cumsum()
            near = rest[: np.searchsorted(people, _FEWEST_SKIPPED) + 1]
            local = (blank[near].sum() + 1) / (people[len(near) - 1] + 2)
            if harmful and (self._few or (local <= 0.5 and local**count <= _CHANCE)):
                yield _Pattern(answered.sum() / people[-1], count, condition)

    def _splits(self, used: Integers) -> Iterator[tuple[Integers, Integers, str]]:
        """Yield values at which nobody answered, the rest from the nearest on, and a condition."""
        name = self.name if str(self.name).isidentifier() else f"`{self.name}`"
        places, values = np.arange(len(self._values)), self._values[used]
        if used.size and self._few:
            labels = values if self._labels is None else self._labels[values.astype(int)]
            text = ", ".join(repr(x) if isinstance(x, str) else checks.as_text(x) for x in labels)
            test = f"== {text}" if len(used) == 1 else f"in [{text}]"
            yield np.delete(places, used), used, f"{name} {test}"
        elif used.size and self._labels is None:
            first, last = used[[0, -1]]
            after_zero = first > 0 and self._values[first - 1] == 0
            test = "> 0" if after_zero else f">= {checks.as_text(values[0])}"
            yield places[:first], places[first:], f"{name} {test}"
            yield places[last + 1 :], places[last::-1], f"{name} <= {checks.as_text(values[-1])}"
