"""Fit logistic and linear multilevel regressions to the people who answered, and draw from them.

Coefficients are drawn at every sweep. Their posterior changes little from one sweep to the next, so
each chain's gradient is taken less often, and the Hessians are kept until the mode has moved.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers
from companion.imputation.chained.blind import Blend, Slide
from companion.imputation.chained.levels import Effects
from companion.imputation.chained.multilevel import Multilevel, Step
from companion.imputation.chained.tree import Tree
from companion.imputation.chained.variances import LONGEST_STEP, learn, trusted, without_prior

_REFITS = {0, 1, 2, 3, 9, 27, 81}  # the sweeps at which the variances are learnt afresh
_SWEEPS_BETWEEN_FITS = 3
_LONGEST_RUN = 2048  # people whose terms stay in the cache between two products
_NEAR = 0.25  # a typical change of the linear predictor that leaves the Hessian usable
_MOST_NEWTON_STEPS = 30
_LOGISTIC_SD = np.pi / np.sqrt(3)
_TYPICAL_LEVEL_SD = 0.2


@dataclass(frozen=True)
class Predictors:
    """What each chain now knows of everyone. People are sorted by ``survey``.

    ``terms`` has the shape (chains, people, terms), and starts with the intercept. ``groups``
    numbers the predictor behind each term, and ``families`` also parts a straight line from the
    rest of its predictor. A predictor with a long list of levels has no terms: ``factors`` holds
    its codes by chain and person, and how many levels there are.
    """

    terms: Floats
    groups: Integers
    families: Integers
    factors: dict[int, tuple[Integers, int]]
    survey: Integers
    covariates: Floats


class People:
    """Some people, in order, cut into short runs that each lie within one survey."""

    def __init__(self, rows: Integers, survey: Integers) -> None:
        self.rows, own = rows, survey[rows]
        self.surveys, starts = np.unique(own, return_index=True)
        cuts = np.union1d(starts, np.arange(0, len(rows), _LONGEST_RUN)).tolist()
        self._runs = [(int(own[a]), slice(a, b)) for a, b in pairwise([*cuts, len(rows)])]

    def runs(self, terms: Floats) -> Iterator[tuple[int, slice, Floats]]:
        """Yield each run's survey, its place among these people, and its terms in each chain."""
        for survey, run in self._runs:
            first, last = self.rows[run.start], self.rows[run.stop - 1]
            unbroken = last - first < run.stop - run.start  # and so needs no copy
            yield (
                survey,
                run,
                terms[:, first : last + 1] if unbroken else terms.take(self.rows[run], 1),
            )


