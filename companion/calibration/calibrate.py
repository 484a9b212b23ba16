"""Calibrate a design to posterior draws of totals, and to totals that are known."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats, Integers
from companion.calibration import draws, margins, posterior
from companion.calibration.constraints import Constraints, Inconsistent
from companion.calibration.design import CalibratedDesign, Given
from companion.calibration.domains import Domains, Synthetic, small_domains, sparing
from companion.calibration.estimator import CalibratedEstimator
from companion.calibration.margins import Margin
from companion.calibration.modelled import ModelledEstimator
from companion.calibration.reweighting import Adjustment
from companion.designs.design import Design
from companion.designs.tables import Tables


def calibrate(
    design: Design,
    totals: pd.DataFrame | None = None,
    *,
    domain: str | None = None,
    known: Mapping[Any, Any] | None = None,
    shares: Mapping[Any, Any] | None = None,
    by: str | None = None,
    same_within: checks.Names = None,
    fix_population: bool = True,
    independent: bool = False,
    method: str | None = None,
    bounds: tuple[float, float] | None = None,
    weight_bounds: tuple[float, float] | None = None,
) -> CalibratedDesign:
    """Adjust the weights to meet known totals, known shares, or a model's totals.

    With ``known`` or ``shares`` alone this is post-stratification, raking or regression weighting,
    and standard errors are the calibrated ones of R's ``survey`` package. With ``totals``, which
    are posterior draws, it is Tam's Post-Hoc Inference Engine, and every table carries the model's
    uncertainty. With replicate weights, each replicate is calibrated too.

    The result is a design, and calibrating it again keeps its totals. So weight first, then model:
    calibrate to what is known, give that design to `fit_areas`, and calibrate it to the draws.

    Parameters
    ----------
    design
        The sample, which may be calibrated already, or an `ImputedDesign`.
    totals
        Posterior draws from any sampler: a row for each draw, and columns (variable, domain), or
        just variables if there is no ``domain``. The variable ``"(people)"`` holds the domains'
        populations, if `fit_areas` or you put them there. A domain with no sample is allowed, and a
        column that adds up the others is not. Labels are matched as text. So ``pd.read_csv(path,
        header=[0, 1], index_col=0)`` restores what ``totals.to_csv(path)`` saved.
    domain
        The sample's column of domains.
    known
        Totals without error, by column: a number for a numeric column's total, or counts of people
        by label, as in ``{"sex": {"Female": 510, "Male": 490}}``. A tuple of columns takes counts
        by tuples of labels.
    shares, by
        Shares or percentages by label, in the same form, to be met within each label of the column
        ``by``, such as each poll. A frame gives each poll its own row of shares. Unless ``known``
        counts the population, each poll keeps its sum of weights, and that sum's sampling error.
    same_within
        Columns that label households. Everyone in one gets the same factor on their weight, here
        and in later calibrations.
    fix_population
        If the populations are neither in ``totals`` nor ``known``, hold each domain's at its sum of
        weights, provided that every sample would give that sum: there are no clusters, and the
        domain is made of strata that each have equal weights. If ``known`` counts the whole
        population, these sums are scaled to it.
    independent
        The draws owe nothing to this sample, so there is no cross term.
    method
        How a weight's factor depends on its score. ``"linear"`` minimises the chi-square distance
        from the starting weights, and can give negative ones. ``"raking"`` keeps them positive.
        ``"logit"`` keeps them strictly between the bounds, and approaches those smoothly. The
        default is raking for ``shares``, and otherwise linear.
    bounds, weight_bounds
        The least and greatest factor by which a weight may change, and the least and greatest
        weight.

    Returns
    -------
    CalibratedDesign
        A design with the new ``weights``, and a table of its ``constraints``.

    See Also
    --------
    Design, fit_areas

    Notes
    -----
    **Constraints.** A total that follows from the others is redundant if it agrees with them, which
    is harmless, and is refused if it does not. The limit is 5,000 constraints. A known total of a
    modelled variable benchmarks the draws: they are conditioned on it. Where known counts of people
    differ from the populations in ``totals``, each domain's population and totals are scaled
    together. Draws from a model of weights that the known totals correct would undo the correction.
    They are refused where that shows beyond any sampling error.

    **Intervals.** Linear calibration makes every cell's total a linear function of the targets,
    with slopes ``a``, so one solution serves all the draws. Under another method or bounds, the
    weights meet the posterior mean, and the intervals use the linear slopes. A table's ``interval``
    is:

    ``"fab"``
        The default, which covers even where the model is wrong. It sets the modelled estimate
        beside the direct one, from the design under every known total. A p-value is this interval's
        own, and a joint test is the direct design's. The ``"residual"`` interval stays for
        independent draws, for cells of under ten people, and for cells that reach an unsampled
        stratum.
    ``"residual"``
        The model's own, which covers on average over domains. Its variance, which is also that of
        ``"fab"`` tables, is that of the calibration's residuals under the design, plus the
        posterior's ``a'Va``, plus a cross term because both come from one sample. A Tier 1-E cell,
        which is made of modelled totals, gets the credible interval.
    ``"cbi"``
        Tam's calibrated Bayes interval, which is symmetric. In each domain the cell is a share of a
        modelled total (Tier 2), or a ratio to the most correlated one (Tier 3-NCV). The table's
        column "link" names that variable.
    ``"phie"``
        The quantiles of the cell over the draws. Outside Tier 1-E it is far too narrow.

    With draws, a table has more columns than `Design.total` lists: each cell's ``tier``; which
    ``interval`` it has; the parts of its variance, ``sampling_variance``, ``model_variance`` and
    ``cross_term``; ``a_norm``, which runs from 0 for a cell that the draws cannot move to 1 for one
    that they determine; and ``cos_theta``, the cosine of the angle between ``a`` and the targets'
    shift from the direct totals. Both leave out what the fixed totals explain.

    **Small domains.** Count a domain's totals, with its population as one. In a sample of clusters
    or households, those with under 20 clusters and under 100 people for each total are small, if
    their totals together outnumber the square root of the sample's clusters. In any sample, a
    domain is small if it has under 5 clusters or people for each total and its weights would be
    over 2% negative. Its people then keep their weights, and the gap to its totals is divided among
    a table's cells by the whole sample's regression, so that tables add up. Quantiles and
    regressions use the weights alone. If a count comes out below zero, or a rate above 1, the
    default table shows no estimate, the status ``"out of range"`` and the direct interval. With
    bounds or another ``method``, no domain is small, and the weights meet every total that they
    can.

    **Unsampled domains** are treated in the same way. The column ``unsampled`` gives the share of a
    cell's population that lives in them. A cell that lies wholly there is ``"model only"``, and has
    an interval only in Tier 1-E. A variable that merges or divides domains shows them in a row
    ``"(not sampled)"``, unless its counts are known. Designs with small or unsampled domains do not
    release weights.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> sample = pd.DataFrame({
    ...     "state": np.repeat(["East", "West"], 200),
    ...     "sex": rng.choice(["Female", "Male"], 400),
    ...     "employed": rng.random(400) < 0.6,
    ...     "weight": 50,
    ... })
    >>> totals = pd.DataFrame({
    ...     ("employed", "East"): rng.normal(6100, 200, 4000),
    ...     ("employed", "West"): rng.normal(5800, 200, 4000),
    ... })
    >>> design = cp.Design(sample, weights="weight", strata="state")
    >>> calibrated = cp.calibrate(design, totals, domain="state")
    >>> table = calibrated.total("employed", by="sex", margins=True)
    >>> table[["estimate", "low", "high", "tier"]].round(-1)
            estimate      low     high tier
    sex
    Female    6020.0   5230.0   6900.0    2
    Male      5880.0   5090.0   6750.0    2
    All      11900.0  11360.0  12450.0  1-E
    """
    if not isinstance(design, Tables):
        raise ValueError("design must be a cp.Design. Describe the sample with cp.Design(...).")
    if not isinstance(design, Design):  # an imputed design, which comes back with each of its sets
        return design.calibrate(
            totals,
            domain=domain,
            known=known,
            shares=shares,
            by=by,
            same_within=same_within,
            fix_population=fix_population,
            independent=independent,
            method=method,
            bounds=bounds,
            weight_bounds=weight_bounds,
        )
    for name, mapping in ("known", known), ("shares", shares):
        if not isinstance(mapping, Mapping | None):
            raise ValueError(
                f"{name} must map columns to numbers, as {{'sex': {{'F': 51, ...}}}} does."
            )
    if domain is not None and totals is None:
        raise ValueError("domain= says how the totals are laid out, but no totals were given.")
    if by is not None and not shares:
        raise ValueError("by= says within what the shares hold, but no shares were given.")
    checks.switches(fix_population=fix_population, independent=independent)

    drawn = None if totals is None else draws.read_draws(design, totals, domain)
    fixed, households = [], None
    if isinstance(design, CalibratedDesign):
        fixed, households = (
            design.given.margins,
            design.estimator.constraints.reweighting.households,
        )
        if isinstance(design.estimator, ModelledEstimator):
            if drawn:
                raise ValueError(
                    "This design is already calibrated to draws. Model all the variables together, "
                    "and give their totals to one calibration."
                )
            # Its draws and the new totals are reconciled in one calibration.
            drawn, independent = design.given.draws, design.estimator.independent
            fix_population &= design.given.fix_population
            data, design = design.data, copy.copy(design.design)
            design.data = data
    if same_within is not None:
        households = _read_households(design, same_within)
    fixed = [*fixed, *margins.read_known(design, known or {}, drawn.domains if drawn else None)]
    fixed += margins.read_shares(design, shares or {}, by)
    if _counts(fixed) or (drawn and drawn.people is not None):
        fixed = [x for x in fixed if x.source != "sum"]

    start, method = design.estimator, method or ("raking" if shares else "linear")
    adjustment = _read_adjustment(method, bounds, weight_bounds, start.weights, households)
    given = Given(fixed, drawn, fix_population)
    if drawn is None:
        constraints = Constraints.of(fixed, start.weights, households)
        constraints.refuse_contradiction(constraints.targets[None])
        return CalibratedDesign(
            design, CalibratedEstimator.meeting(start, constraints, adjustment), given
        )

    reconcile = partial(_reconciled, design, fixed, households=households, share=adjustment is None)
    try:
        synthetic = reconcile(drawn, fix_population)
    except Inconsistent:  # what is known outranks the populations that the weights or draws imply
        synthetic = reconcile(drawn._replace(people=None), False)
    earlier = design.given.margins if isinstance(design, CalibratedDesign) else []
    if not independent:
        posterior.refuse_wrong_order(synthetic, drawn, earlier, start)
    factor, labels = drawn.domains, {}
    if factor.name is not None:
        ordered = getattr(design.data[factor.name].dtype, "ordered", False)
        levels = pd.Index(factor.levels, tupleize_cols=False)
        labels = {factor.name: pd.Categorical.from_codes(factor.codes, levels, ordered)}
    estimator = ModelledEstimator.meeting(
        start,
        synthetic.constraints,
        adjustment,
        partial(synthetic.carried, synthetic.constraints.targets),
        synthetic=synthetic,
        earlier=earlier,
        independent=independent,
        domain_labels=labels,
    )
    return CalibratedDesign(design, estimator, given)


def _counts(fixed: list[Margin]) -> list[Margin]:
    return [x for x in fixed if x.source == "known" and x.counts_people]


def _reconciled(
    design: Design,
    fixed: list[Margin],
    drawn: draws.Draws,
    fix_population: bool,
    households: Integers | None,
    share: bool,
) -> Synthetic:
    """Make known totals, populations and draws agree, and say which of them the weights carry."""
    (factor, variables, people), start, counts = drawn, design.estimator.weights, _counts(fixed)
    sampled, populations = factor.sums(abs(start)) > 0, []
    homes: dict[str | None, pd.Series] = {}
    known = [x for x in counts if x.is_by(factor)]
    if people is not None or known:
        scaled, homes = draws.reconciled(
            known[0].draws if people is None else people, counts, factor, sampled
        )
    if people is not None:
        variables = [replace(x, draws=x.draws * (scaled / people)) for x in variables]
        populations = [] if known else draws.as_margins(scaled, factor)
    elif fix_population and all(x.name != factor.name for x in fixed):
        whole = counts[0].draws.sum() if counts else None
        populations = list(margins.fixed_populations(design, factor, whole))
    held = [
        x.draws.sum() for x in populations if len(x.labels) == len(sampled) and x.source == "design"
    ]
    for margin in [] if counts else variables:
        draws.refuse_impossible(margin, start, next(iter(held), np.inf))

    constraints = Constraints.of([*fixed, *populations, *variables], start, households)
    terms = np.column_stack([np.ones(len(start)), *(x.totals.amounts for x in variables)])
    domains, small = Domains(factor, terms, abs(start), homes), np.zeros_like(sampled)
    if share:
        clusters = households if design.columns["clusters"] is None else None
        clustered = design.clustered or clusters is not None
        units = design.plan.clusters if clusters is None else clusters
        small = small_domains(domains, constraints, units, clustered)
    synthetic = Synthetic.of(domains, sparing(constraints, factor, small), small)
    if any(x.source in ("known", "share") and not x.is_by(factor) for x in fixed):
        synthetic = replace(
            synthetic, constraints=posterior.benchmarked(synthetic.constraints, synthetic.ties)
        )
    synthetic.refuse_contradiction()
    return synthetic


def _read_households(design: Design, names: checks.Names) -> Integers:
    """A household's label may be used again in another stratum or cluster."""
    found = [
        checks.labels(design.data[x]) for x in checks.columns(design.data, names, "same_within")
    ]
    clusters = design.columns["clusters"]
    found += [design.strata, checks.labels(design.data[clusters])] if clusters else []
    return design.data.groupby(found, observed=True).ngroup().to_numpy()


