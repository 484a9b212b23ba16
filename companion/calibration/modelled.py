"""Estimate from weights that meet a model's totals too, and carry its uncertainty to any cell."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats
from companion._core.columns import Columns
from companion.calibration import tiers
from companion.calibration.cells import FabCells, Propagated
from companion.calibration.constraints import Constraints
from companion.calibration.domains import Split, Synthetic
from companion.calibration.estimator import CalibratedEstimator, Pairing, dots, every_pair
from companion.calibration.margins import Margin
from companion.calibration.posterior import Posterior
from companion.calibration.reweighting import ordered_inverse
from companion.designs.cells import Cells, combine
from companion.designs.estimator import Estimator, Linearised, Measured, Question
from companion.designs.grids import NOT_SAMPLED, Factor, Totals
from companion.designs.variance import Matrix


@dataclass(frozen=True, eq=False)
class ModelledEstimator(CalibratedEstimator):
    """Weights that meet the posterior means of the totals, but for a ``synthetic`` part.

    The ``start`` weights already met the ``earlier`` margins. Draws that owe nothing to the sample
    are ``independent``.
    """

    synthetic: Synthetic
    earlier: list[Margin]
    independent: bool
    domain_labels: dict[str, pd.Categorical]

    @property
    def labels(self) -> Mapping[str, pd.Categorical]:
        return self.domain_labels

    @cached_property
    def posterior(self) -> Posterior:
        """The model saw residuals from the earlier totals, and from the known populations."""
        constraints = self.constraints
        given = constraints.each(lambda x: x in self.earlier or x in self._known_populations)
        modelled = constraints.sources == "modelled"
        gram = constraints.reweighting.gram[given].toarray()
        explained = np.zeros((len(given), modelled.sum()))
        explained[given] = ordered_inverse(gram[:, given]) @ gram[:, modelled]
        to_direct = sparse.csc_array(np.eye(len(given))[:, modelled] - explained)
        covariance = to_direct.T @ self._starting_covariance @ to_direct
        return Posterior(constraints.shifts, covariance, to_direct, self.independent)

    @cached_property
    def direct(self) -> Estimator:
        """The design under every known total, but for the populations of small domains."""
        domains, margins = self.synthetic.domains, []
        for margin in self.constraints.margins:
            if margin.is_by(domains.factor):
                margin = margin.only(~self._local)
            leaves_out = domains.unsampled.any() and margin.divides(domains.factor)
            usable = margin in self.earlier or (self._represents_all and not leaves_out)
            if margin.source != "modelled" and margin.labels and usable:
                margins.append(margin)
        if all(x in self.earlier or x.source == "design" for x in margins):
            return self.start
        households = self.constraints.reweighting.households
        constraints = Constraints.of(margins, self.start.weights, households)
        return CalibratedEstimator.meeting(self.start, constraints, self.adjustment)

    def factor(self, columns: Columns, name: str, blanks: bool = True) -> Factor:
        """Give the unsampled domains a row of their own under any other geography.

        Known totals of regions include their unsampled domains, so tables by those do the same.
        """
        factor, domains = super().factor(columns, name, blanks), self.synthetic.domains
        if name == domains.factor.name or not domains.unsampled.any():
            return factor
        known = [x.name for margin in self.constraints.margins for x in margin.totals.grid.factors]
        merges = factor.merges(domains.factor.codes) and len(factor.levels) > 1
        apart = factor.splits(domains.factor.codes) or (merges and name not in known)
        return replace(factor, levels=factor.levels + [NOT_SAMPLED] * apart)

    def total(self, totals: Totals) -> Propagated:
        synthetic, matrix, domains = self.synthetic, totals.matrix, self.synthetic.domains
        splits = domains.splits(totals)
        in_cells = synthetic.in_cells(splits)
        estimate = self.weights @ matrix + self._synthetic_units[0] @ in_cells
        replicates = self.replicate(matrix) + self._synthetic_units[1:] @ in_cells
        covered = np.sum([split.covered for split in splits], axis=0)
        unsampled, alone = self._unsampled_share(covered), np.count_nonzero(covered, axis=0) == 1
        made, moves = self._made_of_domains(totals, splits, covered)
        found = Linearised(estimate, matrix, replicates, made | self._known(totals, unsampled > 0))
        return replace(
            Propagated.linear(found, synthetic.slopes(matrix, in_cells)),
            unsampled=unsampled,
            in_one_domain=alone & made & moves,
            local=alone & ((self._local & ~domains.unsampled) @ covered > 0),
        )

    def statistic(
        self, estimate: Floats, influence: Matrix, replicates: Floats, among: Totals | None = None
    ) -> Propagated:
        found = super().statistic(estimate, influence, replicates)
        propagated = Propagated.linear(found, self.synthetic.slopes(influence, 0))
        return replace(propagated, unsampled=self.total(among).unsampled) if among else propagated

    def variance(self, found: Linearised) -> Floats:
        return self._parts(found, dots).sum(axis=0).clip(0)

    def covariance(self, found: Linearised) -> Floats:
        return self._parts(found, every_pair).sum(axis=0)

    def answer(self, question: Question) -> Cells:
        """Give cells the model's own interval and, for FAB, set the design's answer beside them."""
        measured = question.measure(self)
        found = cast(Propagated, measured.linearised)
        cells, by_draws = self._by_model(question, measured, found)
        if question.interval == "fab":
            cells = self._with_evidence(question, found, cells)
            by_draws &= ~cells.covered
        drawn = found.credible_limits(self.posterior.shifts, by_draws, question.level)
        low, high = np.where(by_draws, drawn, [cells.low, cells.high])
        return replace(cells, low=low, high=high)

    def released(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        status = self.constraints.describe(self.weights)["status"]
        unmet = (status == "shared") | np.logical_not(self.constraints.reweighting.allowed)
        if len(unmet := status.index[unmet & self.synthetic.left_over]):
            raise ValueError(
                f"The weights do not meet the totals {checks.listed(unmet)}, whose domains have "
                "too small a sample, so no replicate weights would give this design's estimates. "
                "Merge those domains, or make each meet them with bounds=(-np.inf, np.inf)."
            )
        return super().released(count, rng)

    def replication(self, count: int, rng: np.random.Generator) -> tuple[Floats, Iterable[Floats]]:
        """A file's own replicates all meet the same totals, and so lack the model's variance."""
        return np.full(count, 1 / count), self.released(count, rng)

    def answer_by_replication(
        self, measure: Callable[[Estimator], Cells], level: float, interval: str
    ) -> Cells:
        cells = measure(self)
        cells = replace(cells, columns={"interval": np.full(len(cells.n), "residual")})
        if interval != "fab" or self.independent:
            return cells
        return FabCells.beside(cells, measure(self.direct), cells.n, level)

    def replicated_targets(self, factors: Floats, rng: np.random.Generator) -> Floats:
        errors = ((factors - 1) * self.start.weights) @ self.constraints.reweighting.y
        return self.constraints.drawn(self.posterior.replicated_shift(errors, rng))

    def _by_model(
        self, question: Question, measured: Measured, found: Propagated
    ) -> tuple[Cells, Booleans]:
        """Give cells the model's variance, and mark those whose limits come from the draws."""
        domains, interval, kind = self.synthetic.domains, question.interval, measured.cells.kind
        parts, columns = self._parts(found, dots), {}
        exact = by_draws = found.exact & (parts[0] == 0)
        if interval == "phie":
            parts[[0, 2]], by_draws = 0, ~np.isnan(found.estimate)
        elif interval == "cbi":
            # A cell that is exact within one domain, or does not move at all, needs no correction.
            by_draws = exact & (found.in_one_domain | (parts[1] == 0))
            link, corrected = tiers.cbi(self, domains, found, question.outcomes[0])
            parts = np.where(by_draws, parts, corrected)
            columns["link"] = np.full(len(exact), link, object)
        variance, no_case = parts.sum(axis=0).clip(0), measured.cells.cases == 0

        # A total with no case of its own is no surer than a count of that size would be.
        guessed = no_case & (found.estimate != 0) & (kind in ("count", "amount"))
        variance += np.where(guessed & ~exact, measured.cells.unit * abs(found.estimate), 0)
        # Nothing measures the error of a synthetic estimate for a domain with no sample.
        variance[(found.unsampled == 1) & ~exact] = np.nan
        cells, beyond = self.completed(measured, variance, exact), found.unsampled > 0
        columns = {
            "tier": tiers.tier(domains, exact, question.outcomes),
            "interval": np.where(exact & by_draws, "credible", interval.replace("fab", "residual")),
            **dict(zip(["sampling_variance", "model_variance", "cross_term"], parts, strict=True)),
            **tiers.diagnostics(self, found),
            **columns,
            **({"unsampled": found.unsampled} if domains.unsampled.any() else {}),
        }
        made_up = exact & no_case & ("difference" not in kind)
        cells = replace(
            cells,
            df=np.where(exact & (variance > 0), np.inf, cells.df),
            inflation=np.where(exact, 1, cells.inflation),
            # The known populations that bound a count are those of sampled domains.
            least=np.where(beyond & (kind == "difference"), -np.inf, cells.least),
            most=np.where(beyond & ("share" not in kind), np.inf, cells.most),
            synthetic=guessed | (found.unsampled == 1) | made_up,
            columns=columns,
        )
        if interval == "cbi":
            cells = tiers.with_symmetric_limits(cells, question.level)
        return cells, by_draws & (parts[1] > 0) & ~np.isnan(variance)

    def _with_evidence(self, question: Question, found: Propagated, cells: Cells) -> FabCells:
        """Ask the same question of the direct design.

        Within a domain whose population it does not meet, that is the population times its rate.
        """
        designs = [self.direct] * (not found.local.all())
        designs += [self._post_stratified] if found.local.any() else []
        answers = [design.answer(question) for design in designs]
        direct = combine(answers, lambda x: np.where(found.local, x[-1], x[0]) if x[1:] else x[0])
        silent = self.independent | (cells.exact & (cells.variance == 0))
        silent |= (found.unsampled > 0) & (not self._represents_all)
        cells = cells if self.independent else replace(cells, joint=direct.joint)
        return FabCells.beside(cells, direct, np.where(silent, 0, cells.n), question.level)

    def _parts(self, found: Linearised, pair: Pairing) -> Floats:
        """Give the residuals' variance, the draws' a'V a, and their cross term, by (14.2)."""
        found, posterior = cast(Propagated, found), self.posterior
        slopes = found.slopes[self.constraints.sources == "modelled"]
        sampling, with_starting = self.sampling_variance(found, found.slopes, pair)
        model = pair(slopes, posterior.covariance @ slopes)
        if pair is dots:
            model[model <= (ROUNDING * np.nan_to_num(found.estimate)) ** 2] = 0
        if not sampling.any():
            return np.array([sampling, model, sampling])
        # The sample's errors recur in the synthetic part, which is made from it.
        stretch = 1 / np.where(found.unsampled < 1, 1 - found.unsampled, np.inf)[None]
        sampling = sampling * pair(stretch, stretch)
        with_direct = posterior.to_direct.T @ with_starting() * stretch
        with_direct *= (sampling if pair is dots else sampling.diagonal()) > 0
        return np.array([sampling, model, 2 * pair(posterior.sensitivity.T @ slopes, with_direct)])

    def _known(self, totals: Totals, beyond: Booleans) -> Booleans:
        """``beyond`` marks the cells that reach unsampled domains, which some margins leave out."""
        margins, factor = self.constraints.margins, self.synthetic.domains.factor
        if not beyond.any():
            return self.known(totals, margins)
        complete = [x for x in margins if not x.divides(factor)]
        return np.where(beyond, self.known(totals, complete), self.known(totals, margins))

    def _made_of_domains(
        self, totals: Totals, splits: list[Split], covered: Floats
    ) -> tuple[Booleans, Booleans]:
        """Mark the cells made of whole domains' totals, and those that use a modelled variable.

        If a small domain's two unemployed people are both women, its sample cannot tell unemployed
        women from the unemployed. The whole sample can, so the test is made there.
        """
        domains = self.synthetic.domains
        made = covered.any(axis=0) & (abs(covered - covered.round()) < 10 * ROUNDING).all(axis=0)
        used = np.zeros_like(splits[0].multiples, bool)
        for split in splits:
            reached = split.covered.any(axis=0)
            made &= split.spanned | ~reached
            used |= reached & (split.multiples != 0)
        if (unsure := made & used[0] & (~self.synthetic.counted @ covered > 0)).any():
            geographic = [domains.is_geographic(factor) for factor in totals.grid.factors]
            people, places = totals.part(geographic, None)
            beyond = np.zeros(len(people.cells), bool)
            beyond[places] = domains.unsampled @ covered > 0
            made &= ~unsure | self._known(people, beyond)[places]
        return np.asarray(made), np.asarray(used[1:].any(axis=0))

    def _unsampled_share(self, covered: Floats) -> Floats:
        synthetic, factor = self.synthetic, self.synthetic.domains.factor
        added = self._synthetic_units[0] * synthetic.terms[:, 0]
        populations = factor.sums(self.weights) + np.bincount(synthetic.domain, added, len(covered))
        people = covered * populations.clip(ROUNDING)[:, None]
        return synthetic.domains.unsampled @ people / people.sum(axis=0).clip(ROUNDING**2)

    @cached_property
    def _synthetic_units(self) -> Floats:
        """A row for the sample, and one for each replicate."""
        y = self.constraints.reweighting.y
        totals = np.vstack([self.start.weights @ y, self.start.replicate(y)])
        return (self.constraints.targets - totals) @ self.synthetic.units.T

    @cached_property
    def _known_populations(self) -> list[Margin]:
        factor = self.synthetic.domains.factor
        return [x for x in self.constraints.margins if x.source == "known" and x.is_by(factor)]

    @cached_property
    def _represents_all(self) -> bool:
        """Weights stand for an unsampled domain that cuts across strata, but not for a stratum."""
        domains = self.synthetic.domains
        return not (domains.unsampled.any() and domains.factor.merges(self.plan.strata))

    @cached_property
    def _local(self) -> Booleans:
        """Mark the domains whose known populations the direct design leaves unmet.

        Those are the small ones. If a domain has no sample, the others would have to stand for it.
        """
        unsampled = self.synthetic.domains.unsampled
        known = self.constraints.each(lambda margin: margin in self._known_populations)
        unmet = known & (np.logical_not(self.constraints.reweighting.allowed) | unsampled.any())
        return np.isin(range(len(unsampled)), self.constraints.cells[unmet])

    @cached_property
    def _post_stratified(self) -> Estimator:
        margin = self._known_populations[-1].only(self._local & ~self.synthetic.domains.unsampled)
        constraints = Constraints.of([margin], self.direct.weights, None)
        return CalibratedEstimator.meeting(self.direct, constraints, None)
