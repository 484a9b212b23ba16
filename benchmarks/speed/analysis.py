"""Medians, a regression, replicates, pooled tables and a user's statistic, beside peers.

The people are real tax units, sampled by state. Each job is timed twice: the call alone, and
from the import to the saved table.
"""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import companion as cp
from benchmarks.timing import PeerAbsent, Row, Timing, beside, time_job, time_r

PEOPLE = {"small": 4_200, "usual": 42_000, "tenfold": 420_000}
DESIGN = {"weights": "weight", "strata": "state"}
REPLICATES = [f"replicate_{k}" for k in range(1, 81)]
FORMULA = "food_assistance ~ age + children + filing_status"
IMPUTATIONS = 20
# At the largest size survey does this share of the imputations and replicates.
SHARE_AT_TENFOLD = 0.1

READ = """
people <- read.csv("people.csv", stringsAsFactors = TRUE)
plain <- function(data) svydesign(~1, strata = ~state, weights = ~weight, data = data)
both <- function(x) unname(c(coef(x), SE(x)))
"""
MEDIANS = "svyby(~pay, ~state, plain(people), svyquantile, quantiles = 0.5)"
LOGISTIC = f"svyglm({FORMULA}, plain(people), family = quasibinomial)"
REPLICATED = """svyby(~wages, ~state, FUN = svymean, svrepdesign(data = people, weights = ~weight,
  repweights = "replicate_", type = "other", scale = 1 / 80, rscales = 1, mse = TRUE))"""
POOLED = f"""{{
  sets <- plain(imputationList(split(people, people$imputation)))
  list(MIcombine(with(sets, svyby(~wages, ~state, FUN = svymean))),
       MIcombine(with(sets, svyby(~food_assistance, ~filing_status, FUN = svymean))),
       MIcombine(with(sets, svyglm({FORMULA}, family = quasibinomial))))
}}"""
RELEASED = """calibrate(as.svrepdesign(plain(people), type = "subbootstrap", replicates = {count},
  mse = TRUE), ~ 0 + state + filing_status, read.csv("known.csv")$count, compress = FALSE)"""
GINI = """withReplicates({released}, function(w, data) {{
  o <- order(data$wages); y <- data$wages[o]; w <- w[o]
  sum(w * y * (2 * cumsum(w) - w - sum(w))) / (sum(w) * sum(w * y))
}})"""

SETUP = f"""
import numpy as np
import pandas as pd
import companion as cp
data = pd.read_csv("data.csv")
DESIGN, FORMULA, REPLICATES = {DESIGN!r}, {FORMULA!r}, {REPLICATES!r}
def gini(frame, weights):
    order = np.argsort(wages := frame["wages"].to_numpy())
    y, w = wages[order], weights[order]
    return (w * y) @ (2 * w.cumsum() - w - w.sum()) / (w.sum() * (w @ y))
"""
OURS = {
    "medians": "cp.Design(data, **DESIGN).quantile('pay', by='state')",
    "logistic": "cp.Design(data, **DESIGN).regress(FORMULA, family='binomial')",
    "replicated": """cp.Design(data, weights="weight", replicates=REPLICATES,
        replicate_scale=1 / 80).mean("wages", by="state")""",
    "pooled": """[(design := cp.ImputedDesign(data, **DESIGN)).mean("wages", by="state"),
        design.mean("food_assistance", by="filing_status"),
        design.regress(FORMULA, family="binomial")]""",
    "released": """cp.calibrate(cp.Design(data, **DESIGN),
        known={known!r}).release_weights(200, rng=1)""",
    "gini": "cp.calibrate(cp.Design(data, **DESIGN), known={known!r}).estimate(gini, rng=1)",
}
SAVE = "(pd.concat(found) if isinstance(found, list) else found).to_csv('table.csv')"

SVY_SETUP = """
import polars, svy
data = polars.read_csv("data.csv", infer_schema_length=None)
plain = svy.Design(wgt="weight", stratum="state")
bootstrap = svy.RepWeights(method="bootstrap", prefix="replicate_", n_reps=80)
"""
SVY = {
    "medians": "svy.Sample(data, plain).estimation.median('pay', by='state')",
    "logistic": """svy.Sample(data, plain).glm.fit("food_assistance", family="binomial",
        x=["age", "children", svy.Cat("filing_status", ref="head of household")])""",
    "replicated": """svy.Sample(data, svy.Design(wgt="weight", rep_wgts=bootstrap)
        ).estimation.mean("wages", by="state", method="replication")""",
}


def sample_of(people: int) -> pd.DataFrame:
    units, rng = cp.datasets.tax_units(), np.random.default_rng(people)
    sample = units.sample(people, replace=True, random_state=rng, ignore_index=True)
    sample = sample.astype({"state": str, "filing_status": str})
    # Wages are heaped, and at a heap survey centres a quantile's interval differently.
    return sample.assign(
        weight=rng.uniform(10, 40, people), pay=sample["wages"] + rng.random(people)
    )


