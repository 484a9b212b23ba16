"""Read the totals and shares that are known, as margins for the weights to meet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.checks import as_text
from companion.designs.design import Design, fixed_sums
from companion.designs.grids import MARGIN, Factor, Grid, Totals
from companion.designs.variance import Sparse


@dataclass(frozen=True, eq=False)
class Margin:
    """The totals of one variable in the cells of a grid, with a row of ``draws`` or many.

    The ``source`` is ``"modelled"``, ``"known"``, the ``"design"``, a ``"share"`` or a ``"sum"``. A
    share p is met when the total of (label - p) is zero, with a row of ``shares`` for each poll.
    A sum is whatever its ``weights`` add up to, and so keeps their sampling error.
    """

    name: str
    source: str
    labels: list[Any]
    totals: Totals
    draws: Floats
    shares: Floats | None = None
    weights: Floats | None = None

    @property
    def counts_people(self) -> bool:
        return self.totals.values is None and self.shares is None

    def only(self, kept: Booleans) -> "Margin":
        """Keep the constraints whose cells are marked, among all the cells of the grid."""
        kept = kept[self.totals.cells]
        totals = replace(self.totals, cells=self.totals.cells[kept])
        labels = list(compress(self.labels, kept))
        return replace(self, labels=labels, totals=totals, draws=self.draws[:, kept])

    def is_by(self, domains: Factor) -> bool:
        """Say whether its cells are these very domains, which may include unsampled ones."""
        return any(factor is domains for factor in self.totals.grid.factors)

    def divides(self, domains: Factor) -> bool:
        """Say whether each of its cells lies within one domain."""
        return any(factor.splits(domains.codes) for factor in self.totals.grid.factors)

    @cached_property
    def groups(self) -> Integers:
        """Each person's cell."""
        grid = self.totals.grid
        return grid.cells([factor.codes for factor in grid.factors], grid.rows)

    def constraints(self, by_cell: Any) -> Sparse:
        """Turn a column for each cell into one for each constraint."""
        if self.shares is None:
            return sparse.csc_array(by_cell)
        blocks = [sparse.coo_array(np.eye(len(row)) - row) for row in self.shares]
        return sparse.csc_array(by_cell) @ sparse.block_diag(blocks, format="csc")

    def shown(self, weights: Floats) -> Floats:
        """Give the totals, or the shares, under some weights."""
        totals = weights @ self.totals.matrix
        if self.shares is None:
            return totals
        by_poll = totals.reshape(self.shares.shape)
        return (by_poll / by_poll.sum(axis=1, keepdims=True)).ravel()


def read_known(
    design: Design, known: Mapping[Any, Any], domains: Factor | None
) -> Iterator[Margin]:
    """Read totals of numeric columns, and counts of people by the labels of others."""
    data, rows = design.data, len(design.data)
    for key, totals in known.items():
        names = checks.columns(data, key, "known")
        name = " × ".join(map(str, names))
        if not isinstance(totals, Mapping | pd.Series):
            if len(names) > 1 or np.ndim(totals):
                raise ValueError(f"known[{key!r}] must be a dict or Series of counts by label.")
            target = checks.numbers(pd.Series([totals], name=f"known[{key!r}]"))
            everyone = Totals.of(Grid([], rows), checks.numbers(data[names[0]]))
            yield Margin(name, "known", [MARGIN], everyone, target[None])
            continue
        counts = _by_labels(totals, names, f"known[{key!r}]")
        own = [domains] if domains and key == domains.name else []
        grid = Grid(own or _factors(data, names), rows)
        cells = np.flatnonzero((grid.members.sum(axis=0) > 0) | bool(own))
        labels, holder = grid.index[cells].tolist(), "the domains" if own else "the sample"
        targets = _lined_up(counts, labels, f"known[{key!r}]", holder)
        yield Margin(name, "known", labels, Totals(grid, None, cells), targets[None])


