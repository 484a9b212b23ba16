"""Does a model of many tiny domains harm the tables of the nation and its states?

    python -m benchmarks.studies.small_domains HOUSEHOLD_FILE

HOUSEHOLD_FILE is a person file of the American Community Survey, of all ages, with a column
HOUSEHOLD that numbers the households. It is taken as the whole population. Households are sampled
within states, and weighted to the counts by state and by age. That analysis is "direct". For "fab",
employment and poverty are then modelled in each public-use area, whose population is known, and the
weights are calibrated to the draws. The result is data/studies/small_domains.csv, with a row for
each cell of the nation and the states, and one for the average over the areas.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import companion as cp

HOUSEHOLDS_PER_AREA = [4, 20, 50]
MODELLED = ["employed", "poor"]
AGES = {"Under 18": 0, "18-34": 18, "35-64": 35, "65 and over": 65}
# Each table's place, statistic, outcome and further breakdown.
TABLES = {
    "employed": ("nation", "total", "employed", None),
    "poor": ("nation", "total", "poor", None),
    "poverty rate by age": ("nation", "mean", "poor", "age"),
    "poor by race": ("nation", "total", "poor", "race"),
    "employed by sex": ("nation", "total", "employed", "sex"),
    "insured by age": ("nation", "mean", "insured", "age"),
    "disabled by sex": ("nation", "total", "disabled", "sex"),
    "mean income by sex": ("nation", "mean", "income", "sex"),
    "employed by state": ("state", "total", "employed", None),
    "poverty rate by state": ("state", "mean", "poor", None),
    "poverty rate by state and age": ("state", "mean", "poor", "age"),
    "disabled by state": ("state", "total", "disabled", None),
    "employed by area": ("area", "total", "employed", None),
    "poverty rate by area": ("area", "mean", "poor", None),
    "employment rate by area and sex": ("area", "mean", "employed", "sex"),
}


def read_population(path: Path) -> pd.DataFrame:
    raw = pd.read_csv(path)
    columns = {
        "household": raw["HOUSEHOLD"],
        "nation": pd.Categorical(["All"] * len(raw)),
        "state": raw["STATE"],
        "area": raw["STATE"] * 100_000 + raw["PUMA"],
        "age": pd.cut(raw["AGEP"], [*AGES.values(), np.inf], right=False, labels=list(AGES)),
        "sex": raw["SEX"].map({1: "Male", 2: "Female"}).astype("category"),
        "race": raw["RAC1P"].map({1: "White", 2: "Black"}).fillna("Other").astype("category"),
        "employed": raw["ESR"].isin([1, 2, 4, 5]),
        "poor": raw["POVPIP"] < 100,
        "insured": raw["PRIVCOV"] == 1,
        "disabled": raw["DIS"] == 1,
        "income": raw["PINCP"].fillna(0),
    }
    return pd.DataFrame(columns)


def stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join tables whose rows have one label or two."""
    for table in tables.values():
        table.index = [", ".join(map(str, labels)) for labels in table.index.to_frame().to_numpy()]
    return pd.concat(tables, names=["table", "cell"])


def true_cells(population: pd.DataFrame) -> pd.Series:
    tables = {}
    for name, (place, statistic, y, breakdown) in TABLES.items():
        cells = population.groupby([place, breakdown] if breakdown else place, observed=True)[y]
        tables[name] = (cells.sum() if statistic == "total" else cells.mean()).to_frame("truth")
    return stacked(tables)["truth"].astype(float)


def tabulate(design: cp.Design, truth: pd.Series) -> pd.DataFrame:
    tables = {
        name: getattr(design, statistic)(y, by=[place, breakdown] if breakdown else place)
        for name, (place, statistic, y, breakdown) in TABLES.items()
    }
    return stacked(tables)[["estimate", "low", "high"]].reindex(truth.index).assign(truth=truth)


def replication(
    population: pd.DataFrame, truth: pd.Series, rate: float, rng: np.random.Generator
) -> pd.DataFrame:
    layout = {"strata": "state", "clusters": "household"}
    households = population[["state", "household"]].drop_duplicates("household")
    sample = cp.draw_sample(households, strata="state", rate=rate, rng=rng).merge(population)
    design = cp.Design(sample, weights="weight", population="population", **layout)
    known = {name: population[name].value_counts() for name in ("state", "age")}
    weighted = cp.calibrate(design, known=known, same_within="household")
    sizes = population["area"].value_counts()
    areas = cp.fit_areas(weighted, MODELLED, domain="area", sizes=sizes, draws=2000, rng=rng)
    final = cp.calibrate(weighted, areas.totals, domain="area")
    tables = {"fab": tabulate(final, truth), "direct": tabulate(weighted, truth)}
    return pd.concat(tables, names=["interval"])


def run(population: pd.DataFrame, per_area: int, replications: int, seed: int) -> pd.DataFrame:
    rate = per_area * population["area"].nunique() / population["household"].nunique()
    inputs = population, true_cells(population), rate
    study = cp.coverage_study(replication, *inputs, replications=replications, rng=seed)
    cells = study.summary().reset_index()
    averages = study.summary(["interval", "table"]).reset_index().assign(cell="Average")
    for frame in cells, averages:
        frame.insert(0, "place", frame["table"].map(lambda name: TABLES[name][0]))
    table = pd.concat([cells.query("place != 'area'"), averages.query("place == 'area'")])
    return table.assign(households_per_area=per_area, replications=replications)


def report(cells: pd.DataFrame) -> pd.DataFrame:
    """Set the model's coverage, error and width beside those of weighting alone."""
    rows = ["households_per_area", "place", "table", "cell"]
    wide = cells.pivot(index=rows, columns="interval")
    ratios = {name: wide[name, "fab"] / wide[name, "direct"] for name in ("rmse", "width")}
    scores = wide["coverage"].assign(**ratios).groupby(rows[:2])
    return scores.agg(["mean", "min", "max"]).round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("household_file", type=Path)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--folder", type=Path, default=Path("data/studies"))
    options = parser.parse_args()
    population = read_population(options.household_file)
    cells = pd.concat(
        run(population, size, options.replications, options.seed) for size in HOUSEHOLDS_PER_AREA
    )
    cells.to_csv(options.folder / "small_domains.csv", index=False, float_format="%.5g")
    print(report(cells).to_string())


if __name__ == "__main__":
    main()
