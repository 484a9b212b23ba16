"""Tam's experiment on the tax units, with 5% of each state.

    python -m benchmarks.studies.tax_units --model counts

With ``--model amounts``, the modelled variables are dollars, whose tails are long. The result is
data/studies/tax_MODEL.csv, with a row for each cell and analysis.
"""

import argparse
from pathlib import Path

import pandas as pd

import companion as cp
from benchmarks.studies.scoring import Experiment, report, run

MODELLED = {"counts": ["earners", "claimants"], "amounts": ["wages", "unemployment_benefit"]}
OTHER_TABLES = {
    "earners": [["state"], ["age"], ["state", "age_group"], ["state", "filing_status"]],
    "claimants": [["state"], ["state", "age_group"]],
    "wages": [["age"]],
    "food_assistance": [["state"], ["state", "age_group"]],
}


def experiment(model: str) -> Experiment:
    units = cp.datasets.tax_units()
    traits = pd.DataFrame({"couples": units["filing_status"] == "joint", "old": units["age"] >= 65})
    kept = ["state", "filing_status", "wages", "unemployment_benefit", "food_assistance"]
    population = units[kept].assign(
        earners=units["wages"] > 0,
        claimants=units["unemployment_benefit"] > 0,
        age=units["age"].clip(20, 70) // 5 * 5,
        age_group=pd.cut(units["age"], [-1, 64, 999], labels=["under 65", "65 and over"]),
    )
    tables = {name: [["state"]] for name in MODELLED[model]}
    counts = model == "counts"
    return Experiment(
        population,
        strata="state",
        modelled=MODELLED[model],
        covariates=traits.groupby(units["state"]).mean(),
        tables=tables | OTHER_TABLES if counts else tables,
        analyses=("fab", "phie", "direct", *["residual", "cbi", "double"] * counts),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=list(MODELLED), default="counts")
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--folder", type=Path, default=Path("data/studies"))
    options = parser.parse_args()
    cells = run(experiment(options.model), options.replications, options.seed)
    cells.to_csv(options.folder / f"tax_{options.model}.csv", index=False, float_format="%.5g")
    print(report(cells).to_string())


if __name__ == "__main__":
    main()
