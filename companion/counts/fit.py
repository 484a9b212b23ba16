"""Read a frame as a table of counts in which some answers are missing or only partly known."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, Seed
from companion.counts.reports import Reports
from companion.counts.result import TableFit
from companion.counts.table import CellChoice, CountTable, level_codes

_FEWEST_DRAWS = 2000
_MOST_CELLS = 20_000
_MOST_LEVELS = 100
_MOST_NODES = 500_000
_MOST_PEOPLE = 10**12


def fit_table(
    frame: pd.DataFrame,
    *,
    questions: checks.Names = None,
    counts: str | None = None,
    missing: checks.Codes = None,
    narrowed: Mapping[str, Mapping[Any, Any]] | None = None,
    structural_zeros: CellChoice | None = None,
    weights: str | None = None,
    design_effect: float | None = None,
    prior: float | None = None,
    draws: int = 4000,
    rng: Seed = None,
) -> TableFit:
    """Estimate the joint distribution of categorical questions from incomplete answers.

    The model is a multinomial over every combination of levels, with a Dirichlet prior, and
    answers are taken to be missing at random. If the questions can be ordered so that nobody
    answers after a gap, the posterior is drawn exactly. Otherwise several Gibbs chains run until
    every question's margin has an R-hat below 1.01 and an ESS of 400, or raise
    `ConvergenceError` after some minutes.

    A table may have 20,000 cells, a question 100 levels, and the sampler 500,000 cells and
    partial reports to keep track of. Draws times cells may be 125 million. With more cells than
    people, `impute` is usually the better tool.

    Parameters
    ----------
    frame
        One row a person, or one row for each combination of answers with a column of counts.
        A categorical column keeps its levels, even those that nobody chose. A row with no answer
        and a blank count or weight is skipped. A label whose count is the sum of the other labels'
        in every row is taken for a total, and refused.
    questions
        The columns to cross. By default, all but ``counts`` and ``weights``.
    counts
        The column that says how many people each row stands for.
    missing
        Labels that mean no answer, as blanks do: a list for all questions, or a mapping by
        question. Letter case, surrounding spaces and the type of a number do not matter, and
        Stata's tagged blanks are ``".a"`` and so on. Codes for labelled questions are refused if
        none is among the labels, and the result lists any other that matched nothing.
    narrowed
        Answers that allow several levels, as in ``{"vote": {"Left": ["Green", "Labour"]}}``.
    structural_zeros
        Cells that cannot occur, stated like an event: ``{"voted": "No", "party": ["A", "B"]}``,
        or a list of such mappings.
    weights
        The column of person weights. The weighted counts are scaled to Kish's effective sample
        size, ``sum(w) ** 2 / sum(w ** 2)``.
    design_effect
        The factor by which the design, weights and clusters together, multiplies variances. The
        counts are divided by it. It replaces Kish's factor.
    prior
        The Dirichlet count added to each cell. By default one person is spread over all the cells:
        evenly, or in proportion to the reported margins if the table is sparse. So small a prior
        understates the uncertainty of a sparse table, which `TableFit.probability` corrects.
        With 0 the mode is the maximum likelihood estimate, and the draws, which need a proper
        prior, are those of the default.
    draws
        How many posterior draws to keep. Fewer than 2,000 are too few to check, and give 2,000.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    TableFit
        The posterior, which gives the probability of any event, its bounds, and its sensitivity
        to answers that are missing not at random.

    See Also
    --------
    impute : For many questions, or for amounts.

    Examples
    --------
    >>> poll = cp.datasets.slovenia()
    >>> fit = cp.fit_table(poll, counts="count", missing=["DK"], prior=0.1, rng=1)
    >>> alpha = fit.probability(attendance="Yes", independence="Yes")
    >>> round(alpha.estimate, 2), round(alpha.standard_error, 3), round(alpha.mode, 4)
    (0.88, 0.008, 0.8824)
    >>> [round(bound, 3) for bound in fit.bounds(attendance="Yes", independence="Yes")]
    [0.694, 0.905]
    """
    draws = max(checks.whole_number(draws, "draws"), _FEWEST_DRAWS)
    if prior is not None and not (checks.is_number(prior) and prior >= 0):
        raise ValueError(f"prior must be one number, zero or more, not {prior!r}.")
    if design_effect is not None and not (checks.is_number(design_effect) and design_effect > 0):
        raise ValueError(f"design_effect must be a number above zero, not {design_effect!r}.")

    sizes = checks.optional_columns(frame, counts=counts, weights=weights)
    others = [name for name in frame.columns if name not in sizes]
    names = checks.columns(frame, others if questions is None else questions, "questions")
    checks.columns(frame, names + sizes, "questions, counts and weights")
    if not names:
        raise ValueError("There are no questions. Give a column for each, beside the counts.")
    frame = _without_separators(frame, names, sizes)
    people, weighting_effect = _read_people(frame, counts, weights, design_effect is not None)
    codes, unmatched = checks.match_codes(frame, names, missing, "missing")
    if counts is not None:
        _refuse_totals(frame, codes, counts, rounded=design_effect is not None)
    table = _read_table(frame, codes, narrowed or {}, people, named=questions is not None)

    # A run that has not converged goes on to twice its length.
    remedy = "Ask for fewer draws, or choose fewer questions."
    checks.within_memory(2 * draws * len(table.possible), "stored numbers", remedy)
    remedy = "Choose fewer questions, or use impute()."
    checks.within_limit(table.reports.tree.size, _MOST_NODES, "cells and partial reports", remedy)
    table, effect = _rule_out(table, structural_zeros), design_effect or weighting_effect
    return TableFit(table, unmatched, prior, effect, draws, checks.generator(rng))


def _without_separators(frame: pd.DataFrame, names: list[str], sizes: list[str]) -> pd.DataFrame:
    """Drop the rows that have no answer and no count or weight, and so stand for nobody.

    Without counts or weights, a blank row is a person who answered nothing.
    """
    unsized = [np.isnan(checks.numbers(frame[name], blanks=True)) for name in sizes]
    if not np.any(unsized):
        return frame
    blank = np.all([*unsized, *(checks.has_code(frame[x], [None, ""]) for x in names)], axis=0)
    return frame if blank.all() else frame[~blank]


def _read_people(
    frame: pd.DataFrame, counts: str | None, weights: str | None, allow_fractions: bool
) -> tuple[Floats, float]:
    """Give the people in each row, weighted to the same sum, and Kish's design effect."""
    people = np.ones(len(frame)) if counts is None else checks.numbers(frame[counts], minimum=0)
    if not allow_fractions and weights is None and (people % 1).any():
        raise ValueError(
            f"Column {counts!r} holds fractions, such as {people[people % 1 > 0][0]:g}, so it does "
            "not count people. If these are one weight a person, pass them as weights=. If they "
            "are weighted counts, scale them to the sample size and state design_effect=. If the "
            "points mark thousands, read the file with thousands='.'."
        )
    weight = np.ones(len(frame)) if weights is None else checks.weights(frame[weights])
    size, weighted = people[weight > 0].sum(), people * weight
    if size == 0:
        raise ValueError(f"Every count in column {counts!r} is zero.")
    checks.within_limit(int(size), _MOST_PEOPLE, "people", f"Check column {counts!r}.")
    scale = size / weighted.sum()
    return weighted * scale, float(weighted @ weight * scale / weighted.sum())