class Regression(ABC):
    """Regressions of one or more outcomes on the ``chosen`` predictors.

    Linear predictors have the shape (chains, outcomes, people). A predictor with a long list of
    levels adds a normal effect for each level, the same in every survey, which is drawn in turn
    with the rest.

    ``y`` has a row for each outcome and a column for everyone, with NaN for those it leaves out.
    The regression runs over whole surveys and gives those people no weight, which is quicker than
    picking out the others.
    """

    always_refit = False

    def __init__(
        self,
        x: Predictors,
        chosen: list[int],
        y: Floats,
        intercepts: Floats,
        slide: Slide | None = None,
    ) -> None:
        rows = np.flatnonzero(np.isin(x.survey, x.survey[~np.isnan(y[0])]))
        self._x, self._people, y = x, People(rows, x.survey), y.take(rows, axis=1)
        self._y, self._asked = np.nan_to_num(y), (~np.isnan(y)).astype(float)
        self._columns = np.flatnonzero(np.isin(x.groups, chosen))
        informed = self._people.surveys
        self._place = np.cumsum(np.isin(np.arange(len(x.covariates)), informed)) - 1
        self._model = Multilevel(
            intercepts, x.families[self._columns], x.covariates, informed, slide
        )
        self._shape = shape = len(x.terms), len(intercepts)
        self._modes: dict[int, Floats] = {
            g: np.zeros((*shape, x.factors[g][1])) for g in chosen if g in x.factors
        }
        self._effects = {g: mode.copy() for g, mode in self._modes.items()}
        self._log_sds: dict[int, Floats] = {g: np.zeros((*shape, 1)) for g in self._modes}
        self._mass = np.ones(len(intercepts))
        self._dispersion, self._log_unit = 1.0, 0.0

    @abstractmethod
    def _residuals(self, eta: Floats, run: slice) -> Floats:
        """Give the slope of each person's log likelihood, times the dispersion."""

    @abstractmethod
    def _weights(self, eta: Floats, run: slice) -> Floats:
        """Give its curvature, likewise."""

    @abstractmethod
    def _skews(self, eta: Floats) -> Floats:
        """Give its third derivative, which sets a posterior's mean apart from its mode."""

    def update(self, sweep: int, blend: Blend, rng: np.random.Generator) -> None:
        """Draw new coefficients."""
        refit = sweep in _REFITS
        if refit or self._effects or sweep % _SWEEPS_BETWEEN_FITS == 0:
            self._fit(refit=refit or self.always_refit)
        self._drawn = self._widened(self._model.draw(self._step, blend, rng).transpose(1, 3, 0, 2))
        if self._effects:
            self._draw_effects(rng, turns=3 if refit else 1)

    def _fit(self, *, refit: bool) -> None:
        """Find each chain's mode, given the predictors as they now stand."""
        model, offsets = self._model, self._offsets(self._people)
        renewed = np.zeros(len(self._mass), dtype=bool)
        for attempt in range(_MOST_NEWTON_STEPS):
            gradient = self._gradient(offsets)
            step = model.step(gradient)
            stale = (self._distance(self._guide(step))[:, 0] > _NEAR) | (refit and not attempt)
            if stale.any():
                model.factor(stale, self._hessians(stale, offsets))
                step, renewed = model.step(gradient), renewed | stale
            guide = self._guide(step)
            if (self._distance(guide) <= _NEAR).all() or attempt + 1 == _MOST_NEWTON_STEPS:
                break
            model.move(stale, self._damped(guide))
        self._step = step = self._damped(step)
        if renewed.any():
            guide = self._damped(guide).times(renewed[:, None].astype(float))
            model.move(renewed, guide)
            model.learn_variances(renewed, self._log_unit)
            self._step = Step(step.local - guide.local, step.common - guide.common)

    def linear_predictor(self, people: People) -> Floats:
        """Apply each chain's last draw to some people."""
        eta: Floats = np.empty((*self._shape, len(people.rows)))
        for survey, run, terms in people.runs(self._x.terms):
            np.matmul(self._drawn[survey], terms.mT, out=eta[..., run])
        if (offsets := self._offsets(people)) is not None:
            eta += offsets
        return eta

    def _distance(self, step: Step) -> Floats:
        """Measure a step by the typical change that it makes to the linear predictor."""
        return np.sqrt(step.squared_length() / self._mass[:, None])

    def _guide(self, step: Step) -> Step:
        """Follow the chains' mean step if it is short, and else the first chain's.

        The Hessians are the first chain's, so an outlier in another could make the mean diverge.
        """
        chains = step.local.shape[-1]
        far = self._distance(step.blended(np.full((1, chains), 1 / chains))) > _NEAR
        return step.blended(np.where(far, np.arange(chains) == 0, 1 / chains))

    def _damped(self, step: Step) -> Step:
        """Shorten a step by its largest change, and not by its typical one.

        Near separation the curvature is tiny, so one imputed exception to a rule would throw a
        coefficient far, and bring many more exceptions.
        """
        return step.times(1 / np.hypot(1, self._model.reach(step) / LONGEST_STEP))

    def _widened(self, coefficients: Floats) -> Floats:
        """Give zeros to the terms that were not chosen, which is quicker than removing them."""
        wide = np.zeros((*coefficients.shape[:-1], len(self._x.groups)))
        wide[..., self._columns] = coefficients
        return wide

    def _gradient(self, offsets: Floats | None) -> Floats:
        theta = self._widened(self._model.theta.swapaxes(0, 1))
        sums = np.zeros((len(theta), *self._shape, theta.shape[-1]))
        for survey, run, terms in self._people.runs(self._x.terms):
            own = self._place[survey]
            eta = theta[own] @ terms.mT
            if offsets is not None:
                eta += offsets[..., run]
            sums[own] += self._residuals(eta, run) @ terms
        return sums[..., self._columns].transpose(2, 0, 3, 1) / self._dispersion

    def _hessians(self, chosen: Booleans, offsets: Floats | None) -> Floats:
        """Use the first chain's predictors, since the others' would give much the same."""
        theta = self._model.theta
        sums: Floats = np.zeros((chosen.sum(), *theta.shape[1:], theta.shape[2]))
        for survey, run, (terms,) in self._people.runs(self._x.terms[:1]):
            terms, own = terms.take(self._columns, axis=1), self._place[survey]
            eta = theta[:, own] @ terms.T + (0 if offsets is None else offsets[0, :, run])
            for total, roots in zip(sums, np.sqrt(self._weights(eta, run)[chosen]), strict=True):
                scaled = terms.compress(roots > 0, axis=0)
                scaled *= roots[roots > 0, None]
                total[own] += scaled.T @ scaled
        self._mass[chosen] = np.maximum(sums[..., 0, 0].sum(axis=1), 0.1)
        return sums

    def _offsets(self, people: People) -> Floats | None:
        parts = [self._of_levels(effects, g, people) for g, effects in self._effects.items()]
        return sum(parts[1:], parts[0]) if parts else None

    def _of_levels(self, effects: Floats, group: int, people: People) -> Floats:
        codes = self._x.factors[group][0].take(people.rows, axis=1)
        pairs = zip(effects, codes, strict=True)
        return np.array([own.take(levels, axis=1) for own, levels in pairs])

    def _draw_effects(self, rng: np.random.Generator, turns: int) -> None:
        eta, everyone = self.linear_predictor(self._people), slice(None)
        typical = np.log(_TYPICAL_LEVEL_SD) + self._log_unit
        for g, mode in self._modes.items():
            codes = self._x.factors[g][0].take(self._people.rows, axis=1)
            eta -= self._of_levels(self._effects[g], g, self._people)
            for _ in range(turns):
                fitted = eta + self._of_levels(mode, g, self._people)
                curvature, slope, skew = (
                    _sum_by_level(values, codes, mode.shape[-1]) / self._dispersion
                    for values in (
                        self._weights(fitted, everyone),
                        self._residuals(fitted, everyone),
                        self._skews(fitted),
                    )
                )
                prior = np.exp(-2 * self._log_sds[g])
                precision = trusted(curvature, slope) + prior
                mode += np.clip((slope - prior * mode) / precision, -LONGEST_STEP, LONGEST_STEP)
                posterior = Effects(mode, precision, curvature, skew)
                evidence = without_prior(*posterior.moments(), prior)
                precision, pull = (x[..., None] for x in evidence)
                learnt = learn(precision, pull, np.ones((1, 1)), self._log_sds[g], typical)
                self._log_sds[g] = learnt.draw(rng)
            self._effects[g] = posterior.draw(rng)
            eta += self._of_levels(self._effects[g], g, self._people)


