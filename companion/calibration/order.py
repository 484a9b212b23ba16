"""Refuse draws from a model that saw weights which the known totals show to be wrong."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from companion._core import checks, intervals
from companion._core.arrays import Booleans, Floats
from companion.calibration.constraints import Constraints
from companion.calibration.margins import for_each
from companion.calibration.reweighting import Regression
from companion.designs.estimator import Estimator

_FALSE_ALARMS = 1e-6


def refuse_wrong_order(
    constraints: Constraints, given: Estimator, first: Estimator, df: int
) -> None:
    """Check the weights that were ``given`` and, if they are calibrated, the ``first`` ones.

    Meeting the draws would undo the known totals' correction, if the model never saw it.
    """
    known = np.isin(constraints.sources, ["known", "share", "sum"])

    def undone(targets: Floats, estimator: Estimator) -> bool:
        correction = _Correction(constraints, known, targets[known], estimator)
        missed = estimator is given or correction.missed_by_draws()
        return missed and correction.matters() and correction.beyond_sampling_error(df)

    # The weights may or may not stand for the domains that have no sample.
    readings = constraints.targets, constraints.carried()
    estimators = [given] if given is first else [given, first]
    if known.any() and any(all(undone(x, y) for x in readings) for y in estimators):
        names = dict.fromkeys(constraints.index[known].get_level_values("variable"))
        raise ValueError(
            f"The known totals of {checks.listed(names)} correct the weights by more than sampling "
            "error, and draws from a model of the uncorrected weights would undo that. Weight "
            "first, then model: weighted = cp.calibrate(design, known=...); areas = "
            "cp.fit_areas(weighted, ...); cp.calibrate(weighted, areas.totals, domain=...). If the "
            "draws owe nothing to this sample, pass independent=True."
        )


@dataclass(frozen=True)
class _Correction:
    """What meeting the ``known`` constraints does to the direct estimates of the modelled totals.

    Those run by variable and domain, and then each variable's sum over the sampled domains.
    """

    constraints: Constraints
    known: Booleans
    targets: Floats
    estimator: Estimator

    def matters(self) -> bool:
        """Say whether it moves a total by more than its posterior standard deviation."""
        modelled = [
            x.draws.mean(axis=0) for x in self.constraints.margins if x.source == "modelled"
        ]
        # Benchmarking has already made part of the move, and a total that it fixes is met anyway.
        made = self._means - self._with_sums(np.hstack(modelled))
        varies = self._sds > 1e-9 * abs(self._means)
        return bool((varies & (abs(self._moves - made) > self._sds)).any())

    def missed_by_draws(self) -> bool:
        """Say whether the draws' sums are far likelier to have come from the uncorrected ones."""
        sums = slice(self.constraints.shifts.shape[1], None)
        gaps, sds = (self._means - self._before)[sums], self._sds[sums]
        log_odds = ((gaps - self._moves[sums]) ** 2 - gaps**2) / np.where(sds, 2 * sds**2, np.inf)
        return bool(log_odds.max() > -np.log(_FALSE_ALARMS))

    def beyond_sampling_error(self, df: int) -> bool:
        """Test each known total, each margin's sum, and the moves that they bring about."""
        constraints, estimator = self.constraints, self.estimator
        margins = for_each(constraints.margins, list(range(len(constraints.margins))))[self.known]
        sampled = np.diag(self._regression.gram) > 0
        combined = np.hstack([np.diag(sampled), margins[:, None] == np.unique(margins)])
        sizes = estimator.weights @ self._regression.y @ combined
        if not constraints.domains.unsampled.any():  # whose people the moves leave out
            combined, sizes = np.hstack([combined, self._slopes]), np.append(sizes, self._before)
        gaps = self._gaps @ combined
        covariance = estimator.covariance(estimator.weighted(self._regression.y))
        variances = (combined * (covariance @ combined)).sum(axis=0).clip(0)
        # A sample that found too few of something also understates their variance.
        variances *= 1 + (gaps / np.where(sizes != 0, sizes, np.inf)).clip(0)
        reach = intervals.multiplier(df, 1 - _FALSE_ALARMS / len(gaps)) * np.sqrt(variances)
        return bool((abs(gaps) > reach + 1e-9 * (abs(self.targets) @ abs(combined)) + 1e-9).any())

    def _with_sums(self, by_domain: Floats) -> Floats:
        sampled = ~self.constraints.domains.unsampled
        sums = by_domain.reshape(*by_domain.shape[:-1], -1, len(sampled)) @ sampled
        return np.concatenate([by_domain, sums], axis=-1)

    @cached_property
    def _regression(self) -> Regression:
        return Regression.on(self.constraints.regression.y[:, self.known], self.estimator.weights)

    @cached_property
    def _gaps(self) -> Floats:
        return self.targets - self.estimator.weights @ self._regression.y

    @cached_property
    def _slopes(self) -> Floats:
        modelled = self.constraints.regression.y[:, self.constraints.modelled]
        return self._with_sums(self._regression.slopes(modelled))

    @cached_property
    def _before(self) -> Floats:
        direct = self.estimator.weights @ self.constraints.regression.y
        return self._with_sums(direct[self.constraints.modelled])

    @cached_property
    def _moves(self) -> Floats:
        return self._gaps @ self._slopes

    @cached_property
    def _means(self) -> Floats:
        return self._with_sums(self.constraints.targets[self.constraints.modelled])

    @cached_property
    def _sds(self) -> Floats:
        return self._with_sums(self.constraints.shifts).std(axis=0)
