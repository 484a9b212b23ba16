"""Turn a table of estimates into one that is fit to publish."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from companion._core import checks, intervals
from companion._core.arrays import Booleans, Floats
from companion.designs.grids import BLANK
from companion.publishing import formats, reliability
from companion.publishing.formats import FIGURES
from companion.publishing.layout import BANNER, P_VALUES, Sheet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KEPT = [*FIGURES, *P_VALUES, "cv", "n", "answered", "effective_n", "tier", "interval"]
_MOST_ROWS_SHOWN = 120
_MOST_ACROSS = 1000
_COLUMNS = {
    "cv": "CV: the error that the interval rests on, over the estimate. SE: standard error.",
    "p_value": "p: the p-value of a test that the coefficient is zero.",
    "joint_p_value": "Joint p: the same for all of a variable's coefficients at once.",
    "n": "n: the people on whom the estimate rests.",
    "answered": "Answered: those with nothing imputed.",
    "effective_n": "Effective n: the size of a simple random sample of equal precision.",
}
_TIERS = {
    "1-E": "Tier 1-E: a modelled or known total, or made from such totals.",
    "2": "Tier 2: part of a modelled total.",
    "3-NCV": "Tier 3-NCV: a variable that was not modelled.",
}
_INTERVALS = {
    "fab": "fab: a confidence interval from the design, narrowed by the model.",
    "credible": "credible: a Bayesian interval, which covers on average over areas.",
    "residual": "residual: a confidence interval for the errors of the sample and the model.",
    "cbi": "cbi: a calibrated Bayes interval.",
}


def publish(
    table: pd.DataFrame,
    *,
    title: str = "",
    notes: str | Sequence[str] = (),
    rules: "reliability.Rules | None" = None,
    across: checks.Names = None,
    percent: bool | Mapping[Any, bool] | None = None,
    decimals: int | Mapping[Any, int] | None = None,
    round_to: float | Mapping[Any, float] | None = None,
) -> "PublishedTable":
    """Flag the weak cells of a table, withhold the weakest, and lay it out with footnotes.

    Empty cells are kept. Ask the design for ``margins=True`` to publish margins. A withheld cell
    keeps only its sample size and one reason. These are the default rules:

    ==== ======================= ================================================================
    Flag Column                  Meaning
    ==== ======================= ================================================================
    n    ``direct_n``            **Withheld:** the estimate rests on fewer than 10 people.
    u    ``cv``                  **Withheld:** the coefficient of variation (CV) is above 50%.
    c    ``cv``                  The CV is above 25%.
    s    ``status``              Few cases, so the error and the interval are less dependable.
    z    ``status``              No case in the sample.
    v    ``status``              No variation in the sample, as at 0% or 100%.
    m    ``status``              From the model: nobody in the cell reported it.
    q    ``asked``               From the model: the survey did not ask the question.
    i    ``missing_information`` Imputation gives over half of the variance.
    a    ``unsampled``           The cell includes areas with no sample.
    o    ``status``              The model gives an impossible value, so there is no estimate.
    p    ``interval``            Raw PHIE limits outside Tier 1-E, which are never shown.
    b    ``blank``               People with a missing answer are left out.
    ==== ======================= ================================================================

    ``direct_n`` is ``n``, left blank for an area model's estimates: those borrow from other areas,
    so they are judged by their CV. A rule on ``n`` itself applies to every cell. Differences and
    regression coefficients have no CV, since one near zero may be known very well.

    The CV is the standard error over the estimate, times the square root of any ``inflation``. A
    cell with a FAB interval is judged by the error that the interval implies, which is its half
    width over 1.96 at the 95% level, so that a model cannot make a cell look surer than it is.

    **Suppression is not disclosure control.** It protects readers from unreliable numbers, not
    respondents from being identified. A withheld cell can often be worked out from the margins, or
    from its sample size, which is still shown.

    Parameters
    ----------
    table
        What a design's ``total``, ``mean``, ``ratio``, ``proportion``, ``quantile`` or ``regress``
        returned, or any frame indexed by cell with the columns ``estimate``, ``standard_error``,
        ``low`` and ``high``, such as an area model's ``summary()``. To set measures side by side,
        join their tables with ``pd.concat``. Without a column ``n`` of sample sizes, no cell is
        withheld for its size, and a note says so.
    title, notes
        The heading, and any lines to go under the table, such as its source.
    rules
        A frame, or a list of dicts, with a row for each rule: its ``flag``; the ``column`` of the
        table that it looks at; a ``test`` (``"<"``, ``"<="``, ``">"``, ``">="`` or ``"is"``)
        against a ``limit``; whether to ``suppress`` the cell; and the ``reason``, in which
        ``{limit}`` stands for the limit. A label may stand in the test itself, as in
        ``"is small"``, with a blank limit. To change the defaults, edit ``publish(table).rules``
        and pass that.
    across
        One or more levels of the index to lay out as columns, in print, HTML, Excel and the plot.
        The breakdowns of a banner table (``crossed=False``) go across together, and do so by
        default if it has answers to put down the side. ``[]`` gives a row for each cell.
    percent, decimals
        How numbers are shown. By default shares are percentages, their differences are in
        percentage points, and each measure has the decimals that its typical standard error
        supports. Either may be a mapping from labels of the index, as in ``{"Rate": 1}``.
    round_to
        Round the figures themselves to a multiple of this, in ``table`` and in every file, which
        otherwise keep all digits. In a table that has totals, only they are rounded, unless this
        is a mapping from labels. Limits are rounded outwards, and an error never to zero. The
        rules are applied before rounding, and rounded cells may not add up to their margin.

    Returns
    -------
    PublishedTable
        It prints as a table, and can be plotted or saved as HTML, Excel or CSV.

    See Also
    --------
    Design, ImputedDesign : Make the tables.

    Examples
    --------
    >>> design = cp.Design(
    ...     cp.datasets.nhanes(), weights="WTMEC2YR", strata="SDMVSTRA", clusters="SDMVPSU"
    ... )
    >>> table = design.mean("HI_CHOL", by="agecat", margins=True)
    >>> published = cp.publish(table, title="High cholesterol")
    >>> published.table["flag"].tolist()
    ['c s b', 'b', 'b', 'b', 'b']
    >>> rules = published.rules
    >>> rules.loc["u", "limit"] = 0.3
    >>> cp.publish(table, rules=rules).footnotes["u"]
    'Withheld. Unreliable: the CV is above 30%.'

    Counts to the nearest thousand, beside rates:

    >>> measures = {"People": design.total("HI_CHOL", by="agecat", margins=True), "Rate": table}
    >>> cp.publish(pd.concat(measures, names=["measure"]), across="measure", round_to=1000)
    measure                                      People                         Rate
    ...
    All       28,635,000 [b] (... to ...)   11.2% [b] (10.0% to 12.5%)
    ...
    """
    table = _read_table(table)
    checked, kinds = reliability.read(rules), table["kind"]
    units = formats.units(kinds, percent)
    steps = formats.steps(kinds, units, round_to)
    broken = reliability.broken(table, checked)
    flags = np.array([rule.flag for rule in checked], object)
    reasons = np.array([rule.footnote for rule in checked], object)
    cells = _withhold(table, broken @ np.array([rule.suppress for rule in checked], bool))
    cells["flag"] = [" ".join(flags[row]) for row in broken]
    cells["footnotes"] = [" ".join(reasons[row]) for row in broken]
    used = broken.any(axis=0)
    on_estimates = _estimate_notes(table, checked, steps)
    on_intervals = _interval_notes(table, cells, checked, steps)
    return PublishedTable(
        table=formats.rounded(cells, steps),
        title=str(title),
        footnotes=dict(zip(flags[used], reasons[used], strict=True)),
        notes=[*map(str, checks.as_list(notes)), *on_estimates, *on_intervals],
        _interval_notes=on_intervals,
        _rules=checked,
        _across=_read_across(across, table.index),
        _formats=formats.styles(cells["standard_error"], kinds, units, steps, decimals),
    )


@dataclass(frozen=True, repr=False, eq=False)
class PublishedTable:
    """The outcome of `publish`. It holds no trace of the numbers that were withheld.

    A file is replaced only once the new one is whole, so a failed write loses nothing.

    Attributes
    ----------
    table
        Each cell's ``estimate``, ``standard_error``, ``low``, ``high``, ``cv`` and ``status``,
        which may be ``"suppressed"``; its p-values, ``n``, ``answered``, ``effective_n``,
        ``tier`` and ``interval``, where the table had them; and its ``flag`` letters with their
        ``footnotes``.
    title
        The heading.
    footnotes
        The reason for each flag that appears.
    notes
        The caller's notes, the level of the intervals if the table recorded it, any rounding, and
        whether sample sizes were lacking.

    See Also
    --------
    publish : Make one.

    Examples
    --------
    >>> design = cp.Design(cp.datasets.nhanes(), weights="WTMEC2YR")
    >>> published = cp.publish(design.mean("HI_CHOL", by="agecat"), title="High cholesterol")
    >>> published.footnotes["b"]
    'People with no answer are left out.'
    """

    table: pd.DataFrame
    title: str
    footnotes: dict[str, str]
    notes: list[str]
    _interval_notes: list[str]
    _rules: list[reliability.Rule]
    _across: list[str]
    _formats: pd.DataFrame

    @property
    def rules(self) -> pd.DataFrame:
        """A copy of the rules, indexed by flag, to edit or save and pass to `publish`.

        They can be saved as CSV, Parquet or a workbook.
        """
        return reliability.to_frame(self._rules)

    def to_html(self, path: str | Path | None = None) -> str:
        """Return a web page that needs no other file, and save it if given a path.

        Parameters
        ----------
        path
            Where to save the page.

        Returns
        -------
        str
            The page. Under a cross-table it has a folded list of each cell's error and size.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.nhanes(), weights="WTMEC2YR")
        >>> published = cp.publish(design.mean("HI_CHOL", by="agecat"), title="High cholesterol")
        >>> published.to_html()[:15]
        '<!DOCTYPE html>'
        """
        from companion.publishing import exports

        page = self._sheet.page()
        if path is not None:
            exports.write_text(page, path)
        return page

    def to_csv(self, path: str | Path) -> None:
        """Save a row for each cell. The title and notes are in the first row of ``notes``.

        Text that a spreadsheet would run as a formula gets an apostrophe in front. A CSV file
        cannot stop a spreadsheet from reading the label 007 as a number, and `to_excel` can.

        Parameters
        ----------
        path
            Where to save the file.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.nhanes(), weights="WTMEC2YR")
        >>> published = cp.publish(design.mean("HI_CHOL", by="agecat"), title="High cholesterol")
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     published.to_csv(f"{folder}/table.csv")
        ...     pd.read_csv(f"{folder}/table.csv").columns[:3].tolist()
        ['agecat', 'estimate', 'standard_error']
        """
        from companion.publishing import exports

        exports.write_csv(self.table, " | ".join(filter(None, [self.title, *self.notes])), path)

    def to_excel(self, path: str | Path) -> None:
        """Save a workbook in which numbers are numbers and text is text.

        With ``across``, the first sheet is a cross-table of estimates and flags, and the second
        lists every column, with the intervals. A difference between shares is stored in
        percentage points, as it is shown.

        Parameters
        ----------
        path
            Where to save the workbook. The name must end in ``.xlsx``.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.nhanes(), weights="WTMEC2YR")
        >>> published = cp.publish(design.mean("HI_CHOL", by="agecat"), title="High cholesterol")
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     published.to_excel(f"{folder}/table.xlsx")
        ...     pd.read_excel(f"{folder}/table.xlsx", header=1).columns[:3].tolist()
        ['agecat', 'Estimate', 'Flag']
        """
        from companion.publishing import exports

        # The cross-table has no room for intervals, so its notes do not speak of them.
        brief = [line for line in self._sheet.footer if line not in self._interval_notes]
        exports.write_excel(self._sheet, brief, path)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each cell's estimate and interval, for up to 150 cells.

        A flagged cell has a hollow mark. The margins of totals are left out, as they would dwarf
        the cells. A table of several measures gets a panel for each, and the first is returned.

        Parameters
        ----------
        ax
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> design = cp.Design(cp.datasets.nhanes(), weights="WTMEC2YR")
        >>> published = cp.publish(design.mean("HI_CHOL", by="agecat"), title="High cholesterol")
        >>> ax = published.plot()
        """
        from companion.publishing import plots

        return plots.intervals(self._sheet, ax)

    @property
    def _sheet(self) -> Sheet:
        footer = [f"[{flag}] {reason}" for flag, reason in self.footnotes.items()] + self.notes
        glossary = _glossary(self.table)
        return Sheet(self.table, self._formats, self.title, footer, glossary, self._across)

    def __repr__(self) -> str:
        return self._sheet.text(_MOST_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        return self._sheet.html(_MOST_ROWS_SHOWN)


def _read_table(table: pd.DataFrame) -> pd.DataFrame:
    names = checks.columns(table, FIGURES, "table")
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        raise ValueError("table must be indexed by its cells' labels: use set_index or index_col=.")
    if table.index.has_duplicates:
        repeated = checks.listed(table.index[table.index.duplicated()].unique())
        raise ValueError(f"table has several rows for {repeated}. Give each cell its own labels.")
    names += [
        name for name in ("n", "answered", "effective_n", "inflation", *P_VALUES) if name in table
    ]
    table = table.assign(**{name: checks.numbers(table[name], blanks=True) for name in names})
    if "direct" in table and "status" not in table:  # an area model's summary
        table["status"] = np.where(table["direct"].isna(), "model only", "ok")
    # Blanks get a label even where a filter leaves none, as among the occupations of workers.
    for depth in range(table.index.nlevels if "n" in table else 0):
        blank = table.index.get_level_values(depth).isin([BLANK])
        table = table if table["n"][blank].any() else table[~blank]
    kinds = table["kind"].fillna("other").astype(str) if "kind" in table else "other"
    table = table.assign(kind=kinds)
    comparable = (table["estimate"] != 0) & ~table["kind"].isin(formats.CONTRASTS)
    return table.assign(cv=_judged_errors(table) / table["estimate"].abs().where(comparable))


def _judged_errors(table: pd.DataFrame) -> pd.Series:
    """Give the standard error that each cell's interval rests on."""
    method = table.reindex(columns=["interval", "inflation"])
    errors = table["standard_error"] * np.sqrt(method["inflation"].fillna(1))
    z = intervals.multiplier(level=table.attrs.get("level", 0.95))
    return errors.mask(method["interval"].isin(["fab"]), (table["high"] - table["low"]) / (2 * z))


def _read_across(across: checks.Names, index: pd.Index) -> list[str]:
    names = checks.as_list(across)
    for name in names:
        checks.one_of(name, index.names, "across")
    # A group's label means nothing without its breakdown.
    by_default = across is None and index.nlevels > len(BANNER)
    if set(BANNER) <= set(index.names) and (by_default or set(BANNER) & set(names)):
        names += BANNER
    names = [name for name in index.names if name in names] if index.nlevels > 1 else []
    if names:
        columns = len(index.to_frame(index=False)[names].drop_duplicates())
        remedy = "Put a variable with fewer labels across."
        checks.within_limit(columns, _MOST_ACROSS, "columns", remedy)
    return names


def _withhold(table: pd.DataFrame, withheld: Booleans) -> pd.DataFrame:
    cells = table[[name for name in _KEPT if name in table]].copy()
    # A sample that shows no spread has not measured the error, whatever its formula says.
    unmeasured = (cells["standard_error"] == 0) & (cells["high"] != cells["low"])
    cells.loc[unmeasured, ["standard_error", "cv"]] = np.nan
    if "interval" in cells:
        errors = cells.columns.difference(["estimate", "tier", "interval", *reliability.SIZES])
        cells.loc[cells["interval"].isin(["phie"]), errors] = np.nan
    for name in cells:
        sizes = name in reliability.SIZES
        cells[name] = cells[name].round().astype("Int64") if sizes else cells[name].mask(withheld)
    status = table["status"].fillna("ok") if "status" in table else "ok"
    empty = withheld & (table.get("n") == 0) & (status != "model only")
    return cells.assign(status=np.select([empty, withheld], ["empty", "suppressed"], status))


def _estimate_notes(table: pd.DataFrame, rules: list[reliability.Rule], steps: Floats) -> list[str]:
    notes = []
    if not {"n", "direct"} & set(table) and any(x.column in reliability.SIZES for x in rules):
        notes.append("The table gives no sample sizes (n), so no cell is judged by its size.")
    if (rounded := ~np.isnan(steps)).any():
        totals = np.array_equal(rounded, table["kind"].isin(formats.TOTALS))
        subject = "Totals" if totals else "Figures" if rounded.all() else "Some figures"
        multiples = " or ".join(f"{step:,.12g}" for step in np.unique(steps[rounded]))
        notes.append(f"{subject} are rounded to the nearest {multiples}.")
    return notes


def _interval_notes(
    table: pd.DataFrame, cells: pd.DataFrame, rules: list[reliability.Rule], steps: Floats
) -> list[str]:
    notes, shown = [], cells["low"].notna().to_numpy()
    if not np.isnan(steps[shown]).all():
        notes.append("Their limits are rounded outwards.")
    if (level := table.attrs.get("level")) is not None and shown.any():
        notes.append(f"Intervals are at the {100 * level:g}% level.")
    if "out of range" in set(cells["status"]):
        notes.append("An interval with no estimate is the sample's own, without the model.")
    if "phie" in set(cells.get("interval", [])) and all(x.column != "interval" for x in rules):
        notes.append(reliability.NO_INTERVAL)
    return notes


def _glossary(cells: pd.DataFrame) -> list[str]:
    shown = set(cells.dropna(axis=1, how="all"))
    tiers, methods = (set(map(str, cells.get(name, []))) for name in ("tier", "interval"))
    lines = [
        " ".join(text for name, text in glossary.items() if name in found)
        for glossary, found in [(_COLUMNS, shown), (_TIERS, tiers), (_INTERVALS, methods)]
    ]
    return list(filter(None, lines))
