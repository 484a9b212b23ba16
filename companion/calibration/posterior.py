"""The draws of the modelled totals, and how they depend on the sample that the model saw."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from companion._core import checks, intervals
from companion._core.arrays import ROUNDING, Booleans, Floats
from companion.calibration.constraints import AGREEMENT, Constraints
from companion.calibration.domains import Synthetic
from companion.calibration.draws import Draws
from companion.calibration.estimator import CalibratedEstimator
from companion.calibration.margins import Margin
from companion.calibration.reweighting import Reweighting, ordered_root
from companion.designs.estimator import Estimator
from companion.designs.variance import Sparse

FALSE_ALARMS = 1e-6
"""The chance that sound draws are refused as coming from the wrong weights."""


def benchmarked(constraints: Constraints, ties: Floats) -> Constraints:
    """Condition the draws t on a't + rest = 0, by t - V a (a'V a)^-1 (a't + rest): (10.5)."""
    shifts, ties = constraints.shifts, constraints.relative(ties)
    gaps = shifts @ ties[-shifts.shape[1] :]
    left, lengths, right = np.linalg.svd(gaps, full_matrices=False)
    if not (moving := lengths > AGREEMENT * np.sqrt(len(shifts))).any():
        return constraints
    slopes = (right[moving].T / lengths[moving]) @ (left[:, moving].T @ shifts)
    moves, margins = (gaps + constraints.targets @ ties) @ slopes, []
    for margin in constraints.margins:
        if margin.source == "modelled":
            own, moves = np.hsplit(moves, [len(margin.labels)])
            margin = replace(margin, draws=margin.draws - own)
        margins.append(margin)
    return replace(constraints, margins=margins)


@dataclass(frozen=True)
class Posterior:
    """The draws' ``shifts`` about their mean, and the covariance S of the direct estimates Y.

    ``to_direct`` turns the constraints' weighted totals into Y. Draws that owe nothing to the
    sample are ``independent``.
    """

    shifts: Floats
    direct_covariance: Floats
    to_direct: Sparse
    independent: bool

    @cached_property
    def covariance(self) -> Floats:
        """V, the covariance of the draws."""
        return self.shifts.T @ self.shifts / (len(self.shifts) - 1)

    @cached_property
    def sensitivity(self) -> Floats:
        """How the posterior mean moves with Y: by V S^-1, but never further than Y itself.

        With few clusters S has directions that seem almost free of error, and is no guide in them.
        """
        s, v = self.direct_covariance, self.covariance
        found = np.zeros_like(v)
        sampled = np.diag(s) > ROUNDING * np.diag(v)
        kept = np.diag(ordered_root((s + v) * np.outer(sampled, sampled))) > 0
        if kept.any() and not self.independent:
            block = np.ix_(kept, kept)
            shares, directions = linalg.eigh(v[block], (s + v)[block])
            capped_inverse = (directions / np.maximum(shares, 1 - shares)) @ directions.T
            found[:, kept] = v[:, kept] @ capped_inverse
        return found

    def replicated_shift(self, errors: Floats, rng: np.random.Generator) -> Floats:
        """Draw the shift of a sample with these errors in its weighted totals, by (14.6).

        It follows them as the model would, and noise makes up the rest of V.
        """
        noise = self._unexplained @ rng.standard_normal(len(self._unexplained))
        return self.sensitivity @ (errors @ self.to_direct) + noise

    @cached_property
    def _unexplained(self) -> Floats:
        explained = self.sensitivity @ self.direct_covariance @ self.sensitivity.T
        return ordered_root(self.covariance - explained, 10 * np.diag(self.covariance))


def refuse_wrong_order(
    synthetic: Synthetic, drawn: Draws, earlier: list[Margin], start: Estimator
) -> None:
    """Refuse draws from a model that saw weights which the known totals show to be wrong."""
    margins, first = synthetic.constraints.margins, start
    known = [x for x in margins if x.source in ("known", "share", "sum")]
    if drawn.people is not None:  # whose totals were scaled to the domains' known populations
        known = [x for x in known if not x.is_by(drawn.domains)]
    while isinstance(first, CalibratedEstimator):
        first = first.start
    rows = synthetic.constraints.each(lambda margin: margin in known)
    undone = set(known) - set(earlier) and _undoes_correction(synthetic, rows, drawn, start)
    if undone or (earlier and _missed_correction(synthetic, start, first)):
        names = checks.listed(dict.fromkeys(x.name for x in known))
        raise ValueError(
            f"The known totals of {names} correct the weights by more than sampling "
            "error, and draws from a model of the uncorrected weights would undo that. Weight "
            "first, then model: weighted = cp.calibrate(design, known=...); areas = "
            "cp.fit_areas(weighted, ...); cp.calibrate(weighted, areas.totals, domain=...). If the "
            "draws owe nothing to this sample, pass independent=True."
        )


def _undoes_correction(synthetic: Synthetic, new: Booleans, drawn: Draws, start: Estimator) -> bool:
    """Say whether the ``new`` known totals correct the weights that the model saw, and it matters.

    It matters if it moves a modelled total, or their sum, by more than its posterior standard
    deviation, beyond the move that benchmarking or scaling the draws has already made.
    """
    constraints, sampled = synthetic.constraints, ~synthetic.domains.unsampled
    given = np.concatenate([x.draws.mean(axis=0) for x in drawn.variables])
    y, count = constraints.reweighting.y, len(given)
    made = constraints.targets[-count:] - given
    known = y[:, new]
    with_sums = np.hstack([np.eye(count), np.kron(np.eye(count // len(sampled)), sampled[:, None])])
    slopes = Reweighting(known, start.weights).slopes(y[:, -count:]) @ with_sums
    sds = (constraints.shifts[:, -count:] @ with_sums).std(axis=0)
    varies = sds > AGREEMENT * abs(constraints.targets[-count:] @ with_sums)
    # Each known total is tested, and so is each move.
    tested = np.hstack([np.diag(abs(start.weights) @ abs(known) > 0), slopes])
    variances = (tested * (start.covariance(start.weighted(known)) @ tested)).sum(axis=0).clip(0)
    totals = start.weights @ y
    sizes = np.append(totals[new], totals[-count:] @ with_sums)
    reach = intervals.multiplier(start.df, 1 - FALSE_ALARMS / len(sizes))

    def undone(targets: Floats) -> bool:
        gaps = (targets - totals)[new] @ tested
        # A sample that found too few of something also understates their variance.
        errors = np.sqrt(variances * (1 + (gaps / np.where(sizes != 0, sizes, np.inf)).clip(0)))
        matters = varies & (abs(gaps[-len(sds) :] - made @ with_sums) > sds)
        return bool(matters.any() and (abs(gaps) > reach * errors + AGREEMENT * abs(sizes)).any())

    # The weights may or may not stand for the domains that have no sample.
    return undone(constraints.targets) and undone(synthetic.carried(constraints.targets, totals))


def _missed_correction(synthetic: Synthetic, weighted: Estimator, first: Estimator) -> bool:
    """Say whether a variable's draws add up to the ``first`` weights' total, and not the corrected.

    They must lie beyond any error from the ``weighted`` design's, and twice as far as from the
    other.
    """
    domains = synthetic.domains
    y = domains.terms[:, 1:]
    corrected, raw = weighted.weights @ y, first.weights @ y
    errors = np.sqrt(weighted.variance(weighted.weighted(y)))
    for k, margin in enumerate(synthetic.constraints.margins[-y.shape[1] :]):
        sums = margin.draws @ np.column_stack([np.ones(len(margin.labels)), ~domains.unsampled])
        gap, raw_gap = (abs(sums.mean(axis=0) - x[k]).min() for x in (corrected, raw))
        reach = intervals.multiplier(first.df, 1 - FALSE_ALARMS) * max(errors[k], sums[:, 0].std())
        if gap > max(reach, 2 * raw_gap, AGREEMENT * abs(raw[k])):
            return True
    return False
