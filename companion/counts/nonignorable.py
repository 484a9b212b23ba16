"""Fit a selection model, in which the chance of answering depends on the answers (chapter 8)."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from companion._core import checks, intervals
from companion._core.arrays import ROUNDING, Booleans, Floats, indicators
from companion.counts.reports import Event, Reports
from companion.counts.table import CellChoice, CountTable, Estimate

_MOST_CELLS = 256
_STARTS = 12
_PIN = 30  # imaginary people, for each real one, who hold an event at a chosen probability


class NonignorableFit:
    """A log-linear model fitted by maximum likelihood, from `TableFit.nonignorable`.

    Attributes
    ----------
    mode : pandas.Series
        The cell probabilities at the highest peak found.
    log_likelihood : float
        Of the answers and the pattern of nonresponse together, without the multinomial constant.
    parameters, df : int
        The free parameters, and the degrees of freedom left to test the model.
    deviance : float
        Twice the log likelihood lost against a perfect fit to the reports.

    See Also
    --------
    TableFit.nonignorable, TableFit.sensitivity

    Examples
    --------
    >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
    >>> model = fit.nonignorable({question: question for question in fit.levels})
    >>> model.parameters, model.df
    (17, 9)
    """

    def __init__(self, table: CountTable, reports: Reports, depends: Mapping[str, Any]) -> None:
        if not isinstance(depends, Mapping):
            raise ValueError("depends must map a question to those that affect its nonresponse.")
        if not (reports.exact | reports.unanswered).all():
            raise ValueError("A selection model takes no narrowed answers. Declare them missing.")
        remedy = "Choose fewer questions=, or use sensitivity()."
        checks.within_limit(len(table.cells), _MOST_CELLS, "cells in a nonignorable model", remedy)
        links = [
            (table.position(name, "depends"), table.position(cause, "depends"))
            for name, causes in depends.items()
            for cause in checks.as_list(causes)
        ]
        self._table = table
        self._model = model = LogLinearModel(reports, table.possible, links)
        if model.df < 0:
            raise ValueError(
                f"This model has {model.parameters} parameters, and the reports can determine only "
                f"{model.parameters + model.df}. Remove a dependence, or use sensitivity()."
            )
        self._peaks = model.peaks()
        self.mode = pd.Series(model.theta(self._peaks[0]), table.cells, name="mode")
        self.log_likelihood = model.log_likelihood(self._peaks[0])
        self.parameters, self.df = model.parameters, model.df
        self.deviance = max(0.0, 2 * (model.saturated - self.log_likelihood))

    def probability(
        self,
        event: CellChoice | None = None,
        /,
        *,
        given: CellChoice | None = None,
        level: float = 0.95,
        **answers: Any,
    ) -> Estimate:
        """Estimate an event, stated as in `TableFit.probability`, by maximum likelihood.

        The interval comes from the profile likelihood, because these models often peak on a
        boundary, where standard errors mislead. It assumes that the model is true. If equally
        likely fits disagree about the event, this raises ``ValueError``.

        Parameters
        ----------
        event, given, level, **answers
            As in `TableFit.probability`.

        Returns
        -------
        Estimate
            The maximum likelihood estimate, with its profile-likelihood interval.

        Examples
        --------
        >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
        >>> model = fit.nonignorable({question: question for question in fit.levels})
        >>> round(model.probability(attendance="Yes", independence="Yes").estimate, 3)
        0.782
        """
        found = self._table.event(event, given, answers)
        drop = float(intervals.multiplier(level=checks.level(level))) ** 2 / 2
        shares = np.array([found.share(self._model.theta(peak)) for peak in self._peaks])
        losses = np.array([self._loss(peak) for peak in self._peaks])
        if np.ptp(tied := shares[losses < 1e-5]) > 1e-3:
            raise ValueError(
                f"This model does not determine {found.label}: {tied.min():.3f} and "
                f"{tied.max():.3f} are equally likely. Remove a dependence, or use sensitivity()."
            )
        # A lower peak that is nearly as likely belongs in the interval too.
        near = sorted(np.flatnonzero(losses < drop), key=shares.__getitem__)
        low = self._limit(found, self._peaks[near[0]], -1, drop)
        high = self._limit(found, self._peaks[near[-1]], 1, drop)
        return Estimate(found.label, float(shares[0]), low, high, level)

    def __repr__(self) -> str:
        return (
            f"Selection model with {self.parameters} parameters: log likelihood "
            f"{self.log_likelihood:.2f}, deviance {self.deviance:.2f} on {self.df} df"
        )

    def _loss(self, beta: Floats) -> float:
        return self.log_likelihood - self._model.log_likelihood(beta)

    def _limit(self, event: Event, peak: Floats, direction: int, drop: float) -> float:
        """Push the event's probability one way until the log likelihood has fallen by ``drop``."""
        model = self._model
        share = float(event.share(model.theta(peak)))
        if not (event.inside.any() and event.outside.any()):
            return share
        centre = special.logit(np.clip(share, 1e-9, 1 - 1e-9))
        start = peak.clip(-12, 12)  # off the boundary, where the likelihood has no slope

        @cache
        def pushed(distance: float) -> Floats:
            target = special.expit(centre + direction * distance)
            return model.pinned(event.inside, event.outside, target, start) if distance else peak

        def excess(distance: float) -> float:
            return max(self._loss(pushed(distance)), 0) ** 0.5 - drop**0.5

        near, far = 0.0, 0.25
        while excess(far) < 0:
            if direction * centre + far > 20:
                return float(direction > 0)
            near, far = far, 2 * far
        distance = optimize.brentq(excess, near, far, xtol=1e-5)
        return float(event.share(model.theta(pushed(distance))))


