"""Calibrate a design to posterior draws of totals, and to totals that are known."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Integers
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
        column "link" names that variable. A cell with no sampled case has no width.
    ``"phie"``
        The quantiles of the cell over the draws. Outside Tier 1-E it is far too narrow.

    With draws, a table has more columns than `Design.total` lists: each cell's ``tier``; which
    ``interval`` it has; the parts of its variance, ``sampling_variance``, ``model_variance`` and
    ``cross_term``; ``a_norm``, which runs from 0 for a cell that the draws cannot move to 1 for one
    that they determine; and ``cos_theta``, the cosine of the angle between ``a`` and the targets'
    shift from the direct totals. Both leave out what the fixed totals explain.

    **Small domains.** Count a domain's totals, with its population as one. In a sample of clusters
    or households, or with replicate weights, those with under 250 people for each total are small,
    if their totals together outnumber the square root of the sample's size. In any sample, a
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
    Female    6020.0   5340.0   7090.0    2
    Male      5880.0   5200.0   6930.0    2
    All      11900.0  11530.0  13220.0  1-E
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
    if not all(isinstance(x, Mapping | None) for x in (known, shares)):
        raise ValueError("known and shares must map columns to numbers: {'sex': {'F': 51, ...}}.")
    if domain is not None and totals is None:
        raise ValueError("domain= says how the totals are laid out, but no totals were given.")
    if by is not None and not shares:
        raise ValueError("by= says within what the shares hold, but no shares were given.")
    checks.switches(fix_population=fix_population, independent=independent)

    drawn = None if totals is None else draws.read_draws(design, totals, domain)
    before = design.given if isinstance(design, CalibratedDesign) else Given([])
    fixed, households = before.margins, before.households
    if isinstance(design, CalibratedDesign) and before.draws:
        if drawn:
            raise ValueError(
                "This design is already calibrated to draws. Model all the variables together, "
                "and give their totals to one calibration."
            )
        # Its draws and the new totals are reconciled in one calibration.
        drawn, independent = before.draws, before.independent
        fix_population &= before.fix_population
        data, design = design.data, copy.copy(design.design)
        design.data = data
    if same_within is not None:
        households = _read_households(design, same_within)
    fixed = [*fixed, *margins.read_known(design, known or {}, drawn.domains if drawn else None)]
    fixed += margins.read_shares(design, shares or {}, by)
    if _counts(fixed) or (drawn and drawn.people is not None):
        fixed = [x for x in fixed if x.source != "sum"]

    start, method = design.estimator, method or ("raking" if shares else "linear")
    adjustment = Adjustment.read(method, bounds, weight_bounds, start.weights, households)
    given = Given(fixed, households, drawn, fix_population, independent)
    if drawn is None:
        constraints = Constraints.of(fixed, start.weights, households)
        constraints.refuse_contradiction(constraints.targets[None])
        calibrated = CalibratedEstimator.meeting(start, constraints, adjustment)
        return CalibratedDesign(design, calibrated, given)

    try:
        synthetic = _reconciled(design, given, drawn, share=adjustment is None)
    except Inconsistent:  # what is known outranks the populations that the weights or draws imply
        unfixed, drawn_alone = given._replace(fix_population=False), drawn._replace(people=None)
        synthetic = _reconciled(design, unfixed, drawn_alone, share=adjustment is None)
    earlier = design.given.margins if isinstance(design, CalibratedDesign) else []
    if not independent:
        posterior.refuse_wrong_order(synthetic, drawn, earlier, start)
    constraints = synthetic.constraints
    carried = partial(synthetic.carried, constraints.targets)
    model = synthetic, earlier, independent, drawn.labels
    estimator = ModelledEstimator.meeting(start, constraints, adjustment, carried, *model)
    return CalibratedDesign(design, estimator, given)


def _counts(fixed: list[Margin]) -> list[Margin]:
    return [x for x in fixed if x.source == "known" and x.counts_people]


def _reconciled(design: Design, given: Given, drawn: draws.Draws, *, share: bool) -> Synthetic:
    """Make known totals, populations and draws agree, and say which of them the weights carry."""
    (factor, variables, people, _), fixed, households = drawn, given.margins, given.households
    start, counts = design.estimator.weights, _counts(fixed)
    sampled, populations = factor.sums(abs(start)) > 0, []
    homes: dict[str | None, pd.Series] = {}
    known = [x for x in counts if x.is_by(factor)]
    if people is not None or known:
        sizes = known[0].draws if people is None else people
        scaled, homes = draws.reconciled(sizes, counts, factor, sampled)
    if people is not None:
        variables = [replace(x, draws=x.draws * (scaled / people)) for x in variables]
        populations = [] if known else draws.as_margins(scaled, factor)
    elif given.fix_population and all(x.name != factor.name for x in fixed):
        whole = counts[0].draws.sum() if counts else None
        populations = list(margins.fixed_populations(design, factor, whole))
    complete = [x for x in populations if len(x.labels) == len(sampled) and x.source == "design"]
    for margin in [] if counts else variables:
        draws.refuse_impossible(margin, start, complete[0].draws.sum() if complete else np.inf)

    constraints = Constraints.of([*fixed, *populations, *variables], start, households)
    terms = np.column_stack([np.ones(len(start)), *(x.totals.amounts for x in variables)])
    domains, small = Domains(factor, terms, abs(start), homes), np.zeros_like(sampled)
    if share:
        named = design.columns["clusters"] is not None
        units = design.plan.clusters if named or households is None else households
        clustered = design.replicates is not None or units.max() + 1 < len(units)
        small = small_domains(domains, constraints, units, clustered)
    synthetic = Synthetic.of(domains, sparing(constraints, factor, small), small)
    if any(x.source in ("known", "share") and not x.is_by(factor) for x in fixed):
        benchmarked = posterior.benchmarked(synthetic.constraints, synthetic.ties)
        synthetic = replace(synthetic, constraints=benchmarked)
    synthetic.refuse_contradiction()
    return synthetic


def _read_households(design: Design, names: checks.Names) -> Integers:
    """A household's label may be used again in another stratum or cluster."""
    names = checks.columns(design.data, names, "same_within")
    found = [checks.labels(design.data[name]) for name in names]
    clusters = design.columns["clusters"]
    found += [design.strata, checks.labels(design.data[clusters])] if clusters else []
    return design.data.groupby(found, observed=True).ngroup().to_numpy()
