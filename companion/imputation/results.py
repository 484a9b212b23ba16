"""The completed data sets that `impute` returns, and what can be read from them."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats, Seed
from companion._core.chains import run_each
from companion._core.display import Displayed
from companion.imputation import diagnostics
from companion.imputation.items import REASONS, Item, count_together
from companion.imputation.study import Fit, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_SURVEY = "(survey)"
_COLUMNS = [
    *("estimate", "standard_error", "within_error", "low", "high"),
    *("asked", "response_rate", "missing_information", "n"),
]


class Imputations(Displayed):
    """Completed copies of a frame, of which only the imputed cells are stored.

    Iterate over it, or index it, for the completed frames.

    Attributes
    ----------
    m : int
        The number of imputations.
    data : pandas.DataFrame
        The frame as it was given, with its codes for missing answers made blank.
    items : list
        The columns that were imputed from one another.
    survey, weights, model, method : str
        As given to `impute`.
    kinds : dict
        Whether each item was imputed as ``"continuous"`` or ``"categorical"``.
    variables : list
        Every column that the model saw. An imputed item's relation to any other is weakened.
    reasons : pandas.DataFrame
        For each person and item: answered, not answered, not asked or not applicable.
    imputed_cells : pandas.DataFrame
        For each person and item, whether the completed data hold an imputed value. If a filter was
        imputed, its follow-up is marked too, and is blank in the sets where it does not apply.
    unmatched_codes : list
        A phrase for each declared code that occurs nowhere.
    parameters : dict
        For the normal model, a frame of draws, indexed by chain and draw, for each of ``"mu"``,
        ``"psi"``, ``"beta"`` and ``"sigma"`` (a standard deviation), in the items' units. A single
        survey has no ``"beta"`` or ``"sigma"``, and separate fits keep no draws.
    traces : pandas.DataFrame
        For the chained model, the mean of each item's imputed values, or the share of each of its
        15 commonest levels, indexed by chain and draw.
    convergence : object
        The largest R-hat, as ``rhat``, and the smallest effective sample size, as ``ess``.

    Examples
    --------
    >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
    >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
    >>> len(imputed), int(imputed[0]["vote"].isna().sum())
    (20, 0)
    """

    _shows_every_row = True

    def __init__(
        self,
        frame: pd.DataFrame,
        study: Study,
        fit: Fit,
        *,
        survey: str | None,
        weights: str | None,
        variables: list[str],
        method: str,
        unmatched_codes: list[str],
    ) -> None:
        self._study, self._fit, self._fills = study, fit, fit.fills
        self._items = {item.name: item for item in study.items}
        self.survey, self.weights, self.variables = survey, weights, variables
        self.model, self.method, self.unmatched_codes = study.model, method, unmatched_codes
        self.items, self.convergence = list(self._items), fit.convergence
        self.kinds = {
            x.name: "categorical" if x.is_discrete and self.model == "chained" else "continuous"
            for x in study.items
        }
        self.m = len(fit.fills[self.items[0]])
        self.data = frame.copy()
        for item in study.items:
            self.data[item.name] = self._series(item, item.answers.copy())

    @property
    def parameters(self) -> dict[str, pd.DataFrame]:
        if self.model != "normal":
            raise AttributeError("Only BDA3's model has parameters. Impute with model='normal'.")
        return self._fit.parameters or {}

    @property
    def traces(self) -> pd.DataFrame:
        if self._fit.traces is None:
            raise AttributeError(
                "The normal model has parameters in place of traces, and separate fits keep none."
            )
        return self._fit.traces

    def _series(self, item: Item, answers: Floats) -> pd.Series:
        values = item.as_column(answers)
        return pd.Series(values, self.data.index, dtype=values.dtype)

    def __len__(self) -> int:
        return self.m

    def __getitem__(self, number: int) -> pd.DataFrame:
        if not isinstance(number, int | np.integer):
            raise TypeError(f"Choose an imputation by its number from 0, not by {number!r}.")
        completed = self.data.assign()  # pandas 3 copies only what is later changed
        for item in self._study.items:
            completed[item.name] = self._series(item, self._completed(item, number))
        return completed

    def _completed(self, item: Item, number: int) -> Floats:
        answers = item.answers.copy()
        answers[item.wanted] = self._fills[item.name][number]
        return answers

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (self[number] for number in range(self.m))

    @cached_property
    def reasons(self) -> pd.DataFrame:
        labels = {n: pd.Categorical.from_codes(i.reasons, REASONS) for n, i in self._items.items()}
        return pd.DataFrame(labels, index=self.data.index)

    @cached_property
    def imputed_cells(self) -> pd.DataFrame:
        marks = {name: item.wanted for name, item in self._items.items()}
        for name, wanted in marks.items():
            filled = ~np.isnan(self._fills[name][0])
            wanted[wanted.copy()] = filled | self._items[name].undecided[wanted]
        return pd.DataFrame(marks, index=self.data.index)

    def values(self, item: str) -> pd.DataFrame:
        """Give an item's imputed values.

        Parameters
        ----------
        item
            The name of an item.

        Returns
        -------
        pandas.DataFrame
            A row for each blank that was filled, and a column for each imputation.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.values("vote").shape[1]
        20
        """
        checks.one_of(item, self.items, "item")
        chosen = self._items[item]
        columns = {k: chosen.as_column(fill) for k, fill in enumerate(self._fills[item])}
        filled = self.imputed_cells[item].to_numpy()[chosen.wanted]
        return pd.DataFrame(columns, self.data.index[chosen.wanted])[filled]

    def to_long(self) -> pd.DataFrame:
        """Stack the completed frames in one plain table, which pandas can save and read back.

        Returns
        -------
        pandas.DataFrame
            ``imputation`` counts from 1 and ``row`` from 0. Each variable of the model gains a
            column ``imputed_<name>`` that marks its imputed cells. `ImputedDesign` takes it.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.to_long().shape
        (11880, 11)
        """
        flags = self.imputed_cells.reindex(columns=self.variables, fill_value=False)
        flags = flags.add_prefix("imputed_").reset_index(drop=True)
        if taken := [name for name in ["imputation", "row", *flags] if name in self.data]:
            raise ValueError(f"The long table needs the names {checks.listed(taken)}. Rename them.")
        frames = [frame.reset_index(drop=True).join(flags) for frame in self]
        return pd.concat(
            frames, keys=range(1, self.m + 1), names=["imputation", "row"]
        ).reset_index()

    def means(self, weights: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Estimate the mean of each item in each survey, over the people to whom it applies.

        Each row is the cell that `ImputedDesign` gives with the same weights and no strata or
        clusters, so its interval is for the mean of the population that the survey sampled. Where
        the question was not asked, that interval is cautious: the imputed people already vary as a
        sample does, and Rubin's rules add the sampling variance all the same.

        Parameters
        ----------
        weights
            A column of weights. By default, the one given to `impute`.
        level
            The probability that each interval is to hold.

        Returns
        -------
        pandas.DataFrame
            Indexed by survey and item. A labelled item has a row for the share of each level, as
            ``"vote=Green"``, and a true-or-false item has one, for the share true. The columns
            are ``estimate``, ``standard_error``, ``within_error`` (what it would be with nothing
            missing), ``low``, ``high``, ``asked``, ``response_rate`` among those asked,
            ``missing_information`` and ``n``.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.means().loc[1].index.tolist()
        ['vote', 'age']
        """
        return self._by_survey(self._cells(self._study.items, weights, level), ["item"])

    def proportions(self, weights: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Give `means` for each level of the items that were imputed as categorical.

        Parameters
        ----------
        weights
            A column of weights. By default, the one given to `impute`.
        level
            The probability that each interval is to hold.

        Returns
        -------
        pandas.DataFrame
            Indexed by survey, item and level, with the columns of `means`.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.proportions().loc[1].index.tolist()
        [('vote', 0), ('vote', 1)]
        """
        items = [item for item in self._study.items if self.kinds[item.name] == "categorical"]
        if not items:
            raise ValueError("No item is categorical. Use means, or give items a category dtype.")
        return self._by_survey(self._cells(items, weights, level, shares=True), ["item", "level"])

    def _cells(
        self, items: list[Item], weights: str | None, level: float, shares: bool = False
    ) -> dict[Any, pd.DataFrame]:
        """Ask an `ImputedDesign` for a table by survey, of each mean or of each level's share."""
        from companion.imputed.design import ImputedDesign

        # Even the stacked method, which never saw the surveys, has means by survey.
        seen, survey = copy.copy(self), self._study.survey
        seen.data, seen.variables = (
            self.data.assign(**{_SURVEY: survey}),
            [*self.variables, _SURVEY],
        )
        design = ImputedDesign(seen, weights=self.weights if weights is None else weights)
        tables = {}
        for item in items:
            if shares or not (item.levels is None or item.is_boolean):
                table = design.proportion(item.name, by=_SURVEY, level=level)
                answers = [(x, table.xs(x, level=-1)) for x in table.index.unique(-1)]
            else:
                answers = [(True, design.mean(item.name, by=_SURVEY, level=level))]
            for answer, rows in answers:
                name = (item.name, answer) if shares else item.label(answer)
                tables[name] = rows.assign(**diagnostics.response(item, survey))[_COLUMNS]
        return tables

    def _by_survey(self, tables: dict[Any, pd.DataFrame], names: list[str]) -> pd.DataFrame:
        """Interleave tables that have a row for each survey."""
        surveys = self._study.surveys
        stacked = pd.concat(tables.values()).sort_index(kind="stable")
        keys = pd.DataFrame(list(tables) * len(surveys), columns=names)
        keys.insert(0, "survey", surveys[stacked.index])
        return stacked.set_axis(pd.MultiIndex.from_frame(keys))

    def pattern(self) -> pd.DataFrame:
        """Count the answers and each of the three kinds of blank.

        Returns
        -------
        pandas.DataFrame
            Indexed by survey and item.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> list(imputed.pattern())
        ['answered', 'not_answered', 'not_asked', 'not_applicable']
        """
        columns = [reason.replace(" ", "_") for reason in REASONS]
        tables = {
            name: pd.DataFrame(diagnostics.reason_counts(item, self._study.survey), columns=columns)
            for name, item in self._items.items()
        }
        return self._by_survey(tables, ["item"])

    def asked_together(self) -> pd.DataFrame:
        """Count the people who answered both of each pair of items.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each item. A zero marks a relation that is only assumed.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.asked_together().shape
        (2, 2)
        """
        counts = count_together(np.array([item.answered for item in self._study.items]))
        return pd.DataFrame(counts.astype(int), pd.Index(self.items, name="item"), self.items)

    def monotone_order(self) -> pd.DataFrame:
        """Sort the items from the most answered to the least, as in BDA3's (18.10).

        Returns
        -------
        pandas.DataFrame
            ``missing`` is the share of people with no answer, and ``last_answered`` counts those
            who answered no later item. ``holes`` counts the blanks that come before a person's
            last answer: with those filled, the pattern is monotone.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.monotone_order().index.tolist()
        ['age', 'vote']
        """
        return diagnostics.monotone_order(self._study.items)

    def hide_and_predict(
        self,
        cells: Sequence[tuple[Hashable, str]] | None = None,
        *,
        rounds: int = 5,
        level: float = 0.95,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Hide some answers, fit the model again, and see whether it predicts their mean.

        Parameters
        ----------
        cells
            Pairs of a survey and an item, each hidden in a fit of its own.
        rounds
            Without ``cells``, the number of fits. Each hides every item in one survey, chosen at
            random among those that asked it; in a single survey, a random tenth of its answers.
        level
            The probability that each interval is to hold.
        rng
            A seed or a NumPy generator.

        Returns
        -------
        pandas.DataFrame
            Indexed by round, survey and item, with the mean of the hidden answers as ``truth``,
            its ``estimate``, ``standard_error``, ``low`` and ``high``, and whether it was
            ``covered``.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> imputed.hide_and_predict([(2, "vote")], rng=1).index.tolist()
        [(0, 2, 'vote')]
        """
        study, generator, level = self._study, checks.generator(rng), checks.level(level)
        if cells is None:
            plans = diagnostics.random_plans(
                study, checks.whole_number(rounds, "rounds"), generator
            )
        else:
            plans = [diagnostics.named_plan(study, cell) for cell in cells]
        if not plans:
            raise ValueError("There is nothing to hide: an item must be answered in two surveys.")
        inputs = [(study, plan, self.method, self.m, level) for plan in plans]
        rounds_scores = run_each(diagnostics.predict, inputs, generator, "Fits")
        rows = [{"round": k} | row for k, scores in enumerate(rounds_scores) for row in scores]
        return pd.DataFrame(rows).set_index(["round", "survey", "item"])

    def plot_pattern(self, *, ax: "Axes | None" = None) -> "Axes":
        """Show which survey asked which item, and how many answered.

        Parameters
        ----------
        ax
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> ax = imputed.plot_pattern()
        """
        from companion.imputation import plots

        counts = self.pattern()
        shares = counts["answered"] / counts.sum(axis=1)
        shares = shares.where(counts["answered"] + counts["not_answered"] > 0).unstack()
        shares = shares.loc[self._study.surveys, self.items].rename_axis(self.survey)
        return plots.pattern(shares, ax=ax)

    def plot_means(
        self,
        item: str,
        *,
        by: str | None = None,
        x: str | None = None,
        letters: str | None = None,
        weights: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot an item's mean in each survey, for everyone or for subgroups.

        Parameters
        ----------
        item
            A label of `means`, such as ``"income"`` or ``"vote=Green"``.
        by
            A column of subgroups. Each has a line through its completed means, beside the means
            of its observed and of its imputed values.
        x
            A column, such as the date, that places each survey.
        letters
            A column, such as the organisation, whose initials mark the surveys. Not with ``by``.
        weights
            A column of weights. By default, the one given to `impute`.
        ax
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> ax = imputed.plot_means("age", by="vote", x="day")
        """
        from companion.imputation import plots

        meant = {
            label: (own, code)
            for own in self._study.items
            for label, code in diagnostics.averages(own).items()
        }
        checks.one_of(item, meant, "item")
        own, code = meant[item]
        places, marks = self._survey_column(x, "x"), self._survey_column(letters, "letters")
        surveys = self._study.surveys.rename(self.survey)
        if by is None:
            table = self._cells([own], weights, 0.95)[item].set_axis(surveys)
            return plots.means(table, x=places, marks=marks, label=item, ax=ax)
        if letters is not None:
            raise ValueError("Give by or letters, and not both.")
        groups = pd.concat([frame[checks.column(frame, by, "by")] for frame in self])
        groups = checks.occurring(checks.labels(groups, blanks=True))
        checks.within_limit(len(groups.categories), 12, "lines", "Merge subgroups.")
        values = [diagnostics.averaged(self._completed(own, k), code) for k in range(self.m)]
        w: Floats = np.ones(len(self.data))
        if (weights := self.weights if weights is None else weights) is not None:
            w = checks.weights(self.data[checks.column(self.data, weights, "weights")])
        table = diagnostics.by_subgroup(groups, own, np.array(values), self._study.survey, w)
        places = surveys.to_series() if places is None else places
        return plots.subgroups(table.rename_axis([by, None]), places, label=item, ax=ax)

    def _survey_column(self, name: str | None, role: str) -> pd.Series | None:
        if not checks.columns(self.data, name, role):
            return None
        values = self.data[name].groupby(self._study.survey)
        if (values.nunique() > 1).any():
            raise ValueError(f"{role}: {name!r} varies within a survey. Give each one value.")
        return values.first().set_axis(self._study.surveys)

    def plot_traces(
        self, parameter: str, column: Hashable = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot each chain's path through one quantity.

        Parameters
        ----------
        parameter
            An item, or one of its levels as ``traces`` names it, such as ``"vote=Green"``. An item
            with several levels gets a band of lines for each. For the normal model, a key of
            ``parameters``.
        column
            For the normal model, a column of that parameter's draws.
        ax
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> ax = imputed.plot_traces("vote")
        """
        from companion.imputation import plots

        if self.model == "chained" and column is None:
            checks.one_of(parameter, dict.fromkeys([*self.items, *self.traces]), "The trace")
            item = self._items.get(parameter)
            meant = [parameter] if item is None else diagnostics.averages(item)
            draws, label = self.traces.filter(meant), f"Mean of imputed {parameter}"
            if draws.empty:
                raise ValueError(f"{parameter!r} has no blanks to impute, and so has no trace.")
        else:
            checks.one_of(parameter, self.parameters, "parameter")
            checks.one_of(column, self.parameters[parameter].columns, "column")
            draws = self.parameters[parameter][[column]]
            label = f"{parameter}[{', '.join(map(str, checks.as_list(column)))}]"
        return plots.traces(draws, label=label, ax=ax)

    def plot_imputed(self, item: str, *, ax: "Axes | None" = None) -> "Axes":
        """Compare the distribution of an item's answers with that of its imputations.

        Parameters
        ----------
        item
            The name of an item.
        ax
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> polls = cp.datasets.simulate_polls(polls=6, people=99, items=["vote", "age"], rng=1)
        >>> imputed = cp.impute(polls.data, survey="poll", items=polls.items, rng=1)
        >>> ax = imputed.plot_imputed("age")
        """
        from companion.imputation import plots

        filled = self.values(item)
        imputations = [filled[number].dropna() for number in filled]
        return plots.observed_and_imputed(self.data[item], imputations, label=item, ax=ax)

    def _describe(self) -> tuple[str, pd.DataFrame]:
        surveys = len(self._study.surveys)
        heading = f"{self.m} imputations of {len(self.data):,} people"
        heading += f" in {surveys} surveys ({self.method})." if surveys > 1 else "."
        if self.method == "separate" and any(np.isnan(x[0]).any() for x in self._fills.values()):
            heading += " Items that a survey did not ask stay blank."
        if apart := int(np.triu(self.asked_together() == 0).sum()):
            heading += f" Pairs of items that nobody answered together: {apart:,}."
        for name, shift in self._fit.shifts.items():
            heading += f"\nWithin its bounds, {name!r} was shifted by {shift:,.5g} on average."
        if self.unmatched_codes:
            heading += f"\nCodes that matched nothing: {'; '.join(self.unmatched_codes)}."
        counts = self.pattern().groupby("item", sort=False).sum()
        counts.insert(0, "kind", list(self.kinds.values()))
        return f"{heading}\n{self.convergence}.", counts
