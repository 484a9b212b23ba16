"""Draw some of an item's blanks, given its predictors."""

import numpy as np

from companion._core.arrays import Floats, Integers
from companion.imputation.chained.blind import Blend
from companion.imputation.chained.coding import FEWEST_IN_A_SPIKE, Coding
from companion.imputation.chained.matching import Donors
from companion.imputation.chained.regressions import Line, Logits, People, Predictors
from companion.imputation.chained.tree import discriminant_order
from companion.imputation.items import Item


class Conditional:
    """Logits for an item's category, and a line and donors for any amount.

    They are fitted only to the people who answered, so imputations cannot pin their own model.
    ``cells`` are the places, among the item's blanks, of those that it fills.
    """

    def __init__(
        self, item: Item, coding: Coding, x: Predictors, chosen: list[int], cells: Integers
    ) -> None:
        self.cells, self._coding, self._chains = cells, coding, len(x.terms)
        self._people = People(np.flatnonzero(item.wanted)[cells], x.survey)
        rows = np.flatnonzero(item.answered)
        categories = coding.categories(item.answers[rows])
        self._order: Integers = np.arange(coding.count)
        if coding.count > 2:
            terms = x.terms[0].take(rows, axis=0).compress(np.isin(x.groups, chosen), axis=1)
            self._order = discriminant_order(categories, terms, x.survey[rows])
        ranks = np.argsort(self._order).take(categories)
        self._logits = Logits(x, chosen, rows, ranks) if coding.count > 1 else None
        self._line = None
        if coding.has_amount:
            rows = rows[categories == len(coding.levels)]
            self._donors = Donors(rows, item.answers, limits(item))
            self._line = Line(x, chosen, rows, self._donors.standardised)
            self._everyone = People(np.arange(len(x.survey)), x.survey)
        self._regressions = [own for own in (self._logits, self._line) if own]
        everywhere = np.arange(len(x.covariates))
        self._surveys, self._blind = len(everywhere), np.setdiff1d(everywhere, x.survey[rows])

    def update(self, sweep: int, rng: np.random.Generator) -> None:
        """Draw the regressions' coefficients."""
        blend = Blend.draw(self._blind, self._surveys, self._chains, rng)
        for regression in self._regressions:
            regression.update(sweep, blend, rng)

    def draw(self, count: int, rng: np.random.Generator, tilts: Floats | None = None) -> Floats:
        """Draw ``count`` values for each chain and cell, with ``tilts`` added to the log odds."""
        shape = count, self._chains, len(self.cells)
        values = np.full(shape, np.nan)
        if self._logits:
            beyond = self._logits.passing(self._people)
            if tilts is not None:
                shares = -np.diff(beyond, axis=1, prepend=1, append=0)
                totals = np.cumsum(shares * np.exp(tilts - tilts.max())[self._order, None], axis=1)
                beyond = 1 - totals[:, :-1] / np.maximum(totals[:, -1:], np.finfo(float).tiny)
            categories = (beyond > rng.random(shape)[:, :, None]).sum(2, np.int16)
            values = np.append(self._coding.levels, np.nan)[self._order].take(categories)
        if self._line:
            predictions = self._line.linear_predictor(self._everyone)[:, 0]
            for own, drawn in zip(predictions, values.swapaxes(0, 1), strict=True):
                unset = np.isnan(drawn)
                people = np.broadcast_to(self._people.rows, drawn.shape)[unset]
                drawn[unset] = self._donors.match(own, people, rng)
        return values


def limits(item: Item) -> tuple[float, float]:
    """Find what an amount may not pass: its bounds, an extreme that several gave, and its sign."""
    low, high = item.bounds or (-np.inf, np.inf)
    least, most = float(np.nanmin(item.answers)), float(np.nanmax(item.answers))
    floored, capped = ((item.answers == end).sum() >= FEWEST_IN_A_SPIKE for end in (least, most))
    floor = least if floored else 0 if least >= 0 else low
    ceiling = most if capped else 0 if most <= 0 else high
    return max(low, floor), min(high, ceiling)