def _read_table(
    frame: pd.DataFrame, codes: dict[str, list[Any]], narrowed: Any, people: Floats, *, named: bool
) -> CountTable:
    """Count the people who gave each distinct report, to the questions that ``codes`` lists."""
    by_question = narrowed.values() if isinstance(narrowed, Mapping) else [None]
    if not all(isinstance(sets, Mapping) for sets in by_question):
        raise ValueError("narrowed must look like {'vote': {'Left': ['Green', 'Labour']}}.")
    checks.codes_by_column(narrowed, list(codes), "narrowed")
    read = [_read_question(frame[name], codes[name], narrowed.get(name, {})) for name in codes]
    found, meanings, answers = zip(*read, strict=True)
    levels = dict(zip(codes, found, strict=True))
    if not named:
        _refuse_stray_numbers(levels, np.column_stack(answers))
    cells = math.prod(map(len, found))
    checks.within_limit(cells, _MOST_CELLS, "cells", "Choose fewer questions=, or merge levels.")

    sizes = list(map(len, meanings))
    report_of = np.ravel(np.ravel_multi_index(answers, sizes))
    distinct, which = np.unique(report_of[people > 0], return_inverse=True)
    counts = np.bincount(which, people[people > 0]).astype(float)
    reports = Reports(meanings, np.column_stack(np.unravel_index(distinct, sizes)), counts)
    _refuse_unlinked(list(codes), reports)
    return CountTable(levels, reports, np.ones(cells, bool))


def _read_question(
    column: pd.Series, codes: list[Any], narrowed: Mapping[Any, Any]
) -> tuple[list[Any], tuple[tuple[int, ...], ...], Integers]:
    """Return a question's levels, what each of its answers allows, and each row's answer."""
    labels = checks.labels(checks.without_codes(column, [*codes, *narrowed]), blanks=True)
    levels = labels.categories.tolist()
    if len(levels) == 1:
        raise ValueError(
            f"Question {column.name!r} has only the level {levels[0]!r}. Leave it out with "
            "questions=, or make the column a pandas Categorical that lists every possible answer."
        )
    remedy = "Merge levels, or choose columns with questions=, counts= and weights=."
    checks.within_limit(len(levels), _MOST_LEVELS, f"levels for question {column.name!r}", remedy)

    meanings: list[tuple[int, ...]] = [(code,) for code in range(len(levels))]
    answers = labels.codes.astype(np.int64)
    for label, allowed in narrowed.items():
        rows = checks.has_code(column, [label])
        if not rows.any():
            raise ValueError(f"narrowed: nobody answered {label!r} to {column.name!r}.")
        meaning = tuple(level_codes(column.name, levels, allowed, "narrowed"))
        if len(meaning) < len(levels):
            meanings += [meaning] * (meaning not in meanings)
            answers[rows] = meanings.index(meaning)
    answers[answers < 0] = len(meanings)
    return levels, (*meanings, tuple(range(len(levels)))), answers