def read_shares(design: Design, shares: Mapping[Any, Any], by: str | None) -> Iterator[Margin]:
    """Read shares by label, for all the polls or for each, and then hold each poll's sum."""
    data, rows, weights = design.data, len(design.data), design.estimator.weights
    checks.optional_columns(data, by=by)
    polls = Factor.from_labels(by, checks.groups(data, by))
    for key, given in shares.items():
        names, role = checks.columns(data, key, "shares"), f"shares[{key!r}]"
        if not isinstance(given, Mapping | pd.Series | pd.DataFrame):
            raise ValueError(f"{role} must be a dict or Series of shares by label.")
        grid = Grid([polls, *_factors(data, names)], rows)
        labels = Grid(grid.factors[1:], rows).index.tolist()
        present = (abs(weights) @ grid.members).reshape(len(polls.levels), -1) > 0
        table = np.zeros(present.shape)
        for k, own in enumerate(_for_each_poll(given, polls, role)):
            where = role if by is None else f"{role} in {by} {polls.levels[k]!r}"
            found = [label for label, seen in zip(labels, present[k], strict=True) if seen]
            table[k, present[k]] = _lined_up(_by_labels(own, names, role), found, where)
            if not _whole(table[k].sum()):
                raise ValueError(f"{where} adds up to {table[k].sum():g}, and not to 1 or 100.")
        table /= table.sum(axis=1, keepdims=True)
        name, zeros = " × ".join(map(str, names)), np.zeros((1, grid.size))
        yield Margin(name, "share", grid.index.tolist(), Totals.of(grid), zeros, shares=table)
    if shares:
        sums = Totals.of(Grid([polls], rows))
        targets = (weights @ sums.matrix)[None]
        yield Margin(by or "population", "sum", polls.levels, sums, targets, weights=weights)


def fixed_populations(
    design: Design, domains: Factor, population: float | None
) -> Iterator[Margin]:
    """Hold the domains whose sum of weights would be the same in every sample.

    If the whole ``population`` is known, the weights only say how it is divided.
    """
    grid, weights = Grid([domains], len(design.data)), design.estimator.weights
    sums = weights @ grid.members * (1 if population is None else population / weights.sum())
    if population is not None and not sums.all():  # some of it lives in domains with no sample
        return
    if (fixed := fixed_sums(design, domains.codes, len(sums)) & (sums > 0)).any():
        name = domains.name or "population"
        yield Margin(name, "design", domains.levels, Totals.of(grid), sums[None]).only(fixed)


def positions(
    wanted: list[Any], given: pd.Index, role: str, *, others_allowed: bool = False
) -> list[int]:
    texts = [as_text(label) for label in given]
    places = {text: place for place, text in enumerate(texts)}
    if len(places) < len(texts):
        repeated = given[pd.Index(texts).duplicated()]
        raise ValueError(f"{checks.listed(repeated)} appears twice in {role}.")
    if not (others_allowed and all(as_text(label) in places for label in wanted)):
        checks.same_labels(map(as_text, wanted), texts, ("the sample", role))
    return [places[as_text(label)] for label in wanted]


def _factors(data: pd.DataFrame, names: list[str]) -> list[Factor]:
    return [Factor.from_labels(name, checks.labels(data[name])) for name in names]


def _by_labels(given: Any, names: list[str], role: str) -> pd.Series:
    series = pd.Series(given, name=role)
    crossed = set(series.index.names) == set(names) and len(names) > 1
    return series.reorder_levels(names) if crossed else series


def _for_each_poll(given: Any, polls: Factor, role: str) -> list[Any]:
    if not isinstance(given, pd.DataFrame):
        return [given] * len(polls.levels)
    if polls.name is None:
        raise ValueError(f"{role} has a row for each poll, so name the polls' column in by=.")
    rows = positions(polls.levels, given.index, f"the rows of {role}", others_allowed=True)
    return [given.iloc[row] for row in rows]


def _lined_up(given: pd.Series, labels: list[Any], role: str, holder: str = "the sample") -> Floats:
    targets = checks.numbers(given, minimum=0)
    # A label that nobody has, in the sample or the population, asks for nothing.
    needed = (targets > 0) | given.index.map(as_text).isin([as_text(x) for x in labels])
    role += " (whose every label needs someone in the sample)" * (holder == "the sample")
    checks.same_labels(map(as_text, labels), map(as_text, given.index[needed]), (holder, role))
    return targets[needed][positions(labels, given.index[needed], role)]


def _whole(total: float) -> bool:
    """Say whether rounded shares, or percentages, make a whole, to within three points."""
    return bool(min(abs(total - 1), abs(total / 100 - 1)) <= 0.03)
