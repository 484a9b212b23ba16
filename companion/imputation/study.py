"""The checked input of an imputation, and what a model makes of it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats, Integers, varying_groups
from companion._core.chains import Convergence
from companion._core.regressors import (
    Terms,
    are_whole_codes,
    collinear,
    design_matrix,
    holds_numbers,
)
from companion.imputation.items import Item


@dataclass(frozen=True)
class Study:
    """The input of one fit. ``survey`` holds each person's position in ``surveys``.

    ``context`` holds the columns, other than items, that the items' conditions read.
    """

    items: list[Item]
    survey: Integers
    surveys: pd.Index
    covariates: Terms
    predictors: Terms
    context: pd.DataFrame
    model: str
    prior: str | None
    conditional_independence: bool

    @property
    def survey_terms(self) -> Floats:
        """Give each survey's intercept and centred covariates."""
        terms = self.covariates.matrix.toarray()
        return np.column_stack([np.ones(len(terms)), terms - terms.mean(axis=0)])

    def of(self, people: Integers) -> "Study":
        """Keep some people, in the order given."""
        return replace(
            self,
            items=[item.of(people) for item in self.items],
            survey=self.survey[people],
            predictors=replace(self.predictors, matrix=self.predictors.matrix[people]),
            context=self.context.iloc[people],
        )

    def as_one_survey(self) -> "Study":
        return replace(
            self,
            survey=np.zeros_like(self.survey),
            surveys=pd.Index(["all"]),
            covariates=design_matrix(pd.DataFrame(index=[0])),
        )


@dataclass(frozen=True)
class Fit:
    """For each item, an array of imputations by blank cells; and the draws behind them.

    ``shifts`` holds the mean change that each amount's shift made, within the amount's limits.
    """

    fills: dict[str, Floats]
    convergence: Convergence
    parameters: dict[str, pd.DataFrame] | None = None
    traces: pd.DataFrame | None = None
    shifts: dict[str, float] = field(default_factory=dict)


def read_covariates(table: pd.DataFrame, survey: Integers, surveys: pd.Index) -> Terms:
    """Read columns that are constant within each survey, and keep a row for each survey."""
    for name, column in table.items():
        values = checks.numbers(column) if holds_numbers(column) else checks.labels(column).codes
        if (varying := varying_groups(values, survey)).size:
            raise ValueError(
                f"Covariate {name!r} varies within survey {checks.listed(surveys[varying])}. Give "
                "it one value in each survey, or name it in predictors if it describes people."
            )
    terms = design_matrix(table.iloc[np.unique(survey, return_index=True)[1]])
    matrix = terms.matrix.toarray()
    if (confounded := collinear(matrix - matrix.mean(axis=0))).size:
        raise ValueError(
            f"The covariates {checks.listed(np.array(terms.names)[confounded])} are confounded, "
            f"with each other or with the intercept, in these {len(matrix)} surveys. Leave one out."
        )
    return terms


def read_predictors(
    table: pd.DataFrame, amounts: pd.DataFrame, weights: pd.Series | None, survey: Integers
) -> Terms:
    """Read complete columns, and the weights.

    Numbers in ``table`` that may be codes enter twice, as a line and as levels for a prior to
    shrink. That is right for either reading.
    """
    columns = [table, amounts]
    for name, column in table.items():
        if checks.plain(column).isna().any():
            raise ValueError(
                f"predictors: {name!r} is blank in some rows. Fill those in, or name it in items "
                "if it is an answer to be imputed."
            )
        if holds_numbers(column) and are_whole_codes(numbers := checks.numbers(column)):
            columns.append(pd.Series(pd.Categorical(numbers), table.index, name=name))
    if weights is not None:
        values = checks.weights(weights)
        values = np.maximum(values, values[values > 0].min())  # zero has no logarithm
        means = np.bincount(survey, values) / np.bincount(survey)
        logs = np.log(values / means[survey]).round(12)
        columns.append(pd.Series(logs, table.index, name=weights.name))
    return design_matrix(pd.concat(columns, axis=1), drop_first=False, codes=table.columns)
