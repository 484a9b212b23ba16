"""Read posterior draws of totals, and reconcile their populations with those that are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats
from companion._core.checks import as_text
from companion.calibration.margins import Margin, positions
from companion.designs.design import Design
from companion.designs.grids import MARGIN, Factor, Grid, Totals
from companion.designs.strata import PEOPLE

_READ_BACK = "Read saved draws with pd.read_csv(path, header=[0, 1], index_col=0)."


class Draws(NamedTuple):
    """The ``domains``, each modelled variable's totals in them, and any draws of their ``people``.

    The sample's domains come first, and then those that only the totals have. ``labels`` holds
    their column, with all of those as its categories.
    """

    domains: Factor
    variables: list[Margin]
    people: Floats | None
    labels: dict[str, pd.Categorical]


def read_draws(design: Design, totals: pd.DataFrame, domain: str | None) -> Draws:
    """Put the draws in the order of the sample's columns and labels."""
    _check_layout(totals, domain, design.data.columns)
    domains, names = _read_domains(design, totals, domain), totals.columns.get_level_values(0)
    wanted = checks.columns(design.data, [x for x in names.unique() if x != PEOPLE], "totals")
    checks.whole_number(len(wanted), "The number of variables in totals")
    sampled = [domains.levels[code] for code in np.unique(domains.codes)]

    def read(name: str) -> Floats:
        columns = np.flatnonzero(names == name)
        if domain is not None:
            given, role = totals.columns[columns].get_level_values(1), f"the totals of {name!r}"
            positions(sampled, given, role, others_allowed=True)
            columns = columns[positions(domains.levels, given, role)]
        draws = np.ascontiguousarray(totals.iloc[:, columns])
        if draws.dtype != float or not np.isfinite(draws).all():
            draws = np.column_stack([checks.numbers(x) for _, x in totals.iloc[:, columns].items()])
        return draws

    grid, variables = Grid([domains], len(design.data)), []
    for name in [name for name in design.data.columns if name in wanted]:
        values, draws = checks.numbers(design.data[name]), read(name)
        _refuse_sum_of_domains(name, domains, draws)
        variables.append(Margin(name, "modelled", domains.levels, Totals.of(grid, values), draws))
    people = read(PEOPLE) if PEOPLE in names else None
    if people is not None and (people <= 0).any():
        raise ValueError(f"The populations in totals, under {PEOPLE!r}, must be above zero.")
    if domain is None:
        return Draws(domains, variables, people, {})
    ordered = getattr(design.data[domain].dtype, "ordered", False)
    levels = pd.Index(domains.levels, tupleize_cols=False)
    labels = pd.Categorical.from_codes(domains.codes, levels, ordered)
    return Draws(domains, variables, people, {domain: labels})


def refuse_impossible(margin: Margin, weights: Floats, population: float) -> None:
    """Refuse a total below that of the sample alone, or above what the population can hold."""
    values, sums = margin.totals.amounts, margin.draws.sum(axis=1)
    too_low = values.min() >= 0 and weights.min() > 1 and sums.max() < values.sum()
    if too_low or sums.min() > population * values.max() > 0:
        raise ValueError(
            f"The draws put the total of {margin.name!r} near {sums.mean():,.6g}, but the weighted "
            f"sample gives {weights @ values:,.6g}. The draws must be totals, not means, in the "
            "column's units, and the weights must add up to the population."
        )


def reconciled(
    people: Floats, counts: list[Margin], domains: Factor, sampled: Booleans
) -> tuple[Floats, dict[str | None, pd.Series]]:
    """Scale each row of the domains' populations to known counts of people, which always win.

    They are scaled within the smallest parts that the counts fix: each domain, each group of
    domains, or the whole. Also say, for each such grouping, where the people of the unsampled
    domains live: under the labels whose counts the sampled ones leave short.
    """
    people, homes = people.copy(), {}
    dividing = [x for x in counts if x.divides(domains) or x.is_by(domains)]
    for margin in dividing:
        if margin.is_by(domains):
            people[:] = margin.draws
        else:
            home = np.zeros(margin.totals.grid.size, int)
            home[margin.groups] = domains.codes
            sums = np.bincount(home[margin.totals.cells], margin.draws[0], len(sampled))
            people[:, sampled] = sums[sampled]
    for margin in counts:
        if not dividing:
            people *= margin.draws.sum() / people.sum(axis=1, keepdims=True)
        grid = margin.totals.grid
        for factor, labels in zip(grid.factors, grid.places(margin.totals.cells), strict=True):
            if not factor.merges(domains.codes) or margin.divides(domains):
                continue
            within = np.zeros((len(sampled), len(factor.levels)))
            within[domains.codes, factor.codes] = 1
            wanted = np.bincount(labels, margin.draws[0], len(factor.levels))
            short = (wanted - people.mean(axis=0) @ within).clip(0)
            shares = short / short.sum() if short.any() else wanted / wanted.sum()
            homes[factor.name] = pd.Series(shares, factor.levels)
            if not dividing:
                wanted = wanted - np.outer(people @ ~sampled, shares)
                factors = wanted / (people @ within).clip(np.finfo(float).tiny)
                people[:, sampled] *= factors @ within[sampled].T
    return people, homes


