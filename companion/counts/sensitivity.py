"""Follow an estimate as the missing answers are pushed away from missing at random."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from companion import colors
from companion._core import checks, intervals
from companion._core.arrays import Floats
from companion._core.display import Displayed, axes
from companion.counts.posterior import TablePosterior
from companion.counts.reports import Event, Reports
from companion.counts.table import CountTable, level_codes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ODDS = 1e6
_NODES_A_SHIFT = 4_000_000  # over all the draws, so a large table keeps fewer of them
_VALUES = {"share": np.linspace(0, 1, 11), "odds": 2 ** np.arange(-6, 6.5, 0.5)}


class Sensitivity(Displayed):
    """An event's probability under a range of assumptions, from `TableFit.sensitivity`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row for each share or odds multiplier: ``estimate``, ``standard_error``, ``low`` and
        ``high``.

    See Also
    --------
    TableFit.sensitivity, TableFit.bounds

    Examples
    --------
    >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
    >>> curve = fit.sensitivity(independence="Yes", towards={"independence": "No"}, values=[1, 4])
    >>> curve.table["estimate"].round(2).tolist()
    [0.9, 0.87]
    """

    def __init__(
        self,
        table: CountTable,
        posterior: TablePosterior,
        event: Event,
        towards: Mapping[str, Any],
        shift: str,
        values: ArrayLike | None,
        level: float,
    ) -> None:
        checks.one_of(shift, _VALUES, "shift")
        if not isinstance(towards, Mapping) or not towards:
            raise ValueError("towards must map each question that is to be shifted to a level.")
        self._towards = {}
        for name, wanted in towards.items():
            question = table.position(name, "towards")
            (self._towards[question],) = level_codes(name, table.levels[name], [wanted], "towards")
        self.target = ", ".join(f"{name}={x}" for name, x in towards.items())
        self.label, self.shift, self.level = event.label, shift, checks.level(level)
        index = pd.Index(_read_values(shift, values), name=shift)
        reports, (draws, _) = posterior.reports, posterior.converged_for(event)
        self._reports, self._prior, self._event = reports, posterior.prior, event
        self._widening = posterior.widening(event, draws)
        kept = np.clip(_NODES_A_SHIFT // reports.tree.size, 200, 2000)
        self._theta = np.ascontiguousarray(draws[:: max(1, len(draws) // kept)].T)
        if shift == "share":
            self._ends = self._chances(reports), self._chances(self._moved())
        self.table = pd.DataFrame([self._at(value) for value in index], index=index)

    def tipping_point(self, threshold: float, *, of: str = "estimate") -> float | None:
        """Find the mildest shift at which the estimate reaches a threshold.

        The search covers every share, or odds multipliers from a millionth to a million, whatever
        ``table`` holds.

        Parameters
        ----------
        threshold
            The probability at which the conclusion would change.
        of
            ``"estimate"``, or ``"low"`` or ``"high"`` to follow a limit of the interval.

        Returns
        -------
        float or None
            The share or multiplier, or None if no shift reaches the threshold.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> curve = fit.sensitivity(independence="Yes", towards={"independence": "No"})
        >>> round(curve.tipping_point(0.87)), curve.tipping_point(0.5)
        (4, None)
        """
        from scipy.optimize import brentq

        checks.one_of(of, ["estimate", "low", "high"], "of")
        if not (checks.is_number(threshold) and 0 < threshold < 1):
            raise ValueError(f"threshold is a probability between 0 and 1, not {threshold!r}.")

        def shift_at(distance: float) -> float:
            return distance if self.shift == "share" else _MOST_ODDS**distance

        def gap(distance: float) -> float:
            return self._at(shift_at(distance))[of] - threshold

        start, directions = gap(0), [1] if self.shift == "share" else [1, -1]
        for far in np.arange(1, 21) / 20:
            crossed = [sign * far for sign in directions if gap(sign * far) * start <= 0]
            if crossed:
                return shift_at(min((brentq(gap, 0, end, xtol=1e-9) for end in crossed), key=abs))
        return None

    def plot(self, *, threshold: float | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the estimate and its interval against the shift.

        Parameters
        ----------
        threshold
            A probability to mark with a line.
        ax
            The axes to draw on. By default, a new figure's.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the plot.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> curve = fit.sensitivity(independence="Yes", towards={"independence": "No"})
        >>> curve.plot(threshold=0.85).get_ylabel()
        'P(independence=Yes)'
        """
        ax = axes(ax)
        table = self.table.sort_index()
        ax.plot(table.index, table["estimate"], color=colors.IMPUTED, label="Estimate")
        band = f"{100 * self.level:g}% interval"
        limits = table["low"], table["high"]
        ax.fill_between(table.index, *limits, color=colors.IMPUTED, alpha=0.2, lw=0, label=band)
        if self.shift == "odds":
            ax.set_xscale("log", base=2)
            ax.xaxis.set_major_formatter(lambda x, _: f"{x:g}" if x >= 1 else f"1/{1 / x:g}")
            ax.axvline(1, color=colors.MUTED, lw=1, ls=":", label="Missing at random")
            meaning = f"Multiplier of the odds of {self.target} where unanswered"
        else:
            meaning = f"Share of missing answers moved to {self.target}"
        if threshold is not None:
            ax.axhline(threshold, color=colors.TRUTH, lw=1, ls="--", label="Threshold")
        ax.set_xlabel(meaning, parse_math=False)
        ax.set_ylabel(self.label, parse_math=False)
        ax.legend()
        return ax

    def _describe(self) -> tuple[str, pd.DataFrame]:
        heading = f"{self.label}, with missing answers shifted towards {self.target}"
        return heading, self.table.round(3)

    def _at(self, value: float) -> dict[str, Any]:
        """Average the complete-data posterior over imputations, by its first two moments.

        A share mixes each report's chances by (8.3), and a multiplier tilts their odds by (8.4).
        """
        if self.shift == "share":
            inside, given = (1 - value) * self._ends[0] + value * self._ends[1]
        else:
            shape = self._reports.shape
            tilts = {j: value ** (np.arange(shape[j]) == k) for j, k in self._towards.items()}
            inside, given = self._chances(self._reports, tilts)
        counts = self._reports.counts
        base = counts @ given + self._prior @ self._event.given
        shares = (counts @ inside + self._prior @ self._event.inside) / base
        # The variance, given theta, of each person's contribution to the ratio.
        spread = inside * (1 - 2 * shares) + given * shares**2 - (inside - given * shares) ** 2
        sampling, imputation = shares * (1 - shares) / (base + 1), counts @ spread / base**2
        estimate, variance = shares.mean(), shares.var() + (sampling + imputation).mean()
        variance *= self._widening**2
        if variance <= 0:  # structural zeros settle the event
            return {"estimate": estimate, "standard_error": 0.0, "low": estimate, "high": estimate}
        size = estimate * (1 - estimate) / variance
        low, high = map(float, intervals.clopper_pearson(estimate, size, self.level))
        return {"estimate": estimate, "standard_error": variance**0.5, "low": low, "high": high}

    def _chances(self, reports: Reports, tilts: Mapping[int, Floats] | None = None) -> Floats:
        """For each report and draw, the chances of being in the event and in its condition."""
        tree, theta = reports.tree, self._theta
        parts = (self._event.inside, self._event.given)
        sums = np.array([tree.gather(theta * cells[:, None], tilts) for cells in parts])
        return sums / tree.gather(theta, tilts)

    def _moved(self) -> Reports:
        """Replace missing answers by their target levels, except where that is impossible."""
        reports = self._reports
        for question, level in self._towards.items():
            answers = reports.answers.copy()
            answers[reports.unanswered[:, question], question] = level
            possible = replace(reports, answers=answers).allow(self._prior > 0)
            answers[~possible] = reports.answers[~possible]
            reports = replace(reports, answers=answers)
        return reports


def _read_values(shift: str, values: ArrayLike | None) -> Floats:
    if values is None:
        return _VALUES[shift]
    found = checks.numbers(pd.Series(checks.as_list(values), name="values"))
    least, most = (0, 1) if shift == "share" else (1 / _MOST_ODDS, _MOST_ODDS)
    if len(found) == 0 or found.min() < least or found.max() > most:
        raise ValueError(f"With shift={shift!r}, values must lie between {least:g} and {most:g}.")
    return found
