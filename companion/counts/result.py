"""Answer questions about a fitted table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from companion._core import checks, intervals
from companion._core.arrays import Seed
from companion._core.display import Displayed
from companion.counts import kernels
from companion.counts.posterior import PosteriorEstimate, TablePosterior
from companion.counts.reports import Event
from companion.counts.sensitivity import Sensitivity
from companion.counts.table import CellChoice, CountTable, Estimate

if TYPE_CHECKING:
    from companion.counts.nonignorable import NonignorableFit


class TableFit(Displayed):
    """The outcome of `fit_table`. Every method takes its event as `probability` does.

    Attributes
    ----------
    levels : dict
        The levels of each question.
    people, design_effect : float
        The sample size, and what it was divided by to give the effective size.
    convergence : Convergence or None
        R-hat and ESS for the questions' margins, or None if the draws are exact.
    unmatched_codes : list of str
        The codes in ``missing=`` that matched no answer.

    See Also
    --------
    fit_table

    Examples
    --------
    >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
    >>> fit.levels["attendance"], fit.people, fit.draws.shape
    (['No', 'Yes'], 2074.0, (4000, 8))
    """

    _shows_every_row = True

    def __init__(
        self,
        table: CountTable,
        unmatched_codes: list[str],
        prior: float | None,
        design_effect: float,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._reports = table, table.reports
        if design_effect != 1:
            self._reports = replace(table.reports, counts=table.reports.counts / design_effect)
        names = list(table.levels)
        self._posterior = TablePosterior(self._reports, names, table.possible, prior, draws, rng)
        self.levels, self.people = table.levels, float(table.reports.counts.sum())
        self.unmatched_codes = unmatched_codes
        self.design_effect, self.convergence = design_effect, self._posterior.convergence

    @property
    def draws(self) -> pd.DataFrame:
        """The posterior draws of the cell probabilities: a row a draw and a column a cell."""
        return pd.DataFrame(self._posterior.draws, columns=self._table.cells, copy=True)

    @property
    def mode(self) -> pd.Series:
        """The cell probabilities that EM finds, adding ``prior`` to each expected count."""
        return pd.Series(self._posterior.mode(), self._table.cells, name="mode", copy=True)

    @property
    def log_likelihood(self) -> float:
        """The log probability of the answers given, at the mode and without a constant."""
        return kernels.log_likelihood(self._reports, self._posterior.mode())

    def probability(
        self,
        event: CellChoice | None = None,
        /,
        *,
        given: CellChoice | None = None,
        level: float = 0.95,
        **answers: Any,
    ) -> PosteriorEstimate:
        """Estimate the probability of an event, if answers are missing at random.

        The interval is a credible interval: it joins the quantiles of the event's draws, which are
        checked for convergence and drawn again in a longer run if they fall short.

        Two corrections keep its coverage in a sparse table. If ten people or fewer are known to be
        inside the event, one prior observation is added there before computing the upper limit;
        likewise for the outside and the lower limit. With complete data that gives Clopper and
        Pearson's limit. Between ten people and twenty, the addition falls to zero.

        The second applies to the default prior, under which missing answers are in effect copied
        from a few similar people. Take a group with d answers, each of variance v, and u missing
        ones. Its total has the variance v (d + u)² / d, which the posterior understates by
        2 v u (d + u) / (d (d + 1)). The sum of that over the groups, divided by n², is added to
        the posterior variance, by spreading the draws out.

        Parameters
        ----------
        event, **answers
            Keywords or a mapping from question to level, all of which must hold. A list of levels
            allows any of them, and so does a list of mappings. For anything else, pass a function
            that takes a frame of the cells and returns True or False for each row.
        given
            A condition, in any of those forms but keywords.
        level
            The probability that the interval is to hold.

        Returns
        -------
        PosteriorEstimate
            The posterior mean, the interval, the draws and the mode.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> yes = fit.probability(independence="Yes", given={"attendance": "Yes"})
        >>> split = fit.probability(lambda cell: cell.secession != cell.independence)
        >>> round(yes.mode, 3), round(split.mode, 2)
        (0.922, 0.14)
        """
        found = self._estimable(event, given, answers)
        return self._posterior.summarise(found, checks.level(level))

    def bounds(
        self, event: CellChoice | None = None, /, *, given: CellChoice | None = None, **answers: Any
    ) -> tuple[float, float]:
        """Give the least and the greatest share that the sample could have, assuming nothing.

        The bounds describe the sample, so they do not include sampling error.

        Parameters
        ----------
        event, given, **answers
            As in `TableFit.probability`.

        Returns
        -------
        low, high : float
            The shares if every open answer goes against the event, and if every one favours it.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> [round(bound, 3) for bound in fit.bounds(attendance="Yes", independence="Yes")]
        [0.694, 0.905]
        """
        found = self._table.event(event, given, answers)
        reports, possible = self._reports, self._table.possible
        sides = found.inside, found.outside
        may_in, may_out = (reports.counts @ reports.allow(cells) for cells in sides)
        must_in, must_out = (reports.known_in(cells, possible) for cells in sides)
        if may_in + may_out == 0:
            raise ValueError(f"Nobody can have met the condition of {found.label}.")
        # Equation (8.1), where an open answer may also leave the condition.
        low = must_in / (must_in + may_out) if may_out else 1
        high = may_in / (may_in + must_out) if may_in else 0
        return float(low), float(high)

    def complete_case(
        self,
        event: CellChoice | None = None,
        /,
        *,
        given: CellChoice | None = None,
        level: float = 0.95,
        **answers: Any,
    ) -> Estimate:
        """Count only the people who answered every question.

        Parameters
        ----------
        event, given, level, **answers
            As in `TableFit.probability`.

        Returns
        -------
        Estimate
            The share among them, with Clopper and Pearson's interval for their effective number.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> round(fit.complete_case(attendance="Yes", independence="Yes").estimate, 3)
        0.928
        """
        found = self._table.event(event, given, answers)
        return self._share_among(list(range(len(self.levels))), found, level)

    def available_case(
        self,
        event: CellChoice | None = None,
        /,
        *,
        given: CellChoice | None = None,
        level: float = 0.95,
        **answers: Any,
    ) -> Estimate:
        """Count only the people who answered the questions that the event involves.

        Parameters
        ----------
        event, given, level, **answers
            As in `TableFit.probability`.

        Returns
        -------
        Estimate
            The share among them, with Clopper and Pearson's interval for their effective number.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> round(fit.available_case(attendance="Yes", independence="Yes").estimate, 3)
        0.929
        """
        found = self._table.event(event, given, answers)
        return self._share_among(found.questions, found, level)

    def completed(self, m: int = 20, *, rng: Seed = None) -> pd.DataFrame:
        """Impute ``m`` complete tables of counts, each from another posterior draw.

        Parameters
        ----------
        m
            The number of imputations.
        rng
            A seed or a NumPy generator.

        Returns
        -------
        pandas.DataFrame
            A row a cell and a column an imputation. Weighted counts add up to the number of people.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> fit.completed(3, rng=1).sum().tolist()
        [2074, 2074, 2074]
        """
        draws, reports = self._posterior.draws, self._table.reports
        checks.within_limit(checks.whole_number(m, "m"), len(draws), "draws", "Fit more draws.")
        generator = checks.generator(rng)
        theta = draws[generator.choice(len(draws), m, replace=False)].T
        tables = reports.tree.impute(reports.counts, theta, generator)[0]
        frame = pd.DataFrame(tables, self._table.cells, pd.RangeIndex(m, name="imputation"))
        return frame if (reports.counts % 1).any() else frame.astype("int64")

    def sensitivity(
        self,
        event: CellChoice | None = None,
        /,
        *,
        towards: Mapping[str, Any],
        shift: str = "odds",
        values: ArrayLike | None = None,
        given: CellChoice | None = None,
        level: float = 0.95,
        **answers: Any,
    ) -> Sensitivity:
        """Estimate an event again as its answers go more and more missing not at random.

        This is a pattern-mixture analysis: missing answers are imputed as under missing at random,
        and then shifted. The intervals allow for sampling, imputation and the fit's design effect,
        and take each shift as known. Multiplying odds that are near zero changes little, so in a
        sparse table shift a share, or fit fewer questions.

        Parameters
        ----------
        event, given, level, **answers
            As in `TableFit.probability`.
        towards
            For each question whose missing answers are to be shifted, the level that they move to.
        shift
            With ``"odds"``, the odds of that level are multiplied by each value, so 1 is missing
            at random. With ``"share"``, that share of the people get the level outright wherever
            they gave no answer, so 0 is missing at random.
        values
            The multipliers or shares. By default they run from 1/64 to 64, or from 0 to 1.

        Returns
        -------
        Sensitivity
            The estimate and its interval at each value, with a plot and tipping points.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> yes = {"attendance": "Yes", "independence": "Yes"}
        >>> curve = fit.sensitivity(yes, towards={"independence": "No"}, shift="share")
        >>> round(curve.tipping_point(0.8), 1), curve.tipping_point(0.5)
        (0.7, None)
        """
        found = self._estimable(event, given, answers)
        return Sensitivity(self._table, self._posterior, found, towards, shift, values, level)

    def nonignorable(self, depends: Mapping[str, checks.Names]) -> "NonignorableFit":
        """Fit a selection model, in which nonresponse depends on the answers, given or not.

        The model is log-linear. The answers may be related in any way, and so may the response
        indicators. The fit is by maximum likelihood from several starts, without the prior, for up
        to 256 cells. A design effect divides the log likelihood and the deviance.

        Parameters
        ----------
        depends
            For each question, the question or questions whose true answer changes the odds that
            it goes unanswered. An empty mapping means missing completely at random.

        Returns
        -------
        NonignorableFit
            The model's deviance, and the probability of any event under it.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> model = fit.nonignorable({question: question for question in fit.levels})
        >>> round(model.probability(attendance="Yes", independence="Yes").estimate, 4)
        0.7824
        """
        from companion.counts.nonignorable import NonignorableFit  # SciPy's optimisers load slowly

        return NonignorableFit(self._table, self._reports, depends)

    def _share_among(self, questions: list[int], event: Event, level: float) -> Estimate:
        """Count only the people who gave an exact answer to each of these questions."""
        reports = self._reports
        kept = reports.counts * reports.exact[:, questions].all(axis=1)
        inside, base = kept @ reports.allow(event.inside), kept @ reports.allow(event.given)
        if base == 0:
            raise ValueError(f"Nobody with the answers needed is left for {event.label}.")
        low, high = intervals.clopper_pearson(inside / base, base, checks.level(level))
        return Estimate(event.label, float(inside / base), float(low), float(high), level)

    def _estimable(self, event: CellChoice | None, given: CellChoice | None, answers: Any) -> Event:
        """Read an event, and refuse it if only the prior could speak about it."""
        found = self._table.event(event, given, answers)
        if self._reports.unanswered[:, found.questions].any(axis=1).all():
            raise ValueError(f"Nobody answered every question of {found.label}. Use bounds().")
        if self._reports.allow(self._table.possible & ~found.given).all():
            raise ValueError(f"Nobody is known to meet the condition of {found.label}. Widen it.")
        return found

    def _describe(self) -> tuple[str, pd.DataFrame]:
        reports = self._table.reports
        complete = reports.counts @ reports.exact.all(axis=1)
        sample = f"{self.people:,.0f} people in {self._table.possible.sum():,} cells"
        design = f"; design effect {self.design_effect:.2f}" * (self.design_effect != 1)
        exact = f"{len(self._posterior.draws):,} exact draws, since the pattern is monotone"
        heading = f"{sample}, {complete:,.0f} fully classified{design}\n{self.convergence or exact}"
        if self.unmatched_codes:
            heading += f"\nCodes that matched nothing: {'; '.join(self.unmatched_codes)}"
        return heading, self._margins()

    def _margins(self) -> pd.DataFrame:
        reports = self._table.reports
        draws = np.hstack(list(self._posterior.margins(self._posterior.draws).values()))
        rows = [(name, level) for name, levels in self.levels.items() for level in levels]
        summary = {
            "reported": np.concatenate(reports.margins()).round().astype("int64"),
            "estimate": draws.mean(axis=0).round(3),
            "standard_error": draws.std(axis=0).round(3),
        }
        return pd.DataFrame(summary, pd.MultiIndex.from_tuples(rows, names=["question", "level"]))
