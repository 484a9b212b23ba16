"""Estimate the totals of small domains with a hierarchical model of their strata."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from companion._core import chains, checks
from companion._core.arrays import Floats, Integers, Seed, is_binary
from companion.areas.binomial import BinomialSampler, SideBySide
from companion.areas.covariates import regressors
from companion.areas.direct import (
    Direct,
    effective_sizes,
    estimate_directly,
    smooth_variances,
)
from companion.areas.evidence import of_areas, of_domains
from companion.areas.joint import JointSampler
from companion.areas.layout import lay_out
from companion.areas.populations import draw_populations
from companion.areas.results import AreaFit
from companion.designs.design import Design
from companion.designs.strata import by_label

_FEWEST_CHAINS, _MOST_CHAINS = 8, 16
_WARMUP, _FEWEST_STEPS, _MOST_STEPS = 30, 250, 8000
_MOST_VARIABLES = 12
_MOST_NUMBERS = 200_000_000
_NO_INFORMATION = 1e10  # the sampling variance of an area with no sample


def fit_areas(
    design: Design,
    variables: str | Sequence[str],
    *,
    domain: str,
    covariates: pd.DataFrame | None = None,
    sizes: pd.Series | None = None,
    model: str = "normal",
    log_weight: bool = True,
    draws: int = 4000,
    rng: Seed = None,
) -> AreaFit:
    """Fit a hierarchical Bayes model to the strata, and draw the totals of each domain.

    An area's mean is a regression on its covariates, plus an effect of its domain, plus an effect
    of its own. The areas are the design's strata. If the strata are the domains, there is one
    effect; so too if the domains cut across the strata, and the areas are then the domains.

    The ``"normal"`` model takes the variables jointly, with correlated effects and sampling errors.
    It smooths the sampling variances, so an area whose sample shows no variation is not taken to be
    exact. Its coefficients have flat priors, and its effects' covariances heavy-tailed ones, whose
    scale is 0.03 standard deviations between people, times the cube root of the number of areas or
    domains. The ``"binomial"`` model suits rare 0/1 variables. It takes each alone, on the logit
    scale, with the design's effective sample sizes. Its priors are normal with scale 5 for the
    coefficients of the standardised covariates, and half-normal with scale 1 for the effects'
    standard deviations.

    Eight to sixteen chains run until every total has an R-hat below 1.01 and an effective sample
    size of 400, or raise `ConvergenceError` after 8,000 steps. The limits are 12 variables, and 200
    million for draws x areas x variables. More than 5,000 domains that cut across the strata need
    ``sizes``.

    Parameters
    ----------
    design
        The sample. If some population totals are known, `calibrate` it to them first: the model
        then starts from the calibrated estimates and their smaller variances. An `ImputedDesign`
        gets a fit for each completed data set, as `ImputedDesign.fit_areas` describes.
    variables
        The numeric columns to model.
    domain
        The column of the domains whose totals are wanted.
    covariates
        What is known of each area without sampling error, in a frame indexed by area. Columns of
        labels become indicators. Strata of several columns take an index with a level for each, in
        the same order, here and in ``sizes``. A column named like ``domain`` only places unsampled
        strata.
    sizes
        The number of people in each area. Areas that are listed here but have no sample are
        predicted. The default is the sum of the weights; where the design does not fix that sum,
        as with clusters, its sampling error goes into the totals.
    model
        ``"normal"`` or ``"binomial"``.
    log_weight
        Whether the log of an area's mean weight is a covariate, where weights differ. It guards
        against bias when the sampling rate is related to the variables.
    draws
        How many posterior draws to return.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    AreaFit
        The draws. Its ``summary()`` gives each domain's estimate and interval, and its ``totals``
        go to `calibrate`.

    See Also
    --------
    fit_fay_herriot : The simplest area model, for direct estimates that were made elsewhere.
    calibrate : Make weights that reproduce the modelled totals.

    Examples
    --------
    >>> census = cp.datasets.simulate_census(people=100_000)
    >>> known = census.groupby("stratum")[["past_employment", "claimant_rate"]].first()
    >>> sample = cp.draw_sample(census, strata="stratum", rate=0.05, rng=1)
    >>> design = cp.Design(sample, weights="weight", strata="stratum", population="population")
    >>> areas = cp.fit_areas(design, ["employed", "hours"], domain="state", covariates=known, rng=1)
    >>> areas.totals.shape
    (4000, 16)
    """
    options = dict(locals())
    if hasattr(design, "fit_areas"):
        return design.fit_areas(**{name: x for name, x in options.items() if name != "design"})
    if not isinstance(design, Design):
        raise ValueError("design must be a cp.Design. Describe the sample with cp.Design(...).")
    if design.modelled:
        raise ValueError(
            f"This design is already calibrated to modelled totals of "
            f"{checks.listed(design.modelled)}, so a second model would shrink them twice. Model "
            "all the variables together, on the design as it was before."
        )
    names = checks.columns(design.data, variables, "variables")
    checks.column(design.data, domain, "domain")
    checks.switches(log_weight=log_weight)
    checks.one_of(model, ["normal", "binomial"], "model")
    draws = checks.whole_number(draws, "draws")
    checks.whole_number(len(names), "The number of variables")
    checks.within_limit(len(names), _MOST_VARIABLES, "variables", "Model the main ones.")
    if isinstance(covariates, pd.Series):
        covariates = covariates.to_frame()
    if covariates is not None:
        covariates = by_label(_flattened(covariates), "covariates")
    layout = lay_out(design, domain, covariates, _flattened(sizes))
    count = min(max(math.ceil(draws / _FEWEST_STEPS), _FEWEST_CHAINS), _MOST_CHAINS)
    steps = max(math.ceil(draws / count), _FEWEST_STEPS)
    warmup = _WARMUP * steps // _FEWEST_STEPS
    per_step = count * len(layout.labels) * len(names)
    checks.within_limit(per_step * steps, _MOST_NUMBERS, "numbers", "Use fewer draws or variables.")

    values = np.array([checks.numbers(design.data[name]) for name in names])
    direct = estimate_directly(design, layout, values)
    domains = of_domains(design, layout, direct, values)
    _refuse_known(names, direct.squares, domains["direct_variance"].to_numpy())
    x = regressors(covariates, layout, direct, log_weight)
    rng = checks.generator(rng)
    sampler: chains.Sampler
    if model == "normal":
        _refuse_degenerate(names, values, direct.unit_covariance)
        sampler = _start_normal(direct, x, layout.effects, count, rng)
    else:
        _refuse_other_than_binary(names, values)
        sampler = _start_binomial(direct, x, layout.effects, count, rng)
    run = chains.run_chains(
        sampler,
        warmup=warmup,
        steps=steps,
        most_steps=min(max(_MOST_STEPS, steps), _MOST_NUMBERS // per_step),
        monitor=lambda found: {"the totals": layout.totals(found["means"], layout.sizes)},
        remedy="Use fewer variables or covariates, or merge the smallest strata.",
    )

    means, sds = (chains.thinned(run.draws[name], draws) for name in ("means", "sds"))
    means = _within_bounds(means, values, direct)
    people = layout.sizes
    if not layout.size_known.all():
        people = draw_populations(design, layout, direct, means, rng)
    effects = pd.Index(["domain", "area"][-sds.shape[1] :], name="effect")
    totals = _label(layout.totals(means, people), names, layout.domains)
    area_means = _label(means, names, layout.labels)
    return AreaFit(
        totals=totals,
        means=area_means,
        spreads=_label(sds.mT, names, effects),
        convergence=run.convergence,
        _domains=domains.set_axis(totals.columns),
        _areas=of_areas(direct, values).set_axis(area_means.columns),
    )


def _flattened(table: Any) -> Any:
    """Label rows by tuples, as strata of several columns are labelled."""
    labelled = isinstance(table, pd.Series | pd.DataFrame)
    return table.set_axis(table.index.to_flat_index()) if labelled else table


def _start_normal(
    direct: Direct, x: Floats, domain: Integers | None, count: int, rng: np.random.Generator
) -> JointSampler:
    scale = np.sqrt(smooth_variances(direct) * np.minimum(direct.factor, _NO_INFORMATION)[:, None])
    covariance = scale[:, :, None] * direct.unit_covariance * scale[:, None]
    return JointSampler(direct.means, covariance, direct.unit_covariance, x, domain, count, rng)


def _start_binomial(
    direct: Direct, x: Floats, domain: Integers | None, count: int, rng: np.random.Generator
) -> SideBySide:
    variables = zip(direct.means.T.clip(0, 1), effective_sizes(direct).T, strict=True)
    return SideBySide([BinomialSampler(p * n, n, x, domain, count, rng) for p, n in variables], rng)


def _refuse_degenerate(names: list[str], values: Floats, covariance: Floats) -> None:
    sds = np.sqrt(np.diag(covariance))
    for last, name in enumerate(names):
        if sds[last] <= 1e-10 * np.abs(values[last]).max():
            raise ValueError(
                f"{name!r} does not vary within any area, so its sampling error is unknown. Leave "
                "it out or, if it is a rare 0/1 variable, use model='binomial'."
            )
        so_far = slice(last + 1)
        correlation = covariance[so_far, so_far] / np.outer(sds[so_far], sds[so_far])
        if np.linalg.eigvalsh(correlation)[0] < 1e-7:
            raise ValueError(
                f"{name!r} follows from {checks.listed(names[:last])}, as the last of several "
                "shares that add up to 1 does. Leave it out."
            )


def _refuse_known(names: list[str], squares: Floats, variances: Floats) -> None:
    """Refuse a variable that varies within areas, but whose domains' totals have no error."""
    for name, own, of_totals in zip(names, squares, np.split(variances, len(names)), strict=True):
        if (of_totals < 1e-12 * own).all():
            raise ValueError(
                f"The design already fixes the total of {name!r} in every domain, so there is "
                "nothing to model. Leave it out."
            )


def _refuse_other_than_binary(names: list[str], values: Floats) -> None:
    for name, column in zip(names, values, strict=True):
        if len(others := np.unique(column[(column != 0) & (column != 1)])):
            raise ValueError(
                f"The binomial model needs {name!r} to be 0 or 1, but it has "
                f"{checks.listed(others)}. Recode it, or use model='normal'."
            )


def _within_bounds(means: Floats, values: Floats, direct: Direct) -> Floats:
    """Keep shares between 0 and 1, and amounts that are never negative above 0."""
    low = np.where(values.min(axis=1) >= 0, 0, -np.inf)
    high = np.where(is_binary(values), 1, np.inf)
    means[..., direct.complete] = direct.means[direct.complete].T
    return means.clip(low[:, None], high[:, None], out=means)


def _label(draws: Floats, names: list[str], labels: pd.Index) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([pd.Index(names, name="variable"), labels])
    frame = pd.DataFrame(draws.reshape(len(draws), -1), columns=columns, copy=False)
    return frame.rename_axis("draw")
