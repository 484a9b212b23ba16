"""Share out the modelled totals that a domain's own people do not carry (chapter 14).

A domain may have no sample, or too small a one. Its people keep their weights, and the gap to its
totals is divided among a table's cells by the whole sample's regression on the modelled variables.
That is the combined regression estimator (14.5). This synthetic part is linear in the totals, so
cells add up and the draws pass through it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats, Integers, indicators
from companion.calibration.constraints import AGREEMENT, Constraints
from companion.calibration.margins import Margin
from companion.calibration.reweighting import ordered_inverse
from companion.designs.grids import NOT_SAMPLED, Factor, Totals
from companion.designs.variance import Matrix, Sparse, squared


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
    """The domains, and each person's ``terms``: a 1, and then the modelled variables.

    ``homes`` says, for a column such as the region, what share of the unsampled domains' people
    lives under each label.
    """

    factor: Factor
    terms: Floats
    weights: Floats
    homes: dict[str | None, pd.Series]

    @cached_property
    def populations(self) -> Floats:
        return self.factor.sums(self.weights)

    @cached_property
    def unsampled(self) -> Booleans:
        return self.populations == 0

    def is_geographic(self, factor: Factor) -> bool:
        return factor.merges(self.factor.codes) or factor.splits(self.factor.codes)

    def fit(self, columns: Matrix) -> tuple[Floats, Booleans]:
        """Regress columns on the terms, and say which of them leave no residual."""
        moments = self._weighted @ columns
        multiples, whole = self._inverse @ moments, self.weights @ squared(columns)
        parts = multiples**2 * (self.weights @ self.terms**2)[:, None]
        multiples[parts < ROUNDING / 10_000 * whole] = 0
        explained = (multiples * moments).sum(axis=0)
        return multiples, (explained >= (1 - ROUNDING) * whole) & (whole > 0)

    def splits(self, totals: Totals) -> list[Split]:
        """Take cells apart among the sampled domains, and then among any others."""
        factors = totals.grid.factors
        geographic = [self.is_geographic(factor) for factor in factors]
        where, places = totals.part(geographic, None)
        covered = (self._shares @ where.members).toarray()[:, places]
        found = [self._split(totals, geographic, covered)]
        if self.unsampled.any():
            placed = [self._placed(factor) for factor in factors]
            covered = np.outer(self.unsampled, np.ones(len(totals.cells)))
            for shares, labels in zip(placed, totals.grid.places(totals.cells), strict=True):
                if shares is not None:
                    covered[self.unsampled] *= shares[:, labels]
            found.append(self._split(totals, [x is not None for x in placed], covered))
        return found

    def _placed(self, factor: Factor) -> Floats | None:
        """Give the share of each unsampled domain under each label, if it is not the sample's."""
        if factor.source:
            column, chosen = factor.source
            shares = self._placed(column)
            return None if shares is None else shares @ (chosen[:, None] == 0)
        absent = [x for x, flag in zip(self.factor.levels, self.unsampled, strict=True) if flag]
        shares = np.zeros((len(absent), len(factor.labels)))
        shares[:, len(factor.levels) :] = 1
        if factor.name is not None and factor.name == self.factor.name:
            for row, label in zip(shares, absent, strict=True):
                if (code := checks.find(label, factor.levels)) is not None:
                    row[code] = 1
        elif factor.name in self.homes:
            homes = self.homes[factor.name]
            shares[:, : len(factor.levels)] = [homes.get(label, 0) for label in factor.levels]
        elif NOT_SAMPLED in factor.levels:
            shares[:, factor.levels.index(NOT_SAMPLED)] = 1
        elif not factor.splits(self.factor.codes):
            return None
        return shares

    def _split(self, totals: Totals, geographic: list[bool], covered: Floats) -> Split:
        rest, places = totals.part([not x for x in geographic], totals.values)
        multiples, spanned = self.fit(rest.matrix)
        return Split(covered, multiples[:, places], spanned[places])

    @cached_property
    def _weighted(self) -> Floats:
        return self.terms.T * self.weights

    @cached_property
    def _inverse(self) -> Floats:
        return ordered_inverse(self._weighted @ self.terms)

    @cached_property
    def _shares(self) -> Sparse:
        shares = self.weights / np.where(self.unsampled, 1, self.populations)[self.factor.codes]
        return indicators(self.factor.codes, len(self.unsampled), shares).T.tocsr()


