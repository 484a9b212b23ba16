"""Check an imputation: count blanks, compare means, and predict hidden answers (chapter 4)."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks, intervals
from companion._core.arrays import Booleans, Floats, Integers
from companion.imputation.fitting import METHODS
from companion.imputation.items import ANSWERED, NOT_ANSWERED, NOT_ASKED, REASONS, Item
from companion.imputation.pooling import pool
from companion.imputation.skips import downstream
from companion.imputation.study import Study

Plan: TypeAlias = dict[str, Booleans]
"""For each of some items, the people whose answers are hidden in one fit."""


def reason_counts(item: Item, survey: Integers) -> Integers:
    """Count the people of each survey by the reason for their answer or blank."""
    cells = (survey.max() + 1, len(REASONS))
    return np.bincount(survey * cells[1] + item.reasons, minlength=np.prod(cells)).reshape(cells)


def averages(item: Item) -> dict[str, float | None]:
    """Name an item's means, each with the code of its level, or None if the item is numeric."""
    if item.levels is None:
        return {item.name: None}
    names = [item.label(answer) for answer in item.levels.categories]
    return {name: code for code, name in enumerate(names) if name is not None}


def averaged(values: Floats, code: float | None) -> Floats:
    """Give what is averaged: the values, or whether they are one level. Blanks stay blank."""
    return values if code is None else np.where(np.isnan(values), np.nan, values == code)


def by_subgroup(
    groups: pd.Categorical, item: Item, values: Floats, survey: Integers, weights: Floats
) -> pd.DataFrame:
    """Average the observed, the imputed and the completed values, by subgroup and survey.

    ``values`` has a row for each completed set, and ``groups`` lays those sets end to end.
    """
    m, people = values.shape
    cells = [groups, pd.Categorical(np.tile(survey, m)), np.repeat(range(m), people)]
    columns = {}
    for name, rows in ("observed", item.answered), ("imputed", item.wanted), ("all", True):
        counted = weights * rows * ~np.isnan(values)
        sums = pd.DataFrame({"total": (counted * values).ravel(), "size": counted.ravel()})
        sums = sums.groupby(cells, observed=False).sum()
        means = (sums["total"] / sums["size"]).unstack()
        columns[name], columns[f"{name}_sd"] = means.mean(axis=1), means.std(axis=1)
    return pd.DataFrame(columns)


def response(item: Item, survey: Integers) -> dict[str, Any]:
    """Say of each survey whether it asked, and what share of those asked answered."""
    counts = reason_counts(item, survey)
    asked = counts[:, ANSWERED] + counts[:, NOT_ANSWERED]
    return {"asked": asked > 0, "response_rate": counts[:, ANSWERED] / np.maximum(asked, 1)}


def monotone_order(items: list[Item]) -> pd.DataFrame:
    """Sort the items by response, and count how far the pattern is from monotone."""
    items = sorted(items, key=lambda item: -item.answered.sum())
    answered = np.array([item.answered for item in items])
    reached = np.logical_or.accumulate(answered[::-1])[::-1]
    return pd.DataFrame(
        {
            "missing": 1 - answered.mean(axis=1),
            "last_answered": -np.diff(reached.sum(axis=1), append=0),
            "holes": (reached & ~answered).sum(axis=1),
        },
        index=pd.Index([item.name for item in items], name="item"),
    )


def named_plan(study: Study, cell: tuple[Hashable, str]) -> Plan:
    """Hide one item in one survey."""
    if not isinstance(cell, tuple | list) or len(cell) != 2:
        raise ValueError(f"cells must list (survey, item) pairs, and {cell!r} is not one.")
    survey, name = cell
    items = {item.name: item for item in study.items}
    checks.one_of(survey, study.surveys, "The survey")
    checks.one_of(name, items, "The item")
    hidden = (study.survey == study.surveys.get_loc(survey)) & items[name].answered
    if not hidden.any():
        raise ValueError(f"Nobody in survey {survey!r} answered {name!r}: nothing to hide.")
    return {name: hidden}


def random_plans(study: Study, rounds: int, rng: np.random.Generator) -> list[Plan]:
    """Hide each item in a different survey each round, or in a single survey a different tenth."""
    plans: list[Plan] = [{} for _ in range(rounds)]
    for item in study.items:
        answered = item.answered
        groups = study.survey if len(study.surveys) > 1 else rng.permutation(len(answered)) % 10
        choices = rng.permutation(np.unique(groups[answered]))
        for plan, group in zip(plans, choices if len(choices) > 1 else [], strict=False):
            plan[item.name] = answered & (groups == group)
    return [plan for plan in plans if plan]


def predict(
    study: Study, plan: Plan, method: str, m: int, level: float, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Fit the model without the planned answers, and score what it imputes for them."""
    blanked = hide(study, plan)
    fills, rows = METHODS[method](blanked, m, rng).fills, []
    for item, without in zip(study.items, blanked.items, strict=True):
        if (hidden := plan.get(item.name)) is not None:
            survey = {"survey": study.surveys[study.survey[hidden][0]]}
            imputed = fills[item.name][:, hidden[without.wanted]]
            rows += [survey | row for row in _scores(item, item.answers[hidden], imputed, level)]
    return rows


def hide(study: Study, plan: Plan) -> Study:
    """Make the planned answers blank, with the follow-ups that would give them away."""
    follow_ups, items = downstream(study.items), []
    for item in study.items:
        filters = [rows for name, rows in plan.items() if item.name in follow_ups[name]]
        undecided = np.any([np.zeros_like(item.undecided), *filters], axis=0)
        hidden = undecided | plan.get(item.name, False)
        answers = np.where(hidden, np.nan, item.answers)
        reasons = np.where(hidden, NOT_ASKED, item.reasons).astype(np.int8)
        undecided |= item.undecided
        items.append(replace(item, answers=answers, reasons=reasons, undecided=undecided))
    return replace(study, items=items)


def _scores(item: Item, answers: Floats, fills: Floats, level: float) -> Iterator[dict[str, Any]]:
    """Set the mean of an item's hidden answers beside the means of their imputations.

    Each of those is a draw of that very number, so Rubin's rules get no variance within them.
    """
    for label, code in averages(item).items():
        means = pd.DataFrame(averaged(fills, code)).mean(axis=1)
        truth, pooled = averaged(answers, code).mean(), pool(means, 0 * means, level=level)
        estimate, error, low, high = pooled.estimate, pooled.standard_error, pooled.low, pooled.high
        if code is not None and 0 < estimate < 1 and error > 0:
            low, high = intervals.on_logit_scale(estimate, error, pooled.df, level)
        elif code is not None:  # the limits stay apart even if nobody was given the level
            low, high = intervals.clopper_pearson(estimate, len(answers), level)
        row = {"item": label, "truth": truth, "estimate": estimate, "standard_error": error}
        yield row | {"low": float(low), "high": float(high), "covered": bool(low <= truth <= high)}
