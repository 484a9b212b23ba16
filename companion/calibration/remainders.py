"""Share out the modelled totals that no weights can carry.

A domain may have no sample, or too few people to meet all its totals. What is left over is divided
among a table's cells as in the whole sample, by a regression on the modelled variables. This
synthetic part is linear in the totals, so cells add up and the draws pass through it.
"""

from dataclasses import dataclass, replace

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers
from companion.calibration.domains import Domains, Split
from companion.calibration.margins import Margin, for_each


@dataclass(frozen=True)
class Remainders:
    """The ``rows`` of the constraints that may be left over, each in one ``domain``.

    A unit of one adds its row of ``terms`` to that domain: to its population, and to each modelled
    variable.
    """

    rows: Integers
    domain: Integers
    terms: Floats

    @classmethod
    def of(cls, margins: list[Margin], domains: Domains, chosen: Booleans) -> "Remainders":
        """Among the chosen constraints, list modelled totals, and populations with no sample."""
        each, modelled = [], 0
        for margin in margins:
            each.append(own := np.full(len(margin.labels), -1))
            if margin.source == "modelled":
                own[:] = modelled = modelled + 1
            elif margin.totals.grid.factors[:1] and margin.totals.grid.factors[0] is domains.factor:
                own[domains.unsampled[margin.totals.cells]] = 0
        rows = np.flatnonzero((np.concatenate(each) >= 0) & chosen)
        term = np.concatenate(each)[rows]
        domain = np.concatenate([margin.totals.cells for margin in margins])[rows]
        terms, weights = np.eye(domains.terms.shape[1])[term], domains.weights
        if domains.unsampled.any():
            # An unknown population follows from the modelled variable that varies least.
            means = weights @ domains.terms / weights.sum()
            sizes = np.sqrt(weights @ domains.terms**2).clip(np.finfo(float).tiny)
            steadiest = 1 + np.argmax((abs(means) / sizes)[1:])
            unknown = domains.unsampled[domain] & ~np.isin(domain, domain[term == 0])
            terms[unknown & (term == steadiest), 0] = 1 / (means[steadiest] or np.inf)
        return cls(rows, domain, terms)

    def in_cells(self, splits: list[Split]) -> Floats:
        """Say how much a unit of each remainder adds to each cell."""
        return np.sum([x.covered[self.domain] * (self.terms @ x.multiples) for x in splits], axis=0)

    def in_margins(self, margins: list[Margin], domains: Domains) -> Floats:
        """Say the same of the constraints, with a row for each."""
        shared = np.hstack([self._in_margin(margin, domains) for margin in margins]).T
        divided = any(x.counts_people and x.divides(domains.factor) for x in margins)
        if divided and self.terms[:, 1:].any(axis=1).all():
            # One count leaves out the domains with no sample, so those that agree with it do too.
            counts = for_each(margins, [margin.counts_people for margin in margins])
            shared[np.ix_(counts, domains.unsampled[self.domain])] = 0
        return shared

    def _in_margin(self, margin: Margin, domains: Domains) -> Floats:
        if not len(self.rows):
            return np.zeros((0, len(margin.labels)))
        grid, codes = margin.totals.grid, domains.factor.codes
        placed = [domains.place(x, apart=x.splits(codes), labelled=False) for x in grid.factors]
        totals = replace(margin.totals, grid=replace(grid, factors=placed))
        return margin.constraints(self.in_cells(domains.splits(totals))).toarray()
