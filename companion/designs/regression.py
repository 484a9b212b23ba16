"""Weighted linear, logistic and Poisson regressions, with the design's variance."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.columns import Columns
from companion.designs.cells import Cells, JointTests
from companion.designs.estimator import Estimator, Measured, Question
from companion.designs.formulas import read_formula
from companion.designs.glm import FAMILIES, GlmFit, Model, fit_glm
from companion.designs.grids import Where, filters


@dataclass(frozen=True)
class Regression:
    """A request whose cells are the coefficients of a formula."""

    formula: str
    family: str
    where: Where
    level: float
    interval: str

    def __post_init__(self) -> None:
        checks.one_of(self.family, FAMILIES, "family")
        checks.one_of(self.interval, ["fab", "residual"], "interval")
        checks.level(self.level)

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        model = self._model(estimator, columns)
        question = Question(partial(self._measure, model), [], self.interval, self.level)
        return pd.Index(model.matrix.names, name="term"), estimator.answer(question)

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Integers:
        """Count the people among some rows that each coefficient rests on."""
        model = self._model(estimator, columns)
        return model.matrix.people(rows[model.rows])

    def _model(self, estimator: Estimator, columns: Columns) -> Model:
        kept = filters(self.where, columns, partial(estimator.factor, columns))
        included = np.all([estimator.weights != 0, *(x.codes >= 0 for x in kept)], axis=0)
        return read_formula(self.formula, columns, included)

    def _measure(self, model: Model, estimator: Estimator) -> Measured:
        """A person's influence on the coefficients is information^-1 x times their residual."""
        rows, weights = model.rows, estimator.weights[model.rows]
        fit = fit_glm(model, self.family, weights)
        estimate, sensitivity = fit.coefficients, fit.sensitivity()
        influence = _for_everyone(sensitivity * fit.residuals[:, None], rows)
        # A replicate that drops a whole level has no fit, and keeps this first-order one.
        replicates = estimate + estimator.replicate(influence)
        for k, own in enumerate(estimator.replicates.weights if estimator.replicates else []):
            if (refitted := fit.refit(own[rows])) is not None:
                replicates[k] = refitted
        found = estimator.statistic(estimate, influence, replicates)
        covariance = estimator.covariance(found)
        variance = np.diag(covariance).clip(0)

        sensitivity *= (weights * np.sqrt(fit.variances))[:, None]
        loadings = _for_everyone(sensitivity, rows)
        df, inflation = estimator.degrees_of_freedom(
            loadings, lambda: estimator.plan.used_by_fit(loadings, _basis(fit, weights))
        )
        unsampled = estimator.plan.unsampled[estimator.plan.strata[rows]]
        pooled, borrowed = _pooled_variance(fit, unsampled @ sensitivity**2, df)
        shortfall = (pooled - variance * inflation).clip(0)
        inflation += borrowed * shortfall / np.where(variance > 0, variance, np.inf)

        people = np.flatnonzero(rows)
        members = sparse.csc_array((np.ones(len(people)), people, [0, len(people)]), (len(rows), 1))
        joint = JointTests(
            model.matrix.terms,
            estimate,
            covariance * np.sqrt(np.outer(inflation, inflation)),
            df,
            estimator.df if rows.all() else estimator.nominal_df(members).item(),
        )
        described = Cells.of(
            "coefficient",
            estimate,
            joint,
            variance=variance,
            n=model.matrix.people(rows[rows]),
            blank=model.blanks,
            df=df,
            inflation=inflation,
            unit=np.sqrt(pooled / len(people)),
        )
        return Measured(found, described, members)


def _pooled_variance(fit: GlmFit, squared_loadings: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Give each coefficient's variance if all residuals were alike, and how far to heed it.

    A rare level that misses the long tail of an outcome has both a low mean and a low variance. So
    the whole sample's variance counts for as many degrees of freedom as the residuals have excess
    kurtosis, which is none if they are normal. It may widen an interval, and never narrows one.
    """
    squares = fit.residuals**2 / fit.variances.clip(np.finfo(float).eps)
    dispersion = squares.mean()
    excess = max(squares @ squares / len(squares) / (dispersion**2 or 1) - 3, 0)
    return dispersion * squared_loadings, excess / (excess + df)


def _basis(fit: GlmFit, weights: Floats) -> Floats:
    """Give an orthonormal basis of the regressors, times the roots of the working weights."""
    x = fit.model.matrix.orthonormal[0] * np.sqrt(abs(weights) * fit.variances)
    whitener = np.linalg.inv(np.linalg.cholesky(x @ x.T))
    return _for_everyone(x.T @ whitener.T, fit.model.rows)


def _for_everyone(values: Floats, rows: Booleans) -> Floats:
    """Give values of some rows a row for each person, with zeros for the rest."""
    if rows.all():
        return values
    spread = np.zeros((len(rows), values.shape[1]))
    spread[rows] = values
    return spread
