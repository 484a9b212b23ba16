"""Fit logistic and linear multilevel regressions to the people who answered, and draw from them.

The posterior of the coefficients is taken as normal about its mode, which Newton's method finds.
It changes little from one sweep to the next. So the mode, the Hessians and the prior variances are
shared, and renewed ever more seldom, and each chain takes one Newton step from there, which
is renewed at every third sweep.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from companion._core.arrays import Floats, Integers, expit
from companion.imputation.chained.multilevel import Multilevel
from companion.imputation.chained.terms import Predictors
from companion.imputation.chained.variances import Blend, Effects

_REFITS = {0, 1, 2, 3, 9, 27, 81}  # the sweeps at which the mode is found afresh
_NEAR = 0.25  # a typical change of the linear predictor that leaves the Hessian usable


class Coefficients(NamedTuple):
    """A draw: ``slopes`` by survey, chain, outcome and term, and each factor's ``effects``."""

    slopes: Floats
    effects: dict[int, Floats]


class People:
    """Some people, in order, cut into runs that lie within one survey and fit the cache."""

    def __init__(self, rows: Integers, survey: Integers) -> None:
        self.rows, own = rows, survey[rows]
        self.surveys, starts = np.unique(own, return_index=True)
        cuts = np.union1d(starts, np.arange(0, len(rows), 2048)).tolist()
        self._runs = [(int(own[a]), slice(a, b)) for a, b in pairwise([*cuts, len(rows)])]

    def runs(self, terms: Floats) -> Iterator[tuple[int, slice, Floats]]:
        """Yield each run's survey, its place among these people, and its terms in each chain."""
        for survey, run in self._runs:
            rows = self.rows[run]
            unbroken = rows[-1] - rows[0] < len(rows)  # and so needs no copy
            own = terms[:, rows[0] : rows[-1] + 1] if unbroken else terms.take(rows, axis=1)
            yield survey, run, own


