"""Read what a user asks of a sample, and answer it a block of cells at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.columns import Columns
from companion._core.conditions import Expression, Recipe, rows_where, work_out
from companion.designs.cells import Cells, Estimated, combine
from companion.designs.estimator import Asked, Estimator
from companion.designs.grids import Factor, Grid
from companion.designs.linearised import Linearised
from companion.designs.variance import Sparse, squares

Where: TypeAlias = "Recipe | Mapping[str, Any] | pd.Series | np.ndarray | None"

# Cells are worked in blocks, so that no array holds many more numbers than this.
NUMBERS_AT_ONCE = 2_000_000
_MOST_WORK = 1_000_000_000


class Statistic(Protocol):
    """Something to estimate in each cell.

    Its ``grid`` holds the people who answered, and may add a last factor, such as the answers,
    which gives each cell several rows. ``outcomes`` holds the variables that it totals.
    """

    @property
    def grid(self) -> Grid: ...
    @property
    def kind(self) -> str: ...
    @property
    def outcomes(self) -> Floats | None: ...
    @property
    def rows_per_cell(self) -> int: ...

    def members(self, cells: Integers) -> Sparse:
        """Mark the people that each of some cells rests on."""

    def estimate(self, estimator: Estimator, cells: Integers, level: float) -> Estimated: ...


class Request(Protocol):
    """Something that a design can answer with labelled cells."""

    @property
    def where(self) -> Where: ...
    @property
    def level(self) -> float: ...

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]: ...

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Floats:
        """Count the people among some rows that each cell rests on."""


@dataclass(frozen=True)
class Table:
    """A ``statistic``, as a function that reads it from the data, and the cells to find it in."""

    statistic: Callable[[Columns, Grid, Estimator], Statistic]
    by: checks.Names = None
    where: Where = None
    margins: bool = False
    minus: Mapping[str, Any] | None = None
    level: float = 0.95
    interval: str = "residual"

    def __post_init__(self) -> None:
        checks.level(self.level)
        checks.switches(margins=self.margins)
        checks.one_of(self.interval, ["residual", "cbi", "phie"], "interval")
        if self.minus is not None and not (isinstance(self.minus, Mapping) and self.minus):
            raise ValueError("minus must map a variable to a label, as {'sex': 'Female'} does.")

    def grid(self, estimator: Estimator, columns: Columns) -> Grid:
        """Sort the people whom ``where`` includes into cells."""
        names = checks.columns(columns.frame, self.by, "by")
        factors = [factor_of(name, estimator, columns) for name in names]
        factors = [factor.with_margin() if self.margins else factor for factor in factors]
        grid = Grid([*factors, *filters(self.where, estimator, columns)], len(columns.frame))
        return columns.once(id(estimator), [*columns.as_labels, *columns.as_numbers], lambda: grid)

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        statistic = self.statistic(columns, self.grid(estimator, columns), estimator)
        grid, sides = statistic.grid, self._sides(statistic.grid)
        replicates = len(estimator.replicates.scales) if estimator.replicates else 0
        people = grid.rows * 2 ** sum(factor.margin for factor in grid.factors)
        work = people * statistic.rows_per_cell + len(sides[0]) * (
            estimator.constraints + replicates
        )
        remedy = "Ask for fewer cells, or group the values of a variable into bands."
        checks.within_limit(work, _MOST_WORK, "pairs of a cell and a person or constraint", remedy)
        blocks = min(work // NUMBERS_AT_ONCE + 1, len(sides[0]))
        parts = [
            self._cells(estimator, statistic, [side[block] for side in sides])
            for block in np.array_split(np.arange(len(sides[0])), blocks)
        ]
        return grid.index[sides[0]], combine(parts, lambda x: np.concatenate(x, axis=-1))

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Floats:
        statistic = self.statistic(columns, self.grid(estimator, columns), estimator)
        sides = self._sides(statistic.grid)
        return np.min([(rows @ statistic.members(x)).astype(int) for x in sides], axis=0)

    def _sides(self, grid: Grid) -> list[Integers]:
        """List the table's cells and, for differences, their counterparts."""
        sides, allowed = grid.contrasts(self.minus or {}), grid.allowed()
        kept = np.all([allowed[side] for side in sides], axis=0)
        if not kept.any():
            raise ValueError("where rules out every cell, or what minus compares it with.")
        return [side[kept] for side in sides]

    def _cells(self, estimator: Estimator, statistic: Statistic, sides: list[Integers]) -> Cells:
        each = [statistic.estimate(estimator, side, self.level) for side in sides]
        found = _difference(each, estimator)
        kind = statistic.kind
        if self.minus:
            kind = "share difference" if kind == "share" else "difference"
        return cells_of(estimator, found, statistic.outcomes, kind, self.interval, self.level)


