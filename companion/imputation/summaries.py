"""Summarise imputed items by survey: their means and their blanks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from companion._core import intervals
from companion._core.arrays import Booleans, Floats, Integers, indicators
from companion.imputation.items import ANSWERED, NOT_ANSWERED, REASONS, Item
from companion.imputation.pooling import pool

_COLUMNS = [
    *("estimate", "standard_error", "within_error", "low", "high"),
    *("asked", "response_rate", "missing_information", "n"),
]


def reason_counts(item: Item, survey: Integers) -> Integers:
    """Count the people of each survey by the reason for their answer or blank."""
    cells = (survey.max() + 1, len(REASONS))
    return np.bincount(survey * cells[1] + item.reasons, minlength=np.prod(cells)).reshape(cells)


def quantities(item: Item, *, shares: bool = False) -> Iterator[tuple[Any, float | None]]:
    """Yield each level and its code, or None for a numeric item, unless ``shares`` are meant."""
    if item.levels is not None:
        yield from ((level, float(code)) for code, level in enumerate(item.levels.categories))
    elif shares:
        given = np.unique(item.answers[item.answered]).tolist()
        yield from ((int(value) if value.is_integer() else value, value) for value in given)
    else:
        yield None, None


def averages(item: Item) -> dict[str, float | None]:
    """Name an item's means, each with the code of its level, or None if the item is numeric."""
    if item.levels is None:
        return {item.name: None}
    names = [label(item, answer) for answer in item.levels.categories]
    return {name: code for code, name in enumerate(names) if name is not None}


def averaged(values: Floats, code: float | None) -> Floats:
    """Give what is averaged: the values, or whether they are one level. Blanks stay blank."""
    return values if code is None else np.where(np.isnan(values), np.nan, values == code)


def by_survey(
    pooled: pd.DataFrame,
    item: Item,
    code: float | None,
    fills: Floats,
    survey: Integers,
    w: Floats,
    level: float,
) -> pd.DataFrame:
    """Complete a design's ``pooled`` means with the surveys in which nobody answered."""
    answers, imputed = (averaged(x, code) for x in (item.answers, fills))
    means, variances, sizes = completed_means(answers, item.wanted, imputed, survey, w)
    columns = {**response(item, survey), "within_error": np.sqrt(variances.mean(axis=0))}
    guess = predicted(means, None if code is None else sizes[0], level)
    guess["missing_information"] = np.where(np.isnan(guess["estimate"]), np.nan, 1)
    pooled, unanswered = pooled.reindex(range(means.shape[1])), columns["response_rate"] == 0
    columns |= {name: np.where(unanswered, x, pooled[name]) for name, x in guess.items()}
    return pd.DataFrame({name: columns[name] for name in _COLUMNS})


def by_subgroup(
    groups: pd.Categorical,
    item: Item,
    code: float | None,
    fills: Floats,
    survey: Integers,
    w: Floats,
) -> pd.DataFrame:
    """Average the observed, the imputed and the completed values, by subgroup and survey."""
    m, values = len(fills), np.tile(item.answers, (len(fills), 1))
    values[:, item.wanted] = fills
    values = averaged(values, code).ravel()
    cells = [groups, pd.Categorical(np.tile(survey, m)), np.repeat(range(m), len(survey))]
    columns = {}
    for name, rows in ("observed", item.answered), ("imputed", item.wanted), ("all", True):
        counted = np.tile(w * rows, m) * ~np.isnan(values)
        sums = pd.DataFrame({"total": counted * values, "size": counted})
        sums = sums.groupby(cells, observed=False).sum()
        means = (sums["total"] / sums["size"]).unstack()
        columns[name], columns[f"{name}_sd"] = means.mean(axis=1), means.std(axis=1)
    return pd.DataFrame(columns)


def completed_means(
    answers: Floats, wanted: Booleans, fills: Floats, groups: Integers, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Give each group's weighted mean, its variance and effective size, in each completed set."""
    origin, count = np.nanmean(answers), groups.max() + 1  # keeps sums of squares from cancelling
    parts = [(answers[:, None], groups, weights), (fills.T, groups[wanted], weights[wanted])]
    sums = np.zeros((3, 3, count, len(fills)))  # by the powers of the weight and of the value
    for values, own, w in parts:
        known = ~np.isnan(values)
        gaps, matrix = np.where(known, values - origin, 0), indicators(own, count).T
        for i, factor in enumerate([w > 0, w, w**2]):
            for j, term in enumerate([known, gaps, gaps**2][: i + 1]):
                sums[i, j] += matrix @ (factor[:, None] * term.astype(float))
    (people, _, _), (mass, total, _), (squares, cross, scatter) = sums.swapaxes(2, 3)
    with np.errstate(divide="ignore", invalid="ignore"):  # groups of one person, or of none
        means = total / mass
        scatter = np.maximum(scatter - means * (2 * cross - means * squares), 0)
        variances = np.where(people > 1, scatter / mass**2 * people / (people - 1), np.nan)
        return origin + means, variances, mass**2 / squares


def predicted(means: Floats, sizes: Floats | None, level: float) -> dict[str, Any]:
    """Pool means in which every answer was imputed. ``sizes`` are given if they are shares.

    The imputations already vary as samples do, so the variance within them is left out.
    """
    pooled = pool(means, np.zeros_like(means), level=level)
    estimate, error, low, high = pooled.estimate, pooled.standard_error, pooled.low, pooled.high
    if sizes is not None:  # keep the limits between 0 and 1, and apart even if nobody has the level
        estimate = np.clip(estimate, 0, 1)
        inside = (estimate > 1e-12) & (estimate < 1 - 1e-12) & (error > 0)
        logit = intervals.on_logit_scale(np.where(inside, estimate, 0.5), error, pooled.df, level)
        low, high = np.where(inside, logit, intervals.clopper_pearson(estimate, sizes, level))
    return {"estimate": estimate, "standard_error": error, "low": low, "high": high}


def response(item: Item, survey: Integers) -> dict[str, Any]:
    """Say of each survey whether it asked, who answered, and to how many the item may apply."""
    counts = reason_counts(item, survey)
    asked = counts[:, [ANSWERED, NOT_ANSWERED]].sum(axis=1)
    rate = counts[:, ANSWERED] / np.maximum(asked, 1)
    return {"asked": asked > 0, "response_rate": rate, "n": counts[:, :-1].sum(axis=1)}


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
