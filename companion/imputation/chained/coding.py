"""See an item as categories, and perhaps an amount, and turn its values into terms."""

import numpy as np

from companion._core.arrays import Floats, Integers
from companion._core.regressors import may_be_codes
from companion.imputation.items import NOT_APPLICABLE, Item

MOST_LEVELS_AS_TERMS = 20
# The share of the answers that makes one amount a category: anywhere, and at zero or an extreme.
_SPIKE, _SPIKE_AT_AN_END = 0.1, 0.02
FEWEST_IN_A_SPIKE = 5


class Coding:
    """An item's categories are its ``levels``, commonest first, and then any other amount.

    The levels of an amount are its spikes, such as zero wages or a week of 40 hours: who is there
    may have other causes than how much the rest have. As a predictor, an item is an indicator of
    each category but the first, with one more if it may not apply, and its value if it is numeric.
    That line bends at any ``knots``, which are in standard units.
    """

    def __init__(self, item: Item) -> None:
        answers = item.answers[item.answered]
        values, counts = np.unique(answers, return_counts=True)
        own = np.ones(len(values), dtype=bool)
        self.has_amount = item.levels is None and not may_be_codes(values)
        if self.has_amount:
            shares = np.where(np.isin(values, [values[0], 0, values[-1]]), _SPIKE_AT_AN_END, _SPIKE)
            own = counts >= np.maximum(shares * len(answers), FEWEST_IN_A_SPIKE)
        self._sorted = values[own]
        order = np.argsort(-counts[own], kind="stable")
        self.levels, self._ranks = self._sorted[order], np.argsort(order)
        self.count = len(self.levels) + self.has_amount
        self.is_factor = self.count > MOST_LEVELS_AS_TERMS

        may_skip = (item.reasons == NOT_APPLICABLE).any() or item.undecided.any()
        self._centre, self._unit, self._range = answers.mean(), answers.std(), values[[0, -1]]
        self._table = np.eye(self.count + 1)[:, 1 : self.count + may_skip]
        self.knots: Floats = np.zeros(0)
        self.has_line = item.levels is None and len(values) > 2
        if self.has_line:
            standard = np.pad((self.levels - self._centre) / self._unit, (0, 1 + self.has_amount))
            self._table = np.column_stack([self._table, standard])

    def categories(self, values: Floats) -> Integers:
        """Number each value's category. A blank, which does not apply, comes after them all."""
        if not self.has_amount:  # a blank sorts last
            return np.append(self._ranks, self.count).take(np.searchsorted(self._sorted, values))
        categories = self.count - 1 + np.isnan(values)
        for category, spike in enumerate(self.levels):
            categories[values == spike] = category
        return categories

    def terms(self, values: Floats) -> Floats:
        """Give the terms along a new last axis, which ends with the line."""
        categories = self.categories(values)
        terms = self._table.take(categories, axis=0)
        if self.has_amount:
            # Two amounts that extrapolated from each other could run away together.
            standard = values.clip(*self._range) - self._centre
            standard[categories != self.count - 1] = 0
            terms[..., -1] += standard / self._unit
        return with_bends(terms, self.knots)


def quartiles(amounts: Floats) -> Floats:
    return np.unique(np.quantile(amounts, [0.25, 0.5, 0.75]))


def with_bends(terms: Floats, knots: Floats) -> Floats:
    """Let the last term's line bend at the knots, as that of wages on age does."""
    if not len(knots):
        return terms
    return np.concatenate([np.maximum(terms[..., -1:] - knots, 0), terms], axis=-1)