@dataclass(frozen=True)
class Synthetic:
    """The constraints that are ``left_over`` by the weights, each of them in one ``domain``.

    A synthetic unit of one adds its row of ``terms`` to that domain: to its population, and to each
    modelled variable. It adds its row of ``in_constraints`` to those. The populations of the
    ``counted`` domains are among them. ``units`` turns gaps to the targets into synthetic units.
    ``ties`` holds the combinations of totals that neither they nor any weights can change.
    """

    domains: Domains
    constraints: Constraints
    left_over: Booleans
    domain: Integers
    terms: Floats
    counted: Booleans
    in_constraints: Floats
    units: Floats
    ties: Floats

    @classmethod
    def of(cls, domains: Domains, constraints: Constraints, small: Booleans) -> "Synthetic":
        """Take the domains' totals that the weights do not keep. Some domains are ``small``."""
        margins, factor = constraints.margins, domains.factor
        variables = [x for x in margins if x.is_by(factor) and not x.counts_people]
        left_over = constraints.each(lambda x: x.is_by(factor)) & ~constraints.reweighting.kept
        term = constraints.each(lambda x: variables.index(x) + 1 if x in variables else 0)
        term, domain = term[left_over], constraints.cells[left_over]
        counted = np.zeros(len(factor.levels), bool)
        for margin in (x for x in margins if x.counts_people and x.source != "sum"):
            if margin.is_by(factor):
                counted[margin.totals.cells] = True
            elif margin.divides(factor):
                counted |= ~domains.unsampled

        # An unknown population moves with the totals as it would by the domain's own weights, so
        # that rates stay in range. With no weights, it follows the variable that varies least.
        y, weights = domains.terms[:, 1:], domains.weights
        gram, sums = (y.T * weights) @ y, weights @ y
        steadiest = np.argmax(abs(sums) / np.sqrt(np.diag(gram)).clip(np.finfo(float).tiny))
        people = np.outer(small, np.append(0, ordered_inverse(gram) @ sums))
        people[domains.unsampled] = 0
        people[domains.unsampled, 1 + steadiest] = weights.sum() / (sums[steadiest] or np.inf)
        terms = np.eye(domains.terms.shape[1])[term]
        terms[:, 0] += people[domain, term] * ~counted[domain]
        added = _in_constraints(domains, margins, domain, terms)
        solution = _solve(constraints, added, left_over, small[domain])
        return cls(domains, constraints, left_over, domain, terms, counted, added, *solution)

    def in_cells(self, splits: list[Split]) -> Floats:
        """Say how much a unit of each total that is left over adds to each cell."""
        return _in_cells(splits, self.domain, self.terms)

    def carried(self, targets: Floats, totals: Floats) -> Floats:
        """Give the part of each row of targets that falls to weights with these totals."""
        return targets - (targets - totals) @ self.units.T @ self.in_constraints

    def slopes(self, values: Matrix, in_cells: Floats | float) -> Floats:
        """Find how cells move with the targets, through the weights and the synthetic units."""
        slopes = self.constraints.reweighting.slopes(values)
        if not self.left_over.any():
            return slopes
        return slopes + self.units.T @ (in_cells - self.in_constraints @ slopes)

    def refuse_contradiction(self) -> None:
        constraints, y = self.constraints, self.constraints.reweighting.y
        ties, shifts = constraints.relative(self.ties), constraints.shifts
        if (abs(constraints.targets @ ties + shifts @ ties[-shifts.shape[1] :]) > AGREEMENT).any():
            totals = constraints.reweighting.start @ y
            constraints.refuse_contradiction(self.carried(constraints.drawn(shifts), totals))


def _in_cells(splits: list[Split], domain: Integers, terms: Floats) -> Floats:
    return np.sum([x.covered[domain] * (terms @ x.multiples) for x in splits], axis=0)


