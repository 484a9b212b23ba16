"""Sort people into the cells of a table, and lay out what each adds to them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, varying_groups
from companion._core.columns import Columns
from companion._core.conditions import Expression, Recipe, rows_where, work_out
from companion.designs.variance import Sparse, scale_rows

Where: TypeAlias = "Recipe | Mapping[str, Any] | pd.Series | np.ndarray | None"

MARGIN = "All"
BLANK = "(blank)"
NOT_SAMPLED = "(not sampled)"
MOST_CELLS = 1_000_000


@dataclass(frozen=True)
class Factor:
    """One way of sorting rows. A row with code -1 is in no level; a margin holds every row.

    A filter is a factor with one level and no name, which the table's index does not show. If it
    picks labels of a column, ``source`` holds that column's factor and the code of each label.
    """

    name: str | None
    levels: list[Any]
    codes: Integers
    margin: bool = False
    source: tuple["Factor", Integers] | None = None

    @classmethod
    def from_labels(
        cls, name: str | None, labels: pd.Categorical, blanks: bool = False
    ) -> "Factor":
        """Give any ``blanks`` a level of their own."""
        levels, codes = labels.categories.tolist(), labels.codes.astype(np.int64)
        if blanks:
            levels += [BLANK] * (BLANK not in levels)
            codes[codes < 0] = levels.index(BLANK)
        return cls(name, levels, codes)

    @classmethod
    def keeping(cls, rows: Booleans) -> "Factor":
        """Make a filter."""
        return cls(None, [True], np.where(rows, 0, -1))

    @property
    def labels(self) -> list[Any]:
        return self.levels + [MARGIN] * self.margin

    def sums(self, values: Floats) -> Floats:
        """Add up the values under each label."""
        sums = np.bincount(self.codes + 1, values, len(self.levels) + 1)
        return np.append(sums[1:], [sums.sum()] * self.margin)

    def with_margin(self) -> "Factor":
        if MARGIN in self.levels:
            raise ValueError(f"Margins are labelled {MARGIN!r}, so rename that in {self.name!r}.")
        return replace(self, margin=True)

    def only(self, picked: Iterable[int], *, negated: bool = False) -> "Factor":
        """Make the filter for some codes or, if ``negated``, for the other answers."""
        wanted = np.isin(range(len(self.levels)), list(picked))
        if negated:
            wanted = ~wanted & [level not in (BLANK, NOT_SAMPLED) for level in self.levels]
        chosen = np.where(wanted, 0, -1)
        return Factor(None, [True], chosen[self.codes], source=(self, chosen))

    def holds_whole(self, groups: Integers, rows: Booleans) -> Booleans:
        """Mark the labels that divide none of the groups, among some rows."""
        codes, groups = (x if rows.all() else x[rows] for x in (self.codes, groups))
        divided = np.zeros(groups.max() + 1, bool)
        divided[varying_groups(codes, groups)] = True
        whole = np.ones(len(self.levels) + 1, bool)
        whole[codes.compress(divided.take(groups))] = False  # the code -1 has the last place
        return np.append(whole[:-1], np.ones(int(self.margin), bool))

    def merges(self, groups: Integers) -> bool:
        """Say whether its column only puts whole groups together, as regions do states."""
        return not len(varying_groups((self.source[0] if self.source else self).codes, groups))

    def splits(self, groups: Integers) -> bool:
        """Say whether its column only divides groups, as counties do states."""
        whole = self.source[0] if self.source else self
        divides = whole.name is not None and np.ptp(groups) > 0
        return bool(divides and not len(varying_groups(groups, whole.codes + 1)))


@dataclass(frozen=True)
class Grid:
    """Every combination of the factors' labels. The last factor varies fastest."""

    factors: Sequence[Factor]
    rows: int

    def __post_init__(self) -> None:
        remedy = "Use fewer variables in by=, or group their values into bands."
        checks.within_limit(self.size, MOST_CELLS, "cells", remedy)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.labels) for factor in self.factors)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def members(self) -> Sparse:
        """A matrix with a 1 where a row belongs to a cell."""
        choices = [
            [factor.codes] + [np.array([len(factor.levels)])] * factor.margin
            for factor in self.factors
        ]
        rows, cells = [], []
        remedy = "Ask for the margins as separate tables."
        places = self.rows * math.prod(map(len, choices))
        checks.within_memory(places, "places of people in cells", remedy)
        for codes in product(*choices):
            cell, inside = np.zeros(self.rows, np.int64), np.ones(self.rows, bool)
            for code, length in zip(codes, self.shape, strict=True):
                cell, inside = cell * length + code, inside & (code >= 0)
            rows.append(np.flatnonzero(inside))
            cells.append(cell[inside])
        entries = np.concatenate(rows, dtype=np.int32), np.concatenate(cells, dtype=np.int32)
        return sparse.csc_array((np.ones(len(entries[0])), entries), (self.rows, self.size))

    @cached_property
    def latest(self) -> dict[Any, Any]:
        """What a request last worked out for some cells, to spare it in the next data set."""
        return {}

    @property
    def index(self) -> pd.Index:
        named = [factor for factor in self.factors if factor.name is not None]
        if not named:
            return pd.Index([MARGIN])
        levels = [pd.Index(x.labels, name=x.name, tupleize_cols=False) for x in named]
        if len(levels) == 1:
            return levels[0]
        codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
        return pd.MultiIndex(levels, codes, names=[x.name for x in levels], verify_integrity=False)

    def allowed(self) -> Booleans:
        """Mark the cells whose labels no filter rules out. The others are empty by definition."""
        allowed, names = np.ones(self.shape, bool), [factor.name for factor in self.factors]
        for column, chosen in (factor.source for factor in self.factors if factor.source):
            if column.name in names:
                np.moveaxis(allowed, names.index(column.name), 0)[np.flatnonzero(chosen < 0)] = 0
        return allowed.ravel()

    def adding(self, *factors: Factor) -> "Grid":
        return Grid([*self.factors, *factors], self.rows) if factors else self

    def among(self, rows: Booleans) -> "Grid":
        return self if rows.all() else self.adding(Factor.keeping(rows))

    def places(self, cells: Integers) -> list[Integers]:
        """Find each cell's position along each factor."""
        return list(np.unravel_index(cells, (1, *self.shape))[1:])

    def cells(self, places: Sequence[Integers], count: int) -> Integers:
        """Undo `places`, for that many cells."""
        return np.ravel_multi_index([np.zeros(count, np.int64), *places], (1, *self.shape))

    def contrasts(self, minus: Mapping[str, Any]) -> list[Integers]:
        """List the cells that have no reference label, and their counterparts that have some.

        Each key doubles the list: its second half has that key's reference label.
        """
        names = [factor.name for factor in self.factors]
        sides: list[Integers] = [np.arange(self.size)]
        for name, label in minus.items():
            checks.one_of(name, [name for name in names if name is not None], "A key of minus")
            axis = names.index(name)
            place = checks.position(label, self.factors[axis].labels, f"minus[{name!r}]")
            steps = (place - self.places(sides[0])[axis]) * math.prod(self.shape[axis + 1 :])
            if not steps.any():
                raise ValueError(f"minus: {name!r} has no other label to compare.")
            sides = [side[steps != 0] for side in [*sides, *(side + steps for side in sides)]]
        return sides


