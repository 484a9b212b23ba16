"""Turn predicted amounts into amounts like those that people gave: predictive mean matching."""

import math

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers

_FEWEST_NEIGHBOURS = 6
_BINS_FOR_EACH_NEIGHBOUR = 16  # so that the fullest hold about as many donors as are wanted
_ANSWERS_FOR_EACH_VALUE = 10  # so many repeats mean that the questionnaire offered only these


class Donors:
    """The people in some ``rows``, and the amounts that they gave, other than the spikes."""

    def __init__(self, rows: Integers, answers: Floats, limits: tuple[float, float]) -> None:
        self._rows, amounts = rows, answers[rows]
        self._range = np.nanmin(answers), np.nanmax(answers)  # which a spike may widen
        self._neighbours = min(max(math.isqrt(len(rows)) // 2, _FEWEST_NEIGHBOURS), len(rows))
        self._bin_count = _BINS_FOR_EACH_NEIGHBOUR * self._neighbours
        self._amounts, self._limits, self._unit = amounts, limits, amounts.std()
        self.standardised = (amounts - amounts.mean()) / self._unit
        self._values = values = np.unique(amounts)
        self._is_list = len(values) * _ANSWERS_FOR_EACH_VALUE <= len(amounts)
        self._midpoints = (values[1:] + values[:-1]) / 2
        exact = (d for d in range(-6, 7) if np.array_equal(values.round(d), values))
        self._decimals = next(exact, None)

    def match(self, predictions: Floats, people: Integers, rng: np.random.Generator) -> Floats:
        """Draw an amount for some people, given everyone's predictions.

        A donor with a close prediction is taken from a bootstrap sample, or the imputations would
        vary too little. The amount is moved by the difference between the two predictions, or it
        could not leave the donors' range.
        """
        own, wanted = predictions.take(self._rows), predictions.take(people)
        count, bins = len(own), self._bins(wanted).astype(np.intp)
        sample = rng.integers(count, size=count)
        keys = self._bins(own).take(sample)
        # In order of their bins, a person's donors are those of their own bin, or the nearest few.
        sizes = np.bincount(keys, minlength=self._bin_count)
        widths, firsts = np.maximum(sizes, self._neighbours), sizes.cumsum() - sizes
        starts = (firsts + (sizes - widths) // 2).clip(0, count - widths)
        near = starts.take(bins) + rng.random(len(bins)) * widths.take(bins)
        # The nearest few may be tied with many more, who have as good a claim.
        places = near.astype(np.intp)
        bins = np.arange(self._bin_count).repeat(sizes).take(places)
        places = firsts.take(bins) + ((near - places) * sizes.take(bins)).astype(np.intp)
        donors = sample.take(keys.argsort(kind="stable").take(places))
        given = self._amounts.take(donors)
        moved = given + self._unit * (wanted - own.take(donors))
        moved = self._like_answers(moved, beyond=(wanted < own.min()) | (wanted > own.max()))
        return np.where((moved < self._limits[0]) | (moved > self._limits[1]), given, moved)

    def _like_answers(self, amounts: Floats, beyond: Booleans) -> Floats:
        """Round as the answers are, and leave their range only where the predictions do."""
        low, high = self._range
        if self._decimals is not None:
            amounts = amounts.round(self._decimals)
        within = amounts.clip(*self._values[[0, -1]])
        if self._is_list:
            within = self._values[np.searchsorted(self._midpoints, amounts)]
        illegal = (amounts < self._limits[0]) | (amounts > self._limits[1])
        return np.where((beyond & ((amounts < low) | (amounts > high))) | illegal, amounts, within)

    def _bins(self, predictions: Floats) -> Integers:
        """Put standardised predictions in bins, which are finest at zero and hold any outlier.

        Their numbers are small enough to be sorted in linear time.
        """
        squeezed = predictions / (1 + abs(predictions))
        return ((squeezed + 1) * ((self._bin_count - 1) / 2)).astype(np.uint16)
