"""Area models beside JAGS, by effective draws a second for the area effects' standard deviation.

Each side is timed from its input to its draws, warm-up included. The package's time also includes
its convergence check, which JAGS does not make. One estimator of the ESS judges both.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import expit

import companion as cp
from benchmarks.timing import PeerAbsent, Row, Timing, time_python, time_r

AREAS = {"small": 50, "usual": 1000, "tenfold": 10_000}
DRAWS = {"small": 16_000, "usual": 16_000, "tenfold": 4000}
JAGS_DRAWS = {"small": 16_000, "usual": 2000, "tenfold": 4000}

# JAGS gets a conjugate prior here, which is its fastest; the binomial priors are the package's.
FAY_HERRIOT = """
  for (h in 1:H) {
    theta[h] ~ dnorm(b[1] + b[2] * x[h], precision)
    y[h] ~ dnorm(theta[h], 1 / se[h]^2)
  }
  for (j in 1:2) { b[j] ~ dnorm(0, 1e-6) }
  precision ~ dgamma(0.001, 0.001)
  spread <- 1 / sqrt(precision)
"""
BINOMIAL = """
  for (h in 1:H) {
    v[h] ~ dnorm(0, 1 / spread^2)
    logit(p[h]) <- b[1] + b[2] * x[h] + v[h]
    y[h] ~ dbin(p[h], n[h])
  }
  for (j in 1:2) { b[j] ~ dnorm(0, 1 / 25) }
  spread ~ dnorm(0, 1) T(0, )
"""
JAGS = """
areas <- read.csv("areas.csv")
{modules}
draws <- timed({{
  start <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
  model <- jags.model(textConnection("model {{ {model} }}"), c(areas, H = nrow(areas)), start,
                      n.adapt = 100, quiet = TRUE)
  update(model, 100, progress.bar = "none")
  jags.samples(model, "spread", {draws}, progress.bar = "none")
}})
as.vector(draws$spread)
"""


def rows(size: str) -> Iterator[Row]:
    rng = np.random.default_rng(AREAS[size])
    x = rng.normal(size=AREAS[size])
    x = (x - x.mean()) / x.std()

    se = rng.uniform(0.5, 1.5, len(x))
    estimates = pd.DataFrame({"x": x, "y": rng.normal(rng.normal(1 + 0.5 * x), se), "se": se})

    def fay_herriot() -> np.ndarray:
        options = {"estimate": "y", "standard_error": "se", "covariates": "x"}
        fit = cp.fit_fay_herriot(estimates, **options, draws=DRAWS[size], rng=1)
        return fit.spread.to_numpy()[None]

    yield from _compare("Fay-Herriot", size, fay_herriot, FAY_HERRIOT, "", estimates)

    n = rng.integers(30, 200, len(x))
    counts = pd.DataFrame({"x": x, "n": n})
    counts["y"] = rng.binomial(n, expit(rng.normal(-3 + 0.3 * x, 0.5)))
    people = pd.DataFrame({"area": np.repeat(counts.index, n)})
    people["y"] = people.groupby("area").cumcount() < np.repeat(counts["y"].to_numpy(), n)
    design = cp.Design(people, strata="area")

    def binomial() -> np.ndarray:
        options = {"domain": "area", "covariates": counts[["x"]], "model": "binomial"}
        fit = cp.fit_areas(design, "y", **options, draws=DRAWS[size], rng=1)
        return fit.spreads.to_numpy().reshape(fit.convergence.chains, -1)

    modules = 'load.module("glm", quiet = TRUE)'
    yield from _compare("Logit-normal binomial", size, binomial, BINOMIAL, modules, counts)


def _compare(
    job: str,
    size: str,
    ours: Callable[[], np.ndarray],
    model: str,
    modules: str,
    areas: pd.DataFrame,
) -> Iterator[Row]:
    timing = time_python(ours)
    note = f"{len(areas):,} areas"
    yield Row(job, size, "companion", timing.seconds, timing.peak_mb, _ess(timing), note=note)
    try:
        code = JAGS.format(modules=modules, model=model, draws=JAGS_DRAWS[size])
        peer = time_r(code, packages=["rjags"], areas=areas)
    except PeerAbsent as absent:
        yield Row(job, size, "JAGS", note=f"skipped: {absent}")
        return
    # The priors differ a little, so ask for agreement to within the posterior's own spread.
    agrees = bool(abs(np.mean(peer.answer) - timing.answer.mean()) < timing.answer.std())
    yield Row(job, size, "JAGS", peer.seconds, None, _ess(peer), agrees, note)


def _ess(timing: Timing) -> float:
    return float(array_stats.ess(np.atleast_2d(timing.answer)))
