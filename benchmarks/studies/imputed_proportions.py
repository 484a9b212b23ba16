"""Do the intervals for the shares of imputed categorical items cover?

Each replication simulates surveys with a yes-or-no item, a rating, and a three-way choice whose
rarest level holds about 5%. The choice follows a multinomial logit, which is not the model that
`impute` fits. People high on an observed trait skip more items, and each item goes unasked in a
quarter of the surveys. The truth is the share in the survey's population.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import companion as cp

REPLICATIONS = 100
SURVEYS, PEOPLE, POPULATION = 12, 200, 20_000
ITEMS = ["agrees", "rating", "choice"]


def people(effects: np.ndarray, count: int, rng: np.random.Generator) -> pd.DataFrame:
    survey = np.repeat(np.arange(SURVEYS), count)
    trait, mood, *noise = rng.normal(size=(4, len(survey)))
    agrees, rating, red, green = effects[:, survey]
    utilities = [red + 0.6 * trait + 0.5 * mood, 0 * trait, green - 2.2 + 0.3 * trait]
    choice = np.argmax(utilities + rng.gumbel(size=(3, len(survey))), axis=0)
    rating = np.digitize(rating + 0.6 * trait + 0.5 * mood + noise[0], [-0.8, 0.6])
    return pd.DataFrame(
        {
            "survey": survey,
            "trait": trait,
            "agrees": pd.Categorical.from_codes(
                (agrees + 0.7 * trait + 0.5 * mood + noise[1] > 0.4).astype(int), ["no", "yes"]
            ),
            "rating": pd.Categorical.from_codes(rating, ["low", "fair", "high"], ordered=True),
            "choice": pd.Categorical.from_codes(choice, ["red", "blue", "green"]),
        }
    )


def shares(frame: pd.DataFrame) -> pd.Series:
    by_item = {item: pd.get_dummies(frame[item]).groupby(frame["survey"]).mean() for item in ITEMS}
    return pd.concat(by_item, axis=1).stack([0, 1], future_stack=True)


def experiment(rng: np.random.Generator) -> pd.DataFrame:
    effects = rng.normal(0, 0.25, (4, SURVEYS))
    data = people(effects, PEOPLE, rng)
    for item in ITEMS:
        skipped = rng.random(len(data)) < special.expit(data["trait"] - 1.7)
        unasked = data["survey"].isin(rng.choice(SURVEYS, SURVEYS // 4, replace=False))
        data[item] = data[item].mask(skipped | unasked)
    table = cp.impute(data, survey="survey", rng=rng).proportions()
    table["truth"] = shares(people(effects, POPULATION, rng)).reindex(table.index)
    return table.drop("no", level="level").set_index("asked", append=True)


def main() -> None:
    study = cp.coverage_study(experiment, replications=REPLICATIONS, rng=1)
    overall = pd.concat({("all", "all"): study.summary("asked")}, names=["item", "level"])
    table = pd.concat([study.summary(["item", "level", "asked"]).sort_index(), overall])
    table = table.assign(replications=REPLICATIONS, surveys=SURVEYS, people=PEOPLE).round(4)
    table.to_csv(Path(__file__).parents[2] / "data/studies/imputed_proportions.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