def cells_of(
    estimator: Estimator,
    found: Estimated,
    outcomes: Floats | None,
    kind: str,
    interval: str,
    level: float,
) -> Cells:
    """Give estimates their errors."""
    cells, support = found.cells, found.support
    errors = estimator.errors(cells, Asked(kind, outcomes, support.n, interval, level))
    if found.limits is not None:
        errors = replace(errors, limits=found.limits)
    # A total with no case of its own is synthetic, and no surer than a count of that size would be.
    synthetic = (support.cases == 0) & ~errors.exact & (kind in ("count", "amount"))
    added = support.unit * np.where(synthetic, abs(cells.estimate), 0)
    errors = replace(errors, variance=errors.variance + added)
    support = replace(
        support,
        df=np.where(errors.exact & (errors.variance > 0), np.inf, support.df),
        unit=np.where(errors.exact, 0, support.unit),
    )
    size = _effective_size(cells, errors.variance, found.members, estimator.weights)
    return Cells(kind, cells.estimate, errors, support, size, {})


def factor_of(name: str, estimator: Estimator, columns: Columns) -> Factor:
    return estimator.placed(
        Factor.from_labels(name, columns.labels(name), columns.has_blanks(name))
    )


def filters(where: Where, estimator: Estimator, columns: Columns) -> list[Factor]:
    frame = columns.frame
    if where is None:
        return []
    if isinstance(where, str):
        conditions = Expression.read(where, frame, "where").conditions()
        return [_filter(condition, estimator, columns) for condition in conditions]
    if not isinstance(where, Mapping):
        condition = work_out(where, columns, "where") if callable(where) else where
        return [Factor.keeping(rows_where(frame, condition))]
    picks = []
    for name in checks.columns(frame, list(where), "where"):
        factor = factor_of(name, estimator, columns)
        labels = [None] if where[name] is None else checks.as_list(where[name])
        picks.append(
            factor.only(checks.position(x, factor.levels, f"where[{name!r}]") for x in labels)
        )
    return picks


def _filter(condition: Expression, estimator: Estimator, columns: Columns) -> Factor:
    """Pick labels as a mapping does, if possible, since that reaches domains with no sample."""
    names = set(condition.columns.values())
    if choice := condition.choice:
        name = checks.column(columns.frame, choice.column, condition.role)
        picked = choice.codes(columns.labels(name).categories.tolist(), condition.role)
        return factor_of(name, estimator, columns).only(picked, negated=choice.negated)
    if len(names) == 1 and (name := names.pop()) in estimator.labels:
        labels = columns.labels(name)
        levels = pd.DataFrame({name: pd.Categorical(labels.categories, dtype=labels.dtype)})
        picked = np.flatnonzero(rows_where(levels, condition.evaluate(levels))).tolist()
        return factor_of(name, estimator, columns).only(picked)
    return Factor.keeping(rows_where(columns.frame, condition.evaluate(columns)))


def _difference(sides: Sequence[Estimated], estimator: Estimator) -> Estimated:
    """Take the second half from the first. Four sides give a difference of differences."""
    if len(sides) == 1:
        return sides[0]
    half = len(sides) // 2
    first, second = _difference(sides[:half], estimator), _difference(sides[half:], estimator)
    gap, limits = first.cells - second.cells, None
    if first.limits is not None and second.limits is not None:
        # Lopsided limits, as a heaped median has, add up side by side (the MOVER method).
        reach = np.hypot(
            first.limits - first.cells.estimate, second.cells.estimate - second.limits[::-1]
        )
        apart = estimator.variance(first.cells) + estimator.variance(second.cells)
        overlap = np.divide(
            estimator.variance(gap), apart, out=np.ones_like(apart), where=apart > 0
        )
        limits = gap.estimate + [[-1], [1]] * reach * np.sqrt(overlap)
    members = first.members.maximum(second.members)
    return Estimated(gap, first.support.weaker(second.support), members, limits)


def _effective_size(cells: Linearised, variance: Floats, people: Sparse, weights: Floats) -> Floats:
    """Compare with simple random sampling. A cell without variance gets Kish's size."""
    population, sizes = weights @ people, abs(weights)
    spread = squares(cells.influence, sizes) - (sizes @ cells.influence) ** 2 / sizes.sum()
    kish = np.zeros(len(spread)) + population**2 / np.where(population > 0, weights**2 @ people, 1)
    return np.divide(population * spread, variance, out=kish, where=(variance > 0) & (spread > 0))
