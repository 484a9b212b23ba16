"""Do the intervals of `estimate` cover, through the whole chain?

    python -m benchmarks.studies.own_statistics acs2024_households.csv.gz

The population is the households in an American Community Survey person file, with the columns
HOUSEHOLD, STATE, AGEP, SCHL, ESR and PINCP. Each sample takes the same number from every state. Its
incomes are blanked at random given the oldest member's age and the best education, and imputed.
The weights are calibrated to known counts, the states' total incomes are modelled, and the weights
are calibrated again. The statistics are the Gini coefficient of household income, and the share of
households under 60% of its median. Each is also scored on the sample before the blanks.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import companion as cp

REPLICATIONS, IMPUTATIONS, REPLICATES = 1000, 5, 50
HOUSEHOLDS = [1_002, 4_002]
DESIGN = {"weights": "weight", "strata": "state", "population": "population"}
PREDICTORS = ["state", "age", "education", "members", "workers"]


def population(path: Path) -> pd.DataFrame:
    people = pd.read_csv(path).assign(works=lambda x: x["ESR"].isin([1, 2, 4, 5]))
    homes = people.groupby("HOUSEHOLD").agg(
        state=("STATE", "first"),
        age=("AGEP", "max"),
        education=("SCHL", "max"),
        members=("AGEP", "size"),
        workers=("works", "sum"),
        income=("PINCP", "sum"),
    )
    return homes.assign(
        state=homes["state"].astype("category"),
        education=np.digitize(homes["education"], [16, 18, 21, 22]),
        members=homes["members"].clip(upper=4),
        workers=homes["workers"].clip(upper=2),
    )


def inequality(frame: pd.DataFrame, weights: np.ndarray) -> dict[str, float]:
    income = frame["income"].to_numpy()
    order = np.argsort(income, kind="stable")
    income, w = income[order], weights[order] / weights.sum()
    below = w.cumsum()
    median = income[(below >= 0.5).argmax()]
    return {
        "Gini coefficient": (w * income) @ (2 * below - w - 1) / (w @ income),
        "Poverty rate": w @ (income < 0.6 * median),
    }


def experiment(homes: pd.DataFrame, size: int, rng: np.random.Generator) -> pd.DataFrame:
    per_state = size // homes["state"].nunique()
    sample = cp.draw_sample(homes, strata="state", size=per_state, rng=rng)
    refusal = 0.15 + 0.15 * (sample["age"] >= 65) + 0.15 * (sample["education"] >= 3)
    blanked = sample.assign(income=sample["income"].mask(rng.random(len(sample)) < refusal))
    imputed = cp.impute(
        blanked, items="income", predictors=PREDICTORS, weights="weight", m=IMPUTATIONS, rng=rng
    )
    known = {name: homes[name].value_counts() for name in ["state", "members"]}
    weighted = cp.ImputedDesign(imputed, **DESIGN).calibrate(known=known)
    areas = weighted.fit_areas("income", domain="state", draws=400, rng=rng)
    designs = {
        "whole chain": weighted.calibrate(areas.totals, domain="state"),
        "no blanks, no model": cp.Design(sample, **DESIGN),
    }
    tables = {
        name: design.estimate(inequality, replicates=REPLICATES, rng=rng)
        for name, design in designs.items()
    }
    return pd.concat(tables, names=["analysis", "statistic"])[["estimate", "low", "high"]]


def scored(
    homes: pd.DataFrame, truth: pd.Series, size: int, rng: np.random.Generator
) -> pd.DataFrame:
    table = experiment(homes, size, rng)
    return table.assign(truth=truth[table.index.get_level_values("statistic")].to_numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--replications", type=int, default=REPLICATIONS)
    options = parser.parse_args()
    homes, tables = population(options.file), {}
    truth = pd.Series(inequality(homes, np.ones(len(homes))))
    for size in HOUSEHOLDS:
        study = cp.coverage_study(
            scored, homes, truth, size, replications=options.replications, rng=1
        )
        tables[size] = study.summary().assign(replications=options.replications)
        table = pd.concat(tables, names=["households"]).drop(columns="answered").round(4)
        print(table.to_string(), flush=True)
        table.to_csv(Path(__file__).parents[2] / "data/studies/own_statistics.csv")


if __name__ == "__main__":
    main()