@dataclass(frozen=True)
class Totals:
    """The totals of each person's ``values`` in some cells, or without values, counts of people."""

    grid: Grid
    values: Floats | None
    cells: Integers

    @classmethod
    def of(cls, grid: Grid, values: Floats | None = None) -> "Totals":
        return cls(grid, values, np.arange(grid.size))

    @cached_property
    def members(self) -> Sparse:
        everything = np.array_equal(self.cells, np.arange(self.grid.size))
        return self.grid.members if everything else self.grid.members[:, self.cells]

    @cached_property
    def matrix(self) -> Sparse:
        """What each person adds to each cell, before weighting."""
        if self.values is None:
            return self.members
        matrix = scale_rows(self.members, self.values).copy()
        matrix.eliminate_zeros()
        return matrix

    @property
    def amounts(self) -> Floats:
        return np.ones(self.grid.rows) if self.values is None else self.values

    @property
    def cases(self) -> Integers:
        """How many people add something to each cell."""
        return np.diff(self.matrix.indptr).astype(np.int64)

    def part(self, kept: list[bool], values: Floats | None) -> tuple["Totals", Integers]:
        """Keep the conditions of some factors, and lift the others: women in Vermont become women.

        Many cells become the same one, so return the distinct ones and the place of each cell.
        """
        if all(kept):
            whole = self if values is self.values else replace(self, values=values)
            return whole, np.arange(len(self.cells))
        grid = Grid(list(compress(self.grid.factors, kept)), self.grid.rows)
        cells = grid.cells(list(compress(self.grid.places(self.cells), kept)), len(self.cells))
        distinct, places = np.unique(cells, return_inverse=True)
        return Totals(grid, values, distinct), places

    def enclosing(self, groups: Integers) -> tuple["Totals", Integers]:
        """Give, as `part` does, everyone in the groups whose people can enter each cell."""
        return self.part([factor.merges(groups) for factor in self.grid.factors], None)

    def made_of(self, groups: Integers, values: Floats | None, weights: Floats) -> Booleans:
        """Mark the cells that add up the totals of these ``values`` in whole groups of people.

        Each label must hold whole groups across the sample. So "women in Vermont" is not made of
        states, even if everyone sampled there is a woman.
        """
        same = self.values is values or np.array_equal(self.values, values)  # type: ignore[arg-type]
        made = np.full(len(self.cells), same) & (self.cases > 0)
        for factor, places in zip(self.grid.factors, self.grid.places(self.cells), strict=True):
            if made.any():
                made &= factor.holds_whole(groups, weights != 0)[places]
        return made


