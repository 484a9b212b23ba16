"""The tables that every design offers, and how each is answered, a block of cells at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Integers, Seed
from companion._core.columns import Columns
from companion.designs.cells import Cells, combine
from companion.designs.custom import Custom, Function, rewinding
from companion.designs.estimator import Estimator, Measured, Question
from companion.designs.grids import MARGIN, Factor, Grid, Where, filters
from companion.designs.quantiles import Quantile
from companion.designs.ratios import Ratio
from companion.designs.regression import Regression

# Cells are worked in blocks, so that no array holds many more numbers than this.
NUMBERS_AT_ONCE = 2_000_000


Statistic = Ratio | Quantile
"""Something to ``measure`` in each cell, which rests on its ``members``.

Its ``grid`` holds the people who answered, and may add a last factor, such as the answers, which
gives each cell several rows. ``outcomes`` holds the variables that it totals.
"""


@dataclass(frozen=True)
class Table:
    """A ``statistic``, as a function that reads it from the data, and the cells to find it in."""

    statistic: Callable[[Columns, Grid, Estimator], Statistic]
    by: checks.Names = None
    where: Where = None
    margins: bool = False
    minus: Mapping[str, Any] | None = None
    level: float = 0.95
    interval: str = "fab"

    def __post_init__(self) -> None:
        checks.level(self.level)
        checks.switches(margins=self.margins)
        checks.one_of(self.interval, ["fab", "residual", "cbi", "phie"], "interval")
        if self.minus is not None and not (isinstance(self.minus, Mapping) and self.minus):
            raise ValueError("minus must map a variable to a label, as {'sex': 'Female'} does.")

    def grid(self, estimator: Estimator, columns: Columns) -> Grid:
        """Sort the people whom ``where`` includes into cells."""
        factor_of = partial(estimator.factor, columns)
        factors = map(factor_of, checks.columns(columns.frame, self.by, "by"))
        factors = map(Factor.with_margin, factors) if self.margins else factors
        grid = Grid([*factors, *filters(self.where, columns, factor_of)], len(columns.frame))
        return columns.once("grid", [*columns.as_labels, *columns.as_numbers], lambda: grid)

    def answer(self, estimator: Estimator, columns: Columns) -> tuple[pd.Index, Cells]:
        statistic = self.statistic(columns, self.grid(estimator, columns), estimator)
        grid, sides = statistic.grid, self._sides(statistic.grid)
        people = grid.rows * 2 ** sum(factor.margin for factor in grid.factors)
        work = people * statistic.rows_per_cell + len(sides[0]) * estimator.width
        remedy = "Ask for fewer cells, or group the values of a variable into bands."
        checks.within_limit(work, 10**9, "pairs of a cell and a person or constraint", remedy)
        blocks, parts = min(work // NUMBERS_AT_ONCE + 1, len(sides[0])), []
        for block in np.array_split(sides, blocks, axis=1):
            measure = partial(_measure, statistic, block, self.level)
            question = Question(measure, statistic.outcomes, self.interval, self.level)
            parts.append(estimator.answer(question))
        return grid.index[sides[0]], combine(parts, partial(np.concatenate, axis=-1))

    def people(self, estimator: Estimator, columns: Columns, rows: Booleans) -> Integers:
        """Count the people among some rows that each cell rests on."""
        statistic = self.statistic(columns, self.grid(estimator, columns), estimator)
        sides = self._sides(statistic.grid)
        return np.min([(rows @ statistic.members(x)).astype(int) for x in sides], axis=0)

    def _sides(self, grid: Grid) -> Integers:
        """Give a row of the table's cells and, for differences, rows of their counterparts."""
        sides = np.array(grid.contrasts(self.minus or {}))
        if not (kept := grid.allowed()[sides].all(axis=0)).any():
            raise ValueError("where rules out every cell, or what minus compares it with.")
        return sides[:, kept]


Request = Table | Regression | Custom


