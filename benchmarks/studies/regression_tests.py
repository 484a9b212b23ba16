"""How often does a regression reject a true null, with rare levels and a skewed outcome?

    python -m benchmarks.studies.regression_tests

Each sample is 2,000 tax units with unequal weights, in 100 clusters of like wages, two to a
stratum. Wages are regressed on age and on a factor that is dealt out at random, so that none of its
levels has any effect. It is dealt to people or to whole clusters, and three of its six levels are
rare. The result is data/studies/regression_tests.csv: the share of 5% tests that reject, for each
level and for all of them jointly.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import companion as cp

CLUSTERS, CLUSTER_SIZE = 100, 20
# What the factor is dealt to, and how many of those each level has. The first is the reference.
SETTINGS = {"people": [1000, 600, 330, 40, 20, 10], "clusters": [45, 30, 15, 5, 3, 2]}
OUTCOMES = ["wages", "log_wages"]


def replication(units: pd.DataFrame, dealt_to: str, rng: np.random.Generator) -> pd.DataFrame:
    sample = units.sample(CLUSTERS * CLUSTER_SIZE, random_state=rng)
    likeness = sample["log_wages"] + rng.normal(0, 3, len(sample))
    sample = sample.iloc[np.argsort(likeness.to_numpy(), kind="stable")]
    cluster = np.repeat(rng.permutation(CLUSTERS), CLUSTER_SIZE)
    counts = SETTINGS[dealt_to]
    levels = rng.permutation(np.repeat(range(len(counts)), counts))
    sample = sample.assign(
        cluster=cluster,
        stratum=cluster // 2,
        weight=rng.lognormal(0, 0.5, len(sample)),
        level=levels if dealt_to == "people" else levels[cluster],
    )
    design = cp.Design(sample, weights="weight", strata="stratum", clusters="cluster")
    p_values = {}
    for outcome in OUTCOMES:
        fit = design.regress(f"{outcome} ~ age + C(level)").filter(like="level", axis=0)
        alone = fit["p_value"].set_axis([f"level of {count}" for count in counts[1:]])
        p_values[outcome] = pd.concat([alone, pd.Series({"joint": fit["joint_p_value"].iloc[0]})])
    p = pd.concat(p_values, names=["outcome", "test"])
    return pd.DataFrame({"rejected": p < 0.05, "answered": p.notna()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--folder", type=Path, default=Path("data/studies"))
    options = parser.parse_args()
    units = cp.datasets.tax_units().query("wages > 0")[["wages", "age"]]
    units = units.assign(log_wages=np.log(units["wages"]))
    rng, tables = np.random.default_rng(options.seed), {}
    for dealt_to in SETTINGS:
        runs = pd.concat(replication(units, dealt_to, rng) for _ in range(options.replications))
        tables[dealt_to] = runs.groupby(["outcome", "test"], sort=False).mean()
    table = pd.concat(tables, names=["dealt_to"]).assign(replications=options.replications)
    table.round(4).to_csv(options.folder / "regression_tests.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
