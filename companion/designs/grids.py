"""Sort people into the cells of a table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, varying_groups
from companion.designs.variance import Sparse

MARGIN = "All"
BLANK = "(blank)"
NOT_SAMPLED = "(not sampled)"
MOST_CELLS = 1_000_000
_MOST_PLACES = 200_000_000


@dataclass(frozen=True)
class Factor:
    """One way of sorting rows. A row with code -1 is in no level; a margin holds every row.

    A filter is a factor with one level and no name, which the table's index does not show. If it
    picks labels of a column, ``source`` holds that column's factor and the code of each label.
    ``beyond`` places the domains that have no sample, if they can be placed.
    """

    name: str | None
    levels: list[Any]
    codes: Integers
    margin: bool = False
    source: tuple["Factor", Integers] | None = None
    beyond: Integers | None = None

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
        beyond = None if self.beyond is None else chosen[self.beyond]
        return Factor(None, [True], chosen[self.codes], source=(self, chosen), beyond=beyond)

    def holds_whole(self, groups: Integers, rows: Booleans) -> Booleans:
        """Mark the labels that divide none of the groups, among some rows."""
        codes, groups = (x if rows.all() else x[rows] for x in (self.codes, groups))
        divided = np.zeros(groups.max() + 1, bool)
        divided[varying_groups(codes, groups)] = True
        whole = np.ones(len(self.levels) + 1, bool)
        whole[codes.compress(divided.take(groups))] = False  # the code -1 has the last place
        return np.append(whole[:-1], np.ones(int(self.margin), bool))

    def merges(self, groups: Integers) -> bool:
        """Say whether it only puts whole groups together, as regions do states."""
        return not len(varying_groups(self.codes, groups))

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
        checks.within_limit(
            self.rows * math.prod(map(len, choices)),
            _MOST_PLACES,
            "places of people in cells",
            "Ask for the margins as separate tables.",
        )
        for codes in product(*choices):
            cell, inside = np.zeros(self.rows, np.int64), np.ones(self.rows, bool)
            for code, length in zip(codes, self.shape, strict=True):
                cell, inside = cell * length + code, inside & (code >= 0)
            rows.append(np.flatnonzero(inside))
            cells.append(cell[inside])
        places = np.concatenate(rows, dtype=np.int32), np.concatenate(cells, dtype=np.int32)
        return sparse.csc_array((np.ones(len(places[0])), places), (self.rows, self.size))

    @cached_property
    def latest(self) -> dict[bytes, Any]:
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
        allowed = np.ones(self.shape, bool)
        for factor in self.factors:
            if factor.source and (axis := self._axis_filtered_by(factor)) is not None:
                np.moveaxis(allowed, axis, 0)[np.flatnonzero(factor.source[1] < 0)] = False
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

    def part(
        self, kept: Sequence[Factor | None], rows: int, cells: Integers
    ) -> tuple["Grid", Integers]:
        """Make the grid of some of the factors, and find these cells in it."""
        grid = Grid([factor for factor in kept if factor], rows)
        places = [place for place, factor in zip(self.places(cells), kept, strict=True) if factor]
        return grid, grid.cells(places, len(cells))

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

    def typical(self, values: Floats, weights: Floats, strata: Integers) -> Floats:
        """Guess each cell's weighted mean from those of its labels, for cells with few rows."""
        overall = np.average(values, weights=weights)
        effects: list[Floats] = []
        for factor in self.factors:
            # A label that cuts across strata may have people in any of them, so add a typical one.
            extra = 0 if factor.merges(strata) else np.average(weights, weights=weights)
            sums = factor.sums(weights * values) + extra * overall
            expected = overall * (factor.sums(weights) + extra)
            effect = np.divide(sums, expected, out=np.ones_like(sums), where=expected > 0)
            if (axis := self._axis_filtered_by(factor)) is not None:
                # Beside a label of the same column, the filter tells us only about the margin.
                effects[axis][len(self.factors[axis].levels) :] *= effect
                effect = np.ones(1)
            effects.append(effect)
        guess = reduce(np.multiply.outer, effects, np.array(overall))
        return np.minimum(guess.ravel(), values.max())

    def _axis_filtered_by(self, factor: Factor) -> int | None:
        """Find the factor, if there is one, whose own labels this filter picks from."""
        names, picked = [other.name for other in self.factors], factor.source
        return names.index(picked[0].name) if picked and picked[0].name in names else None
