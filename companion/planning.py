"""Plan a stratified sample: draw one (chapter 9), and decide its sizes (chapter 10)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize

from companion._core import checks
from companion._core.arrays import ROUNDING, Floats, Integers, Seed
from companion._core.display import Displayed
from companion.designs.strata import PerStratum, by_label, for_each

Targets: TypeAlias = float | Mapping[str, float] | pd.Series | pd.DataFrame


def draw_sample(
    population: pd.DataFrame,
    *,
    strata: str | None = None,
    clusters: str | None = None,
    rate: PerStratum | None = None,
    size: PerStratum | None = None,
    rng: Seed = None,
) -> pd.DataFrame:
    """Draw a simple random sample, without replacement, from each stratum.

    Parameters
    ----------
    population
        One row for each person.
    strata
        The column of stratum labels. Without it, the population is one stratum.
    clusters
        The column of cluster labels, to sample whole clusters instead of people. Labels may be
        reused across strata.
    rate
        The share of units to draw: one number, or a Series by stratum. It is rounded to whole
        units, and to at least two in each stratum so that a variance can be estimated.
    size
        Instead of ``rate``, the number of units to draw from each stratum: one number, or a Series
        by stratum such as the ``sizes`` of `allocate`.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    pandas.DataFrame
        The drawn rows, with two more columns for `Design`: ``weight``, and ``population``, the
        number of units (people or clusters) in the row's stratum.

    See Also
    --------
    allocate : Choose the sizes.
    Design : Make tables from the sample.

    Examples
    --------
    >>> people = pd.DataFrame({"region": ["north"] * 900 + ["south"] * 100})
    >>> sample = cp.draw_sample(people, strata="region", size=20, rng=1)
    >>> sample.value_counts().sort_index()
    region  weight  population
    north   45.0    900           20
    south   5.0     100           20
    Name: count, dtype: int64
    """
    checks.optional_columns(population, strata=strata, clusters=clusters)
    if taken := [name for name in ("weight", "population") if name in population.columns]:
        raise ValueError(f"The sample needs the column name {checks.listed(taken)}. Rename yours.")
    labels = checks.groups(population, strata)
    stratum = unit_stratum = labels.codes
    if clusters is not None:
        cluster = checks.labels(population[clusters]).codes.astype(np.int64)
        unit, pairs = pd.factorize(cluster * len(labels.categories) + stratum)
        unit_stratum = pairs % len(labels.categories)

    available = np.bincount(unit_stratum)
    wanted = _sample_sizes(rate, size, labels.categories, available)
    chosen = np.zeros(len(unit_stratum), dtype=bool)
    by_stratum = np.split(np.argsort(unit_stratum, kind="stable"), np.cumsum(available)[:-1])
    rng = checks.generator(rng)
    for members, count in zip(by_stratum, wanted, strict=True):
        chosen[rng.choice(members, count, replace=False, shuffle=False)] = True

    rows = np.flatnonzero(chosen if clusters is None else chosen[unit])
    units = available[stratum[rows]]
    return population.take(rows).assign(weight=units / wanted[stratum[rows]], population=units)


def _sample_sizes(
    rate: PerStratum | None, size: PerStratum | None, strata: pd.Index, available: Integers
) -> Integers:
    if rate is not None and size is None:
        rates = for_each(strata, rate, "rate")
        if ((rates <= 0) | (rates > 1)).any():
            raise ValueError("rate must be above 0 and at most 1: write 5% as 0.05.")
        return np.minimum(np.maximum(np.rint(rates * available), 2), available).astype(np.int64)
    if size is None or rate is not None:
        raise ValueError("Give either rate= or size=.")
    sizes = for_each(strata, size, "size")
    if (faulty := (sizes < 1) | (sizes > available) | (sizes % 1 != 0)).any():
        raise ValueError(
            "size must be a whole number from 1 to the number of units in the stratum. "
            f"It is not in {checks.listed(strata[faulty])}."
        )
    return sizes.astype(np.int64)


@dataclass(frozen=True, repr=False, eq=False)
class Allocation(Displayed):
    """The outcome of `allocate`.

    Attributes
    ----------
    strata
        Each stratum's ``population``, unit ``cost``, unrounded ``optimum``, sample ``size`` and
        sampling ``rate``.
    targets
        For each (variable, domain), the ``target``, the ``cv`` that the sizes achieve, and whether
        the target is ``binding``: met with nothing to spare before rounding.

    Examples
    --------
    >>> census = cp.datasets.simulate_census(people=50_000)
    >>> allocation = cp.allocate(census, "employed", strata="state", cv=0.02)
    >>> len(allocation.sizes), bool((allocation.targets["cv"] <= 0.02).all())
    (8, True)
    """

    strata: pd.DataFrame
    targets: pd.DataFrame

    @property
    def sizes(self) -> pd.Series:
        """The sample size of each stratum, as `draw_sample` takes it."""
        return self.strata["size"]

    @property
    def n(self) -> int:
        """The size of the whole sample."""
        return int(self.sizes.sum())

    @property
    def cost(self) -> float:
        """The cost of the whole sample."""
        return float(self.sizes @ self.strata["cost"])

    def _describe(self) -> tuple[str, pd.DataFrame]:
        heading = f"{self.n:,} people in {len(self.strata):,} strata, at a cost of {self.cost:,.0f}"
        return heading, self.targets.round(4)


def allocate(
    frame: pd.DataFrame,
    variables: str | Sequence[str],
    *,
    strata: str,
    cv: Targets,
    domain: str | None = None,
    overall_cv: Targets | None = None,
    cost: PerStratum = 1,
    minimum: PerStratum = 2,
    maximum: PerStratum | None = None,
    weights: str | None = None,
    spreads: Mapping[str, str] | None = None,
    method: str = "bethel",
) -> Allocation:
    """Find the cheapest stratified sample of people that meets targets for precision.

    A target is the largest coefficient of variation (standard error over estimate) allowed for a
    variable's total in a domain. Bethel's method meets all targets together at least cost. Neyman's
    finds the cheapest sample for each target alone, and then takes the largest size in each
    stratum. Sizes are rounded up. The limit is 10 million for targets x strata.

    Parameters
    ----------
    frame
        A census, an earlier survey with ``weights``, or a row for each stratum with ``weights`` and
        ``spreads``.
    variables
        The numeric columns whose totals matter.
    strata, domain
        Columns of labels. Domains may cut across strata.
    cv
        The target in each domain, or in the whole population if there is no ``domain``: a number,
        a mapping by variable, or a frame with a row for each domain and a column for each variable,
        in which a blank means no target.
    overall_cv
        A further target for the whole population: a number, or a mapping by variable.
    cost, minimum, maximum
        The cost of one interview, and limits on the sample size. Each is a number or a Series by
        stratum. No size exceeds its stratum's population.
    weights
        The column of the number of people that each row stands for.
    spreads
        If rows hold the means of groups, the column of each variable's standard deviations.
    method
        ``"bethel"`` or ``"neyman"``.

    Returns
    -------
    Allocation
        The sample size of each stratum, and the precision that each target then has.

    See Also
    --------
    draw_sample : Draw a sample of those sizes.

    Examples
    --------
    >>> regions = pd.DataFrame(
    ...     {"region": ["city", "farm"], "people": 50_000, "income": [900, 600], "sd": [800, 200]}
    ... )
    >>> allocation = cp.allocate(
    ...     regions, "income", strata="region", cv=0.02, weights="people", spreads={"income": "sd"}
    ... )
    >>> allocation.sizes.to_dict()
    {'city': 876, 'farm': 219}
    """
    names = checks.columns(frame, variables, "variables")
    checks.whole_number(len(names), "The number of variables")
    checks.column(frame, strata, "strata")
    checks.optional_columns(frame, domain=domain, weights=weights)
    checks.one_of(method, ["bethel", "neyman"], "method")
    if domain is None and overall_cv is not None:
        raise ValueError("Without domain=, cv is already the overall target. Leave out overall_cv.")
    rows = _Rows(frame, names, strata, weights, spreads)
    parts = [rows.describe(checks.groups(frame, domain), cv, "cv")]
    if overall_cv is not None:
        parts.append(rows.describe(checks.groups(frame, None), overall_cv, "overall_cv"))
    targets = pd.concat([part[0] for part in parts]).rename_axis(["variable", domain or "domain"])
    relative = np.concatenate([part[1] for part in parts])
    if targets.empty:
        raise ValueError("Give at least one target.")

    def achieved(sizes: Floats) -> Floats:
        return np.sqrt(np.maximum(relative @ (1 / sizes - 1 / rows.population), 0))

    costs, low, high = _read_limits(rows.strata, rows.population, cost, minimum, maximum)
    if (out_of_reach := achieved(high) > targets).any():
        raise ValueError(
            f"The target for {checks.listed(targets.index[out_of_reach])} is out of reach: the "
            f"largest sizes give a CV of {achieved(high)[out_of_reach][0]:.3g}. Raise the target."
        )
    allowance = targets.to_numpy() ** 2 + relative @ (1 / rows.population)
    problem = _Problem(relative / allowance[:, None], costs, low, high)
    optimum = problem.bethel() if method == "bethel" else problem.neyman()
    sizes = np.ceil(optimum - 10 * ROUNDING).astype(np.int64)
    table = {"population": rows.population, "cost": costs, "optimum": optimum, "size": sizes}
    return Allocation(
        pd.DataFrame(table, index=rows.strata).assign(rate=sizes / rows.population),
        targets.to_frame("target").assign(
            cv=achieved(sizes.astype(float)), binding=achieved(optimum) > targets * (1 - 1e-5)
        ),
    )


class _Rows:
    """Each row's weighted value and square. ``divisor`` turns sums of squares into variances."""

    def __init__(
        self,
        frame: pd.DataFrame,
        names: list[str],
        strata: str,
        weights: str | None,
        spreads: Mapping[str, str] | None,
    ) -> None:
        labels = checks.groups(frame, strata)
        people = np.ones(len(frame)) if weights is None else checks.weights(frame[weights])
        population = np.bincount(labels.codes, people).astype(float)
        rows = np.bincount(labels.codes, people > 0)
        if (faulty := np.rint(population) < np.maximum(rows, 1)).any():
            raise ValueError(
                f"The weights in stratum {checks.listed(labels.categories[faulty])} add up to less "
                "than its number of rows. They must count people, not be scaled to average 1."
            )
        if spreads is None and (faulty := (rows < 2) & (population != 1)).any():
            raise ValueError(
                f"Stratum {checks.listed(labels.categories[faulty])} has too few rows to show a "
                "spread. Merge it with another or, if rows are summaries, pass spreads=."
            )
        if spreads is not None:
            if not isinstance(spreads, Mapping):
                raise ValueError("spreads must map variables to columns, as {'income': 'sd'} does.")
            checks.same_labels(names, spreads, ("variables", "spreads"))
            checks.columns(frame, list(dict.fromkeys(spreads.values())), "spreads")
            if weights is None:
                raise ValueError("With spreads=, weights= must name the column of group sizes.")
        self.moments: dict[str, tuple[Floats, Floats]] = {}
        for name in names:
            values = checks.numbers(frame[name])
            sd = 0 if spreads is None else checks.numbers(frame[spreads[name]], minimum=0)
            within = np.maximum(people - 1, 0) * sd**2
            self.moments[name] = people * values, people * values**2 + within
        divisor = population - (population / rows if spreads is None else 1)
        self.divisor, self.population = np.where(divisor > 0, divisor, np.inf), population
        self.strata, self.stratum = labels.categories.rename(strata), labels.codes

    def describe(self, domains: pd.Categorical, cv: Targets, role: str) -> tuple[pd.Series, Floats]:
        """List the targets, with (N S / total)^2 in each stratum for each."""
        shape = len(domains.categories), len(self.strata)
        cells = shape[0] * shape[1]
        checks.within_memory(25 * cells * len(self.moments), "numbers", "Merge domains.")
        targets = _read_targets(cv, list(self.moments), domains.categories, role)
        cell = domains.codes.astype(np.int64) * shape[1] + self.stratum
        sums, squares = (
            np.concatenate([np.bincount(cell, x, cells).reshape(shape) for x in moment])
            for moment in zip(*self.moments.values(), strict=True)
        )
        wanted = targets.notna().to_numpy()
        targets, sums, squares = targets[wanted], sums[wanted], squares[wanted]
        totals = sums.sum(axis=1, keepdims=True)
        if not totals.all():
            raise ValueError(
                f"The total of {checks.listed(targets.index[totals[:, 0] == 0])} is zero, so it "
                "has no CV. Pass cv as a frame by domain and variable, with a blank there."
            )
        variances = np.maximum(squares - sums**2 / self.population, 0) / self.divisor
        return targets, variances * (self.population / totals) ** 2