def as_margins(people: Floats, domains: Factor) -> list[Margin]:
    """Give the constant populations as known totals, and the others as modelled ones."""
    constant = np.ptp(people, axis=0) <= ROUNDING * people.mean(axis=0)
    totals = Totals.of(Grid([domains], len(domains.codes)))
    known = Margin(PEOPLE, "known", domains.levels, totals, people[:1]).only(constant)
    modelled = Margin(PEOPLE, "modelled", domains.levels, totals, people).only(~constant)
    return [margin for margin in (known, modelled) if margin.labels]


def _read_domains(design: Design, totals: pd.DataFrame, domain: str | None) -> Factor:
    if domain is None:
        return Factor(None, [MARGIN], np.zeros(len(design.data), np.int64))
    labels = checks.labels(design.data[checks.column(design.data, domain, "domain")])
    given = [*totals.columns.unique(1), *checks.occurring(labels).categories]
    texts = {as_text(label) for label in given}
    levels = [label for label in labels.categories.tolist() if as_text(label) in texts]
    unsampled = sorted(texts - {as_text(label) for label in levels})
    numeric = pd.api.types.is_numeric_dtype(labels.categories) and all(map(str.isdigit, unsampled))
    levels += sorted(map(int, unsampled)) if numeric else unsampled
    return Factor(domain, levels, labels.set_categories(levels).codes.astype(np.int64))


def _check_layout(totals: pd.DataFrame, domain: str | None, variables: pd.Index) -> None:
    if not isinstance(totals, pd.DataFrame):
        raise ValueError(
            "totals must be a DataFrame with a row for each draw, such as fit_areas(...).totals. "
            "Pass fixed totals in known=."
        )
    if len(totals) < 2:
        raise ValueError("totals needs a row for each of many draws. Pass fixed totals in known=.")
    if domain is None and totals.columns.nlevels != 1:
        raise ValueError("The totals are by domain, so name the sample's column in domain=.")
    if domain is not None and totals.columns.nlevels != 2:
        raise ValueError(f"totals needs two column levels, (variable, domain). {_READ_BACK}")
    first = totals.columns.get_level_values(0)[:1].tolist()
    if not first or str(first[0]).startswith("Unnamed:") or first[0] == totals.columns.names[0]:
        raise ValueError(f"The first column of totals holds no draws. {_READ_BACK}")
    if first[0] not in variables and totals.columns.get_level_values(-1).isin(variables).all():
        raise ValueError("totals needs the variable above the domain. Use .swaplevel(axis=1).")
    if totals.columns.has_duplicates:
        repeated = totals.columns[totals.columns.duplicated()]
        raise ValueError(f"totals has more than one column for {checks.listed(repeated)}.")


def _refuse_sum_of_domains(name: str, domains: Factor, draws: Floats) -> None:
    """Catch a national total, which would pass for a domain with no sample and be added again."""
    for code in np.setdiff1d(range(draws.shape[1]), domains.codes):
        label, own = domains.levels[code], draws[:, code]
        others = draws.sum(axis=1) - own
        # It may have been rounded, or scaled since.
        adds_up = others.any() and np.allclose(own * others.mean(), others * own.mean(), 1e-4, 0)
        if (adds_up and own.any() and np.ptp(domains.codes) > 0) or label == MARGIN:
            raise ValueError(
                f"The totals of {name!r} have a column {label!r}, which is no domain of the sample "
                "and moves as the sum of the others does. Drop it: tables add up the domains."
            )
