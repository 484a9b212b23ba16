"""Weighted linear, logistic and Poisson regressions, with the design's variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from companion._core import checks
from companion._core.arrays import Booleans
from companion._core.columns import Columns
from companion.designs.cell_intervals import Support
from companion.designs.cells import Cells, Estimated
from companion.designs.estimator import Estimator
from companion.designs.formulas import Model, read_formula
from companion.designs.glm import FAMILIES, fit_glm
from companion.designs.request import Where, cells_of, filters


@dataclass(frozen=True)
class Regression:
    """A request whose cells are the coefficients of a formula."""

    formula: str
    family: str
    where: Where
    level: float

    def __post_init__(self) -> None:
        checks.one_of(self.family, FAMILIES, "family")
        checks.level(self.level)

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        model = self._model(estimator, columns)
        rows, matrix, count = model.rows, model.matrix, len(model.matrix.names)
        fit = fit_glm(model, self.family, estimator.weights[rows])
        estimate, influence = fit.coefficients, fit.sensitivity()
        influence *= fit.residuals
        if not rows.all():
            influence, own = np.zeros((count, len(rows))), influence
            influence[:, rows] = own
        # A replicate that drops a whole level has no fit, and keeps this first-order one.
        replicates = estimate + estimator.replicate(influence.T)
        for k, own in enumerate(estimator.replicates.weights if estimator.replicates else []):
            if (refitted := fit.refit(own[rows])) is not None:
                replicates[k] = refitted

        found = estimator.statistic(estimate, influence.T, replicates)
        people = np.flatnonzero(rows)
        members = sparse.csc_array((np.ones(len(people)), people, [0, len(people)]), (len(rows), 1))
        df = max(estimator.degrees_of_freedom(members, "subset")[0] + 1 - count, 1)
        unit = np.array([abs(estimator.weights * row).max() for row in influence])
        n, unit = matrix.people(rows[rows]), unit * estimator.plan.unsampled.max()
        support = Support(*(np.full(count, x) for x in (n, n, model.blanks, df, unit)))
        estimated = Estimated(found, support, members)
        cells = cells_of(estimator, estimated, None, "coefficient", "residual", self.level)
        cells = replace(cells, covariance=estimator.covariance(found), terms=matrix.terms)
        return pd.Index(matrix.names, name="term"), with_tests(cells, _wald)

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Any:
        model = self._model(estimator, columns)
        return model.matrix.people(rows[model.rows])

    def _model(self, estimator: Estimator, columns: Columns) -> Model:
        kept = [factor.codes >= 0 for factor in filters(self.where, estimator, columns)]
        included = np.all([estimator.weights != 0, *kept], axis=0)
        return read_formula(self.formula, columns, included)


def with_tests(cells: Cells, joint: Callable[[Cells, Any], float]) -> Cells:
    """Test that each coefficient is zero, and that all those of one term are."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = abs(cells.estimate) / np.sqrt(cells.errors.variance)
    alone, terms = 2 * special.stdtr(cells.support.df, -t), np.array(cells.terms)
    together = alone.copy()
    for term in np.flatnonzero(np.bincount(terms) > 1):
        together[terms == term] = joint(cells, np.flatnonzero(terms == term))
    return replace(cells, columns=cells.columns | {"p_value": alone, "joint_p_value": together})


def _wald(cells: Cells, rows: Any) -> float:
    assert cells.covariance is not None
    block = cells.covariance[np.ix_(rows, rows)]
    scale = np.sqrt(np.diag(block).clip(np.finfo(float).tiny))
    correlation, t = block / np.outer(scale, scale), cells.estimate[rows] / scale
    if np.linalg.eigvalsh(correlation)[0] < 1e-10:  # more coefficients than clusters
        return np.nan
    statistic = t @ np.linalg.solve(correlation, t) / len(rows)
    return special.fdtrc(len(rows), cells.support.df[0], statistic)
