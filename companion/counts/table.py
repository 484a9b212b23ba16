"""Label a table's cells, and turn the events that users describe into sets of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans
from companion.counts.reports import Event, Reports

CellChoice: TypeAlias = (
    Mapping[str, Any] | Sequence[Mapping[str, Any]] | Callable[[pd.DataFrame], Any]
)


@dataclass(frozen=True)
class CountTable:
    """The levels of each question, and the reports.

    Weighted counts are scaled to add up to the number of people. ``possible`` marks the cells that
    are not structural zeros.
    """

    levels: dict[str, list[Any]]
    reports: Reports
    possible: Booleans

    @cached_property
    def cells(self) -> pd.Index:
        index = pd.MultiIndex.from_product(list(self.levels.values()), names=list(self.levels))
        return index if index.nlevels > 1 else index.get_level_values(0)

    def position(self, question: str, role: str) -> int:
        if question not in self.levels:
            raise ValueError(
                f"{role}: there is no question {question!r}. The questions are "
                f"{checks.listed(self.levels, most=20)}."
            )
        return list(self.levels).index(question)

    def event(self, event: CellChoice | None, given: CellChoice | None, answers: Any) -> Event:
        """Read an event that was passed either as an object or as keywords."""
        if isinstance(event, pd.Series):  # such as a row of the data
            event = event.to_dict()
        if bool(event) == bool(answers):
            name, levels = next(iter(self.levels.items()))
            raise ValueError(
                f"State the event once, as keywords or as a mapping such as { {name: levels[0]} }. "
                "A question with the name of an option, such as 'level', needs the mapping."
            )
        inside, label = self.select(answers or event, "event")
        condition = np.ones_like(inside)
        if given is not None:
            condition, words = self.select(given, "given")
            label += f" | {words}"
        if not (condition & self.possible).any():
            raise ValueError(f"The condition of P({label}) holds in no possible cell.")
        roles = (condition * (1 + inside)).reshape(self.reports.shape)
        questions = [axis for axis in range(roles.ndim) if np.diff(roles, axis=axis).any()]
        condition = condition & self.possible
        return Event(f"P({label})", condition & inside, condition & ~inside, questions)

    def select(self, cells: CellChoice | None, role: str) -> tuple[Booleans, str]:
        """Mark and name the cells that a mapping, any of several, or a function picks."""
        if callable(cells):
            picked = np.asarray(cells(self.cells.to_frame(index=False)))
            if picked.dtype != bool or picked.shape != (len(self.cells),):
                raise ValueError(f"{role}: the function must return True or False for each row.")
            return picked, "the event" if role == "event" else "the condition"
        alternatives = [cells] if isinstance(cells, Mapping) else checks.as_list(cells)
        if not all(isinstance(answers, Mapping) and answers for answers in alternatives):
            raise ValueError(
                f"{role} must map questions to levels, or be a list of such mappings or a "
                f"function, not {cells!r}."
            )
        picked = np.zeros(self.reports.shape, dtype=bool)
        for answers in alternatives:
            codes = [list(range(size)) for size in picked.shape]
            for name, wanted in answers.items():
                position = self.position(name, role)
                codes[position] = level_codes(name, self.levels[name], wanted, role)
            picked[np.ix_(*codes)] = True
        return picked.ravel(), " or ".join(_describe(answers) for answers in alternatives)


def level_codes(question: str, levels: list[Any], wanted: Any, role: str) -> list[int]:
    """Find the positions of one or several levels."""
    wanted = checks.as_list(wanted) or [None]
    if unknown := [level for level in wanted if checks.find(level, levels) is None]:
        raise ValueError(
            f"{role}: question {question!r} has no level {checks.listed(unknown)}. "
            f"Its levels are {checks.listed(levels, most=20)}. If a possible answer is absent from "
            "the data, make the column a pandas Categorical that lists it."
        )
    return sorted({checks.position(level, levels, role) for level in wanted})


def _describe(answers: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={'/'.join(map(str, checks.as_list(wanted)))}" for name, wanted in answers.items()
    )


@dataclass(frozen=True, repr=False)
class Estimate:
    """The probability of an event in a table, with a confidence interval.

    Attributes
    ----------
    label : str
        The event, in words.
    estimate, low, high : float
        The probability, and the limits of its interval.
    level : float
        The confidence level.

    See Also
    --------
    TableFit.complete_case, TableFit.available_case, NonignorableFit.probability

    Examples
    --------
    >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
    >>> fit.available_case(independence="Yes")
    P(independence=Yes) = 0.915, 95% interval 0.901 to 0.928
    """

    label: str
    estimate: float
    low: float
    high: float
    level: float

    def __repr__(self) -> str:
        digits = max(3, 1 - math.floor(math.log10(self.high - self.low or 1)))
        estimate, low, high = (f"{x:.{digits}f}" for x in (self.estimate, self.low, self.high))
        return f"{self.label} = {estimate}, {100 * self.level:g}% interval {low} to {high}"
