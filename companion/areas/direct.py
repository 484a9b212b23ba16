"""Estimate each area from its own sample, with the errors that the model is to assume.

Every variance is the design's own, so it comes from residuals if the design is calibrated, and from
replicates if it has them.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import (
    ROUNDING,
    Floats,
    Integers,
    batches,
    indicators,
    inverse_root,
    is_binary,
)
from companion._core.columns import Columns
from companion.areas.layout import Layout
from companion.designs.cells import Cells, combine
from companion.designs.design import Design
from companion.designs.ratios import Ratio
from companion.designs.tables import Table

# A stratum counted in full has no sampling error, but the samplers need it to have a little.
_LEAST_UNSAMPLED = 0.01
# Areas' variances that differ by less than this share are treated as equal.
_MILD_DIFFERENCE = 1 / 3
_PRIOR_CASES = 10  # how many cases it takes to half believe that a design beats its weights


class Direct:
    """The direct estimates of some variables, and their sampling variances: psi in (10.1).

    Attributes
    ----------
    values, floor, ceiling
        The variables, with a row for each, and the range of their means.
    means, variances, df
        The weighted means of (areas, variables), which are 0 with no sample, and their variances.
    factor
        What turns the variance between people into that of an area's mean, were there no clusters:
        the finite-population correction over Kish's effective sample size.
    unit_covariance
        What ``factor`` must multiply for the errors of a domain's areas to add up to the domain's.
    domain_covariance
        For each domain, the covariance of its sum of weights and its totals at fixed populations.
    complete, known
        Which areas were counted in full, and which domains have a population without error.
    """

    def __init__(self, design: Design, layout: Layout, names: list[str]) -> None:
        self.design, self.layout, self.names = design, layout, names
        self.values = np.array([checks.numbers(design.data[name]) for name in names])
        self.floor = np.where(self.values.min(axis=1) >= 0, 0, -np.inf)[:, None]
        self.ceiling = np.where(is_binary(self.values), 1, np.inf)[:, None]

        area, areas, weights = layout.row_area, len(layout.labels), np.asarray(design.weights)
        divisor = np.where(layout.n > 0, layout.weight_sums, 1)[area]
        share = weights / divisor
        self.means = (self.values * share @ indicators(area, areas)).T
        deviations = self.values - self.means[area].T
        deviations[np.abs(deviations) <= ROUNDING * np.abs(self.values)] = 0

        corrections = abs(share) * design.plan.unsampled[design.plan.strata]
        whole = np.maximum(np.bincount(area, abs(share), areas), 1)
        unsampled = np.bincount(area, corrections, areas) / whole
        self.complete = (unsampled == 0) & (layout.n > 0)
        kish = np.where(layout.n > 0, np.bincount(area, share**2, areas), np.inf)
        self.factor = kish * np.maximum(unsampled, _LEAST_UNSAMPLED)

        # A unit is a cluster, or the part of it that lies in one area.
        unit, pairs = pd.factorize(design.plan.clusters * areas + area)
        units = np.bincount(pairs % areas, np.bincount(unit, weights != 0) > 0, areas)
        most = design.replicates.units(area, areas) if design.replicates else np.inf
        self.df = np.clip(np.minimum(units, most) - 1, 0, design.df)
        scores = np.array([np.bincount(unit, share * y) for y in deviations])
        squares = scores**2 * (units / kish)[pairs % areas]
        second_moment = np.maximum(squares.mean(axis=1), np.finfo(float).tiny ** 0.25)
        self.kurtosis = (squares**2).mean(axis=1) / second_moment**2

        # A design allows for having estimated the mean of a stratum, but not that of another area.
        # There a unit's residual is too small by its leverage (Bell and McCaffrey 2002).
        leverage = np.bincount(unit, abs(share))[unit] / whole[area]
        left = np.where(layout.are_strata | (units[area] < 2), 1, 1 - leverage)
        errors = deviations * layout.sizes[area] / (divisor * np.sqrt(left))
        self.squared_errors = errors**2 @ weights**2
        self._pool_covariances(errors, self.df * np.minimum(unsampled / _LEAST_UNSAMPLED, 1))
        fixed = self.domain_covariance[:, 0, 0] <= ROUNDING * layout.by_domain(layout.sizes)
        self.known = fixed | (layout.by_domain(~layout.size_known * 1.0) == 0)

    def _pool_covariances(self, errors: Floats, information: Floats) -> None:
        """Average the areas' covariances per person, and scale that to the domains' covariances."""
        if not information.any():
            raise ValueError(
                "No area has two sampled units and others unsampled, so sampling errors cannot be "
                "estimated."
            )
        layout, columns = self.layout, np.vstack([np.ones(errors.shape[1]), errors])
        by_area = self._covariances(layout.row_area, len(layout.labels), columns)[:, 1:, 1:]
        self.domain_covariance = self._covariances(layout.row_domain, len(layout.domains), columns)
        self.variances = np.einsum("hii->hi", by_area) / layout.sizes[:, None] ** 2

        scale = layout.sizes**2 * self.factor
        pooled = np.average(by_area / scale[:, None, None], axis=0, weights=information)
        domain_scale = layout.by_domain(np.where(layout.n > 0, scale, 0))
        emphasis = layout.by_domain(information) / np.where(domain_scale > 0, domain_scale, 1)
        apart = np.tensordot(emphasis[layout.domain], by_area, 1)
        together = np.tensordot(emphasis, self.domain_covariance[:, 1:, 1:], 1)
        self.unit_covariance = _rescale(pooled, apart, together)

    def _covariances(self, groups: Integers, count: int, columns: Floats) -> Floats:
        """Find each group's covariance matrix of totals, from the variances of sums of pairs."""
        units = np.sqrt((columns**2).mean(axis=1))
        columns = columns / np.where(units > 0, units, 1)[:, None]
        own = [self.design.variances(indicators(groups, count, column)) for column in columns]
        covariance = np.einsum("ig,ij->gij", own, np.eye(len(columns)))
        for i, j in combinations(range(len(columns)), 2):
            both = self.design.variances(indicators(groups, count, columns[i] + columns[j]))
            covariance[:, i, j] = covariance[:, j, i] = (both - own[i] - own[j]) / 2
        return covariance * np.outer(units, units)

    def smoothed_variances(self) -> Floats:
        """Estimate each area's variances between people, as multiples of the average ones.

        An area's own variance is noisy, and in a skewed variable it rises and falls with the area's
        mean. Weighting by it would favour the areas that came out low, and bias every total. So the
        areas share one variance, unless they differ by far more than noise can explain.
        """
        df = np.where(self.complete, 0, self.df)[:, None]
        own = self.variances / self.factor[:, None]
        deviation = own / np.average(own, axis=0, weights=df[:, 0]) - 1
        noise = np.maximum(self.kurtosis - 1, 2)
        areas = np.count_nonzero(df)
        excess = (df * deviation**2).sum(axis=0) - noise * (areas + 2 * np.sqrt(2 * areas))
        between = np.maximum(excess / df.sum() - _MILD_DIFFERENCE**2, 0)
        return 1 + deviation * between * df / (between * df + noise)

    def effective_sizes(self) -> Floats:
        """Find the binomial trials of (variables, areas) that are as precise as the design is.

        A design effect above 1 is believed at once, and one below 1 only as the cases add up.
        """
        shares, n = self.means.clip(0, 1), self.layout.n
        spread = shares * (1 - shares) * (n / np.maximum(n - 1, 1))[:, None]
        independent = np.average(spread, axis=0, weights=np.where(self.complete, 0, self.df))
        effect = np.ones(len(independent))
        np.divide(np.diag(self.unit_covariance), independent, effect, where=independent > 0)
        cases = n @ spread
        believed = np.maximum(effect, (cases * effect + _PRIOR_CASES) / (cases + _PRIOR_CASES))
        return 1 / np.outer(believed, self.factor)

    def draw_populations(self, means: Floats, rng: np.random.Generator) -> Floats:
        """Draw the areas' populations about their sums of weights, with shape (draws, 1, areas).

        Part of a sum's error goes with the errors of the area's means, as when larger households
        have more people in work. The rest is drawn from its design covariance. The draws are
        lognormal, so none is negative. A domain whose population is known keeps it in every draw.
        """
        layout, estimated = self.layout, ~self.layout.size_known
        if not estimated.any():
            return layout.sizes[None, None]
        pooled = self.domain_covariance[~self.known].sum(axis=0)
        slopes = np.linalg.pinv(pooled[1:, 1:], hermitian=True) @ pooled[0, 1:]
        unexplained = np.maximum(1 - slopes @ pooled[0, 1:] / (pooled[0, 0] or 1), 0)
        people = self._relative_errors(len(means), np.sqrt(unexplained) * estimated, rng)
        for batch in batches(len(means), means[0].size):  # each is overwritten once it is read
            error = slopes @ (self.means.T - means[batch]) + people[batch]
            drawn = layout.sizes * np.exp(-error * estimated)
            correction = layout.by_domain(layout.sizes) / layout.by_domain(drawn)
            people[batch] = drawn * np.where(self.known, correction, 1)[:, layout.domain]
        return people[:, None]

    def _relative_errors(self, draws: int, scale: Floats, rng: np.random.Generator) -> Floats:
        """Draw errors e like those of the areas' sums of weights, such that exp(-e) averages 1."""
        layout, areas = self.layout, len(scale)
        members = indicators(layout.row_area, areas, (scale / layout.sizes)[layout.row_area])
        variances = self.design.variances(members)
        noise = rng.standard_normal((draws, areas))
        (overall,) = self.design.variances(members.sum(axis=1)[:, None])
        if layout.are_strata and np.isclose(overall, variances.sum(), atol=ROUNDING**2):
            return noise * np.sqrt(variances) + variances / 2  # strata are independent
        checks.within_memory(10 * areas**2, "numbers", "Pass the areas' populations in sizes=.")
        covariance = self.design.covariance(members) + ROUNDING / 100 * np.eye(areas)
        return noise @ np.linalg.cholesky(covariance).T + variances / 2

    def cells(self, variable: int) -> dict[str, Cells]:
        """Tabulate one variable's "totals" and "rates" by domain, and its "means" by area.

        These are the design's own cells, so a summary and a table of the same draws have the same
        FAB limits. Where a domain's population is known, its direct total is that times its direct
        rate. A domain that has an area with no sample has neither.
        """
        layout, y = self.layout, self.values[variable]
        people = layout.by_domain(layout.sizes)
        means = self._tabulate(y, layout.row_area, len(layout.labels), divided=True)
        rates = self._tabulate(y, layout.row_domain, len(people), divided=True)
        totals = self._tabulate(y, layout.row_domain, len(people), divided=False)
        if layout.are_strata and layout.size_known.all():
            rates = self._post_stratified(rates, variable)
        incomplete = layout.by_domain(1.0 * (layout.n == 0)) > 0
        rates = replace(rates, estimate=np.where(incomplete, np.nan, rates.estimate))
        from_rates = replace(
            rates,
            estimate=people * rates.estimate,
            variance=people**2 * rates.variance,
            unit=totals.unit * people / layout.by_domain(layout.weight_sums).clip(ROUNDING),
            most=people * rates.most,
        )
        totals = combine([totals, from_rates], lambda x: np.where(self.known, x[1], x[0]))
        return {"totals": totals, "rates": rates, "means": means}

    def _tabulate(self, y: Floats, place: Integers, count: int, divided: bool) -> Cells:
        frame = pd.DataFrame({"y": y, "place": pd.Categorical.from_codes(place, range(count))})
        table = Table(partial(Ratio.read, ["y"], divided), by="place")
        return table.answer(self.design.estimator, Columns(frame, {}))[1]

    def _post_stratified(self, rates: Cells, variable: int) -> Cells:
        """Give the domains' rates the centre and variance of sum(N ybar) / sum(N) over strata.

        That differs from the weighted mean only if the weights do not add up to the given sizes.
        """
        layout, people = self.layout, self.layout.by_domain(self.layout.sizes)
        total = layout.by_domain(self.means[:, variable] * layout.sizes)
        # A stratum with one sampled unit shows no variance of its own, so it gets the pooled one.
        lone = np.where((self.df == 0) & (layout.n > 0) & ~self.complete, self.factor, 0)
        unseen = self.unit_covariance[variable, variable] * layout.by_domain(lone * layout.sizes**2)
        variance = self.domain_covariance[:, 1 + variable, 1 + variable] + unseen
        return replace(rates, estimate=total / people, variance=variance / people**2)


def _rescale(covariance: Floats, old: Floats, new: Floats) -> Floats:
    """Apply to a covariance matrix the change of axes that turns ``old`` into ``new``.

    Known totals make the errors of a domain's areas partly cancel. The model takes them to be
    independent, so it must be told that they are smaller.
    """
    # The padding lets variables that fix each other, or that do not vary, be factorised.
    padding = np.diag(np.where(np.diag(old) > 0, 100 * ROUNDING * np.diag(old), 1))
    change = np.linalg.cholesky(new + padding) @ inverse_root(old + padding)
    return change @ covariance @ change.T