def _measure(statistic: Statistic, sides: Integers, level: float, estimator: Estimator) -> Measured:
    """Take the second half of the sides from the first. Four give a difference of differences."""
    if len(sides) == 1:
        return statistic.measure(estimator, sides[0], level)
    first, second = (_measure(statistic, half, level, estimator) for half in np.split(sides, 2))
    gap, a, b = first.linearised - second.linearised, first.cells, second.cells
    low = high = np.nan
    if isinstance(statistic, Quantile):
        # Lopsided limits, as a heaped median has, add up side by side (the MOVER method).
        apart = estimator.variance(first.linearised) + estimator.variance(second.linearised)
        overlap = np.divide(estimator.variance(gap), apart, np.ones_like(apart), where=apart > 0)
        low = gap.estimate - np.hypot(a.estimate - a.low, b.high - b.estimate) * np.sqrt(overlap)
        high = gap.estimate + np.hypot(a.high - a.estimate, b.estimate - b.low) * np.sqrt(overlap)
    # A difference is as weak as the weaker of its two sides.
    cells = Cells.of(
        "share difference" if "share" in a.kind else "difference",
        gap.estimate,
        **{x: np.minimum(getattr(a, x), getattr(b, x)) for x in ("n", "cases", "df")},
        **{x: np.maximum(getattr(a, x), getattr(b, x)) for x in ("blank", "unit", "inflation")},
        least=a.least - b.most,
        most=a.most - b.least,
        low=low,
        high=high,
    )
    return Measured(gap, cells, first.members.maximum(second.members))


