"""How far an area model lets Bethel's sample of the simulated census be cut.

The states' targets are eased by a factor and the sample is allocated again, with the national
targets unchanged. Errors are shares of the true total. Each fit is scored with its FAB and its
credible intervals. The full sample is also analysed without the states' effects.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import companion as cp
from companion._core import intervals

STATE_CV = pd.Series({"employed": 0.025, "unemployed": 0.12, "hours": 0.03})
NATIONAL_CV = pd.Series({"employed": 0.01, "unemployed": 0.05, "hours": 0.012})
VARIABLES = list(STATE_CV.index)
REPLICATIONS = {1: 200, 1.3: 100, 1.6: 100}  # for each easing


def credible(draws: pd.DataFrame) -> pd.DataFrame:
    """Summarise the draws of each state's totals, and of the nation's."""
    national = pd.concat({"All": draws.T.groupby(level=0).sum().T}, axis=1).swaplevel(axis=1)
    draws = pd.concat([draws, national], axis=1)
    low, high = intervals.from_draws(draws)
    return pd.DataFrame({"estimate": draws.mean(), "low": low, "high": high})


def experiment(
    census: pd.DataFrame,
    records: pd.DataFrame,
    truth: pd.Series,
    sizes: pd.Series,
    without_states: bool,
    rng: np.random.Generator,
) -> pd.DataFrame:
    sample = cp.draw_sample(census, strata="stratum", size=sizes, rng=rng)
    design = cp.Design(sample, weights="weight", strata="stratum", population="population")
    options = {"covariates": records, "draws": 2000, "rng": rng}
    areas = cp.fit_areas(design, VARIABLES, domain="state", **options)
    summary = areas.summary()
    low, high = intervals.symmetric(summary["direct"], summary["direct_error"])
    results = {
        "direct": pd.DataFrame({"estimate": summary["direct"], "low": low, "high": high}),
        "fab": summary[["estimate", "low", "high"]],
        "credible": credible(areas.totals),
    }
    if without_states:
        totals = cp.fit_areas(design, VARIABLES, domain="stratum", **options).totals
        states = sample.groupby("stratum")["state"].first().astype(str)
        by_state = {name: totals[name].T.groupby(states).sum().T for name in VARIABLES}
        results["no domain effect"] = credible(pd.concat(by_state, axis=1))
    relative = {name: x.div(truth[x.index].to_numpy(), axis=0) for name, x in results.items()}
    return pd.concat(relative, names=["method", "variable", "state"]).assign(truth=1)


def main() -> None:
    census = cp.datasets.simulate_census()
    records = census.groupby("stratum")[["past_employment", "claimant_rate"]].first()
    census = census[["state", "stratum", *VARIABLES]]
    totals = census.groupby(census["state"].astype(str))[VARIABLES].sum()
    totals.loc["All"] = totals.sum()
    tables = {}
    for easing, replications in REPLICATIONS.items():
        targets = {"cv": STATE_CV * easing, "overall_cv": NATIONAL_CV}
        plan = cp.allocate(census, VARIABLES, strata="stratum", domain="state", **targets)
        inputs = census, records, totals.unstack(), plan.sizes, easing == 1
        study = cp.coverage_study(experiment, *inputs, replications=replications, rng=1)
        cells = study.summary().drop(columns="answered")
        tables[easing, plan.n] = cells.assign(replications=replications)
        print(plan.n, study.summary("method").round(3), flush=True)
    table = pd.concat(tables, names=["easing", "n"]).round(5)
    table.to_csv(Path(__file__).parents[2] / "data/studies/smaller_sample.csv")


if __name__ == "__main__":
    main()
