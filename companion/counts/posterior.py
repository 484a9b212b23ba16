"""Summarise the posterior of a table under missing at random, one event at a time."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from companion._core import intervals
from companion._core.arrays import Booleans, Floats
from companion._core.chains import Convergence, Standard, diagnose, thinned
from companion.counts import kernels
from companion.counts.reports import Event, Reports
from companion.counts.table import Estimate

_FEW_PEOPLE = 10
_IMPUTATIONS = 40


class TablePosterior:
    """The draws and the mode of the cell probabilities, from reports with effective counts."""

    def __init__(
        self,
        reports: Reports,
        names: list[str],
        possible: Booleans,
        prior: float | None,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.reports, self._names = reports, names
        self._informative = reports.informative()
        self._default_prior = not prior
        # Zero serves only the mode, because an empty cell would leave the posterior improper.
        self.prior = prior * possible if prior else default_prior(reports, possible)
        self._mode_prior = self.prior * (prior != 0)
        # Later draws start from one seed, so that asking again gives the same answer.
        self._seed = int(rng.spawn(1)[0].integers(2**63))
        self._chains, self.convergence = kernels.draw_posterior(
            self._informative, self.prior, draws, self.margins, rng
        )
        self.draws = thinned(self._chains, draws)

    def margins(self, theta: Floats) -> dict[str, Floats]:
        """Give the probability of each level of each question, from cells on the last axis."""
        shape = self.reports.shape
        levels = np.indices(shape).reshape(len(shape), -1, 1)
        return {
            f"question {name!r}": theta @ (codes == np.arange(size))
            for name, codes, size in zip(self._names, levels, shape, strict=True)
        }

    def converged_for(self, event: Event) -> tuple[Floats, Convergence | None]:
        """Return draws of the cells in which this event has converged, and its diagnosis."""
        if self.convergence is None:
            return self.draws, None
        convergence = diagnose({event.label: event.share(self._chains)})
        if convergence.meets(Standard()):
            return self.draws, convergence
        # Each run has its own length, so that nobody pairs draws from two runs by mistake.
        return self._redraw(event, self.prior, 2 * len(self.draws))

    def widening(self, event: Event, theta: Floats) -> float:
        """Give the factor for the event's spread. A prior that the caller chose is left alone."""
        variance = event.share(theta).var()
        if not self._default_prior or variance == 0:
            return 1.0
        hidden = hidden_variance(self._informative, event, theta, np.random.default_rng(self._seed))
        return float(np.sqrt(1 + hidden / variance))

    def summarise(self, event: Event, level: float) -> "PosteriorEstimate":
        theta, convergence = self.converged_for(event)
        draws = event.share(theta)
        mean = float(draws.mean())
        if (widening := self.widening(event, theta)) > 1:
            draws = (mean + widening * (draws - mean)).clip(0, 1)
        low, high = map(float, intervals.from_draws(draws, level))
        # Structural zeros can empty a side, and then the event is certain or impossible.
        if event.inside.any() and event.outside.any():
            inside, outside = (
                self.reports.known_in(cells, self.prior > 0)
                for cells in (event.inside, event.outside)
            )
            if limits := self._limits_if_rare(event, event.inside, inside, level):
                low, high = (low if inside else 0.0), max(high, limits[1])
            if limits := self._limits_if_rare(event, event.outside, outside, level):
                low, high = min(low, limits[0]), (high if outside else 1.0)
        summary = mean, low, high, level, float(draws.std(ddof=1))
        return PosteriorEstimate(event.label, *summary, draws, convergence, self, event)

    @cached_property
    def _modes(self) -> Floats:
        """Run EM from the prior and, where the mode may not be unique, from another."""
        starts = [self.prior]
        if not self._mode_prior.any():
            starts.append(self.prior * np.random.default_rng(0).exponential(size=len(self.prior)))
        return np.array([kernels.find_mode(self._informative, self._mode_prior, x) for x in starts])

    def mode(self, event: Event | None = None) -> Floats:
        """Give the cell probabilities at the mode, and warn if what is wanted is not unique."""
        wanted = event.share(self._modes) if event else self._modes
        if np.ptp(wanted, axis=0).max() > 1e-5:
            warnings.warn(
                f"The likelihood has no single maximum for {event.label if event else 'the cells'}"
                ": this is one of many. A prior above zero makes the mode unique.",
                stacklevel=3,
            )
        return self._modes[0]

    def mode_standard_error(self, event: Event) -> float:
        mode = self.mode(event)
        return kernels.standard_error(
            self._informative, self._mode_prior, mode, event.gradient(mode)
        )

    def _limits_if_rare(
        self, event: Event, cells: Booleans, people: float, level: float
    ) -> list[float]:
        """Raise the prior of cells with few people to one person, as Clopper and Pearson do.

        Between ten people and twenty that addition falls to zero, so that the limits do not jump.
        """
        person = min(1, 2 - people / _FEW_PEOPLE)
        if person <= self.prior @ cells:
            return []
        prior = np.where(cells, person / cells.sum(), self.prior)
        theta, _ = self._redraw(event, prior, len(self.draws))
        return [float(limit) for limit in intervals.from_draws(event.share(theta), level)]

    def _redraw(self, event: Event, prior: Floats, draws: int) -> tuple[Floats, Convergence | None]:
        theta, convergence = kernels.draw_posterior(
            self._informative,
            prior,
            draws,
            lambda theta: {event.label: event.share(theta)},
            np.random.default_rng(self._seed),
        )
        return theta.reshape(-1, len(prior)), convergence