class Tables:
    """Totals, means, ratios, proportions, quantiles and regressions."""

    data: pd.DataFrame
    estimator: Estimator

    def total(
        self,
        y: str | None = None,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        minus: Mapping[str, Any] | None = None,
        crossed: bool = True,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate the population total of a column in each cell, or the number of people.

        Parameters
        ----------
        y
            A numeric or boolean column. Leave it out to count people.
        by
            Columns whose labels make the cells, up to a million of them. Every combination gets a
            row, and people with a blank label get the row ``"(blank)"``.
        where
            Who is included: labels by column, as in ``{"sex": "Female"}``; a condition, as in
            ``"age >= 65"``, written as for `assign`; a function of the frame; or a boolean Series.
            People for whom the answer depends on a blank are not included, and labels that it rules
            out get no row. Errors still come from the whole design.
        margins
            Add the label ``"All"`` to each ``by`` variable.
        minus
            Report differences: ``{"sex": "Female"}`` gives each other cell minus its counterpart
            among women, with their covariance taken into account. Two keys give a difference of
            differences: ``{"vote": "B", "poll": 1}`` is the change in the lead over B since poll 1.
        crossed
            False gives a banner table: each ``by`` variable alone, under the index levels
            ``breakdown`` and ``group``.
        level
            The probability that an interval is to hold.
        interval
            With modelled totals, ``"fab"`` covers whatever the model, and ``"residual"``, ``"cbi"``
            and ``"phie"`` are the model's own. See `calibrate`.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``standard_error``, ``low``, ``high``, ``cv``
                Counts have gamma limits and shares have Korn and Graubard's, so that small and
                empty cells are covered. Totals of amounts pass from gamma limits at 100 cases to
                Student's at 200. The rest have Student's limits. No limit passes what the cell can
                be: zero, if no value is negative; a share of 1; or a population that is fixed.
            ``n``, ``cases``, ``blank``
                The people that the estimate rests on, those of them whose value is not zero, and
                the people left out because their answer is missing. A ratio rests on those in its
                denominator, and a difference on its smaller side.
            ``effective_n``
                How many people the cell would hold in a simple random sample of equal precision.
            ``df``, ``inflation``
                The limits allow for a variance that is ``inflation`` times the square of the
                standard error, with ``df`` degrees of freedom. By Bell and McCaffrey's rule, these
                follow the clusters that carry the estimate's weight, and what means, coefficients
                and known totals have used up. Under two degrees of freedom, the limits are no
                narrower than a simple random sample's. With replicates, a large cell's ``df`` is
                estimated from some of its people, and so can change a little with the rows' order.
            ``status``
                ``"ok"``, or the first that applies of: ``"fixed"`` by the design or a known total;
                ``"out of range"``, where a model gives an impossible value (see `calibrate`);
                ``"model only"``, with no case in the sample; ``"empty"``; ``"no variation"``, as
                at 0% or 100%; ``"small"``, with under 30 cases, or 100 for a total of amounts,
                or under two degrees of freedom; and ``"blanks left out"``.
            ``kind``, ``unit``
                Which limits apply, and what one more sampled person would add to the estimate.

        See Also
        --------
        publish

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> design.total(by="food_assistance", where="age >= 65")["estimate"].tolist()
        [36192.0, 11092.0]
        """
        statistic = partial(Ratio.read, [] if y is None else [y], False)
        return self._table(Table(statistic, by, where, margins, minus, level, interval), crossed)

    def mean(
        self,
        y: str,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        minus: Mapping[str, Any] | None = None,
        crossed: bool = True,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate the mean of a column in each cell.

        Parameters
        ----------
        y
            A numeric or boolean column.
        by, where, margins, minus, crossed, level, interval
            As in `total`.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, with the columns of `total`.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> design.mean("age")["estimate"].round(1).item()
        45.2
        """
        statistic = partial(Ratio.read, [y], True)
        return self._table(Table(statistic, by, where, margins, minus, level, interval), crossed)

    def ratio(
        self,
        y: str,
        x: str,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        minus: Mapping[str, Any] | None = None,
        crossed: bool = True,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate the total of ``y`` over the total of ``x``, among people who have both.

        Parameters
        ----------
        y, x
            The columns of the numerator and the denominator.
        by, where, margins, minus, crossed, level, interval
            As in `total`.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, with the columns of `total`.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> design.assign(earner="wages > 0").ratio("wages", "earner")["estimate"].round(-2).item()
        58500.0
        """
        statistic = partial(Ratio.read, [y, x], True)
        return self._table(Table(statistic, by, where, margins, minus, level, interval), crossed)

    def proportion(
        self,
        y: str,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        minus: Mapping[str, Any] | None = None,
        crossed: bool = True,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate the share of each cell that gives each answer to ``y``.

        Parameters
        ----------
        y
            A column of labels.
        by, where, margins, minus, crossed, level, interval
            As in `total`.

        Returns
        -------
        pandas.DataFrame
            The columns of `total`. The answers are the last level of the index, so
            ``minus={y: answer}`` gives the lead over that answer.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> design.proportion("food_assistance")["estimate"].round(2).tolist()
        [0.82, 0.18]
        """
        statistic = partial(Ratio.shares, y)
        return self._table(Table(statistic, by, where, margins, minus, level, interval), crossed)

    def quantile(
        self,
        y: str,
        q: float | list[float] = 0.5,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        minus: Mapping[str, Any] | None = None,
        crossed: bool = True,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate a median, or another quantile, in each cell.

        The quantile is the least value at or below which the share ``q`` of the weight lies.
        Woodruff's interval puts limits on that share, and reads them off the distribution function.
        The standard error is the width of such an interval, with clusters minus strata as its
        degrees of freedom, over twice Student's multiplier. This is the
        default of R's ``svyquantile``, but for values tied at the quantile: R then centres the
        limits on the top of the heap, and so misses the values just below it. The limits of a
        difference combine those of its two sides, which may be lopsided.

        Parameters
        ----------
        y
            A numeric column.
        q
            A share between 0 and 1. A list adds the index level ``quantile``.
        by, where, margins, minus, crossed, level
            As in `total`.
        interval
            With modelled totals, ``"fab"`` or ``"residual"``. See `calibrate`.

        Returns
        -------
        pandas.DataFrame
            The columns of `total`. A limit is blank if the cell is too small to set it, and then
            so is the standard error. A quantile inside a large heap has an interval of no width.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> design.quantile("age", [0.25, 0.5, 0.75])["estimate"].tolist()
        [30.0, 44.0, 58.0]
        """
        checks.one_of(interval, ["fab", "residual"], "interval")
        statistic = partial(Quantile.read, y, q)
        return self._table(Table(statistic, by, where, margins, minus, level, interval), crossed)

    def regress(
        self,
        formula: str,
        *,
        family: str = "gaussian",
        where: Where = None,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Fit a weighted linear, logistic or Poisson regression, as R's ``svyglm`` does.

        People with a blank in any variable are left out and counted. Collinear terms and separation
        are refused by name. The limit is 250 million for people × levels.

        Parameters
        ----------
        formula
            A formula of the formulaic package, such as ``"voted ~ age + C(region)"``. Labels become
            indicators, with the first level as the reference. Numbers are amounts unless they are
            inside ``C()``. A formula is Python code, so never run one from a stranger.
        family
            ``"gaussian"``, ``"binomial"`` for log odds, or ``"poisson"`` for log rates.
        where, level, interval
            As in `quantile`.

        Returns
        -------
        pandas.DataFrame
            A row for each coefficient, with the columns of `total`. An indicator's ``n`` is the
            smaller of its level and the reference level. ``p_value`` tests that a coefficient is
            zero. ``joint_p_value`` tests that all the coefficients of its term are, by Korn and
            Graubard's adjusted Wald F or, with imputations, by Li, Raghunathan and Rubin's D1.
            Limits and tests are more cautious than R's where a coefficient rests on few clusters,
            or where a rare level of a long-tailed outcome shows less spread than the whole sample.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> fit = design.regress("food_assistance ~ children", family="binomial")
        >>> fit["estimate"].round(2).to_dict()
        {'Intercept': -1.57, 'children': 0.07}
        """
        return self._table(Regression(formula, family, where, level, interval))

    def estimate(
        self,
        statistic: Function,
        *,
        by: checks.Names = None,
        where: Where = None,
        margins: bool = False,
        replicates: int = 200,
        rng: Seed = None,
        level: float = 0.95,
        interval: str = "fab",
    ) -> pd.DataFrame:
        """Estimate any function of the data and the weights, with its variance by replication.

        The function is called with the design's weights, and again with each set of replicate
        weights. Those are the file's own if it has them, which gives the standard errors of R's
        ``withReplicates`` with ``mse=TRUE``. Otherwise, and always with modelled totals, they are
        drawn one at a time as `Design.release_weights` draws them, with the same refusals. An
        `ImputedDesign` does this in every completed data set, and pools the results.

        A replicate weight may be zero and, after calibration, negative. A delete-one jackknife does
        not suit a statistic that rests on a quantile, whose intervals then cover far too seldom.
        A statistic that follows a long tail, as a Gini coefficient of incomes does, is covered a
        few points less often than its level says.

        Parameters
        ----------
        statistic
            ``statistic(frame, weights)`` gets a cell's rows, blanks included, and a NumPy array of
            their weights. It returns a number, or a Series or dict of labelled numbers. It sees
            nobody outside the cell, so to compare states with a national median, leave out ``by``
            and return a Series by state.
        by, where, margins, level
            As in `total`.
        replicates
            How many sets of weights to draw. With 200, the simulation error of a standard error is
            about 5%.
        rng
            A seed or a NumPy generator.
        interval
            With modelled totals, ``"fab"`` or ``"residual"``, which calls the function half as
            often. See `calibrate`.

        Returns
        -------
        pandas.DataFrame
            The columns of `total`, with Student's limits, and a row for each cell and label. A
            result is blank, with the status ``"undefined"``, if under some weights it is not a
            finite number or its cell has no weight. One on which all the replicates agree, as they
            do within a single cluster, has no limits.

        Examples
        --------
        The Gini coefficient of wages, among the units that have any:

        >>> def gini(frame, weights):
        ...     order = np.argsort(frame["wages"].to_numpy())
        ...     wages, w = frame["wages"].to_numpy()[order], weights[order]
        ...     rank = (w.cumsum() - w / 2) / w.sum()
        ...     return np.sum(w * wages * (2 * rank - 1)) / np.sum(w * wages)
        >>> design = cp.Design(cp.datasets.tax_units().iloc[::10], strata="state")
        >>> table = design.estimate(gini, where="wages > 0", rng=1)
        >>> table[["estimate", "standard_error"]].round(3)
             estimate  standard_error
        All     0.511           0.003

        A multinomial model, fitted by scikit-learn:

        >>> from sklearn.linear_model import LogisticRegression
        >>> def slopes(frame, weights):
        ...     model = LogisticRegression(C=np.inf, solver="newton-cg")
        ...     model.fit(frame[["age"]] / 10, frame["filing_status"], sample_weight=weights)
        ...     return pd.Series(model.coef_[:, 0], model.classes_)
        >>> design.estimate(slopes, replicates=20, rng=1)["estimate"].idxmax()
        'joint'
        """
        request = Custom(statistic, by, where, margins, replicates, rewinding(rng), level, interval)
        return self._table(request)

    def _answer(self, request: Request) -> tuple[pd.Index, Cells]:
        return request.answer(self.estimator, Columns(self.data, self.estimator.labels))

    def _table(self, request: Request, crossed: bool = True) -> pd.DataFrame:
        checks.switches(crossed=crossed)
        if isinstance(request, Table) and not crossed:
            return self._banner(request)
        index, cells = self._answer(request)
        table = pd.DataFrame(cells.figures(request.level), index)
        table.attrs["level"] = request.level
        return table

    def _banner(self, request: Table) -> pd.DataFrame:
        names = checks.as_list(request.by)
        checks.whole_number(len(names), "With crossed=False, the number of variables in by")
        tables = {}
        for name in [None] * request.margins + names:
            others = [x for x in names if x != name]
            minus = {k: x for k, x in (request.minus or {}).items() if k not in others} or None
            if request.minus and not minus:
                raise ValueError(
                    f"minus gives {name or MARGIN!r} nothing to compare with. In a banner, name a "
                    "label for each breakdown, or an answer."
                )
            table = self._table(replace(request, by=name, margins=False, minus=minus))
            if name is None and table.index.name is not None:
                table = pd.concat({MARGIN: table})
            if table.index.get_level_values(0).inferred_type == "boolean":
                table = table.rename(str, level=0)  # or True would merge with another group's 1
            tables[MARGIN if name is None else name] = table.rename_axis(
                ["group", *table.index.names[1:]]
            )
        banner = pd.concat(tables, names=["breakdown"])
        banner.attrs["level"] = request.level
        return banner
