"""`impute` beside mice, miceforest, Amelia, norm and pan.

Our times cover the whole call, from reading the frame to checking convergence and drawing twenty
imputations. The peers have no survey effects and no such check. A slow peer runs a few sweeps or
imputations, and its time is scaled to twenty imputations at its default settings; its note says so.
pan mixes so slowly that it is compared by effective draws a second, from a run short enough to
finish. That overstates a slow chain's effective size, which favours it. Our whole job ends with a
saved table of every survey's means and their intervals, and a peer's with one set of means.

The questionnaires are the election studies. Set NYT_POLLS to the path of the New York Times and
Siena College polls of 2018 (respondents.csv.gz) to add those. norm is not in Debian: install
conda-forge's r-norm, and put its library in R_LIBS. miceforest needs lightgbm 4.5: install both in
an environment of their own, and set MICEFOREST_PYTHON to its interpreter.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import companion as cp
from benchmarks.timing import PeerAbsent, Row, Timing, beside, run, time_job, time_r

PEOPLE_IN_A_POLL = {"small": 140, "usual": 1_400, "tenfold": 14_000}
PEOPLE_IN_ONE_SURVEY = {"small": 500, "usual": 2_000, "tenfold": 20_000}
PEER_IMPUTATIONS = {"small": 5, "usual": 3, "tenfold": 1}
PAN_DRAWS = {"small": 3_000, "usual": 3_000, "tenfold": 900}
NYT_ITEMS = [
    *("female", "cell_phone", "file_party", "turnout_class", "age", "educ", "race", "partyid"),
    *("likely", "vote", "approve", "genballot", "hdem_fav", "hrep_fav", "appkav"),
]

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
unname(rowMeans(sapply(timed(amelia(y, m = COUNT, p2s = 0))$imputations, colMeans)))
"""
_PAN = """
y <- as.matrix(read.csv("answers.csv")); polls <- read.csv("polls.csv"); q <- ncol(y)
prior <- list(a = q, Binv = diag(q), c = q, Dinv = diag(q) / 100)
x <- cbind(1, polls$day)
timed(pan(y, polls$poll, x, xcol = 1:2, zcol = 1, prior, seed = 1, iter = COUNT))$beta[2, , ]
"""
# The set-up is timed apart, so that only the sweeps are scaled.
_MICE = """
y <- read.csv("answers.csv", colClasses = "factor", na.strings = "")
start <- mice(y, m = 1, maxit = 0, method = METHOD, seed = 1)
done <- complete(timed(mice.mids(start, maxit = COUNT, printFlag = FALSE)))
unname(sapply(done, function(x) max(table(x)) / length(x)))
"""
_MICEFOREST = """
import json, time
import miceforest, pandas
answers = pandas.read_csv("answers.csv", dtype="category")
kernel = miceforest.ImputationKernel(answers, random_state=1)
start = time.process_time()
kernel.mice(1, num_threads=1)
seconds = time.process_time() - start
shares = [x.value_counts(normalize=True).max() for _, x in kernel.complete_data().items()]
print(json.dumps({"seconds": seconds, "answer": shares}))
"""


def rows(size: str) -> Iterator[Row]:
    studies = cp.datasets.election_studies()
    answers = studies.drop(columns=["year", "age", "warmth_democrats", "warmth_republicans"])
    answers = answers.astype("category")
    if size == "usual":
        yield from _questionnaire("16 election studies, 10 items", size, answers, studies["year"])
        if path := os.environ.get("NYT_POLLS"):
            polls = pd.read_csv(path, na_values=[-1, -2])
            items = polls[NYT_ITEMS].astype("category")
            yield from _questionnaire("95 NYT polls, 15 items", size, items, polls["poll"])
    one = answers.sample(PEOPLE_IN_ONE_SURVEY[size], random_state=1)
    yield from _questionnaire("one survey, 10 items", size, one, None)
    yield from _amounts(size)


def _questionnaire(
    name: str, size: str, answers: pd.DataFrame, survey: pd.Series | None
) -> Iterator[Row]:
    data = answers if survey is None else answers.assign(survey=survey)
    ours, timing = _ours(name, size, data, survey=None if survey is None else "survey")
    yield ours
    completed = timing.answer[0][answers.columns]
    shares = np.array([x.value_counts(normalize=True).max() for _, x in completed.items()])

    def agrees(answer: list[float]) -> bool:
        return bool(np.abs(shares - answer).max() < 0.08)

    # mice's default, a multinomial regression, is too slow to be worth timing on the largest jobs.
    default = [("mice", "NULL", 1)] if len(answers) <= PEOPLE_IN_ONE_SURVEY["tenfold"] else []
    for program, method, sweeps in [*default, ("mice, pmm", '"pmm"', 2)]:
        code = _MICE.replace("METHOD", method).replace("COUNT", str(sweeps))
        call = partial(time_r, code, packages=["mice", "nnet"], answers=answers)
        yield beside(ours, program, call, agrees, sweeps / 100)
    # miceforest has no default number of sweeps, and its guide uses two.
    yield beside(ours, "miceforest", partial(_miceforest, answers), agrees, 1 / 40)