def default_prior(reports: Reports, possible: Booleans) -> Floats:
    """Spread one person over the possible cells: evenly, unless the table is sparse.

    In a sparse table many people resemble nobody who answered, and are imputed from the prior
    alone. An even prior would pull every margin towards equal shares. So between two people a cell
    and one, the prior turns by degrees to follow the reported margins.
    """
    sparsity = np.clip(2 * possible.sum() / reports.counts.sum() - 1, 0, 1)
    margins = reduce(np.multiply.outer, [1 + x for x in reports.margins()]).ravel()
    weights = possible * margins**sparsity
    return weights / weights.sum()


def hidden_variance(
    reports: Reports, event: Event, draws: Floats, rng: np.random.Generator
) -> float:
    """Allow for answers that are in effect copied from a handful of similar people.

    Suppose ``m`` people are undecided about the event, and ``d`` decided people, their donors, fit
    the same report. With almost no prior the posterior takes the donors' answers for the only ones
    possible: with one donor, it is certain. If answers there have variance ``v``, the group's total
    has sampling variance ``v (d + m)**2 / d``, and the expected posterior variance falls short of
    that by ``2 v (d + m) / (d (d + 1))`` for each undecided person. Pooling over all the undecided
    gives a ``v`` that errs on the large side.
    """
    tree, counts = reports.tree, reports.counts
    sides = event.inside, event.outside, ~event.given & draws.any(axis=0)
    undecided = counts * (sum(reports.allow(cells).astype(int) for cells in sides) > 1)
    if not undecided.any():
        return 0.0
    theta = np.ascontiguousarray(draws[:: len(draws) // _IMPUTATIONS].T)
    settled, unsettled = (tree.impute(x, theta, rng)[0] for x in (counts - undecided, undecided))
    donors, copies = tree.gather(settled), tree.gather(unsettled).clip(min=1)
    some = donors.clip(min=1)
    shortfall = undecided @ ((donors > 0) * 2 * (some + copies) / (some * (some + 1))).mean(axis=1)

    everyone, where = (settled + unsettled).mean(axis=1), unsettled.mean(axis=1) / undecided.sum()
    contribution = event.gradient(everyone)
    variance = where @ (contribution - where @ contribution) ** 2
    return float(shortfall * variance)


@dataclass(frozen=True, repr=False)
class PosteriorEstimate(Estimate):
    """The posterior of an event's probability, from `TableFit.probability`.

    Attributes
    ----------
    estimate, standard_error : float
        The posterior mean and standard deviation.
    low, high : float
        The limits of the credible interval.
    draws : numpy.ndarray
        The posterior draws. Those of two events of one fit are paired if they are equally many.
    convergence
        R-hat and ESS for this event, or None if the draws are exact.

    See Also
    --------
    TableFit.probability

    Examples
    --------
    >>> fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=1)
    >>> turnout = fit.probability(attendance="Yes")
    >>> round(turnout.mode, 3), bool((turnout.draws > 0.9).all())
    (0.957, True)
    """

    standard_error: float
    draws: Floats = field(compare=False)
    convergence: Convergence | None
    _posterior: TablePosterior = field(compare=False)
    _event: Event = field(compare=False)

    @property
    def mode(self) -> float:
        """The event's probability at the mode that EM finds."""
        return float(self._event.share(self._posterior.mode(self._event)))

    @property
    def mode_standard_error(self) -> float:
        """The standard error of ``mode``, from the observed information.

        It rests on a normal approximation. In a sparse table, prefer ``standard_error``.
        """
        return self._posterior.mode_standard_error(self._event)