class Logits(Regression):
    """A category as a logit for each split of a tree: is it on the lower side?"""

    def __init__(
        self, x: Predictors, chosen: list[int], rows: Integers, categories: Integers
    ) -> None:
        counts = np.bincount(categories)
        self._tree = tree = Tree(counts)
        y = np.full((len(counts) - 1, len(x.survey)), np.nan)
        sides = np.where(tree.below | tree.above, tree.below, np.nan)
        y[:, rows] = sides.take(categories, axis=1)
        odds = (tree.below @ counts) / (tree.above @ counts)
        super().__init__(x, chosen, y, np.log(odds), Slide(*tree.slide()) if len(y) > 1 else None)

    def _residuals(self, eta: Floats, run: slice) -> Floats:
        fitted = _expit(eta)
        fitted *= self._asked[:, run]
        return np.subtract(self._y[:, run], fitted, out=fitted)

    def _weights(self, eta: Floats, run: slice) -> Floats:
        fitted = _expit(eta)
        return self._asked[:, run] * fitted * (1 - fitted)

    def _skews(self, eta: Floats) -> Floats:
        return self._weights(eta, slice(None)) * np.tanh(eta / 2)

    def passing(self, people: People) -> Floats:
        """Give each person's probability of lying beyond each category but the last."""
        eta = self.linear_predictor(people)
        # The posterior is skewed away from even odds. Normal draws about its mode would inflate a
        # rare answer by the factor exp(v / 2), where v is the variance of the linear predictor.
        variance = self._model.effective_terms / self._mass
        eta += variance[:, None] * (_expit(eta) - 0.5)
        return self._tree.beyond(_expit(np.negative(eta, out=eta)))


class Line(Regression):
    """A linear regression of an amount, which has been standardised."""

    always_refit = True  # the Hessians must match the residual variance

    def __init__(self, x: Predictors, chosen: list[int], rows: Integers, amounts: Floats) -> None:
        y = np.full((1, len(x.survey)), np.nan)
        y[0, rows], self._count, self._squares = amounts, len(rows), 0.0
        super().__init__(x, chosen, y, np.zeros(1))

    def update(self, sweep: int, blend: Blend, rng: np.random.Generator) -> None:
        if sweep in _REFITS:
            self._products = super()._hessians(np.ones(1, bool), None)
        super().update(sweep, blend, rng)

    def _hessians(self, chosen: Booleans, offsets: Floats | None) -> Floats:
        return self._products / self._dispersion

    def _residuals(self, eta: Floats, run: slice) -> Floats:
        residuals = self._y[:, run] - eta
        residuals *= self._asked[:, run]
        self._squares += float(np.vdot(residuals, residuals))
        return residuals

    def _weights(self, eta: Floats, run: slice) -> Floats:
        return np.broadcast_to(self._asked[:, run], eta.shape)

    def _skews(self, eta: Floats) -> Floats:
        return np.zeros_like(eta)

    def _gradient(self, offsets: Floats | None) -> Floats:
        """Estimate the residual variance too."""
        self._squares, self._dispersion = 0.0, 1.0
        gradient = super()._gradient(offsets)
        df = max(self._count - self._model.effective_terms[0], 1)
        self._dispersion = max(self._squares / self._shape[0] / df, 1e-10)
        self._log_unit = np.log(np.sqrt(self._dispersion) / _LOGISTIC_SD)
        return gradient / self._dispersion


def _expit(eta: Floats) -> Floats:
    """SciPy's is not vectorised, and takes ten times as long."""
    values = np.multiply(eta, 0.5)
    np.tanh(values, out=values)
    values += 1
    values *= 0.5
    return values


def _sum_by_level(values: Floats, codes: Integers, levels: int) -> Floats:
    pairs = zip(values, codes, strict=True)
    return np.array([[np.bincount(own, row, levels) for row in rows] for rows, own in pairs])
