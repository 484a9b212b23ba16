"""What the area models return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from companion import colors
from companion._core import checks, fab, intervals, rubin
from companion._core.arrays import ROUNDING, Floats
from companion._core.chains import Convergence
from companion._core.display import Displayed, axes
from companion.calibration.cells import FabCells
from companion.designs.cells import Cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Estimates(NamedTuple):
    """One variable's ``draws`` in some places, their moments, and the ``direct`` estimates."""

    draws: pd.DataFrame
    mean: Floats
    variance: Floats
    direct: Cells

    def summary(self, level: float, interval: str) -> pd.DataFrame:
        evidence = self.evidence(level)
        credible = intervals.from_draws(self.draws.to_numpy(), level)
        return self.lay_out(evidence, np.array(credible), level, interval)

    def evidence(self, level: float) -> fab.Evidence:
        model = replace(self.direct, estimate=self.mean, variance=self.variance)
        counted_in_full = self.variance <= (ROUNDING * self.mean) ** 2
        n = np.where(counted_in_full | np.isnan(self.direct.estimate), 0, self.direct.n)
        return FabCells.beside(model, self.direct, n, checks.level(level)).evidence

    def lay_out(
        self, evidence: fab.Evidence, credible: Floats, level: float, interval: str
    ) -> pd.DataFrame:
        """Make a summary, with the ``credible`` limits in the rows that get none from FAB."""
        checks.one_of(interval, ["fab", "credible"], "interval")
        limits, error = fab.limits(evidence, level), np.sqrt(evidence.variance)
        stays = np.isnan(limits[0]) | (interval == "credible")
        table = pd.DataFrame({"estimate": evidence.estimate}, self.draws.columns)
        low, high = np.where(stays, credible, limits).clip(self.direct.least, self.direct.most)
        table.attrs["level"] = level
        return table.assign(
            standard_error=error,
            low=low,
            high=high,
            cv=error / table["estimate"].abs(),
            direct=evidence.direct,
            direct_error=np.sqrt(evidence.direct_variance + 0 * evidence.direct),
            n=self.direct.n,
            interval=np.where(stays, "credible", "fab"),
            kind=self.direct.kind,
        )


