"""Simulate a campaign's polls in the shape of the 1988 study, together with the truth.

Each answer is a latent normal score, cut into the levels that a questionnaire would offer. So the
truth is known exactly, and yet the answers do not follow the normal model that imputes them.
The questions and the income brackets are tables in data/simulated/, whose README explains them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, Seed
from companion.datasets.files import read_table

_CAMPAIGN_DAYS = 180
_CONVENTION_DAY = -112


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedPolls:
    """The outcome of `simulate_polls`.

    Attributes
    ----------
    data
        A row for each person: ``poll``, ``organisation``, ``day`` (0 is the election), ``weight``
        and the answers. A question that a poll did not ask is blank for all its people.
    complete
        The same rows, with the answers that people would have given in place of the blanks.
    truth
        By poll and item: whether it was ``asked``, and the ``unweighted`` and ``weighted`` means
        that the poll would find if it asked endlessly many people and all of them answered.
    items
        The names of the answer columns.
    convention
        The poll taken during the Democratic convention. It does not ask about ideology.

    Examples
    --------
    >>> study = cp.datasets.simulate_polls(polls=6, people=50, items=["age", "vote"], rng=1)
    >>> list(study.truth)
    ['asked', 'unweighted', 'weighted']
    """

    data: pd.DataFrame
    complete: pd.DataFrame
    truth: pd.DataFrame
    items: list[str]
    convention: int

    def __repr__(self) -> str:
        return (
            f"{self.data['poll'].nunique():,} simulated polls: {len(self.data):,} people, "
            f"{len(self.items)} questions"
        )


def simulate_polls(
    *, polls: int = 51, people: int = 1120, items: int | Sequence[str] = 15, rng: Seed = None
) -> SimulatedPolls:
    """Simulate the polls of a presidential campaign, shaped like those of Bush against Dukakis.

    Nine organisations poll over six months. Each has its own slight lean and its own income
    brackets, and not every poll asks every question. Opinion moves towards Bush, and Dukakis comes
    to be seen as more liberal. The educated and the old are over-sampled, which the weights undo.
    Answers are missing at random, given education and age. No figure here is a fact about 1988.

    =======================================  ===============================================
    Item                                     Scale
    =======================================  ===============================================
    ``female``, ``minority``                 0 or 1
    ``education``, ``age``                   years
    ``vote``                                 0 Dukakis, 1 Bush
    ``party``                                1 strong Democrat to 7 strong Republican
    ``income``                               thousands of dollars, at the bracket's middle
    ``ideology``                             1 liberal, 2 moderate, 3 conservative
    ``bush_opinion``, ``dukakis_opinion``    1 unfavourable to 5 favourable
    ``reagan_approval``, ``interest``        1 low to 4 high
    ``economy``                              1 much worse off to 5 much better off
    ``bush_ideology``, ``dukakis_ideology``  the candidate seems 1 liberal to 7 conservative
    =======================================  ===============================================

    Parameters
    ----------
    polls
        How many polls, at least 6.
    people
        The average size of a poll. A study is limited to 50 million answers.
    items
        The names of the questions, or their number. Fewer than 15 are taken evenly from the list
        above, and more add seven-point scales named ``question_16`` and so on.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    SimulatedPolls
        The polls, the same people with nothing missing, and the true means.

    Examples
    --------
    >>> study = cp.datasets.simulate_polls(polls=12, people=200, items=["age", "income"], rng=1)
    >>> study
    12 simulated polls: 2,400 people, 2 questions
    >>> list(study.data)
    ['poll', 'organisation', 'day', 'weight', 'age', 'income']
    """
    polls = checks.whole_number(polls, "polls", minimum=6)
    people = checks.whole_number(people, "people", minimum=2)
    catalogue = read_table("simulated", "questions.csv", "item")
    wanted = _chosen(items, catalogue.index[:-1].tolist(), polls * people)
    # Education and age drive the weights and the blanks, even where they are not returned.
    names = pd.Index(["education", "age", *wanted]).unique()
    questions = catalogue.reindex(names.where(names.isin(catalogue.index), "extra")).set_axis(names)
    brackets = dict(list(read_table("simulated", "brackets.csv").groupby("organisation")))
    rng = checks.generator(rng)

    day = np.sort(-np.ceil((np.arange(polls) + rng.random(polls)) * _CAMPAIGN_DAYS / polls))
    convention = int(np.abs(day - _CONVENTION_DAY).argmin())
    day[convention] = _CONVENTION_DAY
    house = rng.permutation(polls) % len(brackets)
    shares = rng.uniform(0.6, 1.4, polls)
    sizes = 1 + rng.multinomial(polls * (people - 1), shares / shares.sum())
    poll = np.repeat(np.arange(polls), sizes)

    loadings = questions[["right", "status", "seniority"]].to_numpy()
    correlation = loadings @ loadings.T
    np.fill_diagonal(correlation, 1)
    tilt = questions["contact"].to_numpy()
    # A poll's latent means are a trend, its organisation's lean and its own quirk.
    leans = rng.standard_normal((len(brackets), len(questions)))
    quirks = rng.standard_normal((polls, len(questions)))
    trend = np.outer(day / _CAMPAIGN_DAYS + 0.5, questions["drift"])
    population = trend + questions["wobble"].to_numpy() * (leans[house] + quirks)
    # Sampling with odds exp(tilt @ score) shifts a normal's mean and leaves its covariance alone.
    sampled = population + correlation @ tilt
    scores = rng.standard_normal((len(poll), len(questions))) @ np.linalg.cholesky(correlation).T
    weight = np.exp(-scores @ tilt)
    weight /= (np.bincount(poll, weight) / sizes)[poll]
    scores += sampled[poll]

    asked = _questionnaires(questions["asked"].to_numpy(), polls, convention, rng)
    blank = _nonresponse(questions, scores, rng) | ~asked[poll]
    scales = [[_scale(row, own) for _, row in questions.iterrows()] for own in brackets.values()]
    answers, limits = _answer(scores, poll, [scales[k] for k in house], [sampled, population])

    about = {"poll": poll + 1, "organisation": np.array(list(brackets))[house[poll]]}
    people_frame = pd.DataFrame({**about, "day": day[poll].astype(int), "weight": weight})
    kept = names.get_indexer(wanted)
    data, complete = (
        people_frame.join(pd.DataFrame(values[:, kept], columns=wanted))
        for values in (np.where(blank, np.nan, answers), answers)
    )
    facts = {"asked": asked, "unweighted": limits[0], "weighted": limits[1]}
    cells = pd.MultiIndex.from_product([range(1, polls + 1), wanted], names=["poll", "item"])
    truth = pd.DataFrame({name: values[:, kept].ravel() for name, values in facts.items()}, cells)
    return SimulatedPolls(data, complete, truth, wanted, convention + 1)


def _chosen(items: int | Sequence[str], names: list[str], people: int) -> list[str]:
    if isinstance(items, str | Sequence):
        wanted = list(dict.fromkeys(checks.as_list(items)))
        for name in wanted or [None]:
            checks.one_of(name, names, "items")
        count = len(wanted)
    else:
        count = checks.whole_number(items, "items")
        evenly = np.linspace(0, len(names) - 1, min(count, len(names))).round().astype(int)
        wanted = [names[position] for position in evenly]
    checks.within_memory(5 * people * count, "numbers", "Simulate a smaller study.")
    return wanted + [f"question_{number + 1}" for number in range(len(wanted), count)]


def _questionnaires(
    shares: Floats, polls: int, convention: int, rng: np.random.Generator
) -> Booleans:
    """Choose who asks what. Long polls tend to ask all that short ones do, and more."""
    length = rng.standard_normal(polls)
    length[convention] = -np.inf  # the convention poll is the shortest
    length[np.argsort(length)[-3:]] = np.inf  # so every pair of questions is asked together
    keenness = length[:, None] + 0.6 * rng.standard_normal((polls, len(shares)))
    rank = np.argsort(np.argsort(-keenness, axis=0, kind="stable"), axis=0)
    return rank < np.maximum(3, np.rint(shares * polls))


def _nonresponse(questions: pd.DataFrame, scores: Floats, rng: np.random.Generator) -> Booleans:
    """Let people skip questions for reasons that are either recorded or unrelated to answers."""
    rates, reluctance = questions[["blank", "reluctance"]].to_numpy().T
    chance = rng.random(scores.shape)
    known = np.count_nonzero(reluctance)  # these come first, and are skipped completely at random
    blank = chance < rates
    recorded = np.where(blank[:, :known], 0, scores[:, :known])
    shyness = recorded @ reluctance[:known] + rng.normal(-0.3, 1, len(scores))
    log_odds = special.logit(rates[known:]) + shyness[:, None]
    blank[:, known:] = chance[:, known:] < special.expit(log_odds)
    return blank


def _scale(question: pd.Series, brackets: pd.DataFrame) -> tuple[Floats, Floats]:
    """Give the latent cut points of a question, and the answer recorded between each two."""
    if question.name == "income":
        cuts, values = np.log(brackets["from"].to_numpy()[1:]), brackets["recorded"].to_numpy()
    else:
        values = np.arange(question["lowest"], question["highest"] + 1)
        cuts = values[1:] - 0.5
    return (cuts - question["centre"]) / question["spread"], values


def _answer(
    scores: Floats, poll: Integers, scales: list[list[tuple[Floats, Floats]]], means: list[Floats]
) -> tuple[Floats, Floats]:
    """Cut the scores into answers, and find the expected answer at each of the latent means."""
    answers, latent = np.empty_like(scores), np.array(means)
    expected = np.empty_like(latent)
    for s, (start, stop) in enumerate(pairwise(np.searchsorted(poll, range(len(scales) + 1)))):
        for j, (cuts, values) in enumerate(scales[s]):
            answers[start:stop, j] = values[np.searchsorted(cuts, scores[start:stop, j])]
            above = special.ndtr(latent[:, s, j, None] - cuts)
            expected[:, s, j] = values[0] + above @ np.diff(values)
    return answers, expected
