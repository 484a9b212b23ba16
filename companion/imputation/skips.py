"""Skip patterns: who is asked each follow-up question, as answered and as imputed."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.conditions import Expression
from companion._core.regressors import holds_numbers
from companion.imputation.items import NOT_ANSWERED, NOT_APPLICABLE, NOT_ASKED, Condition, Item
from companion.imputation.study import Study

_MOST_SHOWN = 0.99
_TRIALS, _ROUNDS = 50, 60


def with_conditions(
    items: list[Item], applies: Mapping[str, Any], frame: pd.DataFrame, survey: Integers
) -> tuple[list[Item], pd.DataFrame]:
    """Mark where each follow-up does not apply, and give the other columns that conditions read."""
    found = {item.name: item for item in items}
    conditions = {
        name: _read(text, frame, found, f"applies[{name!r}]")
        for name, text in applies.items()
        if text is not None
    }
    read = (x for condition in conditions.values() for x in condition.expression.columns.values())
    context = frame[[x for x in dict.fromkeys(read) if x not in found]].copy()
    for name, column in context.items():
        if column.dtype.kind not in "biufmM" and not holds_numbers(column):
            context[name] = checks.labels(column, blanks=True)
    try:
        order = list(
            TopologicalSorter({k: x.filters for k, x in conditions.items()}).static_order()
        )
    except CycleError as error:
        circle = checks.listed(dict.fromkeys(error.args[1]))
        raise ValueError(f"applies: the conditions of {circle} depend on themselves.") from None
    for name in filter(conditions.__contains__, order):
        found[name] = _routed(found[name], conditions[name], found, context, survey)
    return list(found.values()), context


def downstream(items: list[Item]) -> dict[str, list[str]]:
    """List each item's follow-ups, at any depth."""

    def after(name: str) -> Iterator[str]:
        for item in items:
            if item.condition is not None and name in item.condition.filters:
                yield from (item.name, *after(item.name))

    return {item.name: list(dict.fromkeys(after(item.name))) for item in items}


def holds(
    condition: Condition,
    answers: Mapping[str, Floats],
    items: Mapping[str, Item],
    context: pd.DataFrame,
) -> Floats:
    """Give 1 where a condition is true, 0 where it is false, and NaN where it rests on a blank.

    The last axis of the filters' ``answers`` runs over the rows of ``context``.
    """
    shape = np.broadcast_shapes((len(context),), *(values.shape for values in answers.values()))
    rows = np.broadcast_to(np.arange(len(context)), shape).ravel()
    data = context.iloc[rows].reset_index(drop=True)
    for name, values in answers.items():
        item = items[name]
        if item.levels is not None:  # as categories, it keeps the labels that these rows lack
            item = replace(item, dtype=pd.BooleanDtype() if item.is_boolean else item.levels)
        data[name] = item.as_column(np.broadcast_to(values, shape).ravel())
    truth = condition.expression.evaluate(data)
    if not truth.dropna().isin([0, 1, True, False]).all():
        raise ValueError(
            f"{condition.expression.role}: it must be true or false in each row, as "
            "\"smokes == 'Yes'\" is."
        )
    return truth.to_numpy(float, na_value=np.nan).reshape(shape)


def _read(text: Any, frame: pd.DataFrame, items: Mapping[str, Item], role: str) -> Condition:
    if not isinstance(text, str):
        raise ValueError(f"{role}: give a condition such as 'age >= 18', not {text!r}.")
    expression = Expression.read(text, frame, role)
    filters = [name for name in dict.fromkeys(expression.columns.values()) if name in items]
    return Condition(ast.unparse(expression.tree), expression, filters)


def _routed(
    item: Item,
    condition: Condition,
    items: Mapping[str, Item],
    context: pd.DataFrame,
    survey: Integers,
) -> Item:
    role = f"applies[{item.name!r}]"
    columns = list(condition.expression.columns.values())
    if blank := [x for x in context if x in columns and context[x].isna().any()]:
        raise ValueError(f"{role}: {checks.listed(blank)} has blanks, so name it in items.")
    truth = holds(condition, {x: items[x].answers for x in condition.filters}, items, context)
    undecided = np.isnan(truth) & np.any([items[x].wanted for x in condition.filters], axis=0)
    skipped = (truth != 1) & ~undecided
    if (wrong := skipped & item.answered).any():
        raise ValueError(
            f"{role}: {wrong.sum():,} people answered although {condition.text!r} does not hold "
            f"for them (index {checks.listed(context.index[wrong])}). Correct the condition or the "
            "answers, or declare their code in not_applicable."
        )
    reasons = np.where(skipped, NOT_APPLICABLE, item.reasons).astype(np.int8)
    # If a blank filter always led past the question, its code says nothing of the true answer.
    if not (undecided & item.answered).any():
        asked = np.bincount(survey, item.answered)[survey] > 0
        coded = undecided & (reasons == NOT_APPLICABLE)
        reasons[coded] = np.where(asked[coded], NOT_ANSWERED, NOT_ASKED)
    return replace(item, reasons=reasons, condition=condition, undecided=undecided)


