"""Fit a model to a study by one of the three methods, or say why it cannot be fitted.

What the data cannot identify, and a skip pattern that was not declared, are refused before any
sampling.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, varying_groups
from companion._core.chains import run_each
from companion._core.regressors import MOST_CODES, collinear, holds_numbers
from companion.imputation.chained.sampler import fit_chained
from companion.imputation.items import NOT_APPLICABLE, NOT_ASKED, REASONS, Item, count_together
from companion.imputation.normal.fit import fit_normal
from companion.imputation.skips import downstream
from companion.imputation.study import Fit, Study

MODELS = {"chained": fit_chained, "normal": fit_normal}
_SCREENED_PEOPLE = 2000
_CHANCE = 1e-9  # a skip pattern is exact if chance would give so many blanks less often than this
_FEWEST_SKIPPED = 20


def hierarchical(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Let the surveys differ, and learn by how much."""
    refuse_unidentified(study)
    return MODELS[study.model](study, m, rng)


def stacked(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Treat everyone as one survey."""
    return hierarchical(study.as_one_survey(), m, rng)


def separate(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Fit each survey alone. An item that nobody in it answered stays blank there."""
    fills = {item.name: np.full((m, item.wanted.sum()), np.nan) for item in study.items}
    for item in study.items:
        refuse_unvarying(item, study.survey)
    alone = {}
    for s, label in enumerate(study.surveys):
        own = study.of(np.flatnonzero(study.survey == s)).as_one_survey()
        if answered := [item for item in own.items if item.answered.any()]:
            alone[s] = label, replace(own, items=[_among(x, answered) for x in answered]), m
    fits = run_each(_fit_alone, list(alone.values()), rng, "Surveys")
    for item in study.items:
        surveys = study.survey[item.wanted]
        for s, fit in zip(alone, fits, strict=True):
            fills[item.name][:, surveys == s] = fit.fills.get(item.name, np.nan)
    diagnoses = [fit.convergence for fit in fits]
    worst, rhat = min(diagnoses, key=lambda d: d.ess), max(diagnoses, key=lambda d: d.rhat)
    return Fit(fills, replace(worst, rhat=rhat.rhat, worst_rhat=rhat.worst_rhat))


def _among(item: Item, items: list[Item]) -> Item:
    """Drop a condition whose filter this survey did not ask."""
    if item.condition is None or set(item.condition.filters) <= {x.name for x in items}:
        return item
    return replace(item, condition=None, undecided=np.zeros_like(item.undecided))


def _fit_alone(label: Hashable, survey: Study, m: int, rng: np.random.Generator) -> Fit:
    try:
        fit = hierarchical(survey, m, rng)
    except ValueError as error:
        raise ValueError(f"In survey {label!r}, taken alone: {error}") from error
    return Fit(fit.fills, fit.convergence)


METHODS = {"hierarchical": hierarchical, "separate": separate, "stacked": stacked}


def refuse_unvarying(item: Item, survey: Integers) -> None:
    """Refuse an item that nobody answered, or whose answers never differ within a survey."""
    given = item.answered
    answers, groups = item.answers[given], survey[given]
    if not given.any():
        raise ValueError(f"Item {item.name!r} is wholly blank. Leave it out of items.")
    if np.ptp(answers) == 0:
        raise ValueError(f"Item {item.name!r} is constant. Leave it out of items.")
    if not varying_groups(answers, groups).size:
        raise ValueError(
            f"Item {item.name!r} is constant within each survey. Name it in covariates instead."
        )


def refuse_unpaired(items: list[Item]) -> None:
    """Refuse pairs of items that apply to the same people but were never answered together."""
    answered = np.array([item.answered for item in items])
    applies = np.array([(item.reasons != NOT_APPLICABLE) & ~item.undecided for item in items])
    apart = (count_together(answered) == 0) & (count_together(answered, applies) > 0)
    pairs = [(items[j].name, items[k].name) for j, k in np.argwhere(np.triu(apart | apart.T))]
    if pairs:
        raise ValueError(
            f"These pairs of items were never answered together: {checks.listed(pairs, most=10)}. "
            "The data say nothing of how they are related given the other items. Leave one of each "
            "pair out, or pass conditional_independence=True to assume that they are not."
        )


def refuse_collinear(items: list[Item]) -> None:
    """Refuse a column that is a linear function of others wherever they are all answered.

    There may be no complete row. So each column is screened against as many of the others, most
    correlated first, as enough people answered with it, and a find is confirmed on everyone.
    """
    values = np.array([(x.answers - np.nanmean(x.answers)) / np.nanstd(x.answers) for x in items])
    answered, names = ~np.isnan(values), [item.name for item in items]
    for j in range(len(values)):
        people = np.flatnonzero(answered[j])
        sample = values[:, people[:: len(people) // _SCREENED_PEOPLE + 1]]
        chosen, rows = [j], np.ones(sample.shape[1], dtype=bool)
        for k in np.argsort(-np.abs(np.nan_to_num(sample) @ sample[j]), kind="stable"):
            fewer = rows & ~np.isnan(sample[k])
            if names[k] != names[j] and fewer.sum() >= min(2 * len(chosen) + 10, len(people)):
                chosen, rows = [*chosen, int(k)], fewer
        suspects = np.array(chosen)[_dependent(sample[chosen][:, rows].T)]
        if suspects.size:
            everyone = values[suspects][:, answered[suspects].all(axis=0)].T
            if len(everyone) > len(suspects) + 3 and _dependent(everyone).size:
                culprits = checks.listed(dict.fromkeys(names[k] for k in sorted(suspects)))
                raise ValueError(
                    f"Items {culprits} are duplicated or collinear: one is fixed by the rest. "
                    "Leave it out of items, and compute it from the completed data."
                )


def _dependent(matrix: Floats) -> Integers:
    """List some varying columns that are linear functions of one another and a constant."""
    varying = np.flatnonzero(np.ptp(matrix, axis=0) > 0)
    return varying[collinear(matrix[:, varying] - matrix[:, varying].mean(axis=0))]


def refuse_unidentified(study: Study) -> None:
    """Run every check that both models need."""
    for item in study.items:
        refuse_unvarying(item, study.survey)
    if not study.conditional_independence:
        refuse_unpaired(study.items)
    refuse_collinear(study.items)


def refuse_undeclared(items: list[Item], predictors: pd.DataFrame, declared: list[str]) -> None:
    """Refuse an exact skip pattern that imputation would break, and show how to declare it."""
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