def _read_targets(cv: Targets, names: list[str], domains: pd.Index, role: str) -> pd.Series:
    if isinstance(cv, pd.DataFrame):
        table = by_label(cv, role)
        checks.same_labels(domains, table.index, ("the domains", role))
        checks.same_labels(names, table.columns, ("variables", role))
        values = np.ravel([checks.numbers(table[name][domains], blanks=True) for name in names])
    else:
        values = np.repeat(for_each(pd.Index(names), cv, role), len(domains))
    if ((values <= 0) | (values >= 1)).any():
        raise ValueError(f"{role} must lie between 0 and 1: write 5% as 0.05.")
    return pd.Series(values, index=pd.MultiIndex.from_product([names, domains]))


def _read_limits(
    strata: pd.Index,
    population: Floats,
    cost: PerStratum,
    minimum: PerStratum,
    maximum: PerStratum | None,
) -> tuple[Floats, Floats, Floats]:
    costs, low = for_each(strata, cost, "cost"), np.ceil(for_each(strata, minimum, "minimum"))
    high = np.inf if maximum is None else np.floor(for_each(strata, maximum, "maximum"))
    for faulty, rule in [
        (costs <= 0, "cost must be positive"),
        (low < 1, "minimum must be at least 1"),
        (low > high, "maximum must be at least the minimum"),
    ]:
        if faulty.any():
            raise ValueError(f"{rule}, and is not in stratum {checks.listed(strata[faulty])}.")
    high = np.minimum(high, np.rint(population))
    return costs, np.minimum(low, high), high