def _amounts(size: str) -> Iterator[Row]:
    """Time the simulated polls as they are, mostly short scales, and spread into true amounts."""
    study = cp.datasets.simulate_polls(people=PEOPLE_IN_A_POLL[size], rng=7)
    scales = study.data[study.items]
    amounts = scales + np.random.default_rng(7).uniform(-0.5, 0.5, scales.shape)
    jobs = [("amounts", amounts, "chained"), ("amounts, normal model", amounts, "normal")]
    if size == "usual":
        jobs.append(("scales", scales, "chained"))
    count = PEER_IMPUTATIONS[size]
    for name, answers, model in jobs:
        data = study.data[["poll", "day"]].join(answers)
        options = {"survey": "poll", "covariates": "day", "model": model}
        ours, timing = _ours(f"51 polls, 15 {name}", size, data, **options)
        yield ours
        means = timing.answer[0][study.items].mean()

        def agrees(answer: list[float], means: pd.Series = means) -> bool:
            return bool(((means - answer) / amounts.std()).abs().max() < 0.1)

        if model == "chained":
            code = _AMELIA.replace("COUNT", str(count))
            call = partial(time_r, code, packages=["Amelia"], answers=answers)
            yield beside(ours, "Amelia", call, agrees, count / 20)
        else:
            call = partial(time_r, _NORM, packages=["norm"], answers=answers)
            yield beside(ours, "norm", call, agrees)
            yield from _slopes(ours, timing.answer, data)


def _slopes(ours: Row, imputed: cp.Imputations, data: pd.DataFrame) -> Iterator[Row]:
    slopes, answers = (
        imputed.parameters["beta"].xs("day", axis=1, level="term"),
        data[imputed.items],
    )
    row = Row("Survey-level slopes of 51 polls", ours.size, "pan")
    yield replace(row, program="companion", seconds=ours.seconds, effective_draws=_ess(slopes, 4))
    code = _PAN.replace("COUNT", str(PAN_DRAWS[ours.size]))
    tables = {"answers": (answers - answers.mean()) / answers.std(), "polls": data[["poll", "day"]]}
    try:
        timing = time_r(code, packages=["pan"], **tables)
    except PeerAbsent as reason:
        yield replace(row, note=f"skipped: {reason}")
        return
    draws = pd.DataFrame(timing.answer, index=imputed.items).T * answers.std()
    draws = draws.iloc[len(draws) // 6 :]  # the share that `impute` spends on warming up
    agrees = bool(((draws.mean() - slopes.mean()) / slopes.std()).abs().median() < 2)
    yield replace(row, seconds=timing.seconds, effective_draws=_ess(draws, 1), agrees=agrees)


def _ess(draws: pd.DataFrame, chains: int) -> float:
    """Count no draw as more than one, though chains that lean away from the last can score more."""
    sizes = array_stats.ess(draws.to_numpy().T.reshape(draws.shape[1], chains, -1))
    return min(float(np.median(sizes)), len(draws))


def _ours(name: str, size: str, data: pd.DataFrame, **options) -> tuple[Row, Timing]:
    labelled = dict.fromkeys(data.select_dtypes("category"), "category")
    setup = f"import pandas, companion\ndata = pandas.read_csv('data.csv', dtype={labelled!r})"
    call, save = (
        f"companion.impute(data, rng=1, **{options!r})",
        "found.means().to_csv('table.csv')",
    )
    timing = time_job(setup, call, save, data, data, memory=size != "tenfold")
    row = Row(f"Twenty imputations of {name}", size, "companion", timing.seconds, timing.peak_mb)
    return replace(row, whole_seconds=timing.whole_seconds), timing


def _miceforest(answers: pd.DataFrame) -> Timing:
    if not (python := os.environ.get("MICEFOREST_PYTHON")):
        raise PeerAbsent("MICEFOREST_PYTHON is not set")
    try:
        output, whole = run([python], _MICEFOREST, answers=answers)
    except RuntimeError as error:
        raise PeerAbsent(f"it stopped with {str(error).splitlines()[-1]}") from error
    return Timing(**json.loads(output.splitlines()[-1]), whole_seconds=whole)
