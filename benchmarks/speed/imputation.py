"""`impute` beside R's norm, Amelia, pan and jomo.

Our times cover the whole call, from reading the frame to checking convergence and drawing twenty
imputations. norm and Amelia have no survey effects and no such check. pan and jomo mix so slowly
that they are compared by effective draws a second, from runs short enough to finish; a short run
overstates a slow chain's effective size, which favours them. norm is not in Debian: install
conda-forge's r-norm, and put its Rscript first on the PATH or its library in R_LIBS.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import companion as cp
from benchmarks.timing import PeerAbsent, Row, Timing, time_python, time_r

PEOPLE_IN_A_POLL = {"small": 140, "usual": 1_400, "tenfold": 14_000}
PEOPLE_IN_A_CATEGORICAL_POLL = {"small": 40, "usual": 200, "tenfold": 2_000}
PAN_DRAWS = {"small": 3_000, "usual": 3_000, "tenfold": 900}
JOMO_DRAWS = {"small": 3_000, "usual": 1_200, "tenfold": 1_200}

_NORM = """
y <- as.matrix(read.csv("answers.csv"))
timed({
  s <- prelim.norm(y); rngseed(1); theta <- em.norm(s, showits = FALSE)
  rowMeans(sapply(1:20, function(k) {
    theta <<- da.norm(s, theta, steps = 20)
    colMeans(imp.norm(s, theta, y))
  }))
})
"""
_AMELIA = """
y <- read.csv("answers.csv"); set.seed(1)
unname(rowMeans(sapply(timed(amelia(y, m = 20, p2s = 0))$imputations, colMeans)))
"""
_PAN = """
y <- as.matrix(read.csv("answers.csv")); polls <- read.csv("polls.csv"); q <- ncol(y)
prior <- list(a = q, Binv = diag(q), c = q, Dinv = diag(q) / 100)
x <- cbind(1, polls$day)
timed(pan(y, polls$poll, x, xcol = 1:2, zcol = 1, prior, seed = 1, iter = DRAWS))$beta[2, , ]
"""
_JOMO = """
data <- read.csv("answers.csv", stringsAsFactors = TRUE, na.strings = ""); set.seed(1)
fit <- timed(jomo.MCMCchain(
  data[c("trait", "agrees", "approves", "choice")], clus = data$poll, nburn = DRAWS, output = 0))
filled <- subset(fit$finimp, Imputation == 1)
with_trait <- apply(fit$collectomega, 3, function(omega) omega[1, -1])
list(covariances = with_trait, agrees = mean(filled$agrees == "yes"))
"""


def rows(size: str) -> Iterator[Row]:
    yield from _continuous(size)
    yield from _categorical(size)


def _continuous(size: str) -> Iterator[Row]:
    study = cp.datasets.simulate_polls(people=PEOPLE_IN_A_POLL[size], rng=7)
    data, answers = study.data, study.data[study.items]
    timing = time_python(
        lambda: cp.impute(data, survey="poll", items=study.items, covariates="day", rng=1)
    )
    ours = Row("Twenty imputations of 51 polls", size, "companion", timing.seconds, timing.peak_mb)
    yield ours

    def same_means(peer: Timing) -> dict:
        gaps = (timing.answer[0][study.items].mean() - peer.answer) / answers.std()
        return {"agrees": bool(gaps.abs().max() < 0.1)}

    for package, code in [("norm", _NORM), ("Amelia", _AMELIA)]:
        yield _peer(ours, package, code, same_means, answers=answers)

    slopes = timing.answer.parameters["beta"].xs("day", axis=1, level="term")
    ours = replace(ours, job="Survey-level slopes of 51 polls", effective_draws=_median_ess(slopes))
    yield ours

    def same_slopes(peer: Timing) -> dict:
        draws = pd.DataFrame(peer.answer, index=study.items).T * answers.std()
        gaps = (draws.mean() - slopes.mean()) / slopes.std()
        return {
            "effective_draws": _median_ess(_warm(draws), 1),
            "agrees": bool(gaps.abs().median() < 2),
        }

    standardised = (answers - answers.mean()) / answers.std()
    code = _PAN.replace("DRAWS", str(PAN_DRAWS[size]))
    yield _peer(ours, "pan", code, same_slopes, answers=standardised, polls=data[["poll", "day"]])


def _categorical(size: str) -> Iterator[Row]:
    data = _categorical_polls(PEOPLE_IN_A_CATEGORICAL_POLL[size])
    timing = time_python(lambda: cp.impute(data, survey="poll", rng=1))
    covariances = timing.answer.parameters["psi"]["trait"].drop(columns="trait")
    job = "Covariances of categorical items in 20 polls"
    ours = Row(job, size, "companion", timing.seconds, timing.peak_mb, _median_ess(covariances))
    yield ours

    def same_share(peer: Timing) -> dict:
        gap = (timing.answer[0]["agrees"] == "yes").mean() - peer.answer["agrees"]
        draws = pd.DataFrame(peer.answer["covariances"]).T
        return {"effective_draws": _median_ess(_warm(draws), 1), "agrees": bool(abs(gap) < 0.06)}

    code = _JOMO.replace("DRAWS", str(JOMO_DRAWS[size]))
    yield _peer(ours, "jomo", code, same_share, answers=data)


def _peer(
    ours: Row, package: str, code: str, score: Callable[[Timing], dict], **tables: pd.DataFrame
) -> Row:
    row = Row(ours.job, ours.size, package)
    try:
        timing = time_r(code, packages=[package], **tables)
    except PeerAbsent as reason:
        return replace(row, note=f"skipped: {reason}")
    return replace(row, seconds=timing.seconds, **score(timing))


def _warm(draws: pd.DataFrame) -> pd.DataFrame:
    """Drop the same share of a peer's run as `impute` spends on warming up."""
    return draws.iloc[len(draws) // 6 :]


def _median_ess(draws: pd.DataFrame, chains: int = 4) -> float:
    """Count no draw as more than one, though chains that lean away from the last can score more."""
    sizes = array_stats.ess(draws.to_numpy().T.reshape(draws.shape[1], chains, -1))
    return min(float(np.median(sizes)), len(draws))


def _categorical_polls(people: int) -> pd.DataFrame:
    rng = np.random.default_rng(people)
    poll = np.repeat(np.arange(20), people)
    trait = rng.normal(size=len(poll))
    leanings = trait + rng.normal(size=(4, len(poll))) + rng.normal(0, 0.3, (4, 20))[:, poll]
    answers = pd.DataFrame(
        {
            "agrees": np.where(leanings[0] > 0.5, "yes", "no"),
            "approves": np.where(leanings[1] > 0, "yes", "no"),
            "choice": np.select([leanings[2] > 1.8, leanings[3] > 0], ["green", "red"], "blue"),
        }
    )
    blank = (rng.random(answers.shape) < 0.15) | (poll[:, None] % 6 == np.arange(3))
    return answers.mask(blank).assign(poll=poll, trait=trait)
