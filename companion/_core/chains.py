"""Run Markov chains until they have converged, and independent fits side by side.

Both go through joblib, and give the same numbers on any workers.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import joblib
import numpy as np
from scipy import special

from companion._core import checks
from companion._core.arrays import ROUNDING, Floats, batches
from companion._core.display import progress_bar

T = TypeVar("T")
Draws: TypeAlias = dict[str, Floats]
"""Arrays by name, each of shape (chains, steps, ...)."""

# Longer runs are thinned for diagnosis. That can only lower the ESS, so the check is no weaker.
_MOST_DIAGNOSED_DRAWS = 8000
_FEWEST_DIAGNOSED_STEPS = 200
_PROGRESS_UPDATES = 12


class Sampler(Protocol):
    """Several chains that move in the same array operations, and draw from one generator."""

    rng: np.random.Generator

    def advance(self, steps: int) -> Draws:
        """Take that many more steps and return their draws."""


class ConvergenceError(RuntimeError):
    """The chains reached their longest allowed run and still disagree or mix too slowly.

    The message names the quantities at fault, and a remedy.

    Examples
    --------
    >>> issubclass(cp.ConvergenceError, RuntimeError)
    True
    """


@dataclass(frozen=True)
class Standard:
    """What every monitored quantity must reach for the chains to count as converged."""

    rhat: float = 1.01
    ess: float = 400


@dataclass(frozen=True)
class Convergence:
    """The largest rank-normalised R-hat and the smallest bulk ESS, and where each was found."""

    rhat: float
    ess: float
    worst_rhat: str
    worst_ess: str
    chains: int
    steps: int

    def meets(self, standard: Standard) -> bool:
        return self.rhat < standard.rhat and self.ess >= standard.ess

    def __str__(self) -> str:
        return (
            f"{self.chains} chains of {self.steps:,} draws; "
            f"R-hat at most {self.rhat:.3f}, ESS at least {self.ess:,.0f}"
        )


class Run(NamedTuple):
    """The draws after warm-up, and their diagnosis."""

    draws: Draws
    convergence: Convergence


def diagnose(quantities: Mapping[str, Floats]) -> Convergence:
    """Find the worst R-hat and ESS among named arrays of shape (chains, steps, ...)."""
    chains, steps = next(iter(quantities.values())).shape[:2]
    thinning = math.ceil(steps / max(_MOST_DIAGNOSED_DRAWS // chains, _FEWEST_DIAGNOSED_STEPS))
    rhats, sizes = [(1.0, "")], [(math.inf, "")]
    for name, draws in quantities.items():
        for series in _varying_series(draws[:, ::thinning], name):
            rhat, ess = _worst_rhat_and_ess(series)
            rhats.append((rhat, name))
            sizes.append((ess, name))
    (rhat, worst_rhat), (ess, worst_ess) = max(rhats), min(sizes)
    return Convergence(rhat, ess, worst_rhat, worst_ess, chains, steps)


def run_chains(
    sampler: Sampler,
    *,
    warmup: int,
    steps: int,
    most_steps: int,
    most_growth: float = 4,
    monitor: Callable[[Draws], Mapping[str, Floats]] = dict,
    standard: Standard = Standard(),
    remedy: str,
) -> Run:
    """Run each chain for ``warmup + steps``, and longer until ``monitor(draws)`` has converged.

    Each run is at most ``most_growth`` times the last, and discards a longer warm-up in the same
    proportion. When ``most_steps`` kept steps are not enough, this raises ``ConvergenceError`` with
    the ``remedy``.
    """
    kept: Draws = {}
    warmup_share, taken = warmup / steps, 0
    with progress_bar(warmup + steps, "Sampling") as bar:
        while True:
            bar.total = warmup + steps
            stride = math.ceil((bar.total - taken) / _PROGRESS_UPDATES)
            kept = _keep({}, kept, end=taken - warmup, steps=steps)
            while taken < bar.total:
                length = min(stride, bar.total - taken)
                taken += length
                kept = _keep(kept, _advance(sampler, length), taken - warmup, steps)
                bar.update(length)
            convergence = diagnose(monitor(kept))
            if convergence.meets(standard):
                return Run(kept, convergence)
            if steps >= most_steps:
                raise ConvergenceError(f"{_shortfall(monitor(kept), standard)} {remedy}")
            worst = f"R-hat {convergence.rhat:.2f} for {convergence.worst_rhat}"
            bar.set_postfix_str(worst, refresh=False)  # which would show a quick job's bar
            growth = np.clip(1.3 * standard.ess / max(convergence.ess, 1), 1.5, most_growth)
            steps = min(math.ceil(steps * growth), most_steps)
            warmup = round(steps * warmup_share)


def run_each(
    job: Callable[..., T],
    inputs: Sequence[Sequence[Any]],
    rng: np.random.Generator,
    description: str,
    workers: int | None = None,
) -> list[T]:
    """Call ``job(*arguments, generator)`` for each row of inputs, each with its own generator."""
    pairs = zip(inputs, rng.spawn(len(inputs)), strict=True)
    tasks = (joblib.delayed(job)(*arguments, generator) for arguments, generator in pairs)
    results = []
    with progress_bar(len(inputs), description) as bar:
        for result in joblib.Parallel(n_jobs=workers, return_as="generator")(tasks):
            results.append(result)
            bar.update()
    return results


def thinned(draws: Floats, count: int) -> Floats:
    """Pool that many draws from (chains, steps, ...), evenly spaced if the run was extended."""
    chains, steps = draws.shape[:2]
    if (kept := math.ceil(count / chains)) < steps:
        draws = draws.take(np.arange(kept) * steps // kept, axis=1)
    return draws.reshape(-1, *draws.shape[2:])[:count]


def _varying_series(draws: Floats, name: str) -> Iterator[Floats]:
    """Yield arrays of (quantities, chains, steps), each small enough to stay in the cache."""
    chains, steps = draws.shape[:2]
    columns = draws.reshape(chains, steps, -1)
    for batch in batches(columns.shape[2], 4 * chains * steps):  # ranking makes several copies
        series = np.ascontiguousarray(columns[..., batch].transpose(2, 0, 1))
        low, high = series.min(axis=(1, 2)), series.max(axis=(1, 2))
        if not np.isfinite([low, high]).all():
            raise ConvergenceError(f"The sampler broke down: some draws of {name} are not finite.")
        # A quantity that the model fixes varies by rounding alone, which has no R-hat.
        if (varies := high - low > ROUNDING * np.maximum(high, -low)).any():
            yield series[varies]


def _worst_rhat_and_ess(series: Floats) -> tuple[float, float]:
    """Give the worst of ArviZ's default R-hat and ESS, sparing it the work that it would repeat."""
    from arviz_stats.base import array_stats  # slow to import, and only samplers need it

    # Draws that tie but for their last bits must tie on every processor, or a run's length differs.
    mantissa, exponent = np.frexp(series)
    series = np.ldexp(np.rint(mantissa * 2.0**40), exponent - 40)
    half = series.shape[2] // 2
    split = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    bulk = _normal_scores(split)
    tails = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    scores = np.concatenate([bulk, tails])
    with np.errstate(divide="ignore", invalid="ignore"):  # stuck chains have no variance
        # R-hat rises with the share of the variance that lies between the chains.
        between = scores.mean(axis=2).var(axis=1) / scores.var(axis=(1, 2))
        rhat = array_stats.rhat(scores[np.nan_to_num(between).argmax()], method="identity")
        ess = array_stats.ess(bulk, method="identity")
    return float(np.nan_to_num(rhat, nan=np.inf, posinf=np.inf)), float(np.nan_to_num(ess).min())