@dataclass(frozen=True)
class _Problem:
    """Find the cheapest sizes n for which ``loads @ (1 / n) <= 1`` in every row: (10.7) and (10.8).

    ``loads`` has a row for each target and a column for each stratum. The answer is
    ``sqrt(multipliers @ loads / cost)``, kept between ``low`` and ``high``, where each target has a
    Lagrange multiplier that is zero unless the target binds. The upper limits meet every target.
    """

    loads: Floats
    cost: Floats
    low: Floats
    high: Floats

    def neyman(self) -> Floats:
        """Meet each target alone at least cost, and take the largest size in each stratum."""
        return self._sizes(self._multipliers_alone()[:, None] * self.loads).max(axis=0)

    def bethel(self) -> Floats:
        """Meet all targets together at least cost, by maximising the Lagrangian dual."""
        unit = self._multipliers_alone()  # the search is over multiples of these
        budget = self.cost @ self.low

        def negative_dual(relative: Floats) -> tuple[float, Floats]:
            sizes = self._sizes(relative * unit @ self.loads)
            excess = unit * (self.loads @ (1 / sizes) - 1)
            return -float((self.cost @ sizes + relative @ excess) / budget), -excess / budget

        relative, options = np.full(len(unit), 0.5), {"ftol": 0, "gtol": 1e-12, "maxcor": 30}
        # The optimiser can stall where strata reach their limits, and a fresh start frees it.
        for _ in range(20):
            found = optimize.minimize(
                negative_dual, relative, jac=True, bounds=optimize.Bounds(1e-14), options=options
            )
            relative = found.x
            sizes = self._stretched(relative * unit @ self.loads)
            if self.cost @ sizes <= -found.fun * budget * (1 + 1e-7):  # no cost is below the dual
                break
        return sizes

    def _stretched(self, demand: Floats) -> Floats:
        """Scale the demand so that no target is unmet, however close the optimiser came."""
        factor = _least_factor(lambda f: (self.loads @ (1 / self._sizes(f * demand))).max(), ())
        return self._sizes(factor * demand)

    def _sizes(self, demand: Floats) -> Floats:
        return np.clip(np.sqrt(demand / self.cost), self.low, self.high)

    def _multipliers_alone(self) -> Floats:
        """Find the multiplier that each target would have if there were no other."""

        def load(multipliers: Floats) -> Floats:
            return (self.loads / self._sizes(multipliers[:, None] * self.loads)).sum(axis=1)

        return _least_factor(load, (len(self.loads),))


def _least_factor(load: Callable[[Floats], Floats], shape: tuple[int, ...]) -> Floats:
    """Bisect for the least factors at which a falling ``load`` is at most 1."""
    exponent, step = np.zeros(shape), 64.0
    while step > 1e-13:
        step /= 2
        exponent += np.where(load(np.exp(exponent)) > 1, step, -step)
    return np.exp(exponent + step)
