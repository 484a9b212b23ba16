"""Turn a formula and users' columns into an outcome and a model matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks, regressors
from companion._core.arrays import Booleans, Floats, Integers, batches, is_binary
from companion._core.columns import Columns

_MOST_NUMBERS = 250_000_000


@dataclass(frozen=True)
class ModelMatrix:
    """Each coefficient has a row of ``x`` and a name, and belongs to one of the ``terms``."""

    x: Floats
    names: list[str]
    terms: tuple[int, ...]

    @cached_property
    def orthonormal(self) -> tuple[Floats, Floats]:
        """Give a basis in which a year and its square cost no digits, and the way back from it."""
        parts = [np.linalg.qr(self.x[:, some].T, mode="r") for some in batches(*self.x.T.shape)]
        triangle = np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))
        if len(tied := regressors.collinear(triangle)):
            *others, last = (self.names[k] for k in tied)
            cause = f"follows from {checks.listed(others)}" if others else "is zero for everyone"
            raise ValueError(f"The terms are collinear: {last!r} {cause}. Leave a term out.")
        back = np.linalg.inv(triangle)
        return back.T @ self.x, back

    def people(self, among: Booleans) -> Integers:
        """Count the people behind each coefficient.

        An indicator compares its level with the reference level, and rests on the smaller. The
        intercept rests on the smallest reference level.
        """
        nonzero, indicator, constant = self._kinds
        counts = np.array([np.count_nonzero(row & among) for row in nonzero])
        counts[~indicator], terms = np.count_nonzero(among), np.array(self.terms)
        for term in np.unique(terms[indicator]):
            if (reference := ~nonzero[terms == term].any(axis=0)).any():
                limited = (terms == term) | constant
                counts[limited] = np.minimum(counts[limited], np.count_nonzero(among & reference))
        return counts

    @cached_property
    def _kinds(self) -> tuple[Booleans, Booleans, Booleans]:
        nonzero, binary = self.x != 0, is_binary(self.x)
        constant = binary & nonzero.all(axis=1)
        return nonzero, binary & ~constant, constant


class Model(NamedTuple):
    """The ``rows`` that have every variable, with their outcome and their predictors."""

    rows: Booleans
    blanks: int
    y: Floats
    matrix: ModelMatrix


def read_formula(text: str, columns: Columns, included: Booleans) -> Model:
    left, right = columns.once(text, [], lambda: _parse(text))
    rows = included.copy()
    for name in checks.columns(columns.frame, sorted({*left.names, *right.names}), "formula"):
        rows &= pd.notna(_variable(columns, name))
    if not rows.any():
        raise ValueError("Nobody who is included has every variable of the formula.")
    outcome, labelled = _evaluate(left, columns, rows)
    if len(outcome.x) != 1 or labelled:
        raise ValueError(
            f"The outcome {str(left.terms)!r} must be one number, or True and False. For labels, "
            f"first use assign(yes=\"{left.terms} == 'Yes'\")."
        )
    key = text, rows.tobytes()
    matrix, _ = columns.once(key, right.names, lambda: _evaluate(right, columns, rows))
    return Model(rows, int((included & ~rows).sum()), outcome.x[0], matrix)


class _Side(NamedTuple):
    terms: Any
    names: list[str]


def _parse(text: str) -> list[_Side]:
    with _formulaic() as formulaic:
        formula = formulaic.Formula(text)
        sides: list[Any] = [getattr(formula, side, ()) for side in ("lhs", "rhs")]
        if any(isinstance(side, tuple) for side in sides):
            raise ValueError(
                "formula needs an outcome and one sum of terms, as in 'voted ~ age + sex'."
            )
        return [_Side(side, sorted(map(str, side.required_variables))) for side in sides]


def _evaluate(side: _Side, columns: Columns, rows: Booleans) -> tuple[ModelMatrix, bool]:
    """Work out one side of the formula, and say whether it has any labels."""
    data, size = {name: _variable(columns, name)[rows] for name in side.names}, len(side.names)
    for name, values in data.items():
        if isinstance(values, pd.Categorical):
            data[name] = checks.occurring(values)
            size += len(data[name].categories)
    remedy = "Merge the labels of the variables that have many."
    checks.within_limit(size * len(rows), _MOST_NUMBERS, "numbers", remedy)
    frame = pd.DataFrame(data, pd.RangeIndex(np.count_nonzero(rows)), copy=False)
    with _formulaic(), np.errstate(all="ignore"):
        found = side.terms.get_model_matrix(frame, context={}, output="numpy", na_action="ignore")
    spec, x = found.model_spec, np.ascontiguousarray(np.asarray(found, float).T)
    coded = {name for factor in spec.factor_contrasts for name in spec.factor_variables[factor]}
    for name in coded.intersection(side.names):
        columns.labels(str(name))  # so that an imputed design knows how it was used
    names = [name.replace(".0]", "]") for name in spec.column_names]  # whatever the dtype
    if not (finite := np.isfinite(x).all(axis=1)).all():
        raise ValueError(
            f"formula: {checks.listed(np.array(names)[~finite])} is not finite for some people, as "
            "the log of zero is not. Leave them out with where=."
        )
    terms = tuple(k for k, own in enumerate(spec.term_indices.values()) for _ in own)
    return ModelMatrix(x, names, terms), bool(coded)


@contextmanager
def _formulaic() -> Iterator[Any]:
    import formulaic  # which takes longer to import than most tables take to make

    try:
        yield formulaic
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"formula: {error}") from error


def _variable(columns: Columns, name: str) -> Any:
    numeric = columns.once(("numeric", name), [], lambda: _is_numeric(columns, name))
    return columns.numbers(name) if numeric else columns.labels(name)


def _is_numeric(columns: Columns, name: str) -> bool:
    dtype = checks.plain(columns.frame[name]).dtype
    if dtype.kind in "biuf" or (levels := columns.labels(name).categories).dtype == bool:
        return True
    declared = isinstance(dtype, pd.CategoricalDtype)
    return not declared and regressors.holds_numbers(pd.Series(levels, name=name))
