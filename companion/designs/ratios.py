"""Totals and their ratios, which include means and proportions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, is_binary
from companion._core.columns import Columns
from companion.designs.cell_intervals import FEW_AMOUNTS, Support, caution
from companion.designs.cells import Estimated
from companion.designs.estimator import Estimator
from companion.designs.grids import Factor, Grid
from companion.designs.linearised import Linearised
from companion.designs.totals import Totals
from companion.designs.variance import Sparse


@dataclass(frozen=True)
class Ratio:
    """The total of ``y`` in each cell, ``divided`` or not by that of ``x``. None counts people.

    With ``answers``, it is asked once for each of their levels. ``people`` holds those who gave
    both values, and ``blanks`` counts the others, who are ``blank``, in each of its cells.
    """

    people: Grid
    blanks: Floats
    blank: Booleans
    y: Floats | None
    x: Floats | None
    divided: bool
    answers: Factor | None = None

    @classmethod
    def read(
        cls, names: list[str], divided: bool, columns: Columns, grid: Grid, estimator: Estimator
    ) -> "Ratio":
        roles = zip(names, "yx", strict=False)
        values = [columns.numbers(checks.column(columns.frame, *role)) for role in roles]
        blank = np.zeros(grid.rows, bool)
        for name, column in zip(names, values, strict=True):
            blank |= not_all_blank(np.isnan(column), name)
        y, x = [*(np.where(blank, 0, column) for column in values), None, None][:2]
        return cls(*answering(grid, blank, estimator), blank, y, x, divided)

    @classmethod
    def shares(cls, name: str, columns: Columns, grid: Grid, estimator: Estimator) -> "Ratio":
        checks.column(columns.frame, name, "y")
        checks.columns(columns.frame, [*(x.name for x in grid.factors if x.name), name], "by")
        labels = columns.labels(name)
        answers = Factor(name, labels.categories.tolist(), labels.codes.astype(np.int64))
        blank = not_all_blank(answers.codes < 0, name)
        answers = estimator.placed(answers)
        return cls(*answering(grid, blank, estimator), blank, None, None, True, answers)

    @cached_property
    def grid(self) -> Grid:
        return self.people.adding(self.answers) if self.answers else self.people

    @property
    def rows_per_cell(self) -> int:
        return self.grid.size // self.people.size

    @cached_property
    def outcomes(self) -> Floats:
        first = self._y if self.answers is None else self.answers.codes.astype(float)
        return np.array([first, self._x] if self.divided else [first]).T

    @cached_property
    def kind(self) -> str:
        """Which of the rules in `cell_intervals` suits the answer."""
        y, x = self._y, self._x
        if self.divided:
            return "share" if is_binary(y) and is_binary(x) and (y <= x).all() else "other"
        # Income is an amount although a few people make a loss. Profit is not.
        return "count" if is_binary(y) else "amount" if y.sum() > 0.9 * abs(y).sum() else "other"

    def members(self, cells: Integers) -> Sparse:
        return _counted(self._denominator(cells))

    def estimate(self, estimator: Estimator, cells: Integers, level: float) -> Estimated:
        top, base = Totals(self.grid, self.y, cells), self._base(estimator, cells)
        found, unit = estimator.total(top), base.unit * self._typical_value(abs(estimator.weights))
        if base.total is not None:
            found = found / base.total
        if self.y is not None and np.ptp(self.y) == 0:
            # That everyone sampled has the same value does not show that everyone else has.
            found = replace(found, exact=np.zeros_like(found.exact))
        n, blanks = np.diff(base.members.indptr), self.blanks[cells // self.rows_per_cell]
        support = Support(n.astype(np.int64), top.cases, blanks, base.df, unit)
        return Estimated(found, support, base.members)

    @cached_property
    def _y(self) -> Floats:
        return np.ones(self.people.rows) if self.y is None else self.y

    @cached_property
    def _x(self) -> Floats:
        return np.ones(self.people.rows) if self.x is None else self.x

    def _denominator(self, cells: Integers) -> Totals:
        return Totals(self.people, self.x, cells // self.rows_per_cell)

    def _base(self, estimator: Estimator, cells: Integers) -> "_Base":
        """Completed data sets that share their people share this too, if it only counts them."""
        kept = self.people.latest if self.x is None else {}
        if (key := cells.tobytes()) not in kept:
            kept.clear()
            kept[key] = _Base.of(estimator, self._denominator(cells), self.divided)
        return kept[key]

    def _typical_value(self, weights: Floats) -> float:
        """Say how much one more person would typically add to the numerator."""
        y, x = self._y, self._x
        if self.kind in ("count", "share") or not weights @ abs(y):
            return 1.0
        size = float(weights @ y**2 / (weights @ abs(y)))
        if not self.divided:
            return size
        weights = weights * ~self.blank
        residuals = y - x * (weights @ y) / (weights @ x or 1)
        spread = float(np.sqrt(np.average(residuals**2, weights=weights)))
        return spread if spread > 1e-12 * size else size


class _Base(NamedTuple):
    """The people whom some cells rest on, any ``total`` to divide by, and one more's weight."""

    members: Sparse
    total: Linearised | None
    unit: Floats
    df: Floats

    @classmethod
    def of(cls, estimator: Estimator, base: Totals, divided: bool) -> "_Base":
        members, total = _counted(base), None
        unit = added_weight(estimator, base, members)
        if divided:
            total = estimator.total(base)
            # In a domain with a sample, a synthetic part only corrects a cell's own people.
            nobody = (np.diff(members.indptr) == 0) & (total.unsampled == 0) & ~total.exact
            total = replace(total, estimate=np.where(nobody, 0, total.estimate))
            unit = unit / np.where(total.estimate == 0, np.nan, abs(total.estimate))
        df = estimator.degrees_of_freedom(members, "ratio" if divided else "total")
        return cls(members, total, unit, df)


def _counted(base: Totals) -> Sparse:
    """A ratio rests on the people in its denominator."""
    return base.members if base.values is None else base.matrix.astype(bool).astype(float)


def answering(grid: Grid, blank: Booleans, estimator: Estimator) -> tuple[Grid, Floats]:
    """Keep the people who have an answer and a weight, and count each cell's blanks."""
    blanks = blank @ grid.members if blank.any() else np.zeros(grid.size)
    return grid.among(~blank & (estimator.weights != 0)), blanks.astype(np.int64)


def not_all_blank(blank: Booleans, name: str) -> Booleans:
    if blank.all():
        raise ValueError(f"Column {name!r} is blank in every row.")
    return blank


def added_weight(estimator: Estimator, base: Totals, members: Sparse) -> Floats:
    """Find the weight that one more person in each cell would typically bring."""
    weights, plan = abs(estimator.weights), estimator.plan
    # Where everyone was taken, there is nobody more to find.
    added = weights * plan.unsampled[plan.strata]
    population = weights @ members
    own = (weights * added) @ members / np.where(population > 0, population, 1)
    # A large cell shows for itself what weights it can hold.
    doubt = caution(np.diff(members.indptr), FEW_AMOUNTS)
    if not doubt.any():
        return own
    return own + doubt * (base.grid.typical(added, weights, plan.strata)[base.cells] - own).clip(0)
