"""Effective draws a second from `fit_table`, beside JAGS on the same likelihood and prior.

The rate is for the slowest of the questions' first levels, and our time covers the whole call,
from reading the frame to checking convergence. The fastest peers, R's cat and cvam, are not in
Debian or conda-forge, so they are not run here.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import companion as cp
from benchmarks.timing import PeerAbsent, Row, time_python, time_r

SLOVENIA_DRAWS = {"small": 4_000, "usual": 40_000, "tenfold": 400_000}
PEOPLE = {"small": 2_000, "usual": 20_000, "tenfold": 200_000}

# JAGS has no multinomial with hidden cells, so the counts are Poisson, which is equivalent.
_JAGS = """
data <- read.csv("reports.csv"); allowed <- as.matrix(data[, -1])
text <- "model {
  for (c in 1:C) { g[c] ~ dgamma(0.1, 1.0E-6) }
  for (r in 1:R) { n[r] ~ dpois(exposure[r] * inprod(allowed[r, ], g)) }
  theta <- g / sum(g)
}"
pattern <- read.csv("patterns.csv")$pattern
exposure <- ave(data$n, pattern, FUN = sum) / sum(data$n)
inputs <- list(n = data$n, allowed = allowed, exposure = exposure, C = 8, R = nrow(data))
start <- list(g = rep(100, 8), .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
timed({
  model <- jags.model(textConnection(text), inputs, start, quiet = TRUE)
  as.matrix(coda.samples(model, "theta", 20000, progress.bar = "none"))
})
"""


def rows(size: str) -> Iterator[Row]:
    poll = cp.datasets.slovenia()
    options = {"counts": "count", "missing": ["DK"], "prior": 0.1, "draws": SLOVENIA_DRAWS[size]}
    row, fit = _ours("Slovenia table", size, poll, options)
    yield row
    yield _jags(row, poll, fit)
    yield _ours("3^6 table, 20% missing", size, _six_questions(PEOPLE[size]), {})[0]


def _ours(job: str, size: str, frame: pd.DataFrame, options: dict):
    timing = time_python(lambda: cp.fit_table(frame, rng=1, **options))
    fit = timing.answer
    effective = _effective_draws(fit.draws, fit.convergence.chains)
    return Row(job, size, "companion", timing.seconds, timing.peak_mb, effective), fit


def _jags(ours: Row, poll: pd.DataFrame, fit) -> Row:
    cells, answers = fit.mode.index, poll[list(fit.levels)].to_numpy()
    allowed = ((answers[:, None] == cells.tolist()) | (answers[:, None] == "DK")).all(axis=2)
    reports = pd.concat([poll["count"].rename("n"), pd.DataFrame(allowed.astype(int))], axis=1)
    patterns = pd.DataFrame({"pattern": (answers == "DK") @ [4, 2, 1]})
    try:
        timing = time_r(_JAGS, packages=["rjags"], reports=reports, patterns=patterns)
    except PeerAbsent as reason:
        return Row(ours.job, ours.size, "JAGS", note=f"skipped: {reason}")
    draws = pd.DataFrame(timing.answer, columns=cells)
    return Row(
        ours.job,
        ours.size,
        "JAGS",
        timing.seconds,
        effective_draws=_effective_draws(draws, chains=1),
        agrees=bool(np.allclose(draws.mean(), fit.draws.mean(), atol=0.001)),
        note="20,000 draws at every size",
    )


def _effective_draws(draws: pd.DataFrame, chains: int) -> float:
    steps = -(-len(draws) // chains)
    whole = draws.to_numpy()[: len(draws) // steps * steps]  # the last chain may be cut short
    shares = [whole @ (codes == 0) for codes in draws.columns.codes]
    return min(float(array_stats.ess(share.reshape(-1, steps))) for share in shares)


def _six_questions(people: int) -> pd.DataFrame:
    rng = np.random.default_rng(people)
    attitudes = rng.normal(size=(people, 1)) + 1.5 * rng.normal(size=(people, 6))
    answers = pd.DataFrame(np.digitize(attitudes, [-0.7, 0.9]), columns=list("abcdef"))
    return answers.mask(rng.random(answers.shape) < 0.2)
