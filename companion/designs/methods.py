"""The tables that every design offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from companion._core import checks
from companion.designs.cells import Cells
from companion.designs.grids import MARGIN
from companion.designs.quantiles import Quantile
from companion.designs.ratios import Ratio
from companion.designs.regression import Regression
from companion.designs.request import Request, Table, Where


class Tables(ABC):
    """Totals, means, ratios, proportions, quantiles and regressions."""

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
        interval: str = "residual",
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
            For modelled totals, ``"residual"``, ``"cbi"`` or ``"phie"``. See `calibrate`.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``standard_error``, ``low``, ``high``, ``cv``
                Counts have gamma limits and shares have Korn and Graubard's, so that small and
                empty cells are covered. Totals of amounts pass from gamma limits at 100 cases to
                Student's at 200. The rest have Student's limits.
            ``n``, ``cases``, ``blank``
                The people that the estimate rests on, those of them whose value is not zero, and
                the people left out because their answer is missing. A ratio rests on those in its
                denominator, and a difference on its smaller side.
            ``effective_n``
                How many people the cell would hold in a simple random sample of equal precision.
            ``df``
                Clusters minus strata, in the strata that the cell touches. For a mean, ratio or
                proportion it is also less than the number of clusters in the cell.
            ``status``
                ``"ok"``, or the first that applies of: ``"fixed"`` by the design or a known total;
                ``"model only"``, with no case in the sample; ``"empty"``; ``"no variation"``, as
                at 0% or 100%; ``"small"``, with under 30 cases, or 100 for a total of amounts;
                and ``"blanks left out"``.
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
        interval: str = "residual",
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
        interval: str = "residual",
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
        interval: str = "residual",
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
    ) -> pd.DataFrame:
        """Estimate a median, or another quantile, in each cell.

        The quantile is the least value at or below which the share ``q`` of the weight lies.
        Woodruff's interval puts limits on that share, and reads them off the distribution function.
        The standard error is the interval's width over twice Student's multiplier. This is the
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
        statistic = partial(Quantile.read, y, q)
        return self._table(Table(statistic, by, where, margins, minus, level), crossed)

    def regress(
        self, formula: str, *, family: str = "gaussian", where: Where = None, level: float = 0.95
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
        where, level
            As in `total`.

        Returns
        -------
        pandas.DataFrame
            A row for each coefficient, with the columns of `total`. An indicator's ``n`` is the
            smaller of its level and the reference level. ``p_value`` tests that a coefficient is
            zero. ``joint_p_value`` tests that all the coefficients of its term are, by Wald's F or,
            with imputations, by Li, Raghunathan and Rubin's D1.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.tax_units())
        >>> fit = design.regress("food_assistance ~ children", family="binomial")
        >>> fit["estimate"].round(2).to_dict()
        {'Intercept': -1.57, 'children': 0.07}
        """
        return self._table(Regression(formula, family, where, level))

    @abstractmethod
    def _answer(self, request: Request) -> tuple[pd.Index, Cells]: ...

    def _table(self, request: Request, crossed: bool = True) -> pd.DataFrame:
        checks.switches(crossed=crossed)
        if isinstance(request, Table) and not crossed:
            return self._banner(request)
        index, cells = self._answer(request)
        return cells.to_frame(index, request.level)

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