def _in_constraints(
    domains: Domains, margins: list[Margin], domain: Integers, terms: Floats
) -> Floats:
    if not len(domain):
        return np.zeros((0, sum(len(x.labels) for x in margins)))
    in_cells = (_in_cells(domains.splits(x.totals), domain, terms) for x in margins)
    each = [x.constraints(own).toarray() for x, own in zip(margins, in_cells, strict=True)]
    # One count may leave out the domains with no sample, and then those that equal it do too.
    counts = [x for x in margins if x.counts_people and not x.is_by(domains.factor)]
    partial = [x.draws.sum() for x in counts if x.divides(domains.factor)]
    for margin, own in zip(margins, each, strict=True):
        if margin in counts and np.isclose(margin.draws.sum(), partial).any():
            own[domains.unsampled[domain]] = 0
    return np.hstack(each)


def _solve(
    constraints: Constraints, added: Floats, left_over: Booleans, small: Booleans
) -> tuple[Floats, Floats]:
    """Find the synthetic units that make up what the weights leave unmet, and the ties left.

    They break the ties that are accidents of the sample, as when everyone sampled in a domain is
    employed. They cannot break those that hold in the population, as when the domains must add up
    to a known total.
    """
    unmet, weights = constraints.reweighting.unmet(), abs(constraints.reweighting.start)
    squares = constraints.each(lambda x: np.average(x.totals.amounts**2, weights=weights))
    sizes = np.sqrt(squares)[:, None]
    unmet /= np.linalg.norm(unmet * sizes, axis=0)
    effects = sizes[left_over] * added @ unmet
    lengths, directions = np.linalg.eigh(effects.T @ effects)
    free = lengths > ROUNDING
    inverse = (effects @ directions[:, free] / lengths[free]) @ (unmet @ directions[:, free]).T
    units = sizes[left_over] * inverse
    if small.any():
        # Where weights and these units could stand in for each other, the weights move least. The
        # least units would shrink every weight, as noise in a regressor shrinks its slope.
        unseen = linalg.null_space((effects[small] @ directions[:, free]).T)
        spare = sizes[left_over][small] * unseen
        moves = spare.T @ added[small]
        scores = moves @ constraints.reweighting.inverse
        still_to_move = scores - scores @ added.T @ units
        units[small] += spare @ ordered_inverse(scores @ moves.T) @ still_to_move
    return units, unmet @ directions[:, ~free]


def small_domains(
    domains: Domains, constraints: Constraints, clusters: Integers, clustered: bool
) -> Booleans:
    """Mark the sampled domains whose own weights should not meet their totals.

    Doing so is a separate regression estimator in each domain. In a sample of clusters it has a
    ratio bias, which matters below 250 people for each total, counting the population as one. The
    biases of D such domains with T totals each add up: among households, to about
    T D / (2 sqrt(people)) national standard errors. Any domain with under five clusters or people
    for each total is also spared weights that would be over 2% negative.
    """
    factor, totals = domains.factor, domains.terms.shape[1]
    people = factor.sums(np.sign(domains.weights))
    pairs = np.unique((clusters * len(people) + factor.codes)[domains.weights > 0])
    units = np.bincount(pairs % len(people), minlength=len(people))
    biased = clustered & (people < 250 * totals)
    small = biased & (totals * biased.sum() > np.sqrt(people.sum()))
    if (few := ~small & (units < 5 * totals)).any():
        own = Synthetic.of(domains, constraints, np.zeros_like(small))
        start, y = constraints.reweighting.start, constraints.reweighting.y
        weights = constraints.reweighting.linear(start, own.carried(constraints.targets, start @ y))
        small |= few & (factor.sums(-weights.clip(max=0)) > 0.02 * domains.populations)
    # A sample's only domain already has the whole sample's regression.
    return small & (people > 0) & (np.count_nonzero(people) > 1)


def sparing(constraints: Constraints, domains: Factor, small: Booleans) -> Constraints:
    """Take small domains' totals from the weights, but for populations that the design fixes."""
    if not small.any():
        return constraints
    spared = constraints.each(lambda x: x.is_by(domains) and x.source != "design")
    spared[spared] = small[constraints.cells[spared]]
    return replace(constraints, reweighting=replace(constraints.reweighting, allowed=~spared))
