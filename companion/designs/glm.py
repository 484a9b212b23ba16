"""Fit a weighted generalised linear model, by iteratively reweighted least squares.

The coefficients b solve ``sum(w * x * (y - mean(offset + x'b))) = 0``. Every link is canonical,
so the information is ``sum(w * variance(mean) * x x')``, and each step is Newton's. Nothing here
knows of a design: `regression` turns a fit into standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from companion._core import checks, regressors
from companion._core.arrays import Booleans, Floats, Integers, batches, expit, is_binary

_MOST_STEPS = 25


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
    """The ``rows`` that have every variable, with their outcome, offset and predictors."""

    rows: Booleans
    blanks: int
    y: Floats
    offset: Floats
    matrix: ModelMatrix


class Family(NamedTuple):
    """The inverse link, the variance at a mean, a first predictor, and the outcome's range."""

    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    start: Callable[[Floats], Floats]
    bounds: tuple[float, float]


def _first_log_odds(y: Floats) -> Floats:
    """Step from the overall log odds, as Newton would.

    No variance passes 1/4, so a step that takes it for 1/8 or more cannot lose ground.
    """
    share = y.mean()
    return np.log(share / (1 - share)) + (y - share) / max(share * (1 - share), 1 / 8)


FAMILIES = {
    "gaussian": Family(np.positive, np.ones_like, np.zeros_like, (-np.inf, np.inf)),
    "binomial": Family(expit, lambda p: p * (1 - p), _first_log_odds, (0, 1)),
    "poisson": Family(np.exp, np.positive, lambda y: np.log(y / 2 + y.mean() / 2), (0, np.inf)),
}


@dataclass(frozen=True)
class GlmFit:
    """A fitted model. Arrays over people hold only the model's ``rows``.

    ``solution`` and ``information`` are in the orthonormal basis of the model matrix.
    """

    model: Model
    family: Family
    solution: Floats
    information: Floats
    means: Floats

    @property
    def coefficients(self) -> Floats:
        return self.model.matrix.orthonormal[1] @ self.solution

    @property
    def residuals(self) -> Floats:
        return self.model.y - self.means

    @property
    def variances(self) -> Floats:
        """Each person's variance function. Times their weight, it is their working weight."""
        return self.family.variance(self.means)

    def sensitivity(self) -> Floats:
        """Give ``information^-1 x``, with a row for each person and a column for each coefficient.

        Times the residuals it is the influence; times the weights, each outcome's weight.
        """
        basis, back = self.model.matrix.orthonormal
        return basis.T @ np.linalg.solve(self.information, back.T)

    def refit(self, weights: Floats) -> Floats | None:
        """Give the coefficients under other weights, or None if they are not finite."""
        solution, _, running = _newton(self.model, self.family, weights, self.solution)
        return self.model.matrix.orthonormal[1] @ solution if running is None else None


def fit_glm(model: Model, family: str, weights: Floats) -> GlmFit:
    """Fit the model, given the weights of its ``rows``, or say why it has no finite answer."""
    chosen, y = FAMILIES[family], model.y
    low, high = chosen.bounds
    if y.min() < low or y.max() > high or not np.ptp(y):
        raise ValueError(
            f"A {family} outcome must vary between {low} and {high}, but this one runs "
            f"from {y.min():g} to {y.max():g}. Recode it with assign."
        )
    basis, back = model.matrix.orthonormal
    start = basis @ (chosen.start(y) - model.offset)
    solution, information, running = _newton(model, chosen, weights, start)
    if running is None:
        means = chosen.mean(model.offset + solution @ basis)
        return GlmFit(model, chosen, solution, information, means)
    if (weights < 0).any():
        raise ValueError(
            "The regression has no finite answer, perhaps because some weights are "
            "negative. Calibrate with bounds=, or merge the domains that have few people."
        )
    speeds = np.nan_to_num(abs(back @ running)) * abs(model.matrix.x).max(axis=1)
    separating = np.array(model.matrix.names)[speeds >= speeds.max() / 100]
    raise ValueError(
        f"The regression has no finite answer, because of separation by "
        f"{checks.listed(separating)}: some group or range holds only one outcome. Merge its "
        "level with another, or leave the term out."
    )


def _newton(
    model: Model, family: Family, weights: Floats, start: Floats
) -> tuple[Floats, Floats, Floats | None]:
    """Give the solution, the information, and the last step if the solution is still running."""
    x, y = model.matrix.orthonormal[0], model.y
    solution, step, predictor = start, np.ones_like(start), model.offset + start @ x
    trust = 1.0
    for taken in range(_MOST_STEPS):
        information, score = np.zeros((len(x), len(x))), np.zeros(len(x))
        for some in batches(len(y), 4 * len(x)):
            mean = family.mean(predictor[some])
            information += (x[:, some] * (weights[some] * family.variance(mean))) @ x[:, some].T
            score += x[:, some] @ (weights[some] * (y[some] - mean))
        if np.linalg.cond(information) > 1e13:
            break
        if taken and score @ step < 0:  # the last step passed the peak, and the next may swing back
            trust /= 2
        step = np.linalg.solve(information, score)
        if family is FAMILIES["gaussian"]:
            return solution + step, information, None
        move = step @ x
        change = abs(move).max()
        # A move of one is always safe. Beyond that, the predictor may at most double.
        share = min(1, max(1, trust * max(5, abs(predictor).max())) / change) if change > 1 else 1
        solution, predictor = solution + share * step, predictor + share * move
        if change < 1e-7:
            return solution, information, None
    return solution, information, step
