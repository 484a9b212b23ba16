"""Estimate from calibrated weights, with known totals alone or with a model's too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats
from companion.calibration import tiers
from companion.calibration.domains import Split
from companion.calibration.propagation import Pairing, Propagation, changes, dots, every_pair
from companion.calibration.tiers import Variances
from companion.designs.estimator import Asked, Errors, Estimator
from companion.designs.grids import Factor, Grid
from companion.designs.linearised import Linearised
from companion.designs.totals import Totals
from companion.designs.variance import Sparse, squares

_NEGLIGIBLE_LEVERAGE = 0.1


@dataclass(frozen=True)
class CalibratedEstimator(Estimator):
    """Weights that meet known totals. A variance is that of the residuals from them."""

    propagation: Propagation

    @property
    def constraints(self) -> int:
        return len(self.propagation.constraints.targets)

    def total(self, totals: Totals) -> Linearised:
        return replace(self.weighted(totals.matrix), exact=self._known(totals))

    def variance(self, cells: Linearised) -> Floats:
        return self._sampling(cells, dots)[0]

    def covariance(self, cells: Linearised) -> Floats:
        return self._sampling(cells, every_pair)[0]

    def bootstrap(self, count: int, rng: np.random.Generator) -> Floats:
        return self.propagation.start.bootstrap(count, rng)

    def released(self, count: int, rng: np.random.Generator) -> Floats:
        propagation, constraints = self.propagation, self.propagation.constraints
        drawn = self.bootstrap(count, rng)
        targets = constraints.carried(propagation.replicated_shifts(drawn, rng))
        targets += changes(drawn, propagation.kept_sums)
        for row, own in zip(drawn, targets, strict=True):
            row[:] = constraints.regression.repeat(row * self.weights, own, None)
        return drawn

    def _known(self, totals: Totals, beyond: Booleans | bool = False) -> Booleans:
        """Mark the cells that add up whole cells of a margin that does not move with the draws.

        ``beyond`` marks those that reach domains with no sample, which some margins leave out.
        """
        constraints, known = self.propagation.constraints, np.zeros(len(totals.cells), bool)
        for margin in constraints.margins:
            if margin.source != "modelled":
                made = totals.made_of(margin.groups, margin.totals.values, self.weights)
                if made.any():
                    made &= ~np.isin(margin.groups, margin.totals.cells) @ totals.members == 0
                if margin.divides(constraints.domains.factor):
                    made &= ~np.asarray(beyond)
                known |= made
        return known

    def _sampling(self, cells: Linearised, pair: Pairing) -> tuple[Floats, Callable[[], Floats]]:
        """Give the residuals' variance, and a way to their covariance with the direct totals."""
        propagation = self.propagation
        if self.replicates:
            sums = self.sums(cells)
            variance = sums.variance() if pair is dots else sums.covariance(sums)
            return self._settled(cells, variance), lambda: propagation.with_direct(sums)
        variance, with_direct = propagation.residuals(cells.influence, self._regressed(cells), pair)
        return self._settled(cells, variance), with_direct

    def _regressed(self, cells: Linearised) -> Floats:
        return self.propagation.constraints.regression.slopes(cells.influence)

    def _settled(self, cells: Linearised, variance: Floats) -> Floats:
        """Clear the rounding error of exact cells. Only a sum of weights leaves them any other."""
        if variance.ndim > 1:
            return variance
        rounding = variance <= (1e-9 * cells.estimate) ** 2
        return np.where(
            rounding | (cells.exact & (self.propagation.kept_sums.nnz == 0)), 0, variance
        )