def _normal_scores(series: Floats) -> Floats:
    """Replace each draw by the normal quantile of its rank in all chains (Vehtari et al. 2021)."""
    from scipy.stats import rankdata  # which ArviZ has loaded

    ranks = rankdata(series.reshape(len(series), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(series.shape)


def _keep(kept: Draws, draws: Draws, end: int, steps: int) -> Draws:
    """Write draws into arrays of ``steps`` steps so that they end at ``end``, less any warm-up."""
    for name, new in draws.items():
        if name not in kept:
            kept[name] = np.empty((len(new), steps, *new.shape[2:]), new.dtype)
        if (count := min(new.shape[1], end)) > 0:
            kept[name][:, end - count : end] = new[:, -count:]
    return kept


def _advance(sampler: Sampler, steps: int) -> Draws:
    """Take the steps wherever ``joblib.parallel_config`` says, as if they had been taken here."""
    # Without max_nbytes, joblib would give a worker its large arrays read-only.
    task = joblib.delayed(_take_steps)(sampler, steps)
    ((draws, moved),) = joblib.Parallel(max_nbytes=None)([task])
    if moved is not sampler:  # another process moved a copy, with a copy of the caller's generator
        sampler.rng.bit_generator.state = moved.rng.bit_generator.state
        vars(sampler).update(vars(copy.deepcopy(moved, {id(moved.rng): sampler.rng})))
    return draws


def _take_steps(sampler: Sampler, steps: int) -> tuple[Draws, Sampler]:
    return sampler.advance(steps), sampler


def _shortfall(quantities: Mapping[str, Floats], standard: Standard) -> str:
    found = diagnose(quantities)
    failed = [name for name, x in quantities.items() if not diagnose({name: x}).meets(standard)]
    others = [name for name in failed if name not in (found.worst_rhat, found.worst_ess)]
    return (
        f"{found.chains} chains of {found.steps:,} draws did not converge: R-hat is "
        f"{found.rhat:.3f} for {found.worst_rhat} (it must be below {standard.rhat}) and the ESS "
        f"is {found.ess:,.0f} for {found.worst_ess} (it must reach {standard.ess:,.0f})."
    ) + (f" Also at fault: {checks.listed(others)}." if others else "")
