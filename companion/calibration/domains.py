"""Say which domains a cell covers, and how it relates to the modelled variables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from companion._core import checks
from companion._core.arrays import Booleans, Floats, indicators
from companion.calibration.reweighting import ordered_inverse
from companion.designs.grids import NOT_SAMPLED, Factor
from companion.designs.totals import Totals
from companion.designs.variance import ROUNDING, Sparse


class Split(NamedTuple):
    """Cells taken apart into where they are and what they hold, with a column for each.

    ``covered`` is the share of each domain that a cell covers. Across the whole sample, the rest of
    it has these ``multiples`` of a constant and the modelled variables, and may be ``spanned``.
    """

    covered: Floats
    multiples: Floats
    spanned: Booleans


@dataclass(frozen=True)
class Domains:
    """The domains, and each person's ``terms``: a 1, and then the modelled variables."""

    factor: Factor
    terms: Floats
    weights: Floats

    @cached_property
    def populations(self) -> Floats:
        return self.factor.sums(self.weights)

    @cached_property
    def unsampled(self) -> Booleans:
        return self.populations == 0

    def is_geographic(self, factor: Factor) -> bool:
        return factor.merges(self.factor.codes) or factor.splits(self.factor.codes)

    def place(self, factor: Factor, *, apart: bool, labelled: bool = True) -> Factor:
        """Put the domains with no sample under their own labels or, if ``apart``, under no other.

        Otherwise they are shared among the factor's levels, as the sample is.
        """
        absent = [x for x, flag in zip(self.factor.levels, self.unsampled, strict=True) if flag]
        if absent and factor.name is not None and factor.name == self.factor.name:
            found = [checks.find(label, factor.levels) for label in absent]
            return replace(factor, beyond=np.array([-1 if x is None else x for x in found]))
        if not (absent and apart):
            return factor
        beyond = np.full(len(absent), len(factor.levels) if labelled else -1)
        return replace(factor, levels=factor.levels + [NOT_SAMPLED] * labelled, beyond=beyond)

    def fit(self, columns: Floats | Sparse) -> tuple[Floats, Booleans]:
        """Regress columns on the terms, and say which of them leave no residual."""
        moments = self._weighted @ columns
        multiples, whole = self._inverse @ moments, self.weights @ columns**2
        traces = multiples**2 * (self.weights @ self.terms**2)[:, None] < 1e-14 * whole
        multiples[traces] = 0
        explained = (multiples * moments).sum(axis=0)
        return multiples, (explained >= (1 - 10 * ROUNDING) * whole) & (whole > 0)

    def among_sampled(self, totals: Totals) -> Split:
        geographic = [self.is_geographic(factor) for factor in totals.grid.factors]
        where, places = totals.part(geographic, None)
        covered = (self._shares @ where.members).toarray()[:, places]
        return self._split(totals, geographic, covered)

    def among_unsampled(self, totals: Totals) -> Split:
        factors = [x.beyond is not None and replace(x, codes=x.beyond) for x in totals.grid.factors]
        grid, cells = totals.grid.part(
            [x or None for x in factors], self.unsampled.sum(), totals.cells
        )
        covered = np.zeros((len(self.unsampled), len(cells)))
        covered[self.unsampled] = grid.members[:, cells].toarray()
        return self._split(totals, list(map(bool, factors)), covered)

    def splits(self, totals: Totals) -> list[Split]:
        beyond = [self.among_unsampled(totals)] if self.unsampled.any() else []
        return [self.among_sampled(totals), *beyond]

    def _split(self, totals: Totals, geographic: list[bool], covered: Floats) -> Split:
        rest, places = totals.part([not x for x in geographic], totals.values)
        multiples, spanned = self.fit(rest.matrix)
        return Split(covered, multiples[:, places], spanned[places])

    @cached_property
    def _weighted(self) -> Floats:
        return self.terms.T * self.weights

    @cached_property
    def _inverse(self) -> Floats:
        return ordered_inverse(self._weighted @ self.terms)[0]

    @cached_property
    def _shares(self) -> Sparse:
        shares = self.weights / np.where(self.unsampled, 1, self.populations)[self.factor.codes]
        return indicators(self.factor.codes, len(self.unsampled), shares).T.tocsr()
