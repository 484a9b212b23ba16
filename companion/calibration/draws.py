"""Read posterior draws of totals, by variable and domain."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats
from companion._core.checks import as_text
from companion.calibration.margins import Margin, positions
from companion.designs.design import Design
from companion.designs.grids import MARGIN, Factor, Grid
from companion.designs.totals import Totals

_READ_BACK = "Read saved draws with pd.read_csv(path, header=[0, 1], index_col=0)."


def read_domains(design: Design, totals: pd.DataFrame | None, domain: str | None) -> Factor:
    """List the sample's domains, and after them any that only the totals have."""
    if totals is not None:
        _check_layout(totals, domain, design.data.columns)
    if domain is None:
        return Factor(None, [MARGIN], np.zeros(len(design.data), np.int64))
    checks.column(design.data, domain, "domain")
    labels = checks.labels(design.data[domain])
    sampled = checks.occurring(labels).categories.tolist()
    given = [] if totals is None else totals.columns.get_level_values(1).unique().tolist()
    texts = {as_text(label) for label in [*given, *sampled]}
    levels = [label for label in labels.categories.tolist() if as_text(label) in texts]
    unsampled = sorted(texts - {as_text(label) for label in levels})
    numeric = pd.api.types.is_numeric_dtype(labels.categories) and all(map(str.isdigit, unsampled))
    levels += sorted(map(int, unsampled)) if numeric else unsampled
    return Factor(domain, levels, labels.set_categories(levels).codes.astype(np.int64))


def read_draws(design: Design, totals: pd.DataFrame, domains: Factor) -> Iterator[Margin]:
    """Read each modelled variable's draws, in the order of the sample's columns and labels."""
    names = totals.columns.get_level_values(0)
    wanted = checks.columns(design.data, names.unique().tolist(), "totals")
    grid = Grid([domains], len(design.data))
    sampled = [domains.levels[code] for code in np.unique(domains.codes)]
    for name in [name for name in design.data.columns if name in wanted]:
        columns = np.flatnonzero(names == name)
        if domains.name is not None:
            given = totals.columns[columns].get_level_values(1)
            role = f"the totals of {name!r}"
            positions(sampled, given, role, others_allowed=True)
            columns = columns[positions(domains.levels, given, role)]
        draws = np.column_stack([checks.numbers(x) for _, x in totals.iloc[:, columns].items()])
        _refuse_sum_of_domains(name, domains, draws)
        values = checks.numbers(design.data[name])
        yield Margin(name, "modelled", domains.levels, Totals.of(grid, values), draws)


def check_scale(design: Design, margin: Margin) -> None:
    """Refuse draws that cannot be totals of what the weights add up to."""
    weighted = design.estimator.weights * margin.totals.amounts
    direct, spread = weighted.sum(), np.sqrt(weighted @ weighted)
    target = margin.draws.mean(axis=0) @ (margin.totals.members.sum(axis=0) > 0)
    if abs(direct) > 3 * spread and not 0.2 < target / direct < 5:
        raise ValueError(
            f"The draws put the total of {margin.name!r} near {target:,.6g}, but the weighted "
            f"sample gives {direct:,.6g}. The draws must be totals, not means, in the column's "
            "units, and the weights must add up to the population."
        )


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
