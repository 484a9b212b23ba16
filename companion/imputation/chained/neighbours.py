"""Borrow a neighbour's residual (chapter 5).

Every imputation passes a random number through a regression. If the regression is right, the
respondents' residuals are as good as random numbers. If it lacks an interaction, a curve or a
threshold, the residuals of respondents *like the recipient* hold what it lacks. So the last pass
takes the number from one of them. Compare Schenker and Taylor (1996), and Burgette and Reiter
(2010).

An amount's residual is taken on the `Scale` of its normal scores.
"""

import numpy as np
from scipy import special

from companion._core.arrays import Floats, Integers
from companion._core.regressors import are_repeated
from companion.imputation.chained.terms import Predictors, normal_scores
from companion.imputation.items import Item

_FEWEST_IN_A_LEAF = 10


class Neighbours:
    """A regression tree, whose leaves hold people for whom the regression errs alike.

    It is grown on the first chain's predictors, for the ``targets`` of the respondents in ``rows``.
    It does not see the survey, or one that did not ask would share a few donors.
    """

    def __init__(
        self,
        x: Predictors,
        chosen: list[int],
        rows: Integers,
        targets: Floats,
        rng: np.random.Generator,
    ) -> None:
        from sklearn.tree import DecisionTreeRegressor  # slow to import, and only this needs it

        self._x, self._rows = x, rows
        self._tree = DecisionTreeRegressor(min_samples_leaf=_FEWEST_IN_A_LEAF, random_state=0)
        # In a large file a part of the respondents will do, in a fraction of the time.
        part = rng.permutation(len(rows))[: max(10_000, len(rows) // 5)]
        # Sums of whole numbers are exact, so every processor breaks ties between splits alike.
        whole = np.rint(1000 * targets[part] / (targets.std(axis=0).max() or 1))
        self._tree.fit(x.terms[0][rows[part]] * (np.isin(x.groups, chosen) & x.is_plain), whole)

    def donors(self, people: Integers, count: int, rng: np.random.Generator) -> Integers:
        """Draw respondents from each person's leaf, as (count, chains, people) places in ``rows``.

        Each chain weights the respondents by a Bayesian bootstrap. With equal weights the
        imputations would vary too little, as if the leaf were its whole population.
        """
        donors = np.empty((count, len(self._x.terms), len(people)), dtype=int)
        for chain, terms in enumerate(self._x.terms):
            leaves = self._tree.apply(terms.astype(np.float32), check_input=False)
            own, wanted = leaves[self._rows], leaves[people]
            weights = rng.exponential(size=len(own))
            totals = np.bincount(own, weights, minlength=leaves.max() + 1)
            # With the weights laid end to end, leaf by leaf, pick a point in the person's leaf.
            order = np.argsort(own.astype(np.min_scalar_type(own.max())), kind="stable")
            points = totals.cumsum()[wanted] - totals[wanted] * rng.random((count, len(people)))
            ends = weights[order].cumsum()[:-1]
            for drawn, each in zip(donors[:, chain], points, strict=True):
                rising = each.argsort()  # sorted points are found several times as fast
                drawn[rising] = order[np.searchsorted(ends, each[rising])]
        return donors


class Scale:
    """The scale on which some ``amounts`` are regressed, and the way back from it.

    The ``scores`` are z = Phi^-1(F(y)), where F gives the mid-ranks, and z goes back to the answer
    at the quantile Phi(z). So imputations are answers that people gave, however skewed or heaped.

    Ranks would blur a tight straight line, such as that of pay on last year's pay. Where the
    ``terms`` leave under half as much of the amounts unexplained as of their normal scores, the
    scores are the standardised amounts themselves.
    """

    def __init__(self, item: Item, amounts: Floats, terms: Floats) -> None:
        self._item, self._sorted = item, np.sort(amounts)
        self._mean, self._sd = amounts.mean(), amounts.std()
        both = np.column_stack([normal_scores(amounts), (amounts - self._mean) / self._sd])
        slopes = np.linalg.lstsq(terms.T @ terms, terms.T @ both, rcond=1e-10)[0]
        ranked, straight = (both - terms @ slopes).var(axis=0) + 1e-9
        self._is_straight = 2 * straight < ranked and not are_repeated(amounts)
        self.scores = both[:, int(self._is_straight)]
        exact = (d for d in range(-6, 7) if np.array_equal(amounts.round(d), amounts))
        self._decimals = next(exact, None)

    def amounts(self, scores: Floats) -> Floats:
        """Turn scores into amounts within the answers' range."""
        if self._is_straight:
            return self._rounded(self._mean + self._sd * scores).clip(*self._sorted[[0, -1]])
        places = special.ndtr(scores) * len(self._sorted)
        return self._sorted.take(places.astype(int), mode="clip")

    def extended(self, scores: Floats, excess: Floats) -> Floats:
        """Let amounts leave that range too, by a prediction's ``excess`` over all donors'."""
        far = self._rounded(self.amounts(scores - excess) + self._sd * excess)
        answers, (low, high) = self._item.answers, self._item.limits
        outside = (far < np.nanmin(answers)) | (far > np.nanmax(answers))
        return np.where(outside & (low <= far) & (far <= high), far, self.amounts(scores))

    def _rounded(self, amounts: Floats) -> Floats:
        return amounts if self._decimals is None else amounts.round(self._decimals)
