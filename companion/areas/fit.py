"""Estimate the totals of small domains with a hierarchical model of their strata."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from companion._core import chains, checks
from companion._core.arrays import ROUNDING, Floats, Seed, is_singular
from companion._core.chains import Sampler
from companion.areas.binomial import BinomialSampler
from companion.areas.direct import Direct
from companion.areas.layout import Layout, regressors
from companion.areas.normal import MultivariateSampler
from companion.areas.results import AreaFit
from companion.designs.design import Design, fixed_sums
from companion.designs.strata import PEOPLE, by_label

_FEWEST_STEPS, _MOST_STEPS = 250, 8000
_MOST_VARIABLES = 12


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
    size of 400, or raise `ConvergenceError` after 8,000 steps. The limits are 12 variables, and 250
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
        go to `calibrate`, with the domains' populations among them.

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
    if hasattr(design, "fit_areas"):  # an ImputedDesign, which fits each of its completed sets
        options = {"covariates": covariates, "sizes": sizes, "log_weight": log_weight, "rng": rng}
        return design.fit_areas(variables, domain=domain, model=model, draws=draws, **options)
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
    if covariates is not None:  # which may be one Series
        covariates = pd.DataFrame(by_label(_flattened(covariates), "covariates"))
    layout = Layout(design, domain, covariates, _flattened(sizes))
    count = min(max(math.ceil(draws / _FEWEST_STEPS), 8), 16)
    steps = max(math.ceil(draws / count), _FEWEST_STEPS)
    per_step = count * len(layout.labels) * len(names)
    checks.within_memory(per_step * steps, "numbers", "Use fewer draws or variables.")

    direct = Direct(design, layout, names)
    cells = {name: direct.cells(i) for i, name in enumerate(names)}
    for name, scale in zip(names, direct.squared_errors, strict=True):
        if (cells[name]["totals"].variance < ROUNDING * scale).all():
            raise ValueError(
                f"The design already fixes the total of {name!r} in every domain, so there is "
                "nothing to model. Leave it out."
            )
    x, rng = regressors(covariates, layout, log_weight), checks.generator(rng)
    run = chains.run_chains(
        (_start_normal if model == "normal" else _start_binomial)(direct, x, count, rng),
        warmup=3 * steps // 25,
        steps=steps,
        most_steps=min(max(_MOST_STEPS, steps), checks.MOST_NUMBERS // per_step),
        monitor=lambda found: {"the totals": layout.totals(found["means"], layout.sizes)},
        remedy="Use fewer variables or covariates, or merge the smallest strata.",
    )

    means, sds = (chains.thinned(run.draws[name], draws) for name in ("means", "sds"))
    means[..., direct.complete] = direct.means[direct.complete].T
    means.clip(direct.floor, direct.ceiling, out=means)
    people = direct.draw_populations(means, rng)
    totals = _label(layout.totals(means, people), names, layout.domains)
    populations = np.where(direct.known, layout.by_domain(layout.sizes), layout.by_domain(people))
    if not _strata_fix_populations(design, layout):
        for_each_draw = np.broadcast_to(populations, (draws, 1, len(layout.domains)))
        totals = totals.join(_label(for_each_draw, [PEOPLE], layout.domains))
    effects = pd.Index(["domain", "area"][-sds.shape[1] :], name="effect")
    return AreaFit(
        totals=totals,
        means=_label(means, names, layout.labels),
        spreads=_label(sds.mT, names, effects),
        convergence=run.convergence,
        _populations=populations[:, 0],
        _direct=cells,
    )


def _flattened(table: Any) -> Any:
    """Label rows by tuples, as strata of several columns are labelled."""
    labelled = isinstance(table, pd.Series | pd.DataFrame)
    return table.set_axis(table.index.to_flat_index()) if labelled else table


def _strata_fix_populations(design: Design, layout: Layout) -> bool:
    """Say whether `calibrate` would find the same populations in the design, and hold them."""
    plain = not (design.calibrated or design.clustered)
    fixed = plain and fixed_sums(design, layout.row_domain, len(layout.domains)).all()
    sums = layout.by_domain(layout.sizes), layout.by_domain(layout.weight_sums)
    return bool(fixed and np.allclose(*sums, rtol=ROUNDING))


def _start_normal(direct: Direct, x: Floats, count: int, rng: np.random.Generator) -> Sampler:
    unit = direct.unit_covariance
    for last, name in enumerate(direct.names):
        if np.sqrt(unit[last, last]) <= ROUNDING * np.abs(direct.values[last]).max():
            raise ValueError(
                f"{name!r} does not vary within any area, so its sampling error is unknown. Leave "
                "it out or, if it is a rare 0/1 variable, use model='binomial'."
            )
        if is_singular(unit[: last + 1, : last + 1]):
            raise ValueError(
                f"{name!r} follows from {checks.listed(direct.names[:last])}, as the last of "
                "several shares that add up to 1 does. Leave it out."
            )
    # An area with no sample gets a variance so large that its direct estimate counts for nothing.
    scale = np.sqrt(direct.smoothed_variances() * direct.factor.clip(0, 1 / ROUNDING)[:, None])
    covariance = scale[:, :, None] * unit * scale[:, None]
    return MultivariateSampler(direct.means, covariance, unit, x, direct.layout.effects, count, rng)


def _start_binomial(direct: Direct, x: Floats, count: int, rng: np.random.Generator) -> Sampler:
    for name, column in zip(direct.names, direct.values, strict=True):
        if len(others := np.setdiff1d(column, [0, 1])):
            raise ValueError(
                f"The binomial model needs {name!r} to be 0 or 1, but it has "
                f"{checks.listed(others)}. Recode it, or use model='normal'."
            )
    trials = direct.effective_sizes()
    cases = direct.means.T.clip(0, 1) * trials
    return BinomialSampler(cases, trials, x, direct.layout.effects, count, rng)


def _label(draws: Floats, names: list[str], labels: pd.Index) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([pd.Index(names, name="variable"), labels])
    frame = pd.DataFrame(draws.reshape(len(draws), -1), columns=columns, copy=False)
    return frame.rename_axis("draw")