def _read_adjustment(
    method: str, bounds: Any, weight_bounds: Any, start: Floats, households: Integers | None
) -> Adjustment | None:
    """Return None for the linear method without bounds, which has a closed form."""
    checks.one_of(method, ["linear", "raking", "logit"], "method")
    if bounds is None and weight_bounds is None and method == "linear":
        return None
    low, high = np.full((2, len(start)), _pair(bounds, "bounds")[:, None])
    if not low[0] < 1 < high[0]:
        raise ValueError(f"bounds limit the factor on a weight, so {bounds!r} must enclose 1.")
    live, sizes = start != 0, abs(start[start != 0])
    least, most = 1 + (_pair(weight_bounds, "weight_bounds")[:, None] - start[live]) / sizes
    low[live], high[live] = np.maximum(low[live], least), np.minimum(high[live], most)
    if households is not None:
        low = pd.Series(low).groupby(households).transform("max").to_numpy()
        high = pd.Series(high).groupby(households).transform("min").to_numpy()
    if (low > high).any():
        raise ValueError("For some weights, no factor lies within all the bounds. Widen them.")
    if method == "logit":
        low, high = np.where(live, low, 0), np.where(live, high, 2)
        if not (np.isfinite(high - low) & (low < 1) & (high > 1)).all():
            raise ValueError(
                "method='logit' needs finite bounds that enclose every starting weight, such as "
                "bounds=(0.5, 2)."
            )
    return Adjustment(method, low, high)


def _pair(bounds: Any, name: str) -> Floats:
    if bounds is None:
        return np.array([-np.inf, np.inf])
    pair = np.asarray(bounds)
    if pair.shape != (2,) or pair.dtype.kind not in "iuf" or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be two rising numbers, as (0.5, 2) is, not {bounds!r}.")
    return pair.astype(float)
