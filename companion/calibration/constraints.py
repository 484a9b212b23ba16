"""Stack margins into constraints, and reconcile those that the sample ties together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion.calibration.domains import Domains
from companion.calibration.margins import Margin, for_each
from companion.calibration.remainders import Remainders
from companion.calibration.reweighting import Regression
from companion.designs.grids import Factor

_MOST_CONSTRAINTS = 5_000
_AGREEMENT = 1e-7


class Inconsistent(ValueError):
    """Totals that contradict each other."""


@dataclass(frozen=True)
class Constraints:
    """What the weights must meet. The modelled totals come last, by variable and then by domain.

    ``shifts`` holds their draws, less the mean that is among the ``targets``. ``left_over`` turns
    the targets' gaps from the direct totals into remainders, and ``shared`` says what a unit of
    each adds to each constraint.
    """

    margins: list[Margin]
    domains: Domains
    regression: Regression
    targets: Floats
    shifts: Floats
    benchmarked: Booleans
    remainders: Remainders
    left_over: Floats
    shared: Floats

    @classmethod
    def of(
        cls, margins: list[Margin], factor: Factor, start: Floats, households: Integers | None
    ) -> "Constraints":
        """Where two constraints cannot both be met, the earlier is kept."""
        count = sum(len(margin.labels) for margin in margins)
        if not count:
            raise ValueError("There is nothing to calibrate to. Pass totals, known= or shares=.")
        remedy = "Calibrate to fewer variables or to larger domains."
        checks.within_limit(count, _MOST_CONSTRAINTS, "constraints", remedy)
        y = sparse.hstack([x.constraints(x.totals.matrix) for x in margins], format="csc")
        y.eliminate_zeros()
        regression = Regression.on(y, start, households)
        modelled = [margin for margin in margins if margin.source == "modelled"]
        terms = np.column_stack([np.ones(len(start)), *(x.totals.amounts for x in modelled)])
        domains = Domains(factor, terms, abs(start))
        _refuse_empty(margins, regression)

        remainders = Remainders.of(margins, domains, ~regression.kept)
        shared = remainders.in_margins(margins, domains)
        left_over, ties = _untie(margins, regression, remainders, shared)
        means = np.concatenate([margin.draws.mean(axis=0) for margin in margins])
        sizes = np.where(means != 0, abs(means), abs(start) @ abs(y))
        ties /= (sizes @ abs(ties)).clip(_AGREEMENT * sizes[sizes > 0].min(initial=1))
        draws = _benchmarked(margins, factor, means, ties)
        found = cls(margins, domains, regression, *draws, remainders, left_over, shared)
        if (abs(found.targets @ ties + found.shifts @ ties[found.modelled]) > _AGREEMENT).any():
            found._refuse_contradiction()
        return found

    @property
    def modelled(self) -> slice:
        return slice(len(self.targets) - self.shifts.shape[1], None)

    @cached_property
    def sources(self) -> np.ndarray:
        return for_each(self.margins, [margin.source for margin in self.margins])

    @cached_property
    def index(self) -> pd.MultiIndex:
        names = pd.Index([margin.name for margin in self.margins for _ in margin.labels], object)
        labels = pd.Index(
            [x for margin in self.margins for x in margin.labels], object, tupleize_cols=False
        )
        codes, levels = zip(names.factorize(), labels.factorize(), strict=True)
        return pd.MultiIndex(levels, codes, names=["variable", "domain"])

    def left(self, shifts: Floats | None = None, direct: Floats | None = None) -> Floats:
        """Give the remainders, for each row of any shifts, or of a replicate's direct totals."""
        direct = self.regression.start @ self.regression.y if direct is None else direct
        return (self._shifted(shifts) - direct) @ self.left_over.T

    def carried(self, shifts: Floats | None = None, direct: Floats | None = None) -> Floats:
        """Give the rest of the targets, which falls to the weights."""
        return self._shifted(shifts) - self.left(shifts, direct) @ self.shared.T

    def _shifted(self, shifts: Floats | None) -> Floats:
        padding = [(0, 0), (self.modelled.start, 0)]
        return self.targets if shifts is None else self.targets + np.pad(shifts, padding)

    def describe(self, weights: Floats) -> pd.DataFrame:
        """Give each constraint's status, which is "met" only if the weights meet it."""
        regression, achieved = self.regression, weights @ self.regression.y
        scale = _AGREEMENT * (abs(self.targets) + abs(weights) @ abs(regression.y))
        met, unmet = abs(achieved - self.targets) <= scale, np.zeros(len(scale), bool)
        unmet[self.remainders.rows] = True
        status = np.select(
            [met & regression.kept, met, unmet & (np.diag(regression.gram) == 0), unmet],
            ["met", "redundant", "empty", "inconsistent"],
            "shared",
        )
        shares = np.concatenate(
            [
                np.zeros(len(x.labels)) if x.shares is None else x.shares.ravel()
                for x in self.margins
            ]
        )
        table = {
            "source": self.sources,
            "target": self.targets + shares,
            "direct": np.concatenate([margin.shown(regression.start) for margin in self.margins]),
            "achieved": np.concatenate([margin.shown(weights) for margin in self.margins]),
            "status": status,
        }
        return pd.DataFrame(table, self.index)

    def _refuse_contradiction(self) -> None:
        regression, ties = self.regression, self.regression.ties()
        gaps = abs(self.carried(self.shifts) @ ties).max(axis=0)
        worst = np.argmax(gaps / (abs(self.targets) @ abs(ties) + 1e-3 * gaps.max()))
        sizes = abs(ties[:, worst]) * np.sqrt(np.diag(regression.gram))
        others = self.index[(sizes > 1e-6 * sizes.max()) & regression.kept]
        name = checks.listed([self.index[~regression.kept][worst]])
        raise Inconsistent(
            f"The totals are inconsistent. In the sample, {name} follows from "
            f"{checks.listed(others)}, but its total is {gaps[worst]:,.6g} away from what theirs "
            "imply. Make them agree, or leave one out."
        )


