"""Do the cells of cross-tables cover, when real people's answers go missing at random?

Each replication samples 10,000 adults from a person file of the American Community Survey. Their
outcomes (income, employment and private insurance) each lose about 30% of their answers, more often
among the old, the disabled and the less schooled. In a second scenario age loses 30% too, and
nonresponse does not depend on it. Nothing is declared to the imputation but which columns are
labels. Every cell that expects 100 people or more is scored, in the one- and two-way tables by age
band, sex, marital status, education and disability.

Every method's sets are pooled alike, by Rubin's rules, with Wilson's interval for a share. mice
runs at its default five sweeps, on the first few samples.

Give the path of the file, a name for its population, and perhaps a method and a number of samples.
If the file has no marital status and insurance, the tables leave out the one and weekly hours
replace the other.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

import companion as cp
from benchmarks.timing import time_r

PEOPLE, SMALLEST_CELL, M = 10_000, 100, 20
SAMPLES = {"no missing values": 200, "companion": 200, "mice, pmm": 20, "mice, cart": 8}
AGE_BANDS = [25, 35, 45, 55, 65, 75]
GROUPS = ["age", "sex", "marital", "education", "disabled"]
SHARES = ["employed", "insured"]
RESULTS = Path(__file__).parents[2] / "data/studies/cross_tables.csv"

_MICE = """
y <- read.csv("answers.csv")
for (name in setdiff(names(y), c("age", "income", "hours"))) y[[name]] <- factor(y[[name]])
done <- timed(mice(y, m = COUNT, method = "METHOD", seed = 1, printFlag = FALSE))
lapply(done$imp[colSums(is.na(y)) > 0], function(x) sapply(x, function(v) as.numeric(paste(v))))
"""


def adults(path: str) -> pd.DataFrame:
    raw = pd.read_csv(path).query("AGEP >= 18").reset_index(drop=True)
    employed = raw["ESR"].isin([1, 2, 4, 5])
    columns = {
        "age": raw["AGEP"],
        "sex": raw["SEX"],
        "education": np.digitize(raw["SCHL"], [16, 18, 21, 22]),
        "disabled": raw["DIS"] == 1,
        "income": raw["PINCP"],
        "employed": employed,
    }
    if "PRIVCOV" in raw:
        columns |= {"marital": raw["MAR"], "insured": raw["PRIVCOV"] == 1}
    else:
        columns |= {"hours": raw["WKHP"].where(employed, 0)}
    return pd.DataFrame(columns).astype(float)


def cell_means(people: pd.DataFrame) -> tuple[pd.MultiIndex, np.ndarray]:
    """Label every cell, and give the count, mean and variance of each outcome in it."""
    groups = {name: people[name].to_numpy(int) for name in GROUPS if name in people}
    groups["age"] = np.digitize(groups["age"], AGE_BANDS)
    tables = [*combinations(groups, 1), *combinations(groups, 2)]
    # A cell's number is its levels' digits, and each table has room for a hundred.
    cells = [100 * k + groups[by[0]] * 10 ** (len(by) - 1) for k, by in enumerate(tables)]
    cells = [own + groups[by[1]] if by[1:] else own for own, by in zip(cells, tables, strict=True)]
    places = np.concatenate(cells), np.tile(np.arange(len(people)), len(tables))
    members = sparse.coo_array((np.ones(len(places[0])), places), (100 * len(tables), len(people)))
    outcomes = people.drop(columns=list(groups))
    y = outcomes.to_numpy()
    counts = (members @ np.ones(y.shape)).clip(2)
    means = members @ y / counts
    variances = (members @ y**2 / counts - means**2).clip(0) / (counts - 1)
    labels = [[" by ".join(by) for by in tables], range(100), outcomes.columns]
    index = pd.MultiIndex.from_product(labels, names=["table", "cell", "outcome"])
    return index, np.array([counts.ravel(), means.ravel(), variances.ravel()])


def blanked(sample: pd.DataFrame, age_too: bool, rng: np.random.Generator) -> pd.DataFrame:
    log_odds = -0.4 + 0.5 * sample["disabled"] - 0.3 * sample["education"]
    if not age_too:
        log_odds += 0.5 * (sample["age"] - 50) / 19 - 0.05
    names = [*sample.columns.difference(GROUPS), *["age"] * age_too]
    chance = special.expit(log_odds)
    return sample.assign(**{x: sample[x].mask(rng.random(PEOPLE) < chance) for x in names})


def completed(method: str, answers: pd.DataFrame, rng: np.random.Generator) -> list[pd.DataFrame]:
    if method == "companion":
        labelled = answers.astype({"marital": "category"} if "marital" in answers else {})
        return list(cp.impute(labelled, m=M, rng=rng))
    code = _MICE.replace("METHOD", method.removeprefix("mice, ")).replace("COUNT", str(M))
    fills = time_r(code, packages=["mice"], answers=answers).answer
    frames = [answers.copy() for _ in range(M)]
    for name, values in fills.items():
        for frame, own in zip(frames, np.transpose(values), strict=True):
            frame.loc[answers[name].isna(), name] = own
    return frames


def experiment(
    people: pd.DataFrame, truth: pd.Series, method: str, age_too: bool, rng: np.random.Generator
) -> pd.DataFrame:
    sample = people.sample(PEOPLE, replace=True, random_state=rng, ignore_index=True)
    answers = blanked(sample, age_too, rng)
    frames = [sample] * 2 if method == "no missing values" else completed(method, answers, rng)
    indexes, found = zip(*map(cell_means, frames), strict=True)
    scored = indexes[0].get_indexer(truth.index)
    counts, means, variances = np.array(found)[..., scored].swapaxes(0, 1)
    pooled = cp.pool(means, variances, counts.mean(axis=0) - 1)
    p, low, high = pooled.estimate, pooled.low, pooled.high
    with np.errstate(invalid="ignore", divide="ignore"):  # only the shares' limits are used
        size = np.where(p * (1 - p) > 0, p * (1 - p) / pooled.standard_error**2, counts[0])
        k = stats.t.ppf(0.975, pooled.df) ** 2 / size
        margin = np.sqrt(k * p * (1 - p) + k**2 / 4)
    is_share = truth.index.isin(SHARES, level="outcome")
    low = np.where(is_share, (p + k / 2 - margin) / (1 + k), low)
    high = np.where(is_share, (p + k / 2 + margin) / (1 + k), high)
    return pd.DataFrame({"estimate": p, "low": low, "high": high, "truth": truth})


def scores(people: pd.DataFrame, method: str, age_too: bool, samples: int) -> pd.DataFrame:
    index, (counts, means, _) = cell_means(people)
    truth = pd.Series(means, index)[counts * PEOPLE / len(people) >= SMALLEST_CELL]
    inputs = people, truth, method, age_too
    study = cp.coverage_study(experiment, *inputs, replications=samples, rng=1)
    table = study.summary()[["coverage", "bias", "width"]]
    return table.assign(truth=truth, samples=samples).round(4)


def main(path: str, population: str, only: str = "", samples: str = "") -> None:
    """Run one method, or all, and replace their rows of the stored table."""
    people, keys = adults(path), ["population", "method", "missing"]
    for method in [only] if only else SAMPLES:
        for age_too, missing in enumerate(["outcomes", "outcomes and age"]):
            table = scores(people, method, bool(age_too), int(samples or SAMPLES[method]))
            table = pd.concat({(population, method, missing): table}, names=keys).reset_index()
            if RESULTS.exists():
                table = pd.concat([pd.read_csv(RESULTS), table])
            table = table.drop_duplicates([*keys, "table", "cell", "outcome"], keep="last")
            table.to_csv(RESULTS, index=False)
    print(table.groupby(keys)["coverage"].describe(percentiles=[0.05]).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
