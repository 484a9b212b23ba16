"""Find the mode of the cell probabilities theta by EM, and draw from their posterior (chapter 6).

Everything here works on arrays. ``prior`` is the Dirichlet count a of each cell.
"""

import math
from collections.abc import Callable

import numpy as np

from companion._core.arrays import Floats
from companion._core.chains import Convergence, ConvergenceError, Draws, run_chains
from companion.counts.reports import TINY, Reports, ReportTree

_MOST_CYCLES = 50_000
_WARMUP = 120  # a run that fails its check becomes the warm-up of the next
_DRAWS_AN_IMPUTATION = 4  # imputing costs far more than drawing theta
_STEPS_A_CHAIN = 250  # shorter chains would often fail R-hat by their autocorrelation alone
_NODES_A_SWEEP = 4000  # more chains than fill this many nodes no longer save time
_MOST_THINNING = 4096
_MOST_NODE_UPDATES = 4e9  # in one run, which then takes several minutes


def log_likelihood(reports: Reports, theta: Floats) -> float:
    """Give the log of (6.3): the sum over reports of n_r log(the theta of the cells allowed)."""
    return float(reports.counts @ np.log(reports.tree.gather(theta)))


def _score(reports: Reports, theta: Floats) -> Floats:
    """Differentiate the log likelihood by each cell."""
    return reports.tree.spread(reports.counts / reports.tree.gather(theta))


def em_step(reports: Reports, prior: Floats, theta: Floats) -> Floats:
    """Take one step of EM, (6.5): theta_c = (sum_r n_r pi_rc + a) / (n + C a)."""
    expected = theta * _score(reports, theta)  # the E-step
    updated = (expected + prior) / (expected + prior).sum()  # the M-step
    return np.maximum(updated, TINY * (theta > 0))


def find_mode(reports: Reports, prior: Floats, start: Floats) -> Floats:
    """Maximise the log likelihood plus ``sum(prior * log(theta))``. Zeros in ``start`` stay zero.

    EM crawls where much is missing, so each pair of steps is extrapolated (SQUAREM, of Varadhan
    and Roland), and a leap is kept only if it does not lose ground.
    """
    free, rounding = start > 0, 1e-13 * (reports.counts.sum() + prior.sum())

    def log_posterior(theta: Floats) -> float:
        return log_likelihood(reports, theta) + float(prior[free] @ np.log(theta[free]))

    theta, longest = start / start.sum(), 1.0
    for _ in range(_MOST_CYCLES):
        once = em_step(reports, prior, theta)
        # A cell near zero hardly moves even when it is still growing, so check both.
        if np.abs(once - theta).max() < 1e-12 and (once <= theta * (1 + 1e-7)).all():
            return once
        twice = em_step(reports, prior, once)
        leap, length = _extrapolate(theta, once, twice, longest)
        leap = em_step(reports, prior, leap)
        if log_posterior(leap) >= log_posterior(twice) - rounding:
            theta, longest = leap, longest * (4 if length == longest else 1)
        else:
            theta, longest = twice, max(1, length / 4)
    raise ConvergenceError("EM did not settle. Use fewer questions or levels, or a larger prior.")


def _extrapolate(
    theta: Floats, once: Floats, twice: Floats, longest: float
) -> tuple[Floats, float]:
    """Follow the parabola through three iterates for ``length`` steps, at most ``longest``."""
    free = theta > 0
    path = np.log([theta[free], once[free], twice[free]])  # logs keep every cell positive
    speed, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
    ratio = (twice[free] @ speed**2) / (twice[free] @ bend**2 + TINY)
    length = float(np.clip(np.sqrt(ratio), 1, longest))
    leap = np.zeros_like(theta)
    leap[free] = np.exp((path[0] + 2 * length * speed + length**2 * bend).clip(np.log(TINY), 0))
    return leap / leap.sum(), length


