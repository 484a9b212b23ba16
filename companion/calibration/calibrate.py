"""Calibrate a design to posterior draws of totals, and to totals that are known."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats, Integers
from companion.calibration import draws, margins
from companion.calibration.constraints import Constraints, Inconsistent
from companion.calibration.design import CalibratedDesign, before_draws
from companion.calibration.order import refuse_wrong_order
from companion.calibration.reweighting import Adjustment
from companion.calibration.ridge import with_ridge
from companion.designs.design import Design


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
    """Adjust the weights to meet known and modelled totals, and carry the model's uncertainty.

    The result is a design, and calibrating it again keeps its totals. So weight first, then model:
    calibrate to what is known, give that design to `fit_areas`, and calibrate it to the draws.
    Draws from a model that saw the uncorrected weights would undo the correction. They are refused
    if the known totals differ from the weights' estimates beyond any sampling error, and that moves
    a modelled total by more than its posterior standard deviation.

    A known total of a modelled variable benchmarks the draws: they are conditioned on it. Redundant
    constraints are harmless, and totals that contradict each other are refused. The limit is 5,000
    constraints. With replicate weights, each replicate is calibrated too.

    Chi-square calibration makes every cell's total a linear function of the targets, with slopes
    ``a``. So one solution serves all the draws. Tables then offer three intervals:

    ``"residual"``
        The default. Its variance is that of the calibration's residuals under the design, plus the
        posterior's ``a'Va``, plus a cross term because both come from one sample. With known totals
        alone, it is the calibrated variance of R's ``survey`` package. With draws, it is raised
        where a domain has so few people that their leverages exceed a tenth. A domain's own
        modelled total, or its rate, gets the FAB interval, which covers even an unusual domain.
        Sums over domains, totals with no ``domain``, benchmarked totals, independent draws and
        domains of under ten people keep the credible interval.
    ``"cbi"``
        Tam's calibrated Bayes interval. In each domain the cell is a share of a modelled total
        (Tier 2), or a ratio to the most correlated one (Tier 3-NCV), which ``link`` names.
    ``"phie"``
        The quantiles of the cell over the draws. For a Tier 1-E cell, which is a modelled total or
        is made from them, this is the credible interval. Elsewhere it is far too narrow.

    With draws, a table has more columns than `Design.total` lists: each cell's ``tier``; which
    ``interval`` it has; the parts of its variance, ``sampling_variance``, ``model_variance`` and
    ``cross_term``; ``a_norm``, which runs from 0 for a cell that the draws cannot move to 1 for one
    that they determine; and ``cos_theta``, the cosine of the angle between ``a`` and the targets'
    shift from the direct totals. Both leave out what the fixed totals explain.

    A domain may have no sample, or too few people to meet all its totals. If it has under five for
    each total, and linear weights would be over 2% negative, they meet only part of each modelled
    total. What the weights do not carry is shared among a table's cells as in the whole sample, so
    that tables add up. A count within such a domain can then be below zero. The column
    ``unsampled`` gives the share of a cell's population that lives in domains with no sample. A
    cell that lies wholly there is ``"model only"``, and has an interval only in Tier 1-E. A
    variable that merges or divides domains shows them in a row ``"(not sampled)"``.

    Parameters
    ----------
    design
        The sample, which may be calibrated already, or an `ImputedDesign`.
    totals
        Posterior draws from any sampler: a row for each draw, and columns (variable, domain), or
        just variables if there is no ``domain``. A domain with no sample is allowed, and a column
        that adds up the others is not. Labels are matched as text. So
        ``pd.read_csv(path, header=[0, 1], index_col=0)`` restores what
        ``totals.to_csv(path)`` saved.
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
        Hold each domain's population at its sum of weights, if every sample would give that sum:
        there are no clusters, and the domain is made of strata that each have equal weights.
        If ``known`` counts the whole population, these sums are scaled to it. In other designs, or
        if response differed between domains, give their populations in ``known``.
    independent
        The draws owe nothing to this sample, so there is no cross term.
    method
        ``"linear"``, ``"raking"`` or ``"logit"``. The default is raking for ``shares``, and
        otherwise linear. Unless it is linear and unbounded, the estimates use the weights for the
        posterior mean, and the intervals use the linear method's slopes about that point.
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
    options = dict(locals())
    if hasattr(design, "calibrate"):
        return design.calibrate(**{k: x for k, x in options.items() if k != "design"})
    if not isinstance(design, Design):
        raise ValueError("design must be a cp.Design. Describe the sample with cp.Design(...).")
    for name, given in ("known", known), ("shares", shares):
        if not isinstance(given, Mapping | None):
            raise ValueError(
                f"{name} must map columns to numbers, as {{'sex': {{'F': 51, ...}}}} does."
            )
    if domain is not None and totals is None:
        raise ValueError("domain= says how the totals are laid out, but no totals were given.")
    if by is not None and not shares:
        raise ValueError("by= says within what the shares hold, but no shares were given.")
    checks.switches(fix_population=fix_population, independent=independent)

    if isinstance(totals, pd.DataFrame):
        totals = totals.loc[:, totals.columns.get_level_values(0) != "(people)"]
    earlier, households = [], None
    factor = draws.read_domains(design, totals, domain)
    modelled = [] if totals is None else list(draws.read_draws(design, totals, factor))
    if isinstance(design, CalibratedDesign):
        before = design.propagation.constraints
        earlier = [x for x in before.margins if x.source not in ("modelled", "design")]
        households = before.regression.households
        if design.modelled:
            if modelled:
                raise ValueError(
                    "This design is already calibrated to draws. Model all the variables together, "
                    "and give their totals to one calibration."
                )
            # Its draws and the new totals are reconciled in one calibration.
            factor, independent = before.domains.factor, design.propagation.independent
            modelled = [x for x in before.margins if x.source == "modelled"]
            fix_population &= design.fix_population
            design = before_draws(design)
    if same_within is not None:
        households = (
            design.data.groupby(_labels(design, same_within), observed=True).ngroup().to_numpy()
        )

    fixed = [*earlier, *margins.read_known(design, known or {}, factor)]
    fixed += margins.read_shares(design, shares or {}, by)
    counted = [x.draws.sum() for x in fixed if x.source == "known" and x.counts_people]
    fixed = [x for x in fixed if x.source != "sum" or not counted]
    held = []
    if modelled and fix_population and all(x.name != factor.name for x in fixed):
        held = list(margins.fixed_populations(design, factor, next(iter(counted), None)))
    for margin in [] if counted else modelled:
        draws.check_scale(design, margin)
    start = design.estimator.weights
    try:
        constraints = Constraints.of([*fixed, *held, *modelled], factor, start, households)
    except Inconsistent:  # what is known outranks what the weights imply
        constraints = Constraints.of([*fixed, *modelled], factor, start, households)
    if modelled and not independent:
        refuse_wrong_order(constraints, design.estimator, _first(design).estimator, design.df)
    method = method or ("raking" if shares else "linear")
    adjustment = _read_adjustment(method, bounds, weight_bounds, start, households)
    if modelled and adjustment is None:
        constraints = with_ridge(constraints)
    return CalibratedDesign(design, constraints, adjustment, independent, fix_population)


def _first(design: Design) -> Design:
    return _first(design.design) if isinstance(design, CalibratedDesign) else design


def _labels(design: Design, names: checks.Names) -> list[pd.Categorical]:
    """A household's label may be used again in another stratum or cluster."""
    found = [
        checks.labels(design.data[x]) for x in checks.columns(design.data, names, "same_within")
    ]
    clusters = design.columns["clusters"]
    return [*found, *([design.strata, checks.labels(design.data[clusters])] if clusters else [])]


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
