"""Weighted linear, logistic and Poisson regressions, with the design's variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from companion._core import checks
from companion._core.arrays import Booleans, Floats, batches
from companion._core.columns import Columns
from companion.tables.cell_intervals import Support
from companion.tables.cells import Cells, Estimated
from companion.tables.estimator import Estimator
from companion.tables.formulas import Model, ModelMatrix, read_formula
from companion.tables.request import Where, cells_of, filters

_MOST_STEPS = 25


class _Family(NamedTuple):
    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    start: Callable[[Floats], Floats]
    bounds: tuple[float, float]


def _expit(predictor: Floats) -> Floats:
    """SciPy's takes three times as long."""
    return 1 / (1 + np.exp(np.minimum(-predictor, 700)))


_FAMILIES = {
    "gaussian": _Family(np.positive, np.ones_like, np.zeros_like, (-np.inf, np.inf)),
    "binomial": _Family(_expit, lambda p: p * (1 - p), lambda y: 2 * y - 1, (0, 1)),
    "poisson": _Family(np.exp, np.positive, lambda y: np.log(y / 2 + y.mean() / 2), (0, np.inf)),
}


@dataclass(frozen=True)
class Regression:
    """A request whose cells are the coefficients of a formula."""

    formula: str
    family: str
    where: Where
    level: float

    def __post_init__(self) -> None:
        checks.one_of(self.family, _FAMILIES, "family")
        checks.level(self.level)

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        model, family = self._model(estimator, columns), _FAMILIES[self.family]
        rows, y, matrix, count = model.rows, model.y, model.matrix, len(model.matrix.names)
        (x, back), weights = matrix.orthonormal, estimator.weights[rows]
        fitted, step, information = _fit(family, x, y, weights, x @ family.start(y))
        if step is not None:
            if (weights < 0).any():
                raise ValueError(
                    "The regression has no finite answer, perhaps because some weights are "
                    "negative. Calibrate with bounds=, or merge the domains that have few people."
                )
            self._refuse_separation(matrix, back @ step)
        influence = np.linalg.solve(information, back.T).T @ x
        influence *= y - family.mean(fitted @ x)
        if not rows.all():
            influence, own = np.zeros((count, len(rows))), influence
            influence[:, rows] = own
        estimate = back @ fitted
        # A replicate that drops a whole level has no fit, and keeps this first-order one.
        replicates = estimate + estimator.replicate(influence.T)
        for k, own in enumerate(estimator.replicates.weights if estimator.replicates else []):
            refitted, step, _ = _fit(family, x, y, own[rows], fitted)
            replicates[k] = back @ refitted if step is None else replicates[k]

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
        model = read_formula(self.formula, columns, included)
        (low, high), y = _FAMILIES[self.family].bounds, model.y
        if y.min() < low or y.max() > high or not np.ptp(y):
            raise ValueError(
                f"A {self.family} outcome must vary between {low} and {high}, but this one runs "
                f"from {y.min():g} to {y.max():g}. Recode it with assign."
            )
        return model

    def _refuse_separation(self, matrix: ModelMatrix, step: Floats) -> None:
        pull = np.nan_to_num(abs(step)) * abs(matrix.x).max(axis=1)
        running = [
            name for name, x in zip(matrix.names, pull, strict=True) if x >= pull.max() / 100
        ]
        raise ValueError(
            f"The regression has no finite answer, because of separation by "
            f"{checks.listed(running)}: some group or range holds only one outcome. Merge its "
            "level with another, or leave the term out."
        )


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


def _fit(
    family: _Family, x: Floats, y: Floats, weights: Floats, start: Floats
) -> tuple[Floats, Floats | None, Floats]:
    """Give the coefficients, the last step if they did not settle, and the information."""
    fitted, step, predictor = start, np.ones_like(start), start @ x
    for _ in range(_MOST_STEPS):
        information, score = np.zeros((len(x), len(x))), np.zeros(len(x))
        for some in batches(len(y), 4 * len(x)):
            mean = family.mean(predictor[some])
            information += (x[:, some] * (weights[some] * family.variance(mean))) @ x[:, some].T
            score += x[:, some] @ (weights[some] * (y[some] - mean))
        if np.linalg.cond(information) > 1e13:
            break
        step = np.linalg.solve(information, score)
        if family is _FAMILIES["gaussian"]:
            return fitted + step, None, information
        move = step @ x
        change = abs(move).max()
        share = min(1, max(5, abs(predictor).max()) / change) if change > 1 else 1
        fitted, predictor = fitted + share * step, predictor + share * move
        if change < 1e-7:
            return fitted, None, information
    return fitted, step, information