def filters(where: Where, columns: Columns, factor_of: Callable[[str], Factor]) -> list[Factor]:
    """Turn ``where`` into filters. ``factor_of`` sorts people by a named column."""
    frame = columns.frame
    if where is None:
        return []
    if isinstance(where, str):
        conditions = Expression.read(where, frame, "where").conditions()
        return [_filter(condition, columns, factor_of) for condition in conditions]
    if not isinstance(where, Mapping):
        condition = work_out(where, columns, "where") if callable(where) else where
        return [Factor.keeping(rows_where(frame, condition))]
    picks = []
    for name in checks.columns(frame, list(where), "where"):
        factor = factor_of(name)
        labels = [None] if where[name] is None else checks.as_list(where[name])
        picks.append(
            factor.only(checks.position(x, factor.levels, f"where[{name!r}]") for x in labels)
        )
    return picks


def _filter(condition: Expression, columns: Columns, factor_of: Callable[[str], Factor]) -> Factor:
    """Pick labels as a mapping does, if possible, since that reaches labels with no sample."""
    names = set(condition.columns.values())
    if choice := condition.choice:
        name = checks.column(columns.frame, choice.column, condition.role)
        picked = choice.codes(columns.labels(name).categories.tolist(), condition.role)
        return factor_of(name).only(picked, negated=choice.negated)
    if len(names) == 1 and (name := names.pop()) in columns.given:
        labels = columns.labels(name)
        levels = pd.DataFrame({name: pd.Categorical(labels.categories, dtype=labels.dtype)})
        picked = np.flatnonzero(rows_where(levels, condition.evaluate(levels))).tolist()
        return factor_of(name).only(picked)
    return Factor.keeping(rows_where(columns.frame, condition.evaluate(columns)))
