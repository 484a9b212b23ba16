"""Stack margins into the constraints of one calibration, and say how each was met."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion.calibration.margins import Margin
from companion.calibration.reweighting import Reweighting

MOST_CONSTRAINTS = 5_000

AGREEMENT = 1e-7
"""Totals agree if they differ by less than this share of their sizes."""


class Inconsistent(ValueError):
    """Totals that contradict each other."""


@dataclass(frozen=True)
class Constraints:
    """What the weights must meet. Any modelled totals come last, by variable and then by domain."""

    margins: list[Margin]
    reweighting: Reweighting

    @classmethod
    def of(cls, margins: list[Margin], start: Floats, households: Integers | None) -> "Constraints":
        count = sum(len(margin.labels) for margin in margins)
        if not count:
            raise ValueError("There is nothing to calibrate to. Pass totals, known= or shares=.")
        remedy = "Calibrate to fewer variables or to larger domains."
        checks.within_limit(count, MOST_CONSTRAINTS, "constraints", remedy)
        for margin in margins:
            if margin.draws.any() and not (abs(start) @ abs(margin.totals.matrix)).any():
                raise ValueError(
                    f"The constraint {margin.name!r} is empty: nobody in the sample has a non-zero "
                    "value of that variable, so no weights can meet its total. Leave it out."
                )
        y = sparse.hstack([x.constraints(x.totals.matrix) for x in margins], format="csc")
        y.eliminate_zeros()
        return cls(margins, Reweighting(y, start, households))

    @cached_property
    def targets(self) -> Floats:
        """The known totals, and the means of the draws."""
        return np.concatenate([margin.draws.mean(axis=0) for margin in self.margins])

    @cached_property
    def shifts(self) -> Floats:
        """Each draw of the modelled totals, less their mean."""
        draws = np.hstack([x.draws for x in self.margins if x.source == "modelled"])
        return draws - self.targets[-draws.shape[1] :]

    def drawn(self, shifts: Floats) -> Floats:
        """Give the targets, with the modelled ones moved by each row of shifts."""
        known = np.zeros((*shifts.shape[:-1], len(self.targets) - shifts.shape[-1]))
        return self.targets + np.concatenate([known, shifts], axis=-1)

    def each(self, describe: Callable[[Margin], Any]) -> np.ndarray:
        """Repeat what is said of each margin for each of its constraints."""
        return np.repeat([describe(x) for x in self.margins], [len(x.labels) for x in self.margins])

    @cached_property
    def cells(self) -> Integers:
        """Each constraint's cell in its margin's grid."""
        return np.concatenate([margin.totals.cells for margin in self.margins])

    @cached_property
    def sources(self) -> np.ndarray:
        return self.each(lambda margin: margin.source)

    @cached_property
    def index(self) -> pd.MultiIndex:
        names = pd.Index([margin.name for margin in self.margins for _ in margin.labels], object)
        cells = [label for margin in self.margins for label in margin.labels]
        labels = pd.Index(cells, object, tupleize_cols=False)
        codes, levels = zip(names.factorize(), labels.factorize(), strict=True)
        return pd.MultiIndex(levels, codes, names=["variable", "domain"])

    def relative(self, ties: Floats) -> Floats:
        """Scale combinations of the totals, so that each is a share of the sizes of its terms."""
        y, start = self.reweighting.y, self.reweighting.start
        sizes = np.where(self.targets != 0, abs(self.targets), abs(start) @ abs(y))
        return ties / (sizes @ abs(ties)).clip(AGREEMENT * sizes[sizes > 0].min(initial=1))

    def refuse_contradiction(self, targets: Floats) -> None:
        """Check rows of targets against the null space, in which every weighted total is zero."""
        kept, ties = self.reweighting.kept, self.reweighting.unmet()
        relative_gaps = abs(targets @ self.relative(ties)).max(axis=0)
        if (relative_gaps <= AGREEMENT).all():
            return
        worst = relative_gaps.argmax()
        sizes = abs(ties[:, worst]) * np.sqrt(self.reweighting.gram.diagonal())
        others = self.index[(sizes > 10 * AGREEMENT * sizes.max()) & kept]
        name, gap = self.index[~kept][worst], abs(targets @ ties[:, worst]).max()
        raise Inconsistent(
            f"The totals are inconsistent. In the sample, {checks.listed([name])} follows from "
            f"{checks.listed(others)}, but its total is {gap:,.6g} away from what theirs imply. "
            "Make them agree, or leave one out."
        )

    def describe(self, weights: Floats, left_over: Booleans | bool = False) -> pd.DataFrame:
        """Give each constraint's status, which is "met" only if the weights meet it.

        Part of the totals that are ``left_over`` may fall to a regression on the whole sample.
        """
        reweighting, y = self.reweighting, self.reweighting.y
        scale = AGREEMENT * (abs(self.targets) + abs(weights) @ abs(y))
        met = abs(weights @ y - self.targets) <= scale
        empty, tied = reweighting.gram.diagonal() == 0, reweighting.allowed & ~reweighting.kept
        status = np.select(
            [met & reweighting.kept, met, left_over & empty, left_over & tied],
            ["met", "redundant", "empty", "inconsistent"],
            "shared",
        )
        shares = [np.zeros(len(x.labels)) if x.shares is None else x.shares for x in self.margins]
        table = {
            "source": self.sources,
            "target": self.targets + np.concatenate(shares, axis=None),
            "direct": np.concatenate([margin.shown(reweighting.start) for margin in self.margins]),
            "achieved": np.concatenate([margin.shown(weights) for margin in self.margins]),
            "status": status,
        }
        return pd.DataFrame(table, self.index)
