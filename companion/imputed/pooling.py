"""Pool the cells that a design made from each completed data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from companion._core import intervals
from companion._core.arrays import Floats
from companion._core.fab import Evidence
from companion.designs.cells import Cells, combine
from companion.designs.regression import with_tests
from companion.imputation.pooling import Pooled, pool


def pool_cells(sets: list[Cells], answered: Floats, level: float) -> Cells:
    """Pool the estimates by Rubin's rules, and average what else their intervals need.

    ``answered`` counts each cell's people with nothing imputed.
    """
    each, average = combine(sets, np.array), combine(sets, _average)
    pooled = pool(each.estimate, each.errors.variance, average.support.df)
    # A cell that the imputations move by rounding alone keeps all that its design gave it.
    still = ~(pooled.between > (1e-12 * pooled.estimate) ** 2)
    kind = average.kind if all(x.kind == average.kind for x in sets) else "other"
    errors = replace(
        average.errors, variance=np.where(still, average.errors.variance, pooled.standard_error**2)
    )
    if errors.limits is not None:
        stretched = _stretched(average, pooled, kind, level)
        errors = replace(errors, limits=np.where(still, errors.limits, stretched))
    if errors.evidence is not None:
        errors = replace(errors, evidence=_evidence(each.errors.evidence, errors, average.estimate))
    df = np.where(still | np.isnan(pooled.df), average.support.df, pooled.df)
    lost = np.where(still, 0, pooled.missing_information)
    cells = replace(
        average,
        kind=kind,
        errors=errors,
        support=replace(average.support, df=df),
        columns={"answered": answered, "missing_information": lost},
    )
    if each.covariance is None:
        return cells
    if still.all():
        return replace(cells, columns=cells.columns | average.columns)
    together = pool(each.estimate, each.covariance, average.support.df)

    def joint(_: Cells, rows: Any) -> float:
        try:
            return together.test(rows).p_value
        except ValueError:  # more coefficients than clusters
            return np.nan

    return with_tests(cells, joint)


def _average(arrays: list[Any]) -> Any:
    stacked = np.array(arrays)
    if stacked.dtype.kind in "UO":  # a tier or an interval is the weakest that any set has
        return stacked.astype(object).max(axis=0)
    return stacked.all(axis=0) if stacked.dtype == bool else stacked.mean(axis=0)


def _stretched(average: Cells, pooled: Pooled, kind: str, level: float) -> Floats:
    """Widen the cells' own limits by Rubin's rules, which keeps their skew."""
    estimate, limits = average.estimate, average.errors.limits
    assert limits is not None
    with np.errstate(divide="ignore", invalid="ignore"):
        own = intervals.multiplier(average.support.df, level) * np.sqrt(pooled.within)
        reach = intervals.multiplier(pooled.df, level) * pooled.standard_error
        skew = np.where(own > 0, (limits - estimate) / own, [[-1], [1]])
    least = np.where((kind in ("count", "share", "amount")) & (limits[0] >= 0), 0, -np.inf)
    most = np.where((kind == "share") & (limits[1] <= 1), 1, np.inf)
    return np.where(np.isnan(limits), np.nan, np.clip(estimate + reach * skew, least, most))


def _evidence(each: Evidence, errors: Any, estimate: Floats) -> Evidence:
    """Pool the direct estimates as well as the posteriors."""
    direct = pool(each.direct, each.direct_variance, errors.evidence.df)
    moved = direct.between > (1e-12 * direct.estimate) ** 2
    return replace(
        errors.evidence,
        direct_variance=direct.standard_error**2,
        mean=estimate,
        variance=errors.variance,
        df=np.where(moved, direct.df, errors.evidence.df),
        n=each.n.min(axis=0),
    )