@dataclass(frozen=True, repr=False, eq=False)
class AreaFit(Displayed):
    """The posterior draws of `fit_areas`, with a row for each draw.

    Attributes
    ----------
    totals
        The total of each (variable, domain). This is what `calibrate` takes. The last variable is
        ``"(people)"``, each domain's population: a constant where that is known, and draws where it
        is not. It is left out if the design is uncalibrated and its strata fix the populations.
    means
        The mean of each (variable, area).
    spreads
        The standard deviation of each (variable, effect), in the variable's units or, in the
        binomial model, in log odds. These mix more slowly than the totals and are not part of the
        convergence check, so ask for more draws if you mean to publish them.
    convergence
        The worst R-hat and effective sample size among the totals.

    See Also
    --------
    fit_areas

    Examples
    --------
    >>> sample = cp.draw_sample(cp.datasets.tax_units(), strata="state", size=50, rng=1)
    >>> design = cp.Design(sample, weights="weight", strata="state")
    >>> areas = cp.fit_areas(design, "food_assistance", domain="state", rng=1)
    >>> areas.totals.shape
    (4000, 51)
    """

    totals: pd.DataFrame
    means: pd.DataFrame
    spreads: pd.DataFrame
    convergence: Convergence
    _populations: Floats
    _direct: dict[str, dict[str, Cells]]

    def summary(
        self, *, rates: bool = False, level: float = 0.95, interval: str = "fab"
    ) -> pd.DataFrame:
        """Summarise each domain's totals or rates, beside the estimates from its own sample.

        Parameters
        ----------
        rates
            Divide each total by its domain's population, draw by draw.
        level
            The probability that the intervals are to hold.
        interval
            ``"fab"`` gives the confidence interval of Yu and Hoff (2018), which covers each domain
            at that level, however unusual the domain is. ``"credible"`` gives the posterior's
            quantiles, which are closer together, and cover at that level only on average over
            domains. A domain with under ten people sampled, or with an unsampled area, has the
            credible interval either way.

        Returns
        -------
        pandas.DataFrame
            A row for each (variable, domain), which `publish` takes. ``estimate`` and
            ``standard_error`` are the posterior mean and standard deviation, and ``cv`` is their
            ratio. ``interval`` says which limits ``low`` and ``high`` are. ``direct`` adds up the
            areas' weighted means times their sizes, ``direct_error`` is its standard error, and
            ``n`` counts the people sampled. ``kind`` is ``"count"`` or ``"amount"``, and for rates
            ``"share"`` or ``"other"``.

        Examples
        --------
        >>> sample = cp.draw_sample(cp.datasets.tax_units(), strata="state", size=50, rng=1)
        >>> design = cp.Design(sample, weights="weight", strata="state")
        >>> areas = cp.fit_areas(design, "food_assistance", domain="state", rng=1)
        >>> areas.summary().loc[("food_assistance", "MS"), "interval"]
        'fab'
        >>> bool(areas.summary(rates=True)["estimate"].between(0, 1).all())
        True
        """
        return self._summary("rates" if rates else "totals", level, interval)

    def area_summary(self, *, level: float = 0.95, interval: str = "fab") -> pd.DataFrame:
        """Summarise each area's means, beside the estimates from its own sample.

        Parameters
        ----------
        level, interval
            As in `AreaFit.summary`.

        Returns
        -------
        pandas.DataFrame
            A row for each (variable, area), with the columns of `AreaFit.summary`. ``kind`` is
            ``"share"`` or ``"other"``.

        Examples
        --------
        >>> sample = cp.draw_sample(cp.datasets.tax_units(), strata="state", size=50, rng=1)
        >>> design = cp.Design(sample, weights="weight", strata="state")
        >>> shares = cp.fit_areas(design, "food_assistance", domain="state", rng=1).area_summary()
        >>> bool(shares["estimate"].std() < shares["direct"].std())
        True
        """
        return self._summary("means", level, interval)

    def plot_shrinkage(self, variable: str, *, ax: "Axes | None" = None) -> "Axes":
        """Show how far each area's estimate moved from its direct one, by its sample size.

        Parameters
        ----------
        variable
            One of the modelled variables.
        ax
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> sample = cp.draw_sample(cp.datasets.tax_units(), strata="state", rate=0.01, rng=1)
        >>> design = cp.Design(sample, weights="weight", strata="state")
        >>> areas = cp.fit_areas(design, "food_assistance", domain="state", rng=1)
        >>> ax = areas.plot_shrinkage("food_assistance")
        """
        checks.one_of(variable, self.means.columns.unique(0), "variable")
        areas = self.area_summary(interval="credible").loc[variable]
        return _shrinkage(areas, "n", ("People sampled in the area", f"Mean of {variable}"), ax)

    def _summary(self, which: str, level: float, interval: str) -> pd.DataFrame:
        tables = {x: self._beside(which, x).summary(level, interval) for x in self._direct}
        return pd.concat(tables, names=["variable"])

    def _beside(self, which: str, name: str) -> Estimates:
        draws = (self.means if which == "means" else self.totals)[name]
        draws = draws / self._populations if which == "rates" else draws
        values = draws.to_numpy()
        return Estimates(draws, values.mean(0), values.var(0, ddof=1), self._direct[name][which])

    def _describe(self) -> tuple[str, pd.DataFrame]:
        return f"Area model: {self.convergence}", rounded(self.summary())