def figures(found: Any) -> np.ndarray:
    """List the estimates and standard errors, or the weights, as the peers do."""
    tables = found if isinstance(found, list) else [found]
    names = ["weight"] if "weight" in tables[0] else ["estimate", "standard_error"]
    return np.concatenate([table[name] for table in tables for name in names])


def rows(size: str) -> Iterator[Row]:
    sample, share = sample_of(PEOPLE[size]), SHARE_AT_TENFOLD if size == "tenfold" else 1
    file = sample.join(cp.Design(sample, **DESIGN).release_weights(80, rng=1)[REPLICATES])
    for job, key, code, data in [
        ("Medians by state", "medians", MEDIANS, sample),
        ("Logistic regression", "logistic", LOGISTIC, sample),
        ("Table from 80 replicates", "replicated", REPLICATED, file),
    ]:
        own = time_job(SETUP, OURS[key], SAVE, data, data)
        peers = {"survey": partial(in_r, code, people=data), "svy": partial(in_svy, SVY[key], data)}
        yield from compare(job, size, own, 1, **peers)
    yield from _pooled_rows(size, sample, share)
    yield from _released_rows(size, sample, share)


def compare(
    job: str, size: str, own: Timing, share: float, **peers: Callable[[], Timing]
) -> Iterator[Row]:
    """Set the package's timing beside each peer's, which may do only a share of the job."""
    ours = Row(job, size, "companion", own.seconds, own.peak_mb, whole_seconds=own.whole_seconds)

    def agrees(answer: Any) -> bool | None:
        found = np.ravel(answer)
        return np.allclose(found, figures(own.answer)[: len(found)], 1e-4) if share == 1 else None

    yield ours
    yield from (beside(ours, program, peer, agrees, share) for program, peer in peers.items())


def in_r(call: str, answer: str = "both(found)", **tables: pd.DataFrame) -> Timing:
    code = f"{READ}\nfound <- timed({call})\n{answer}"
    return time_r(code, packages=["survey", "mitools"], **tables)


def in_svy(call: str, sample: pd.DataFrame) -> Timing:
    """Only the estimates are compared, since svy has its own rules for a quantile's error."""
    if not importlib.util.find_spec("svy"):
        raise PeerAbsent("svy is not installed")
    import polars

    data = polars.DataFrame({name: column.to_numpy() for name, column in sample.items()})
    timing = time_job(SVY_SETUP, call, "found.to_polars().write_csv('table.csv')", sample, data)
    found = timing.answer
    cells = getattr(found, "coefs", None) or sorted(found.estimates, key=lambda x: x.by_level[0])
    return replace(timing, answer=[cell.est for cell in cells])


def _pooled_rows(size: str, sample: pd.DataFrame, share: float) -> Iterator[Row]:
    rng, items = np.random.default_rng(1), ["wages", "food_assistance"]
    data = sample.drop(columns=["pay", "year", "unemployment_benefit"])
    data[items] = data[items].mask(rng.random((len(data), 2)) < 0.2)
    others = ["state", "age", "children", "filing_status"]
    imputed = cp.impute(data, predictors=others, weights="weight", m=IMPUTATIONS, rng=1)
    long = imputed.to_long()
    own = time_job(SETUP, OURS["pooled"], SAVE, long, imputed)
    answer = "unlist(lapply(found, function(x) unname(c(coef(x), sqrt(diag(vcov(x)))))))"
    survey = partial(in_r, POOLED, answer, people=long[long["imputation"] <= share * IMPUTATIONS])
    yield from compare("Pooled tables and a regression", size, own, share, survey=survey)


def _released_rows(size: str, sample: pd.DataFrame, share: float) -> Iterator[Row]:
    known = {x: (sample.groupby(x).size() * 25).to_dict() for x in ("state", "filing_status")}
    counts = [*known["state"].values(), *list(known["filing_status"].values())[1:]]
    own = time_job(SETUP, OURS["released"].format(known=known), SAVE, sample, sample)
    answer = """write.csv(weights(found, "analysis"), "table.csv")
        unname(weights(found, "sampling"))"""
    tables = {"people": sample, "known": pd.DataFrame({"count": counts})}
    released = RELEASED.format(count=round(200 * share))
    survey = partial(in_r, released, answer, **tables)
    yield from compare("200 released weights", size, own, share, survey=survey)
    own = time_job(SETUP, OURS["gini"].format(known=known), SAVE, sample, sample)
    # The two draw different bootstrap samples, so only their estimates can be compared.
    survey = partial(in_r, GINI.format(released=released), "unname(coef(found))", **tables)
    yield from compare("Gini coefficient, 200 replicates", size, own, share, survey=survey)
