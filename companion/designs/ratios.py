"""Totals and their ratios, which include means and proportions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats, Integers, is_binary
from companion._core.columns import Columns
from companion.designs.cells import FEW_AMOUNTS, Cells, caution
from companion.designs.estimator import Estimator, Linearised, Measured
from companion.designs.grids import Factor, Grid, Totals
from companion.designs.variance import Sparse, scale_rows


@dataclass(frozen=True)
class Ratio:
    """The total of ``y`` in each cell, ``divided`` or not by that of ``x``. None counts people.

    With ``answers``, it is asked once for each of their levels. ``people`` holds those who gave
    both values, and ``blanks`` counts the others in each of its cells.
    """

    people: Grid
    blanks: Floats
    answered: Booleans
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
        return cls(*answering(grid, blank, estimator), ~blank, y, x, divided)

    @classmethod
    def shares(cls, name: str, columns: Columns, grid: Grid, estimator: Estimator) -> "Ratio":
        checks.column(columns.frame, name, "y")
        checks.columns(columns.frame, [*(x.name for x in grid.factors if x.name), name], "by")
        blank = not_all_blank(columns.labels(name).codes < 0, name)
        answers = estimator.factor(columns, name, blanks=False)
        return cls(*answering(grid, blank, estimator), ~blank, None, None, True, answers)

    @cached_property
    def grid(self) -> Grid:
        return self.people.adding(self.answers) if self.answers else self.people

    @property
    def rows_per_cell(self) -> int:
        return self.grid.size // self.people.size

    @property
    def outcomes(self) -> list[Floats]:
        first = self._y if self.answers is None else self.answers.codes.astype(float)
        return [first, self._x] if self.divided else [first]

    def members(self, cells: Integers) -> Sparse:
        return _counted(self._denominator(cells))

    def measure(self, estimator: Estimator, cells: Integers, level: float) -> Measured:
        top, base = Totals(self.grid, self.y, cells), self._base(estimator, cells)
        found = estimator.total(top)
        if base.total is not None:
            found = found / base.total
        if self.y is not None and np.ptp(self.y) == 0:
            # That everyone sampled has the same value does not show that everyone else has.
            found = replace(found, exact=np.zeros_like(found.exact))

        y, x = self._y, self._x
        size: Floats = np.ones(len(cells))
        skew = size
        if is_binary(y) and is_binary(x) and (y <= x).all():
            kind, most = ("share", size) if self.divided else ("count", base.population)
        else:
            kind, most = "other" if self.divided else "amount", np.full(len(cells), np.inf)
            size, skew = self._typical_values(abs(estimator.weights), base)
        described = Cells.of(
            kind,
            found.estimate,
            n=np.diff(base.members.indptr).astype(np.int64),
            cases=top.cases,
            blank=self.blanks[cells // self.rows_per_cell],
            df=base.df,
            inflation=base.inflation,
            unit=base.unit * size,
            least=0.0 if min(y.min(), x.min()) >= 0 else -np.inf,
            most=most,
            skew=skew,
        )
        return Measured(found, described, base.members)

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
        if (key := (estimator, cells.tobytes())) not in kept:
            kept.clear()
            kept[key] = _Base.of(estimator, self._denominator(cells), self.divided)
        return kept[key]

    def _typical_values(self, weights: Floats, base: "_Base") -> tuple[Floats, Floats]:
        """Say what one more person would add to the numerator, and how far its terms are positive.

        That person comes from the strata that can enter the cell or, if those show nothing, from
        the whole sample. They add a value to a total, and a residual to a ratio.
        """
        y, weights = self._y, weights * self.answered
        residuals = y - self._x * (weights @ y) / (weights @ self._x or 1)
        terms = [np.ones_like(y), y, abs(y), y**2, residuals, residuals**2]
        eligible, places = base.eligible
        by_cell = scale_rows(eligible.members, weights).T
        own = np.array([by_cell @ term for term in terms])[:, places]
        own = np.where(own[2] > 0, own, [[weights @ term] for term in terms])
        people, total, size, square, residual, residual_square = own
        with np.errstate(divide="ignore", invalid="ignore"):
            value = np.where(size > 0, square / size, 1)
            spread = np.sqrt(residual_square / people - (residual / people) ** 2)
            skew = np.where(size > 0, total / size, 1).clip(0)
        return np.where(self.divided & (spread**2 > ROUNDING * value**2), spread, value), skew


class _Base(NamedTuple):
    """What cells have in common whatever their outcome, as `Cells` describes it.

    They rest on their ``members``, and may be divided by a ``total``. The people in the strata that
    can enter them are ``eligible``, and they hold at most a known ``population``.
    """

    members: Sparse
    total: Linearised | None
    eligible: tuple[Totals, Integers]
    unit: Floats
    df: Floats
    inflation: Floats
    population: Floats

    @classmethod
    def of(cls, estimator: Estimator, base: Totals, divided: bool) -> "_Base":
        members, population = _counted(base), np.full(len(base.cells), np.inf)
        eligible, unit = base.enclosing(estimator.plan.strata), added_weight(estimator, base)
        if divided:
            total = estimator.total(base)
            unit = unit / np.where(total.estimate == 0, np.nan, abs(total.estimate))
            return cls(members, total, eligible, unit, *estimator.df_of_means(members), population)
        df, inflation = estimator.df_of_totals(members)
        for groups, sizes in estimator.counted:
            # Within groups of known size, a total is that size times a mean of their people.
            whole, places = base.enclosing(groups)
            own = estimator.degrees_of_freedom(scale_rows(whole.members, estimator.weights))[0]
            df, known = np.minimum(df, own[places]), (sizes @ whole.members)[places]
            population = np.minimum(population, np.where(known > 0, known, np.inf))
        return cls(members, None, eligible, unit, df, inflation, population)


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


def added_weight(estimator: Estimator, base: Totals) -> Floats:
    """Find the weight that one more person in each cell would typically bring.

    A large cell shows that for itself. A small one may be joined by anyone in the strata that can
    enter it. Their mean weight is adjusted for the cell's lightest and heaviest labels.
    """
    weights, plan, members = abs(estimator.weights), estimator.plan, _counted(base)
    # Where everyone was taken, there is nobody more to find.
    terms = np.array([weights, weights**2 * plan.unsampled[plan.strata], weights**2])
    people, added, _ = terms @ members
    own = added / np.where(people > 0, people, 1)
    if not (doubt := caution(np.diff(members.indptr), FEW_AMOUNTS)).any():
        return own

    def sums(kept: Booleans) -> Floats:
        part, places = base.part(kept.tolist(), None)
        return (terms @ part.members)[:, places]

    geographic = np.array([factor.merges(plan.strata) for factor in base.grid.factors], bool)
    eligible = sums(geographic)
    people, added, squares = np.where(eligible[0] > 0, eligible, terms.sum(axis=1)[:, None])
    typical, one_more = added / people, squares / people
    by_label = [typical]
    for k in np.flatnonzero(~geographic):
        people, added, _ = sums(geographic | (np.arange(len(geographic)) == k))
        by_label.append((added + one_more * typical) / (people + one_more))
    guess = np.min(by_label, axis=0) * np.max(by_label, axis=0) / np.where(typical, typical, 1)
    return own + doubt * (guess - own).clip(0)