class ItemRegression(ABC):
    """Regressions of one or more outcomes on the ``chosen`` predictors.

    Linear predictors have the shape (chains, outcomes, people). A factor adds a normal effect for
    each of its levels, the same in every survey, which is drawn in turn with the slopes.

    ``y`` has a row for each outcome and a column for each of ``rows``, with NaN where the outcome
    leaves a person out. The regression runs over whole surveys and gives no weight to those who
    did not answer, which is quicker than picking out the others.
    """

    outcome: Floats | Integers
    dispersion = 1.0
    _log_unit = 0.0  # of the priors, which are in log odds

    def __init__(
        self, x: Predictors, chosen: list[int], rows: Integers, y: Floats, intercepts: Floats
    ) -> None:
        self._x, self.respondents = x, People(rows, x.survey)
        surveys = self.respondents.surveys
        self._people = People(np.flatnonzero(np.isin(x.survey, surveys)), x.survey)
        self._places = {survey: place for place, survey in enumerate(surveys.tolist())}
        self._y, self._counted = np.zeros((2, len(y), len(self._people.rows)))
        places = np.searchsorted(self._people.rows, rows)
        self._y[:, places], self._counted[:, places] = np.nan_to_num(y), ~np.isnan(y)
        self._columns = columns = np.flatnonzero(np.isin(x.groups, chosen))
        self._model = Multilevel(
            intercepts, x.groups[columns], x.kinds[columns], x.covariates, surveys
        )
        # With few respondents to a term, one chain's imputations would give a mode of their own.
        self._pooled = min(1 + 100 * len(columns) // len(rows), len(x.terms))
        self._shape = shape = len(x.terms), len(y)
        self._factors = {g: Effects((*shape, x.factors[g][1])) for g in chosen if g in x.factors}
        self._slopes: Floats = np.empty(0)
        self._effects = {g: own.mode.copy() for g, own in self._factors.items()}

    @abstractmethod
    def _mean(self, eta: Floats) -> Floats:
        """Give the outcome's mean at a linear predictor."""

    @abstractmethod
    def _derivatives(self, mean: Floats) -> tuple[Floats, Floats]:
        """Give that mean's first and second derivatives, which are its variance and skew."""

    def draw(self, sweep: int, blend: Blend, rng: np.random.Generator) -> Coefficients:
        """Draw new coefficients, given the predictors as they now stand."""
        if sweep in _REFITS or sweep % 3 == 0:
            if self._factors and sweep:
                self._draw_effects(3 if sweep <= 3 else 1, rng)
            if sweep in _REFITS:
                self._find_mode()
            self._step = self._model.step(self._gradient(len(self._x.terms)))
        theta = self._model.draw(self._step, blend, rng)
        self._slopes = self._widened(theta.transpose(1, 3, 0, 2))
        return Coefficients(self._slopes, dict(self._effects))

    def predict(self, drawn: Coefficients, people: People) -> Floats:
        """Give some people's linear predictors."""
        eta = np.empty((*self._shape, len(people.rows)))
        for survey, run, terms in people.runs(self._x.terms):
            np.matmul(drawn.slopes[survey], terms.mT, out=eta[..., run])
        for group, effects in drawn.effects.items():
            eta += self._of_levels(effects, group, people.rows)
        return eta

    def residuals(self) -> Floats:
        """Give the respondents' residuals at the mode, by pooled chain, outcome and person."""
        means = [mean for *_, mean in self._at_mode(self._pooled)]
        residuals = (self._y - np.concatenate(means, axis=-1)) * self._counted
        return residuals.compress(self._counted[0] > 0, axis=-1)

    def _find_mode(self) -> None:
        """Take Newton steps in the pooled chains, and then learn the prior variances."""
        for _ in range(30):
            self._model.factor(hessians := self._hessians())
            self._information = np.maximum(hessians[..., 0, 0].sum(axis=1), 0.1)
            step = self._model.step(self._gradient(self._pooled).mean(axis=-1, keepdims=True))
            self._model.move(step)
            if (step.squared_length()[:, 0] < _NEAR**2 * self._information).all():
                break
        self._model.learn_variances(self._log_unit)

    def _at_mode(self, chains: int) -> Iterator[tuple[int, slice, Floats, Floats]]:
        """Yield runs of the first few chains' terms, with the outcomes' means at the mode."""
        theta = self._widened(self._model.theta.swapaxes(0, 1))
        for survey, run, terms in self._people.runs(self._x.terms[:chains]):
            own = self._places[survey]
            eta = theta[own] @ terms.mT
            for group, effects in self._effects.items():
                eta += self._of_levels(effects[:chains], group, self._people.rows[run])
            yield own, run, terms, self._mean(eta)

    def _gradient(self, chains: int) -> Floats:
        """Give X'(y - mean) / dispersion, by outcome, survey, term and chain."""
        sums = np.zeros((len(self._people.surveys), chains, len(self._y), len(self._x.groups)))
        for own, run, terms, mean in self._at_mode(chains):
            sums[own] += ((self._y[:, run] - mean) * self._counted[:, run]) @ terms
        return sums[..., self._columns].transpose(2, 0, 3, 1) / self.dispersion

    def _hessians(self) -> Floats:
        """Give X'WX / dispersion, by outcome and survey, averaged over the pooled chains."""
        sums = np.zeros((*self._model.theta.shape, len(self._columns)))
        for own, run, terms, mean in self._at_mode(self._pooled):
            terms = terms.take(self._columns, axis=-1).reshape(-1, len(self._columns))
            weights = np.hstack(list(self._derivatives(mean)[0] * self._counted[:, run]))
            for total, roots in zip(sums, np.sqrt(weights / self._pooled), strict=True):
                scaled = terms.compress(roots > 0, axis=0) * roots[roots > 0, None]
                total[own] += scaled.T @ scaled
        return sums / self.dispersion

    def _widened(self, coefficients: Floats) -> Floats:
        """Give zeros to the terms that were not chosen, which is quicker than removing them."""
        wide = np.zeros((*coefficients.shape[:-1], len(self._x.groups)))
        wide[..., self._columns] = coefficients
        return wide

    def _of_levels(self, effects: Floats, group: int, rows: Integers) -> Floats:
        pairs = zip(effects, self._x.factors[group][0], strict=False)
        return np.array([own.take(codes[rows], axis=1) for own, codes in pairs])

    def _draw_effects(self, turns: int, rng: np.random.Generator) -> None:
        """Draw each factor's effects, given the slopes and the other factors."""
        # Only the pairs of an outcome and a person that count, by chain.
        pairs = np.flatnonzero(self._counted)
        outcomes, places = np.divmod(pairs, len(self._people.rows))
        y, rows = self._y.take(pairs), self._people.rows[places]
        eta = self.predict(Coefficients(self._slopes, self._effects), self._people)
        eta = eta.reshape(len(eta), -1).take(pairs, axis=1)
        for group, factor in self._factors.items():
            codes, levels = self._x.factors[group]
            # Each pair's place among the effects, which are laid end to end.
            cells = codes.take(rows, axis=1) + levels * outcomes
            cells += factor.mode[0].size * np.arange(len(eta))[:, None]
            eta -= self._effects[group].take(cells)
            for _ in range(turns):
                mean = self._mean(eta + factor.mode.take(cells))
                sums = [
                    np.bincount(cells.ravel(), part.ravel(), factor.mode.size)
                    for part in (y - mean, *self._derivatives(mean))
                ]
                score, curvature, skew = np.reshape(sums, (3, *factor.mode.shape)) / self.dispersion
                factor.update(score, curvature, skew, self._log_unit, rng)
            self._effects[group] = factor.draw(rng)
            eta += self._effects[group].take(cells)


class Logits(ItemRegression):
    """Ordered categories, cut into two parts of about equal size, and those parts likewise.

    Each split has a logit for its lower side. "Is it the middle of the scale?" has no straight
    line in a predictor, but "Is it in the lower half?" has.
    """

    outcome: Integers

    def __init__(
        self, x: Predictors, chosen: list[int], rows: Integers, categories: Integers
    ) -> None:
        self.outcome, self._splits = categories, splits(np.bincount(categories))
        low, cut, high = np.array(self._splits).T[..., None]
        y = np.where((low <= categories) & (categories < high), categories < cut, np.nan)
        share = np.nanmean(y, axis=1)
        super().__init__(x, chosen, rows, y, intercepts=np.log(share / (1 - share)))

    def _mean(self, eta: Floats) -> Floats:
        return expit(eta)

    def _derivatives(self, mean: Floats) -> tuple[Floats, Floats]:
        variance = mean * (1 - mean)
        return variance, variance * (1 - 2 * mean)

    def cumulative(self, drawn: Coefficients, people: People) -> Floats:
        """Give F(c - 1) for each category c, and then 1, by chain, category and person."""
        eta = self.predict(drawn, people)
        # The posterior is skewed away from even odds. Normal draws about its mode would inflate a
        # rare answer by the factor exp(v / 2), where v is the variance of the linear predictor.
        variance = self._model.effective_terms / self._information
        lower = expit(eta + variance[:, None] * (expit(eta) - 0.5))
        edges = np.empty((len(eta), len(self._splits) + 2, len(people.rows)))
        edges[:, 0], edges[:, -1] = 0, 1
        for k, (low, cut, high) in enumerate(self._splits):
            edges[:, cut] = edges[:, low] + lower[:, k] * (edges[:, high] - edges[:, low])
        return edges


class Line(ItemRegression):
    """A linear regression of an amount's scores. ``dispersion`` is the residual variance."""

    def __init__(self, x: Predictors, chosen: list[int], rows: Integers, scores: Floats) -> None:
        self.outcome = scores
        super().__init__(x, chosen, rows, scores[None], intercepts=np.zeros(1))

    def _mean(self, eta: Floats) -> Floats:
        return eta

    def _derivatives(self, mean: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(mean), np.zeros_like(mean)

    def _hessians(self) -> Floats:
        """Estimate the residual variance first."""
        df = max(len(self.outcome) - self._model.effective_terms[0], 1)
        self.dispersion = max((self.residuals() ** 2).sum() / self._pooled / df, 1e-10)
        self._log_unit = np.log(self.dispersion / (np.pi**2 / 3)) / 2  # a logistic's variance
        return super()._hessians()


def splits(counts: Integers) -> list[tuple[int, int, int]]:
    """List (low, cut, high): categories from low up to cut are parted from the rest up to high."""
    edges, found, spans = np.append(0, counts.cumsum()), [], [(0, len(counts))]
    for low, high in spans:
        if high - low > 1:
            imbalance = abs(2 * edges[low + 1 : high] - edges[low] - edges[high])
            cut = low + 1 + int(imbalance.argmin())
            found.append((low, cut, high))
            spans += [(low, cut), (cut, high)]
    return found