def _rule_out(table: CountTable, structural_zeros: CellChoice | None) -> CountTable:
    possible = ~table.select(structural_zeros, "structural_zeros")[0]
    reports = table.reports
    if (ruled_out := ~reports.allow(possible)).any():
        answers = zip(table.levels.items(), reports.answers[ruled_out][0], strict=True)
        example = {name: levels[code] for (name, levels), code in answers if code < len(levels)}
        raise ValueError(
            f"structural_zeros rules out what {reports.counts[ruled_out].sum():g} of the people "
            f"answered, such as {example}. Correct those answers, or mark them as missing."
        )
    return replace(table, possible=possible)


def _refuse_unlinked(names: list[str], reports: Reports) -> None:
    """Catch questions that nobody answered, alone or together."""
    answered = (~reports.unanswered).astype(float)
    together = answered.T @ answered > 0
    if silent := [name for name, seen in zip(names, together.diagonal(), strict=True) if not seen]:
        raise ValueError(f"Nobody answered {checks.listed(silent)}. Leave it out with questions=.")
    if pairs := [(names[j], names[k]) for j, k in np.argwhere(np.triu(~together))]:
        raise ValueError(
            f"Nobody answered both questions of {checks.listed(pairs)}, so the data say nothing of "
            "how they are related. Fit them in separate tables, with questions=."
        )


def _refuse_stray_numbers(levels: dict[str, list[Any]], answers: Integers) -> None:
    """Catch counts, weights or row numbers that would be taken for a question.

    Fractions are not levels. Nor are numbers more varied than any question, if the other columns
    already tell every row apart, as they do in a table of counts.
    """
    for position, (name, found) in enumerate(levels.items()):
        if not all(map(checks.is_number, found)):
            continue
        others = np.delete(answers, position, axis=1)
        most_varied = others.size and all(len(found) > len(levels[x]) for x in levels if x != name)
        redundant = most_varied and len(np.unique(others, axis=0)) == len(answers)
        if redundant or any(level % 1 for level in found):
            raise ValueError(
                f"Column {name!r} does not look like a question. If it counts people, pass "
                f"counts={name!r}; if it weights them, weights={name!r}. Otherwise list the "
                "questions in questions=, with it or without it."
            )


def _refuse_totals(
    frame: pd.DataFrame, missing: dict[str, list[Any]], counts: str, *, rounded: bool
) -> None:
    """Catch a table that was laid out for the eye, with merged cells or with totals.

    A total is a label whose count is the sum of the other labels' in every row, or a row with no
    label that holds everybody. It is no ``missing`` code, and it leaves at least two answers.
    Weighted counts may be ``rounded``, and then miss by half a person each.
    """
    people, slack = checks.numbers(frame[counts]), rounded / 2
    # Totals also double the counts from a column of text that is not among the questions.
    names = [x for x in frame if x in missing or (x != counts and frame.dtypes[x].kind in "OU")]
    labels = pd.DataFrame({name: checks.without_codes(frame[name], [""]) for name in names})
    answers = labels[list(missing)]
    repeats = answers.iloc[0].notna().all() and answers.duplicated().any()
    if repeats and not answers.ffill().duplicated().any():
        raise ValueError(
            f"The blanks in {checks.listed(answers.columns[answers.isna().any()])} seem to mean "
            "'as above'. If so, fill them with ffill(). If they are missing answers, add up the "
            "rows that repeat."
        )
    codes = np.column_stack([checks.distinct(labels[name])[0] + 1 for name in labels])
    for position, name in enumerate(labels):
        coded = checks.has_code(labels[name], missing.get(name, []))
        sums = np.bincount(codes[:, position], people * ~coded)
        for code in np.flatnonzero(sums >= (people.sum() - slack * len(people)) / 2):
            marked = codes[:, position] == code if code else codes.sum(axis=1) == 0
            answers = labels[name][~marked & ~coded].nunique()
            if marked.any() and answers > 1 and _adds_up(codes, people, marked, slack):
                row = labels[marked].iloc[0]
                raise ValueError(
                    f"The row with index {checks.listed([row.name])} ({checks.listed(row)}) looks "
                    f"like a total of other rows: in column {name!r}, the count of its label is "
                    "always the sum of the others. Drop the totals, which would count people "
                    "twice. If they are real answers, give one row a person and no counts=, as "
                    "frame.loc[frame.index.repeat(counts)] does."
                )


def _adds_up(codes: Integers, people: Floats, marked: Booleans, slack: float) -> bool:
    """Say whether the marked rows are the sums of the other rows with which they share labels."""
    # Beside "Total", a blank (code 0) or a label that no other row has stands for any answer.
    shared = [np.isin(x[marked], x[~marked & (x > 0)]).any() for x in codes.T]
    groups = np.unique(codes * shared, axis=0, return_inverse=True)[1].ravel()
    own, parts = (np.bincount(groups, people * rows) for rows in (marked, ~marked))
    # A group with no parts is a total of totals.
    return bool((np.abs(own - parts) <= slack * np.bincount(groups))[parts > 0].all())