class Routing:
    """Keep imputed filters and their follow-up questions in step.

    Its methods take ``values``: for each filter, an array whose last axis runs over ``people``.
    These are the values that would stand if every question applied.
    """

    def __init__(self, study: Study) -> None:
        self._items, self._context = {item.name: item for item in study.items}, study.context
        self.follow_ups = downstream(study.items)
        self.filters = [name for name, later in self.follow_ups.items() if later]
        batteries: dict[str, list[str]] = {}
        for item in study.items:
            if item.condition is not None:
                batteries.setdefault(item.condition.text, []).append(item.name)
        # For each condition, by one of its items: whom the follow-ups show to meet it, whom they
        # show not to, and who could have shown either.
        self._shown = {}
        for names in batteries.values():
            items = [self._items[name] for name in names]
            reasons, open_ = np.array([item.reasons for item in items]), items[0].undecided
            yes = open_ & np.any([item.answered for item in items], axis=0)
            no = open_ & ~yes & (reasons == NOT_APPLICABLE).any(axis=0)
            self._shown[names[0]] = yes, no, open_ & (reasons != NOT_ASKED).any(axis=0)

    def applies(self, name: str, values: Mapping[str, Floats], people: Integers) -> Booleans:
        """Say whether an item's condition holds, following filters of filters."""
        if (condition := self._items[name].condition) is None:
            return np.array(True)
        answers = {
            x: np.where(self.applies(x, values, people), values[x], np.nan)
            for x in condition.filters
        }
        truth = holds(condition, answers, self._items, self._context.iloc[people])
        return truth == 1

    def weights(self, name: str, values: Mapping[str, Floats], people: Integers) -> Floats:
        """Weigh draws of a filter, along the first axis, by what its follow-ups show.

        A draw that contradicts them has no weight. Where they show nothing, a draw is discounted by
        the chance that they would have. Otherwise those who were shown to be smokers, say, would
        come on top of the smokers expected among everyone with a blank.
        """
        weights = np.ones(values[name].shape)
        for follow_up in [x for x in self._shown if x in self.follow_ups[name]]:
            yes, no, asked = (marks[people] for marks in self._shown[follow_up])
            met = self.applies(follow_up, values, people)
            for shown, other, drawn in (yes, no, met), (no, yes, ~met):
                expected = (drawn & asked).sum(axis=-1, keepdims=True).mean(axis=0)
                chance = np.minimum(shown.sum() / np.maximum(expected, 1e-9), _MOST_SHOWN)
                weights *= np.where(drawn, 1 - chance * (asked & ~shown), ~shown) * ~(drawn & other)
        return weights

    def start(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Find values of the filters that agree with their follow-ups, for those who need them."""
        found = {name: self._items[name].answers.copy() for name in self.filters}
        people = np.flatnonzero(np.any([yes | no for yes, no, _ in self._shown.values()], axis=0))
        for _ in range(_ROUNDS):
            if not people.size:
                return found
            trials, agree = {}, np.ones((_TRIALS, len(people)), dtype=bool)
            for item in map(self._items.__getitem__, self.filters):
                guesses = rng.choice(np.unique(item.answers[item.answered]), agree.shape)
                trials[item.name] = np.where(item.wanted[people], guesses, item.answers[people])
            for name, (yes, no, _) in self._shown.items():
                agree &= ~np.where(self.applies(name, trials, people), no[people], yes[people])
            for name, trial in trials.items():
                found[name][people] = trial[agree.argmax(axis=0), np.arange(len(people))]
            people = people[~agree.any(axis=0)]
        rows = self._context.index[people]
        raise ValueError(
            f"applies: no answers to {checks.listed(self.filters)} agree with the follow-up "
            f"questions at index {checks.listed(rows)}. Correct those rows, or the conditions."
        )
