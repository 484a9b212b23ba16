"""Summarise imputed items by survey: their means and their blanks."""

from typing import Any

import numpy as np
import pandas as pd

from companion._core.arrays import Floats, Integers
from companion.imputation.items import ANSWERED, NOT_ANSWERED, REASONS, Item


def reason_counts(item: Item, survey: Integers) -> Integers:
    """Count the people of each survey by the reason for their answer or blank."""
    cells = (survey.max() + 1, len(REASONS))
    return np.bincount(survey * cells[1] + item.reasons, minlength=np.prod(cells)).reshape(cells)


def averages(item: Item) -> dict[str, float | None]:
    """Name an item's means, each with the code of its level, or None if the item is numeric."""
    if item.levels is None:
        return {item.name: None}
    names = [label(item, answer) for answer in item.levels.categories]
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


def label(item: Item, answer: Any) -> Any:
    """Name the mean of an item or a level's share. A false answer needs no row of its own."""
    if item.levels is None:
        return item.name
    if isinstance(answer, bool | np.bool_):
        return item.name if answer else None
    return f"{item.name}={answer}"