@dataclass(frozen=True)
class ModelledEstimator(CalibratedEstimator):
    """Weights that meet the posterior means of the ``variables`` in each domain too."""

    variables: list[str]
    domain_labels: dict[str, pd.Categorical]

    @property
    def labels(self) -> Mapping[str, pd.Categorical]:
        return self.domain_labels

    def placed(self, factor: Factor) -> Factor:
        constraints, domains = self.propagation.constraints, self.propagation.constraints.domains
        if not domains.unsampled.any():
            return factor
        # Known totals of regions include their unsampled domains, so tables do the same.
        known = [x.name for margin in constraints.margins for x in margin.totals.grid.factors]
        merges = factor.merges(domains.factor.codes) and len(factor.levels) > 1
        apart = factor.splits(domains.factor.codes) or (merges and factor.name not in known)
        return domains.place(factor, apart=apart)

    def total(self, totals: Totals) -> Linearised:
        constraints, matrix = self.propagation.constraints, totals.matrix
        splits = constraints.domains.splits(totals)
        synthetic = constraints.remainders.in_cells(splits)
        estimate = self.weights @ matrix + self._remainders @ synthetic
        replicates = self.replicate(matrix) + self._replicated_remainders @ synthetic
        found = Linearised.linear(estimate, matrix, replicates, self._slopes(matrix, synthetic))
        covered = np.sum([split.covered for split in splits], axis=0)
        people, beyond = covered * self._populations[:, None], constraints.domains.unsampled
        unsampled = people[beyond].sum(axis=0) / people.sum(axis=0).clip(np.finfo(float).tiny)
        modelled, moves = self._made_of_domains(totals, splits, covered)
        alone = modelled & moves & (np.count_nonzero(covered, axis=0) == 1)
        return replace(
            found,
            exact=modelled | self._known(totals, unsampled > 0),
            unsampled=unsampled,
            domain=np.where(alone, covered.argmax(axis=0), -1),
        )

    def statistic(self, estimate: Floats, influence: Sparse, replicates: Floats) -> Linearised:
        return Linearised.linear(estimate, influence, replicates, self._slopes(influence, 0))

    def variance(self, cells: Linearised) -> Floats:
        return np.sum(self._parts(cells, dots)[0], axis=0).clip(0)

    def covariance(self, cells: Linearised) -> Floats:
        return np.sum(self._parts(cells, every_pair)[0], axis=0)

    def errors(self, cells: Linearised, asked: Asked) -> Errors:
        propagation, evidence, linked = self.propagation, None, {}
        parts, with_direct = self._parts(cells, dots)
        exact, nothing = cells.exact & (parts.sampling_variance == 0), np.zeros(len(cells.exact))
        by_draws = exact
        if asked.interval == "residual":
            evidence = tiers.evidence(propagation, cells, asked, parts, with_direct)
        elif asked.interval == "phie":
            parts, by_draws = (
                Variances(nothing, parts.model_variance, nothing),
                ~np.isnan(cells.estimate),
            )
        else:
            assert asked.outcomes is not None
            link = tiers.most_correlated(propagation, asked.outcomes[:, 0])
            linked = {"link": np.full(len(exact), self.variables[link], object)}
            # A cell that is exact within one domain, or does not move at all, needs no correction.
            by_draws = exact & ((cells.domain >= 0) | (parts.model_variance == 0))
            sampling, model = tiers.cbi(propagation, cells, link)
            model = np.where(by_draws, parts.model_variance, model)
            parts = Variances(np.where(by_draws, 0, sampling), model, nothing)
        # Nothing measures the error of a synthetic estimate for a domain with no sample.
        guessed = (cells.unsampled == 1) & ~exact
        drawn = by_draws & (parts.model_variance > 0) & ~guessed
        columns = {
            "tier": tiers.tier(propagation, exact, asked.outcomes),
            "interval": np.where(exact & by_draws, "credible", asked.interval),
            **parts._asdict(),
            **tiers.diagnostics(propagation, cells),
            **linked,
        }
        if propagation.constraints.domains.unsampled.any():
            columns["unsampled"] = cells.unsampled
        variance = np.where(guessed, np.nan, np.sum(parts, axis=0).clip(0))
        limits = tiers.over_draws(propagation, cells, drawn, asked.level)
        return Errors(variance, exact, limits, evidence, columns)

    def released(self, count: int, rng: np.random.Generator) -> Floats:
        constraints = self.propagation.constraints
        status = constraints.describe(self.weights)["status"]
        if len(unmet := status.index[status.isin(["empty", "inconsistent"])]):
            raise ValueError(
                f"No weights can meet the totals {checks.listed(unmet)}, so a file of weights "
                "would not give this design's estimates. Merge those domains with others."
            )
        return super().released(count, rng)

    def _parts(self, cells: Linearised, pair: Pairing) -> tuple[Variances, Floats]:
        """Add the draws' variance to the residuals', and the covariance of the two."""
        propagation = self.propagation
        slopes = cells.slopes[propagation.constraints.modelled]
        sampling, find_covariance = self._sampling(cells, pair)
        model = pair(slopes, propagation.posterior_covariance @ slopes)
        # The sample's errors recur in the synthetic part, which is made from it.
        stretch = 1 / np.where(cells.unsampled < 1, 1 - cells.unsampled, np.inf)
        factors = (stretch * np.sqrt(self._overfitting(cells)))[None]
        sampling, with_direct = sampling * pair(factors, factors), find_covariance() * stretch
        if pair is dots:
            with_direct *= sampling > 0
            model = np.where(model > (1e-10 * np.nan_to_num(cells.estimate)) ** 2, model, 0)
        cross = 2 * pair(propagation.pull.T @ slopes, with_direct)
        return Variances(sampling, model, cross), with_direct

    def _regressed(self, cells: Linearised) -> Floats:
        return cells.slopes

    def _overfitting(self, cells: Linearised) -> Floats | float:
        """Say how many times too small the residuals' variance is, where domains have few people.

        Replicates are calibrated afresh, and so show this by themselves.
        """
        if self.replicates or not self._absorbed.any():
            return 1.0
        whole = squares(cells.influence, self.weights**2)
        left = squares(cells.influence, self.weights**2 * (1 - self._absorbed))
        return np.divide(whole, left, out=np.ones(len(left)), where=left > 1e-9 * whole)

    @cached_property
    def _absorbed(self) -> Floats:
        constraints = self.propagation.constraints
        inverse = constraints.regression.inverse
        leverages = constraints.regression.leverages(
            inverse - inverse @ constraints.shared @ constraints.left_over
        )
        return ((leverages - _NEGLIGIBLE_LEVERAGE) / (1 - _NEGLIGIBLE_LEVERAGE)).clip(0)

    def _slopes(self, values: Sparse, synthetic: Floats | float) -> Floats:
        """Find how cells move with the targets, through the weights and the remainders."""
        constraints = self.propagation.constraints
        slopes = constraints.regression.slopes(values)
        return slopes + constraints.left_over.T @ (synthetic - constraints.shared.T @ slopes)

    def _made_of_domains(
        self, totals: Totals, splits: list[Split], covered: Floats
    ) -> tuple[Booleans, Booleans]:
        """Mark the cells made of whole domains' totals, and those that use a modelled one.

        If a small domain's two unemployed people are both women, its sample cannot tell unemployed
        women from the unemployed. The whole sample can, so the test is made there.
        """
        domains = self.propagation.constraints.domains
        made = covered.any(axis=0) & (abs(covered - covered.round()) < 1e-9).all(axis=0)
        used = np.zeros_like(splits[0].multiples, bool)
        for split in splits:
            reached = split.covered.any(axis=0)
            made &= split.spanned | ~reached
            used |= reached & (split.multiples != 0)
        if (unsure := made & used[0] & (~self._counted @ covered > 0)).any():
            geographic = [domains.is_geographic(factor) for factor in totals.grid.factors]
            people, places = totals.part(geographic, None)
            beyond = np.zeros(len(people.cells), bool)
            beyond[places] = domains.unsampled @ covered > 0
            made &= ~unsure | self._known(people, beyond)[places]
        return np.asarray(made), np.asarray(used[1:].any(axis=0))

    @cached_property
    def _remainders(self) -> Floats:
        return self.propagation.constraints.left()

    @cached_property
    def _replicated_remainders(self) -> Floats:
        constraints = self.propagation.constraints
        return constraints.left(direct=self.propagation.start.replicate(constraints.regression.y))

    @cached_property
    def _populations(self) -> Floats:
        constraints = self.propagation.constraints
        factor, remainders = constraints.domains.factor, constraints.remainders
        added = np.bincount(
            remainders.domain, self._remainders * remainders.terms[:, 0], len(factor.levels)
        )
        return (factor.sums(self.weights) + added).clip(1e-9)

    @cached_property
    def _counted(self) -> Booleans:
        """Mark the domains whose population is known, or fixed by the design."""
        constraints = self.propagation.constraints
        remainders, factor = constraints.remainders, constraints.domains.factor
        counted = self._known(Totals.of(Grid([factor], len(self.weights))))
        counted[remainders.domain[remainders.rows < constraints.modelled.start]] = True
        return counted