@dataclass(frozen=True, repr=False, eq=False)
class FayHerriotFit(Displayed):
    """The independent posterior draws of `fit_fay_herriot`, with a row for each draw.

    Attributes
    ----------
    means
        The true value of each area.
    coefficients
        The regression on the covariates.
    spread
        The standard deviation of the area effects.

    See Also
    --------
    fit_fay_herriot

    Examples
    --------
    >>> schools = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": 12})
    >>> cp.fit_fay_herriot(schools, estimate="y", standard_error="se", rng=1).means.shape
    (4000, 8)
    """

    means: pd.DataFrame
    coefficients: pd.DataFrame
    spread: pd.Series
    _estimates: Estimates

    def summary(self, *, level: float = 0.95, interval: str = "fab") -> pd.DataFrame:
        """Summarise each area, beside its direct estimate.

        Parameters
        ----------
        level
            The probability that the intervals are to hold.
        interval
            ``"fab"`` covers each area at that level, and ``"credible"`` only on average over
            areas, as in `AreaFit.summary`. An area with no direct estimate has the credible
            interval either way. The model is not told the sample sizes, so choose ``"credible"``
            where an area's direct estimate is confidential: FAB limits can give it away.

        Returns
        -------
        pandas.DataFrame
            A row for each area, with the columns of `AreaFit.summary` but for ``n`` and ``kind``.
            ``estimate`` and ``standard_error`` come from quadrature, and have no Monte Carlo error.

        Examples
        --------
        >>> schools = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": 12})
        >>> fit = cp.fit_fay_herriot(schools, estimate="y", standard_error="se", rng=1)
        >>> fit.summary().loc[[0], ["direct", "estimate", "low", "high", "interval"]].round(1)
           direct  estimate  low  high interval
        0    28.0      17.0  1.4  47.7      fab
        """
        return self._estimates.summary(level, interval).drop(columns=["n", "kind"])

    def plot_shrinkage(self, *, ax: "Axes | None" = None) -> "Axes":
        """Show how far each area's estimate moved from its direct one, by its standard error.

        Parameters
        ----------
        ax
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> schools = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": range(9, 17)})
        >>> fit = cp.fit_fay_herriot(schools, estimate="y", standard_error="se", rng=1)
        >>> ax = fit.plot_shrinkage()
        """
        labels = "Standard error of the direct estimate", "Estimate"
        return _shrinkage(self.summary(interval="credible"), "direct_error", labels, ax)

    def _describe(self) -> tuple[str, pd.DataFrame]:
        heading = (
            f"Fay-Herriot model: {len(self.spread):,} independent draws; "
            f"the area effects' standard deviation is about {self.spread.median():.3g}"
        )
        return heading, rounded(self.summary())


def pooled_summary(
    fits: Sequence[AreaFit], level: float, interval: str, rates: bool = False
) -> pd.DataFrame:
    """Summarise the fits to several completed data sets as `AreaFit.summary` does one.

    Rubin's rules pool the posterior moments and the direct estimates, and the limits come after.
    """
    tables = {}
    for name in fits[0]._direct:
        sets = [fit._beside("rates" if rates else "totals", name) for fit in fits]
        model = rubin.combine([x.mean for x in sets], [x.variance for x in sets], np.inf)
        evidence = fab.pooled([x.evidence(level) for x in sets], level)
        credible = intervals.symmetric(model.estimate, model.variance**0.5, model.df, level)
        table = sets[0].lay_out(evidence, np.array(credible), level, interval)
        tables[name] = table.assign(df=model.df, missing_information=model.missing_information)
    return pd.concat(tables, names=["variable"])


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Show a summary with the digits that its smallest standard error supports."""
    smallest = table["standard_error"].where(table["standard_error"] > 0).min()
    decimals = 3 if np.isnan(smallest) else max(1 - int(np.floor(np.log10(smallest))), 0)
    digits = dict.fromkeys(table.columns, decimals) | {"cv": 3, "missing_information": 2}
    return table.drop(columns="kind", errors="ignore").round(digits)


def _shrinkage(
    areas: pd.DataFrame, across: str, labels: tuple[str, str], ax: "Axes | None"
) -> "Axes":
    """Join each area's ``direct`` estimate to the model's, against the column ``across``."""
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    ax = axes(ax)
    areas = areas[areas[across] > 0]
    x = areas[across]
    ax.vlines(x, areas["direct"], areas["estimate"], color=colors.MUTED, linewidth=0.6)
    ax.plot(x, areas["direct"], "o", color=colors.OBSERVED, mfc="white", ms=4, label="Direct")
    ax.plot(x, areas["estimate"], "o", color=colors.IMPUTED, ms=4, label="Model")
    if x.max() > 10 * x.min():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel(labels[0])
    ax.set_ylabel(labels[1], parse_math=False)
    ax.legend()
    return ax
