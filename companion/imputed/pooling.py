"""Pool what each completed data set gave: the cells of a table, or an area model (chapter 15)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from companion._core import fab, intervals, rubin
from companion._core.arrays import ROUNDING, Floats, Integers
from companion._core.display import Displayed
from companion.areas.results import AreaFit, pooled_summary, rounded
from companion.calibration.cells import FabCells
from companion.designs.cells import Cells, JointTests, combine


@dataclass(frozen=True)
class PooledTests(JointTests):
    """Joint tests by D1, from a row of estimates for each set and their mean covariance."""

    def p_value(self, rows: Integers, covariance: Floats, df: float) -> float:
        return rubin.wald_test(self.estimate[:, rows], covariance, df)[2]


def pool_cells(sets: list[Cells], answered: Integers, level: float) -> Cells:
    """Pool the estimates by Rubin's rules, and average what else their intervals need.

    ``answered`` counts each cell's people with nothing imputed.
    """
    each, average = combine(sets, np.array), combine(sets, _average)
    pooled = rubin.combine(each.estimate, each.variance, average.df)
    cautious = rubin.combine(each.estimate, each.variance * each.inflation, average.df)
    cautious = cautious._replace(df=cautious.df.clip(1))  # as a design's own are
    # A cell that the imputations move by rounding alone keeps all that its design gave it.
    moved = pooled.between > (ROUNDING / 100 * pooled.estimate) ** 2
    variance = np.where(moved, pooled.variance, average.variance)
    low, high = np.where(moved, _stretched(average, cautious, level), [average.low, average.high])
    columns = {
        "answered": answered,
        "within_error": average.error,
        "missing_information": np.where(moved, pooled.missing_information, 0),
    }
    cells = replace(
        average,
        kind=average.kind if all(x.kind == average.kind for x in sets) else "other",
        variance=variance,
        inflation=np.divide(cautious.variance, variance, average.inflation, where=moved),
        df=np.where(moved & ~np.isnan(cautious.df), cautious.df, average.df),
        least=each.least.min(axis=0),
        most=each.most.max(axis=0),
        low=low,
        high=high,
        synthetic=average.synthetic | ((answered == 0) & (average.n > 0) & (variance > 0)),
        columns=columns | average.columns,
    )
    if (joint := average.joint) and moved.any():
        tests = PooledTests(
            joint.terms, each.joint.estimate, joint.covariance, joint.df, joint.design_df
        )
        cells = replace(cells, joint=tests)
    if evidence := [x.evidence for x in sets if isinstance(x, FabCells)]:
        cells = replace(cells, evidence=fab.pooled(evidence, level))
    return cells


def _average(arrays: list[Any]) -> Any:
    stacked = np.array(arrays)
    if stacked.dtype.kind in "UO":  # a tier or an interval is the weakest that any set has
        return stacked.astype(object).max(axis=0)
    return stacked.all(axis=0) if stacked.dtype == bool else stacked.mean(axis=0)


def _stretched(average: Cells, pooled: rubin.Combined, level: float) -> Floats:
    """Widen the cells' own limits by Rubin's rules, which keeps their skew."""
    estimate, limits = average.estimate, np.array([average.low, average.high])
    with np.errstate(divide="ignore", invalid="ignore"):
        own = intervals.multiplier(average.df, level) * np.sqrt(pooled.within)
        reach = intervals.multiplier(pooled.df, level) * np.sqrt(pooled.variance)
        skew = np.where(own > 0, (limits - estimate) / own, [[-1], [1]])
    return np.where(np.isnan(limits), np.nan, estimate + reach * skew)


@dataclass(frozen=True, repr=False, eq=False)
class ImputedAreas(Displayed):
    """The outcome of `ImputedDesign.fit_areas`.

    Attributes
    ----------
    totals
        The draws of every fit, indexed by ``imputation``, with columns (variable, domain).
    fits
        What `fit_areas` returned for each completed data set.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
    >>> sample.loc[:39, "pay"] = np.nan
    >>> imputed = cp.impute(sample, predictors="state", m=2, rng=1)
    >>> design = cp.ImputedDesign(imputed, strata="state")
    >>> areas = design.fit_areas("pay", domain="state", rng=1)
    >>> len(areas.fits)
    2
    """

    totals: pd.DataFrame
    fits: list[AreaFit]

    def summary(
        self, *, rates: bool = False, level: float = 0.95, interval: str = "fab"
    ) -> pd.DataFrame:
        """Pool each domain's totals or rates over the completed data sets.

        Parameters
        ----------
        rates, level, interval
            As in `AreaFit.summary`.

        Returns
        -------
        pandas.DataFrame
            Its columns, with ``df`` and ``missing_information``.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
        >>> sample.loc[:39, "pay"] = np.nan
        >>> imputed = cp.impute(sample, predictors="state", m=2, rng=1)
        >>> design = cp.ImputedDesign(imputed, strata="state")
        >>> areas = design.fit_areas("pay", domain="state", rng=1)
        >>> areas.summary()["interval"].unique().tolist()
        ['fab']
        """
        return pooled_summary(self.fits, level, interval, rates)

    def _describe(self) -> tuple[str, pd.DataFrame]:
        heading = f"An area model for each of {len(self.fits)} completed data sets"
        return heading, rounded(self.summary())
