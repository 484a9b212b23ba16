"""Put a study's amounts into the normal model, run it, and label what it draws."""

import math

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.chains import Draws, Standard, run_chains
from companion._core.regressors import collinear
from companion.imputation.items import Item, count_together
from companion.imputation.normal.model import NormalModel, Parameters, Prior
from companion.imputation.normal.sampler import NormalSampler
from companion.imputation.study import Fit, Study

_CHAINS = 4
_REMEDY = (
    "The usual causes are items that nearly fix one another, and items that few people answered "
    "together. Leave such an item out."
)


def fit_normal(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Run the chains until they converge, and then on, to draw well-spaced imputations."""
    surveys, width = len(study.surveys), len(study.items)
    standard = Standard(rhat=1.1, ess=max(3 * m, 50))
    steps = math.ceil(1.4 * max(standard.ess, 60))
    stored = _CHAINS * width * (surveys + width)  # the numbers that each step keeps
    _refuse_too_large(study, 4 * steps * stored)
    if study.prior == "flat":
        for item in study.items:
            _refuse_improper(item, study)

    items = sorted(study.items, key=lambda item: -item.answered.sum())
    centres, units = np.transpose([_centre_and_unit(item, study.survey) for item in items])
    y = (np.column_stack([item.answers for item in items]) - centres) / units
    applies = np.column_stack([item.answered | item.wanted for item in items])
    model = NormalModel(
        y=y,
        applies=applies,
        parents=_parents(y, applies),
        survey=study.survey,
        covariates=study.survey_terms,
        x=study.predictors.matrix,
        families=_families(study.predictors.widths),
        prior=_prior(study, y),
    )

    def monitor(draws: Draws) -> Draws:
        watched = {
            "the survey means": draws["mu"],
            "Psi": draws["psi"][..., *np.triu_indices(width)],
        }
        return watched | ({"Sigma": draws["sigma"]} if surveys > 1 else {})

    sampler = NormalSampler(model, Parameters.dispersed(model, _CHAINS, rng), rng)
    run = run_chains(
        sampler,
        warmup=steps // 5,
        steps=steps,
        most_steps=max(min(10_000, 50_000_000 // stored), 4 * steps),
        monitor=monitor,
        standard=standard,
        remedy=_REMEDY,
    )

    blanks = [np.flatnonzero(item.wanted) for item in items]
    fills = {item.name: np.empty((m, item.wanted.sum())) for item in items}
    spacing = math.ceil(_CHAINS * run.convergence.steps / run.convergence.ess)
    for k, completed in enumerate(sampler.completions(m, spacing)):
        for j, name in enumerate(fills):
            fills[name][k] = centres[j] + units[j] * completed[blanks[j], j]
    order = np.array([list(fills).index(item.name) for item in study.items])
    parameters = _labelled(run.draws, study, order, centres[order], units[order])
    return Fit(fills, run.convergence, parameters=parameters)


def _centre_and_unit(item: Item, survey: Integers) -> tuple[float, float]:
    """Give an item's mean, and its standard deviation within surveys."""
    answers, groups = item.answers[item.answered], survey[item.answered]
    means = np.bincount(groups, answers) / np.maximum(np.bincount(groups), 1)
    return answers.mean(), float(np.std(answers - means[groups]))


def _refuse_too_large(study: Study, draws: int) -> None:
    width, (surveys, terms) = len(study.items), study.survey_terms.shape
    products = (width + surveys) * (width + len(study.predictors.names)) ** 2 + (width * terms) ** 2
    remedy = "Use fewer items, predictors or covariates, or the default model."
    copies = 4 * _CHAINS  # a step holds about four arrays of cross-products for each chain
    checks.within_memory(draws + copies * products, "draws and cross-products", remedy)


def _refuse_improper(item: Item, study: Study) -> None:
    """Refuse the flat prior for an item whose posterior it would leave improper."""
    surveys, terms = study.survey_terms.shape
    asking = study.survey_terms[np.unique(study.survey[item.answered])]
    if surveys > 1 and len(asking) < terms + 3:
        fault = f"was answered in {len(asking)} surveys, and needs {terms + 3}"
    elif collinear(asking).size:
        fault = "was answered only in surveys whose covariates are confounded"
    else:
        return
    raise ValueError(
        f"The flat prior is improper here: item {item.name!r} {fault}. Use prior='weak'."
    )


def _families(widths: list[int]) -> list[Integers]:
    """Give a family to each predictor of ten terms, which can show a scale, and one to the rest."""
    keys = np.repeat([k if n >= 10 else -1 for k, n in enumerate(widths)], widths)
    return [np.flatnonzero(keys == key) for key in np.unique(keys)]


def _parents(y: Floats, applies: Booleans) -> Booleans:
    """Regress each item on the earlier ones, unless the questionnaire hides their relation."""
    answered = ~np.isnan(y.T)
    linked = count_together(answered) > 0
    # Everyone who answers a follow-up question gave the same answer to its filter.
    for follow_up in np.flatnonzero(~applies.all(axis=0)):
        for k in np.flatnonzero(linked[follow_up]):
            if np.ptp(y[answered[k] & answered[follow_up], k]) == 0:
                linked[follow_up, k] = linked[k, follow_up] = False
    return np.tril(linked, -1)


def _prior(study: Study, y: Floats) -> Prior:
    width, terms = y.shape[1], study.survey_terms.shape[1]
    if study.prior == "flat":
        return Prior(0, 0, np.full((terms, width), np.inf), np.full(width, np.inf))
    spread = np.nanstd(y, axis=0)
    return Prior(width + 1, 0.1, np.outer([5.0] + [1.0] * (terms - 1), spread), spread / 2)


def _labelled(
    draws: Draws, study: Study, order: Integers, centre: Floats, unit: Floats
) -> dict[str, pd.DataFrame]:
    """Put the draws in the units, and the order, of the items and the covariates."""
    labels = [item.name for item in study.items]
    index = pd.MultiIndex.from_product(map(range, draws["mu"].shape[:2]), names=["chain", "draw"])

    def table(values: Floats, **axes: object) -> pd.DataFrame:
        names = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        names = names if len(axes) > 1 else names.get_level_values(0)
        return pd.DataFrame(values.reshape(len(index), -1), index, names, copy=False)

    psi = draws["psi"][..., order[:, None], order] * np.outer(unit, unit)
    tables = {
        "mu": table(centre + unit * draws["mu"][..., order], survey=study.surveys, item=labels),
        "psi": table(psi, item=labels, other=labels),
    }
    if len(study.surveys) > 1:
        terms = study.covariates
        beta = (draws["beta"][..., order] * unit).mT
        beta[..., 1:] /= terms.units
        means = terms.centres + terms.units * terms.matrix.toarray().mean(axis=0)
        beta[..., 0] += centre - beta[..., 1:] @ means
        tables["beta"] = table(beta, item=labels, term=["intercept", *terms.names])
        tables["sigma"] = table(draws["sigma"][..., order] * unit, item=labels)
    return tables