def _untie(
    margins: list[Margin], regression: Regression, remainders: Remainders, shared: Floats
) -> tuple[Floats, Floats]:
    """Let remainders absorb the ties that are accidents of the sample, and return the others.

    All the people sampled in a small domain may be employed, which ties two of its totals. A
    synthetic part breaks that tie. It obeys one that holds in the population, as when the domains
    must add up to a known total.
    """
    ties, sizes = regression.ties(), abs(regression.start)
    if not len(remainders.rows):
        return np.zeros((0, len(ties))), ties
    units = for_each(margins, [np.sqrt(sizes @ x.totals.amounts**2 / sizes.sum()) for x in margins])
    ties /= np.linalg.norm(ties * units[:, None], axis=0)
    own = units[remainders.rows]
    left, lengths, right = np.linalg.svd(ties.T @ shared * own)
    rank = np.count_nonzero(lengths > _AGREEMENT)
    left_over = (own[:, None] * right[:rank].T / lengths[:rank]) @ (ties @ left[:, :rank]).T
    return left_over, ties @ left[:, rank:]


def _benchmarked(
    margins: list[Margin], domains: Factor, means: Floats, ties: Floats
) -> tuple[Floats, Floats, Booleans]:
    """Give the targets, the draws' shifts about them, and which totals a known one benchmarks.

    The draws t are conditioned on a't + rest = 0, by t - V a (a'V a)^-1 (a't + rest).
    """
    draws = np.hstack([x.draws for x in margins if x.source == "modelled"] or [np.zeros((1, 0))])
    first = len(means) - draws.shape[1]
    shifts, own = draws - means[first:], ties[first:]
    known = any(x.source in ("known", "share") and x.name != domains.name for x in margins)
    if not (known and draws.size):
        return means, shifts, np.zeros(draws.shape[1], bool)
    left, lengths, right = np.linalg.svd(shifts @ own, full_matrices=False)
    moving = lengths > _AGREEMENT * np.sqrt(len(draws)) / 10
    slopes = (right[moving].T / lengths[moving]) @ (left[:, moving].T @ shifts)
    parts = abs(own @ right[moving].T).sum(axis=1) * shifts.std(axis=0)
    targets = np.append(means[:first], means[first:] - means @ ties @ slopes)
    return targets, shifts - shifts @ own @ slopes, parts > _AGREEMENT * parts.max()


def _refuse_empty(margins: list[Margin], regression: Regression) -> None:
    for margin in margins:
        if margin.draws.any() and not (abs(regression.start) @ abs(margin.totals.matrix)).any():
            raise ValueError(
                f"The constraint {margin.name!r} is empty: nobody in the sample has a non-zero "
                "value of that variable, so no weights can meet its total. Leave it out."
            )
