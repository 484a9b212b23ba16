"""The totals of a variable in some cells of a grid, before any weights are chosen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers
from companion.designs.grids import Grid
from companion.designs.variance import Sparse, scale_rows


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
        factors = [x if keep else None for x, keep in zip(self.grid.factors, kept, strict=True)]
        grid, cells = self.grid.part(factors, self.grid.rows, self.cells)
        distinct, places = np.unique(cells, return_inverse=True)
        return Totals(grid, values, distinct), places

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
