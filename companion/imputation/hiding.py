"""Hide answers that were given, impute them, and compare."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks, intervals
from companion._core.arrays import Booleans, Floats
from companion.imputation import summaries
from companion.imputation.fitting import METHODS
from companion.imputation.items import NOT_ASKED, Item
from companion.imputation.pooling import pool
from companion.imputation.skips import downstream
from companion.imputation.study import Study

Plan: TypeAlias = dict[str, Booleans]
"""For each of some items, the people whose answers are hidden in one fit."""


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
    for label, code in summaries.averages(item).items():
        means = pd.DataFrame(summaries.averaged(fills, code)).mean(axis=1)
        truth, pooled = (
            summaries.averaged(answers, code).mean(),
            pool(means, 0 * means, level=level),
        )
        estimate, error, low, high = pooled.estimate, pooled.standard_error, pooled.low, pooled.high
        if code is not None and 0 < estimate < 1 and error > 0:
            low, high = intervals.on_logit_scale(estimate, error, pooled.df, level)
        elif code is not None:  # the limits stay apart even if nobody was given the level
            low, high = intervals.clopper_pearson(estimate, len(answers), level)
        row = {
            "estimate": estimate,
            "standard_error": error,
            "low": float(low),
            "high": float(high),
        }
        yield {"item": label, "truth": truth, **row, "covered": bool(low <= truth <= high)}
