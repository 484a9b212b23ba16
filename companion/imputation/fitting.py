"""Fit a model to a study by one of the three methods."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from companion._core.chains import run_each
from companion.imputation import faults
from companion.imputation.chained.sampler import fit_chained
from companion.imputation.items import Item
from companion.imputation.normal.fit import fit_normal
from companion.imputation.study import Fit, Study

MODELS = {"chained": fit_chained, "normal": fit_normal}


def hierarchical(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Let the surveys differ, and learn by how much."""
    faults.refuse_unidentified(study)
    return MODELS[study.model](study, m, rng)


def stacked(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Treat everyone as one survey."""
    return hierarchical(study.as_one_survey(), m, rng)


def separate(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Fit each survey alone. An item that nobody in it answered stays blank there."""
    fills = {item.name: np.full((m, item.wanted.sum()), np.nan) for item in study.items}
    for item in study.items:
        faults.refuse_unvarying(item, study.survey)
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
