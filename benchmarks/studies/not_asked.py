"""Do the intervals for the means of questions that a poll did not ask cover?

Each replication simulates a new campaign and imputes it with BDA3's normal model in three ways,
with the date as covariate. The truth is the mean that the poll's own people would have given. Each
completed set is one draw of that number, so its interval has no variance within imputations. The
column ``population_coverage`` scores the same intervals against the mean of endlessly many people,
for which `Imputations.means` adds that variance.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import companion as cp

REPLICATIONS = 200
POLLS, PEOPLE = 51, 500
ITEMS = ["vote", "party", "income", "ideology", "economy", "dukakis_ideology"]


def experiment(rng: np.random.Generator) -> pd.DataFrame:
    study = cp.datasets.simulate_polls(polls=POLLS, people=PEOPLE, items=ITEMS, rng=rng)
    options = {"survey": "poll", "items": ITEMS, "model": "normal", "rng": rng}
    # Separate fits share nothing, so two polls will do: the shortest and the longest.
    fullest = study.truth["asked"].groupby("poll").sum().idxmax()
    two_polls = study.data[study.data["poll"].isin([study.convention, fullest])]
    fits = {
        "separate": cp.impute(two_polls, method="separate", **options),
        "stacked": cp.impute(study.data, method="stacked", covariates="day", **options),
        "hierarchical": cp.impute(study.data, covariates="day", **options),
    }
    truths = {
        "truth": study.complete.groupby("poll")[ITEMS].mean().stack(),
        "population": study.truth["unweighted"],
    }
    means = {method: intervals(fit).assign(**truths) for method, fit in fits.items()}
    return pd.concat(means, names=["method"]).query("not asked")


def intervals(imputed: cp.Imputations) -> pd.DataFrame:
    each = pd.DataFrame(x.groupby("poll")[ITEMS].mean().stack() for x in imputed)
    own = cp.pool(each, 0 * each)
    return imputed.means().assign(low=own.low, high=own.high)


def summary(study, levels: list[str]) -> pd.DataFrame:
    results = study.results
    covers = results["population"].between(results["low"], results["high"]).groupby(levels)
    return study.summary(levels).assign(population_coverage=covers.mean(), intervals=covers.size())


def main() -> None:
    study = cp.coverage_study(experiment, replications=REPLICATIONS, rng=1)
    # The items have different units, so only the shares can be averaged over them.
    overall = summary(study, ["method"]).drop(columns=["bias", "width", "rmse"])
    by_item = summary(study, ["item", "method"])
    table = pd.concat([by_item, pd.concat({"all": overall}, names=["item"])])
    table = table.assign(replications=REPLICATIONS, polls=POLLS, people=PEOPLE).round(4)
    table.to_csv(Path(__file__).parents[2] / "data/studies/not_asked.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
