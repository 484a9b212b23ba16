"""Tam's experiment on a real population: sample it, model it, calibrate, and score the tables.

    python -m benchmarks.studies.census_file PERSON_FILE

PERSON_FILE is any person file of the American Community Survey's public microdata, in the Census
Bureau's own names and codes. Its people aged 16 and over are taken as the whole population. The
result is data/studies/census_stratified.csv, with a row for each cell and analysis.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.studies.scoring import Experiment, report, run

MODELLED = ["employed", "unemployed", "hours"]
# Shares of each stratum that an office would know from its last census.
COVARIATES = ["under_25", "over_64", "no_diploma", "graduate"]
AREAS_IN_A_STRATUM = 8
FIRST_OCCUPATION_CODES = {
    "Managers": 10,
    "Professionals": 500,
    "Services": 3601,
    "Sales": 4700,
    "Office": 5000,
    "Trades": 6005,
    "Production": 7700,
    "Transport": 9005,
    "Military": 9800,
}
FEWEST_HOURS = {"1-15": 1, "16-24": 16, "25-34": 25, "35-39": 35, "40": 40, "41-48": 41, "49+": 49}
# The postal abbreviations in order of FIPS code, with a dash for each code that is not used.
POSTAL_CODES = (
    "- AL AK - AZ AR CA - CO CT DE DC FL GA - HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE "
    "NV NH NJ NM NY NC ND OH OK OR PA - RI SC SD TN TX UT VT VA - WA WV WI WY"
)
# Each variable is totalled by these columns. With two, the margins give three more tables.
TABLES = {
    "employed": [["state", "occupation"], ["hours_band"]],
    "unemployed": [["state", "sex"]],
    "hours": [["state"]],
    "income": [["state", "occupation"]],
    "disabled": [["state", "occupation"]],
    "people": [["sex"]],
}
RATES = {"unemployment rate": ("unemployed", "active")}


def read_population(path: Path) -> pd.DataFrame:
    """Recode a person file, with strata of neighbouring areas."""
    wanted = {"ST", "STATE", "PUMA", "AGEP", "SEX", "ESR", "WKHP", "OCCP", "PINCP", "DIS", "SCHL"}
    raw = pd.read_csv(path, usecols=wanted.__contains__).rename(columns={"ST": "STATE"})
    raw = raw[raw["AGEP"] >= 16].sort_values(["STATE", "PUMA"], kind="stable", ignore_index=True)
    employed = raw["ESR"].isin([1, 2, 4, 5])
    hours = raw["WKHP"].where(employed, 0).fillna(0)
    area = raw.groupby("STATE")["PUMA"].rank(method="dense") - 1
    stratum = raw.groupby(["STATE", area // AREAS_IN_A_STRATUM]).ngroup()
    states = dict(enumerate(POSTAL_CODES.split())) | {72: "PR"}
    columns = {
        "state": raw["STATE"].map(states).astype("category"),
        "stratum": stratum,
        "sex": raw["SEX"].map({1: "Male", 2: "Female"}).astype("category"),
        "occupation": _bands(raw["OCCP"].where(employed, 0), FIRST_OCCUPATION_CODES),
        "hours_band": _bands(hours, FEWEST_HOURS),
        "people": 1,
        "employed": employed,
        "unemployed": raw["ESR"] == 3,
        "active": employed | (raw["ESR"] == 3),
        "hours": hours,
        "income": raw["PINCP"].fillna(0),
        "disabled": raw["DIS"] == 1,
        "under_25": raw["AGEP"] < 25,
        "over_64": raw["AGEP"] > 64,
        "no_diploma": raw["SCHL"] < 16,
        "graduate": raw["SCHL"] >= 21,
    }
    return pd.DataFrame(columns)


def _bands(values: pd.Series, starts: dict[str, int]) -> pd.Series:
    edges = [0, *starts.values(), np.inf]
    return pd.cut(values, edges, right=False, labels=["Not employed", *starts])


def experiment(population: pd.DataFrame) -> Experiment:
    """Take 5% of each stratum's people."""
    covariates = population.groupby("stratum")[COVARIATES].mean()
    population = population.drop(columns=COVARIATES)
    return Experiment(population, "stratum", MODELLED, covariates, TABLES, rates=RATES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("person_file", type=Path)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--folder", type=Path, default=Path("data/studies"))
    options = parser.parse_args()
    setting = experiment(read_population(options.person_file))
    cells = run(setting, options.replications, options.seed)
    cells.to_csv(options.folder / "census_stratified.csv", index=False, float_format="%.5g")
    print(report(cells).to_string())


if __name__ == "__main__":
    main()
