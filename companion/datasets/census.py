"""A simulated census: a population in which every survey estimate has a known truth.

Its states and occupations are tables in data/simulated/.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, Seed
from companion.datasets.files import read_table

_BLOCK_SIZE = 12


def simulate_census(*, people: int = 840_000, rng: Seed = 2021) -> pd.DataFrame:
    """Simulate the adults of an invented country with eight states of very unequal size.

    The states are divided into 100 strata. Their labour markets differ partly in ways that the
    statistical office can see in its records, and partly in ways that it cannot, some of which a
    whole state shares. Neighbours in a block resemble each other.

    Parameters
    ----------
    people
        The size of the population, from 2,000 to 25 million.
    rng
        A seed or a NumPy generator. The default gives the census of the book.

    Returns
    -------
    pandas.DataFrame
        One row for each person, with the columns:

        - ``state``, ``stratum`` and ``block`` (about 12 neighbours), each nested in the last;
        - ``age`` and ``sex``;
        - ``employed`` and ``unemployed`` (0 or 1), weekly ``hours`` and ``occupation``;
        - weekly ``income`` in dollars, and ``condition`` (1 for a long-term health condition);
        - what the office knows of the stratum: ``past_employment``, its employment rate at the last
          census, and ``claimant_rate``, the share who claim unemployment benefit.

    Examples
    --------
    >>> census = cp.datasets.simulate_census(people=50_000)
    >>> census.groupby("stratum")[["past_employment", "claimant_rate"]].first().shape
    (100, 2)
    """
    people = checks.whole_number(people, "people", minimum=2000)
    checks.within_memory(10 * people, "numbers", "Simulate fewer people.")
    rng = checks.generator(rng)
    states = read_table("simulated", "states.csv")
    jobs = read_table("simulated", "occupations.csv")
    strata = _simulate_strata(states, rng)
    counts = np.diff(np.rint(strata["share"].cumsum() * people).astype(int), prepend=0)
    place = {name: np.repeat(column.to_numpy(), counts) for name, column in strata.items()}
    stratum = np.repeat(np.arange(1, len(strata) + 1), counts)
    block = np.cumsum((rng.random(people) < 1 / _BLOCK_SIZE) | (np.diff(stratum, prepend=0) > 0))
    fortune = rng.normal(size=block[-1] + 1)[block]

    age = np.rint(rng.triangular(15, 28, 92, people)).astype(np.int64)
    female = rng.random(people) < 0.51
    condition = rng.random(people) < expit(-1.0 + 0.03 * (age - 45) - 0.3 * fortune)
    prospects = 1.45 - ((age - 40) / 17) ** 2 - 0.3 * female - 0.5 * condition + 0.4 * fortune
    employed = rng.random(people) < expit(prospects + 0.5 + place["work"])
    seeking = expit(-1.95 - 0.05 * (age - 45) - 0.2 * fortune + place["search"])
    unemployed = ~employed & (rng.random(people) < seeking)
    occupation, hours, pay = _simulate_jobs(jobs, female, fortune + 2 * place["work"], rng)
    other_income = 330 * np.exp(0.6 * rng.normal(size=people))
    occupation[~employed], titles = len(jobs), [*jobs["occupation"], "Not employed"]
    return pd.DataFrame(
        {
            "state": pd.Categorical.from_codes(place["state"], states["state"].tolist()),
            "stratum": stratum,
            "block": block,
            "age": age,
            "sex": pd.Categorical.from_codes(female.astype(np.int8), ["Male", "Female"]),
            "employed": employed.astype(np.int64),
            "unemployed": unemployed.astype(np.int64),
            "hours": hours * employed,
            "occupation": pd.Categorical.from_codes(occupation, titles),
            "income": np.rint(np.where(employed, hours * pay, other_income)),
            "condition": condition.astype(np.int64),
            "past_employment": place["past_employment"],
            "claimant_rate": place["claimant_rate"],
        },
        copy=False,
    )


def _simulate_strata(states: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Give each stratum its size, its records, and its effects on work and on seeking it."""
    state = np.repeat(np.arange(len(states), dtype=np.int8), states["strata"])
    size = rng.uniform(0.6, 1.4, len(state))

    def effect(between_states: float, between_strata: float) -> Floats:
        shared = rng.normal(0, between_states, len(states))
        return shared[state] + rng.normal(0, between_strata, len(state))

    seen_work, seen_search = effect(0.15, 0.25), effect(0.12, 0.22)
    return pd.DataFrame(
        {
            "state": state,
            "share": size * (states["share"].to_numpy() / np.bincount(state, size))[state],
            "work": seen_work + effect(0.06, 0.06),
            "search": seen_search + effect(0.07, 0.08),
            "past_employment": expit(logit(0.6) + 0.7 * seen_work).round(3),
            "claimant_rate": expit(logit(0.03) + 0.8 * seen_search - 0.7 * seen_work).round(4),
        }
    )


def _simulate_jobs(
    jobs: pd.DataFrame, female: Booleans, fortune: Floats, rng: np.random.Generator
) -> tuple[Integers, Floats, Floats]:
    """Give everyone the occupation, weekly hours and hourly pay that they would have in work."""
    share, usual_hours, usual_pay = jobs[["share", "hours", "pay"]].to_numpy().T
    standing = 0.3 * fortune + rng.logistic(size=len(female))
    occupation = np.searchsorted(logit(share.cumsum()[:-1]), -standing)
    hours = usual_hours[occupation] + 3 - 6 * female + 11 * rng.normal(size=len(female))
    pay = usual_pay[occupation] * np.exp(0.08 * fortune + 0.4 * rng.normal(size=len(female)))
    return occupation, np.clip(np.rint(hours), 1, 90), pay
