"""Fit a weighted generalised linear model, by iteratively reweighted least squares.

The coefficients b solve ``sum(w * x * (y - mean(x'b))) = 0``. Every link is canonical, so the
information is ``sum(w * variance(mean) * x x')``, and each step is Newton's. Nothing here knows
of a design: `regression` turns a fit into standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from companion._core import checks
from companion._core.arrays import Floats, batches, expit
from companion.tables.formulas import Model

_MOST_STEPS = 25


class Family(NamedTuple):
    """The inverse link, the variance at a mean, a first predictor, and the outcome's range."""

    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    start: Callable[[Floats], Floats]
    bounds: tuple[float, float]


FAMILIES = {
    "gaussian": Family(np.positive, np.ones_like, np.zeros_like, (-np.inf, np.inf)),
    "binomial": Family(expit, lambda p: p * (1 - p), lambda y: 2 * y - 1, (0, 1)),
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
        """Give ``information^-1 x``, with a row for each coefficient and a column for each person.

        Times the residuals it is the influence; times the weights, each outcome's weight.
        """
        basis, back = self.model.matrix.orthonormal
        return np.linalg.solve(self.information, back.T).T @ basis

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
    solution, information, running = _newton(model, chosen, weights, basis @ chosen.start(y))
    if running is None:
        return GlmFit(model, chosen, solution, information, chosen.mean(solution @ basis))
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
    solution, step, predictor = start, np.ones_like(start), start @ x
    for _ in range(_MOST_STEPS):
        information, score = np.zeros((len(x), len(x))), np.zeros(len(x))
        for some in batches(len(y), 4 * len(x)):
            mean = family.mean(predictor[some])
            information += (x[:, some] * (weights[some] * family.variance(mean))) @ x[:, some].T
            score += x[:, some] @ (weights[some] * (y[some] - mean))
        if np.linalg.cond(information) > 1e13:
            break
        step = np.linalg.solve(information, score)
        if family is FAMILIES["gaussian"]:
            return solution + step, information, None
        move = step @ x
        change = abs(move).max()
        # Far from the solution a full step can overshoot, so the predictor may at most double.
        share = min(1, max(5, abs(predictor).max()) / change) if change > 1 else 1
        solution, predictor = solution + share * step, predictor + share * move
        if change < 1e-7:
            return solution, information, None
    return solution, information, step
