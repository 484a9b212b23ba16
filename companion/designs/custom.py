"""A statistic that the user writes, and its variance by replication (chapter 15).

With theta the statistic under the full weights, and theta_r under those of replicate r, the
variance is the sum of c_r (theta_r - theta)^2. A file's replicates come with their scales c_r, and
each of R bootstrap replicates has 1 / R.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats, Integers, Seed
from companion._core.columns import Columns
from companion._core.display import progress_bar
from companion.designs.cells import Cells
from companion.designs.estimator import Estimator
from companion.designs.grids import Factor, Grid, Where, filters
from companion.designs.variance import Sparse

Function: TypeAlias = Callable[[pd.DataFrame, Floats], Any]


def rewinding(rng: Seed) -> Callable[[], np.random.Generator]:
    """Give a way to make the same draws again, so that designs can share bootstrap samples."""
    generator = checks.generator(rng)
    start = generator.bit_generator.state

    def rewound() -> np.random.Generator:
        generator.bit_generator.state = start
        return generator

    return rewound


@dataclass(frozen=True)
class Custom:
    """A request for a ``function`` of each cell's rows and weights."""

    function: Function
    by: checks.Names
    where: Where
    margins: bool
    replicates: int
    rng: Callable[[], np.random.Generator]
    level: float
    interval: str

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError("statistic must be a function of a frame and its weights.")
        checks.whole_number(self.replicates, "replicates", minimum=2)
        checks.switches(margins=self.margins)
        checks.level(self.level)
        checks.one_of(self.interval, ["fab", "residual"], "interval")

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        results = self._results(estimator, columns)
        measure = partial(self._measure, results)
        return results.index, estimator.answer_by_replication(measure, self.level, self.interval)

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Integers:
        """Count the people among some rows that each result rests on."""
        results = self._results(estimator, columns)
        return results.for_each_label(rows @ results.members).astype(int)

    def _results(self, estimator: Estimator, columns: Columns) -> "Results":
        factor_of = partial(estimator.factor, columns)
        factors = map(factor_of, checks.columns(columns.frame, self.by, "by"))
        factors = map(Factor.with_margin, factors) if self.margins else factors
        grid = Grid([*factors, *filters(self.where, columns, factor_of)], len(columns.frame))
        return Results(self.function, columns.frame, grid, estimator.weights)

    def _measure(self, results: "Results", estimator: Estimator) -> Cells:
        estimate, variance = results.under(estimator.weights, "the full weights"), 0.0
        scales, replicates = estimator.replication(self.replicates, self.rng())
        with progress_bar(len(scales), "Replicates") as bar:
            for number, (scale, weights) in enumerate(zip(scales, replicates, strict=True), 1):
                variance += scale * (results.under(weights, f"replicate {number}") - estimate) ** 2
                bar.update()
        error = np.sqrt(np.where(variance <= (10 * ROUNDING * estimate) ** 2, 0, variance))
        df, inflation = map(results.for_each_label, estimator.df_of_means(results.members))
        n = results.for_each_label(np.diff(results.members.indptr))
        return Cells.of(
            "statistic",
            np.where(np.isnan(error), np.nan, estimate),
            variance=error**2,
            n=n,
            df=np.minimum(df, len(scales)),
            inflation=inflation,
            # What one more person might change, which replicates that all agree do not show.
            unit=np.where(error > 0, error / np.sqrt(n.clip(1)), np.nan),
        )


class Results:
    """What a function gives in each cell of a grid: one number, or one for each of its labels."""

    def __init__(
        self, function: Function, frame: pd.DataFrame, grid: Grid, weights: Floats
    ) -> None:
        allowed = np.flatnonzero(grid.allowed())
        self.members: Sparse = grid.members[:, allowed]
        self._function, self._cells = function, grid.index[allowed]
        self._rows = np.split(self.members.indices, self.members.indptr[1:-1])
        self._frames = [frame.take(rows) for rows in self._rows]
        found = [self._call(cell, weights, "the full weights") for cell in range(len(allowed))]
        if all(np.isnan(x).all() for x in found):
            raise ValueError(
                "The statistic gave no number. Check that where= leaves somebody in, and use it to "
                "leave out the rows with blanks, as in where='income.notna()'."
            )
        labelled = [x for x in found if isinstance(x, pd.Series)]
        self._labels = pd.concat(labelled).index.unique() if labelled else None
        self.index = self._cells
        if self._labels is not None:
            each = pd.Series(0, self._labels).rename_axis(
                [x or "statistic" for x in self._labels.names]
            )
            self.index = each.index
            if any(self._cells.names):
                self.index = pd.concat([each] * len(allowed), keys=self._cells).index

    def for_each_label(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(len(self.index) // len(self._cells))

    def under(self, weights: Floats, name: str) -> Floats:
        """Give a row of every result. One that is undefined or infinite is blank."""
        values = np.empty((len(self._cells), len(self.index) // len(self._cells)))
        for cell in range(len(values)):
            found = self._call(cell, weights, name)
            values[cell] = found.reindex(self._labels) if isinstance(found, pd.Series) else found
        return np.where(np.isfinite(values), values, np.nan).ravel()

    def _call(self, cell: int, weights: Floats, name: str) -> float | pd.Series:
        if not (own := weights.take(self._rows[cell])).any():
            return np.nan
        try:
            # It gets a copy, which pandas 3 makes only of what the function changes.
            return _as_numbers(self._function(self._frames[cell].assign(), own))
        except Exception as error:
            raise ValueError(
                f"The statistic failed in the cell {checks.listed(self._cells[[cell]])}, under "
                f"{name}, whose least weight is {own.min():.3g}. {type(error).__name__}: {error}"
            ) from error


def _as_numbers(found: Any) -> float | pd.Series:
    if isinstance(found, Mapping | pd.Series):
        found = pd.Series(found, dtype=float)
        if found.index.is_unique:
            return found
    elif np.ndim(found) == 0:
        return float(found)
    raise TypeError("It must return a number, or a Series or dict with distinct labels.")
