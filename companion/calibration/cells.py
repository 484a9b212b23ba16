"""Cells that rest on a model: how they move with its draws, and the interval that covers them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from companion._core import fab, intervals
from companion._core.arrays import Booleans, Floats, Integers, batches
from companion.calibration.constraints import AGREEMENT
from companion.designs.cells import Cells
from companion.designs.estimator import Linearised


@dataclass(frozen=True)
class Propagated(Linearised):
    """Estimates that move with the targets by their columns of ``slopes``, which are (11.5)'s a.

    ``over_draws(shifts, cells)`` gives those cells without approximation, for each row of shifts in
    the modelled totals. ``unsampled`` is the share of a cell's population that lives in domains
    with no sample. A cell is ``local`` if each of its terms lies in one domain whose population is
    known, but is not met by the direct design's weights.
    """

    slopes: Floats
    over_draws: Callable[[Floats, Integers], Floats]
    unsampled: Floats
    in_one_domain: Booleans
    local: Booleans

    @classmethod
    def linear(cls, found: Linearised, slopes: Floats) -> Self:
        def over_draws(shifts: Floats, cells: Integers) -> Floats:
            return found.estimate[cells] + (slopes[-shifts.shape[1] :, cells].T @ shifts.T).T

        none = np.zeros(len(found.estimate))
        basics = found.estimate, found.influence, found.replicates, found.exact
        return cls(*basics, slopes, over_draws, none, none > 0, none > 0)

    def __truediv__(self, base: Self) -> Self:
        # In a domain with a sample, a synthetic part only corrects a cell's own people.
        nobody = (np.diff(base.influence.indptr) == 0) & (base.unsampled == 0) & ~base.exact
        base = replace(base, estimate=np.where(nobody, 0, base.estimate))
        ratio = super().__truediv__(base)
        change = self.slopes - base.slopes * np.nan_to_num(ratio.estimate)
        return replace(
            ratio,
            slopes=change / np.where(base.estimate != 0, base.estimate, np.inf),
            over_draws=lambda *chosen: self.over_draws(*chosen) / base.over_draws(*chosen),
            unsampled=base.unsampled,
            local=base.local,
        )

    def __sub__(self, other: Self) -> Self:
        return replace(
            super().__sub__(other),
            slopes=self.slopes - other.slopes,
            over_draws=lambda *chosen: self.over_draws(*chosen) - other.over_draws(*chosen),
            unsampled=np.maximum(self.unsampled, other.unsampled),
            in_one_domain=np.zeros_like(self.local),
            local=self.local & other.local,
        )

    def credible_limits(self, shifts: Floats, chosen: Booleans, level: float) -> Floats:
        """Take the chosen cells through every draw, a few at a time, and give their quantiles."""
        limits, places = np.full((2, len(chosen)), np.nan), np.flatnonzero(chosen)
        for batch in batches(len(places), len(shifts)):
            draws = self.over_draws(shifts, places[batch])
            limits[:, places[batch]] = intervals.from_draws(draws, level)
        return limits


@dataclass(frozen=True)
class FabCells(Cells):
    """A model's cells, with the design's ``evidence`` on each, from which they get FAB limits."""

    evidence: fab.Evidence

    @classmethod
    def beside(cls, model: Cells, direct: Cells, n: Floats, level: float) -> Self:
        """Set the ``direct`` design's cells, which rest on ``n`` people, beside the model's."""
        errors = fab.errors_of(direct.estimate, direct.limits(level), level)
        inner = max(2 * level - 1, level / 2)
        by_rule = replace(direct, low=direct.low * np.nan, high=direct.high * np.nan)
        one_sided = fab.errors_of(direct.estimate, by_rule.limits(inner), inner)
        moments = model.estimate, model.variance, direct.estimate, direct.variance
        evidence = fab.Evidence(*moments, errors, n, one_sided)
        own = {field.name: getattr(model, field.name) for field in fields(model)}
        return cls(**own, evidence=evidence)

    @property
    def covered(self) -> Booleans:
        """Mark the cells that get them. The others keep the model's own."""
        return (self.evidence.n >= fab.FEWEST_PEOPLE) & ~np.isnan(self.evidence.errors).any(axis=0)

    def p_values(self) -> Floats:
        return np.where(self.covered, fab.p_value(self.evidence, 0), super().p_values())

    def figures(self, level: float) -> dict[str, Any]:
        """An impossible estimate is left blank, and its cell gets the direct interval."""
        table, evidence, estimate = super().figures(level), self.evidence, self.estimate
        covering = self.within_range(fab.limits(evidence, level))
        limits = np.where(self.covered, covering, [table["low"], table["high"]])
        slack = AGREEMENT * (abs(estimate) + self.error)
        impossible = (estimate < self.least - slack) | (estimate > self.most + slack)
        reach = np.array([[-1], [1]]) * evidence.errors * intervals.multiplier(level=level)
        direct = (evidence.direct + reach).clip(self.least, self.most)
        table["low"], table["high"] = np.where(impossible, direct, limits)
        names = np.where(self.covered, "fab", table["interval"])
        table["interval"] = np.where(impossible, "direct", names)
        table["status"] = np.where(impossible, "out of range", table["status"])
        for name in "estimate", "standard_error", "cv":
            table[name] = np.where(impossible, np.nan, table[name])
        return table