def standard_error(reports: Reports, prior: Floats, mode: Floats, gradient: Floats) -> float:
    """Apply the delta method to a ratio of sums of cells, with the observed information.

    The variance is ``gradient' information^-1 gradient``, which chapter 7 reaches by supplemented
    EM, in (7.3). The information here is that of ``2 * sqrt(theta)``, which stays finite in empty
    cells. It is never formed: conjugate gradients need only its product with a vector.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    tree, root = reports.tree, np.sqrt(mode)
    weights = reports.counts / tree.gather(mode) ** 2
    slack = (reports.counts.sum() + prior.sum() - _score(reports, mode)).clip(min=1e-9)

    def product(vector: Floats) -> Floats:
        return root * tree.spread(weights * tree.gather(root * vector)) + slack * vector

    information = LinearOperator((len(mode), len(mode)), product, dtype=float)
    solution, unfinished = cg(information, root * gradient, rtol=1e-7, maxiter=_MOST_CYCLES)
    if unfinished:
        raise ConvergenceError("The information is too near singular. Use the posterior's error.")
    return float(np.sqrt(solution @ (root * gradient)))


def draw_posterior(
    reports: Reports,
    prior: Floats,
    draws: int,
    monitor: Callable[[Floats], dict[str, Floats]],
    rng: np.random.Generator,
) -> tuple[Floats, Convergence | None]:
    """Return draws as (chains, steps, cells), and their diagnosis unless they are exact.

    If ``monitor(theta)`` has not converged, the chains run up to twice as long. After that they go
    on with more sweeps between the draws that they keep, which needs no more memory. From one
    seed, two runs that have the same length are the same run, whatever they monitored.
    """
    if (order := monotone_order(reports)) is not None:
        return draw_monotone(reports, order, prior, draws, rng)[None], None
    chains = max(4, min(draws // _STEPS_A_CHAIN, _NODES_A_SWEEP // reports.tree.size))
    steps = math.ceil(draws / chains)
    sampler = GibbsSampler(reports, prior, chains, rng)
    while True:
        try:
            run = run_chains(
                sampler,
                warmup=_WARMUP,
                steps=steps,
                most_steps=2 * steps,
                most_growth=1.5,
                monitor=lambda kept: monitor(kept["theta"]),
                remedy="Too little is known about so many cells. Use fewer questions, merge "
                "levels, or give a larger prior.",
            )
            return run.draws["theta"], run.convergence
        except ConvergenceError:
            sampler.thinning *= 4
            steps += 1  # which tells this run from the last
            updates = sampler.thinning * draws / _DRAWS_AN_IMPUTATION * reports.tree.size
            if sampler.thinning > _MOST_THINNING or updates > _MOST_NODE_UPDATES:
                raise


def monotone_order(reports: Reports) -> list[int] | None:
    """Find an order of the questions in which nobody answers after a gap, if there is one."""
    order = np.argsort(reports.unanswered.sum(axis=0), kind="stable")
    gaps = reports.unanswered[:, order]
    narrowed = ~(reports.exact | reports.unanswered)
    return None if narrowed.any() or (gaps[:, :-1] > gaps[:, 1:]).any() else order.tolist()


def draw_monotone(
    reports: Reports, order: list[int], prior: Floats, draws: int, rng: np.random.Generator
) -> Floats:
    """Draw each question's distribution given the earlier ones, from those who answered it.

    Theta is their product, (6.8), and each has a Dirichlet posterior of its own, (6.9).
    """
    theta = np.ones(draws)
    for position, question in enumerate(order):
        later = order[position + 1 :]
        counts = prior.reshape(reports.shape).sum(axis=tuple(later), keepdims=True)
        answered = reports.exact[:, question]
        cells = reports.answers[answered]
        cells[:, later] = 0
        np.add.at(counts, tuple(cells.T), reports.counts[answered])
        theta = theta * _dirichlet(counts[..., None].repeat(draws, axis=-1), question, rng)
    return _floored(theta.reshape(-1, draws), prior).T


class GibbsSampler:
    """Data augmentation, (6.7), that leaves one question out of each imputation, each in turn.

    With the other questions filled in, the pattern is monotone and theta can be drawn exactly.
    Plain augmentation sticks in a sparse table, where a person imputed to an empty cell is all
    that gives the cell its probability. Here that person is freed once in every round.
    """

    def __init__(
        self, reports: Reports, prior: Floats, chains: int, rng: np.random.Generator
    ) -> None:
        self.thinning = 1
        self._reports, self._prior, self.rng = reports, prior, rng
        incomplete = np.flatnonzero(~reports.exact.all(axis=0)).tolist()
        self._turns = [(question, ReportTree(reports, last=question)) for question in incomplete]
        self._theta: Floats = rng.exponential(size=(len(prior), chains)) * (prior > 0)[:, None]

    def advance(self, steps: int) -> Draws:
        cells, chains = self._theta.shape
        kept = np.empty((chains, steps, cells))
        for step in range(0, steps, _DRAWS_AN_IMPUTATION):
            for _ in range(self.thinning - 1):
                self._sweep(1)
            draws = min(_DRAWS_AN_IMPUTATION, steps - step)
            kept[:, step : step + draws] = self._sweep(draws).T
        return {"theta": kept}

    def _sweep(self, draws: int) -> Floats:
        """Impute once, and return that many draws of theta as (cells, draws, chains)."""
        self._turns.append(self._turns.pop(0))
        question, tree = self._turns[0]
        # The imputation step. Those who did not answer this turn's question are left as they are.
        counts, skipped = tree.impute(self._reports.counts, self._theta, self.rng, skip_last=True)

        # The posterior step, by (6.8). The axes are the earlier questions, this one, the later
        # ones, the draws and the chains.
        shape = self._reports.shape
        axes = (math.prod(shape[:question]), shape[question], -1, 1, counts.shape[-1])
        answered = (counts + self._prior[:, None]).reshape(axes)
        everyone = (answered + skipped.reshape(axes)).sum(axis=1, keepdims=True)
        this_given_others = _dirichlet(answered.repeat(draws, axis=3), 1, self.rng)
        others = _dirichlet(everyone.repeat(draws, axis=3), (0, 2), self.rng)
        theta = _floored((this_given_others * others).reshape(len(self._prior), -1), self._prior)
        self._theta = theta[:, -counts.shape[-1] :]
        return theta.reshape(len(self._prior), draws, -1)


def _dirichlet(counts: Floats, axis: int | tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draw (6.2) along an axis, as gamma variables over their sum."""
    if counts.min() > 0.05:
        gammas = rng.standard_gamma(counts)
    else:  # these would underflow, so use Gamma(a) = Gamma(a + 1) * U ** (1 / a), in logs
        logs = np.log(rng.standard_gamma(counts + 1))
        logs -= rng.standard_exponential(counts.shape) / np.maximum(counts, TINY)
        gammas = np.exp(logs - logs.max(axis=axis, keepdims=True))
    return gammas / gammas.sum(axis=axis, keepdims=True)


def _floored(theta: Floats, prior: Floats) -> Floats:
    return np.maximum(theta, TINY * (prior > 0)[:, None], out=theta)