class LogLinearModel:
    """Any table of answers, any shares of the patterns, and the stated links between the two.

    A link ``(j, k)`` lets the answer to ``k`` shift the log odds that ``j`` goes unanswered, as
    lambda does in (8.5). The means form a hidden table of patterns by cells, of which only sums
    over reports are seen. The chapter climbs by EM, and this by Newton's method.
    """

    def __init__(
        self, reports: Reports, possible: Booleans, links: Iterable[tuple[int, int]]
    ) -> None:
        patterns, pattern_of = np.unique(reports.unanswered, axis=0, return_inverse=True)
        self._cells = len(possible)
        pattern, self._cell = np.nonzero(np.tile(possible, (len(patterns), 1)))
        levels = np.column_stack(np.unravel_index(self._cell, reports.shape))
        gaps = patterns[pattern]
        terms = [self._cell == cell for cell in np.flatnonzero(possible)]
        terms += [pattern == index for index in range(1, len(patterns))]
        for j, k in links:
            terms += [gaps[:, j] & (levels[:, k] == x) for x in range(1, reports.shape[k])]
        self._design = np.column_stack(terms).astype(float)

        # Each row of the hidden table is seen as exactly one report.
        seen = np.column_stack([pattern, np.where(gaps, -1, levels)])
        observed = np.column_stack([pattern_of, np.where(reports.unanswered, -1, reports.answers)])
        distinct, which = np.unique(np.vstack([seen, observed]), axis=0, return_inverse=True)
        of_hidden, of_reports = np.split(which.ravel(), [len(seen)])
        self._sums = indicators(of_hidden, len(distinct)).T.tocsr()[of_reports]
        self._people = reports.counts.sum()
        self._shares = reports.counts / self._people
        self.parameters = int(np.linalg.matrix_rank(self._design)) - 1
        self.df = len(distinct) - 1 - self.parameters
        self.saturated = float(reports.counts @ np.log(self._shares))

    def peaks(self) -> list[Floats]:
        """Climb from several fixed starts, since there can be several peaks. The best is first."""
        size = self._design.shape[1]
        starts = np.random.default_rng(0).normal(size=(_STARTS, size))
        peaks = [_climb(self._design, self._sums, self._shares, start) for start in starts]
        return sorted(peaks, key=self.log_likelihood, reverse=True)

    def log_likelihood(self, beta: Floats) -> float:
        means = special.softmax(self._design @ beta)
        return float(self._people * self._shares @ np.log(self._sums @ means))

    def theta(self, beta: Floats) -> Floats:
        means = special.softmax(self._design @ beta)
        return np.bincount(self._cell, means, self._cells).astype(float)

    def pinned(self, inside: Booleans, outside: Booleans, share: float, start: Floats) -> Floats:
        """Climb with an event held near ``share``, to find a point of its profile likelihood."""
        pins = sparse.csr_array(np.array([inside, outside, inside | outside], float)[:, self._cell])
        weights = np.append(self._shares, _PIN * np.array([share, 1 - share, -1]))
        return _climb(self._design, sparse.vstack([self._sums, pins], "csr"), weights, start)


def _climb(design: Floats, sums: sparse.csr_array, weights: Floats, start: Floats) -> Floats:
    """Maximise the Poisson log likelihood of the sums by Newton's method in a trust region."""
    transposed = sums.T.tocsr()

    def fit(beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Give the hidden means, their sums, and each mean less its expected count (the E-step)."""
        means = np.exp((design @ beta).clip(-150, 150))
        fitted = sums @ means
        return means, fitted, means * (1 - transposed @ (weights / fitted))

    def loss(beta: Floats) -> tuple[float, Floats]:
        means, fitted, excess = fit(beta)
        return means.sum() - weights @ np.log(fitted), excess @ design

    def information(beta: Floats) -> Floats:
        means, fitted, excess = fit(beta)
        slopes = sums @ (means[:, None] * design) / fitted[:, None]
        return (design.T * excess) @ design + (slopes.T * weights) @ slopes

    options = {"gtol": ROUNDING, "max_trust_radius": 8, "maxiter": 1000}
    return optimize.minimize(
        loss, start, jac=True, hess=information, method="trust-exact", options=options
    ).x
