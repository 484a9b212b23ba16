"""Hold partly classified counts, and move numbers between reports and the cells they allow.

A *report* is one combination of answers. It allows one cell of the table if every answer is exact,
and several if some are missing or narrowed. Chapter 6 keeps a matrix ``allowed``, of reports by
cells. That is too large for a real table, so a `ReportTree` stands in for it:

    tree.gather(theta)               allowed @ theta, each report's probability in (6.3)
    tree.spread(values)              values @ allowed
    tree.impute(counts, theta, rng)  the imputation step of (6.7)

Arrays here have cells or reports on their first axis, and any further axis, such as chains or
draws, is carried along.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers

TINY = 1e-200
"""Stands in for a probability that has underflowed, so that ratios stay defined."""


@dataclass(frozen=True)
class Reports:
    """The distinct reports of a sample, and how many people gave each.

    ``meanings[j][answer]`` lists the levels of question ``j`` that an answer allows. The exact
    answers come first, in the order of the levels, and the last answer is the missing one.
    """

    meanings: tuple[tuple[tuple[int, ...], ...], ...]
    answers: Integers  # (reports, questions)
    counts: Floats

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(meaning[-1]) for meaning in self.meanings)

    @cached_property
    def exact(self) -> Booleans:
        return self.answers < self.shape

    @cached_property
    def unanswered(self) -> Booleans:
        return self.answers == [len(meaning) - 1 for meaning in self.meanings]

    @cached_property
    def tree(self) -> "ReportTree":
        return ReportTree(self)

    def informative(self) -> "Reports":
        """Leave out people who answered nothing: they add no information and slow every method."""
        keep = ~self.unanswered.all(axis=1)
        return self if keep.all() else Reports(self.meanings, self.answers[keep], self.counts[keep])

    def margins(self) -> list[Floats]:
        """Count the people who gave each exact answer to each question."""
        return [
            np.bincount(answers, self.counts, size)[:size].astype(float)
            for answers, size in zip(self.answers.T, self.shape, strict=True)
        ]

    def allow(self, cells: Booleans) -> Booleans:
        """Mark the reports that allow at least one of these cells."""
        return self.tree.gather(cells) > 0

    def known_in(self, cells: Booleans, possible: Booleans) -> float:
        """Count the people whose report allows no other possible cell."""
        return float(self.counts @ ~self.allow(possible & ~cells))


@dataclass(frozen=True)
class Event:
    """The cells that meet the condition, split into those inside the event and those outside."""

    label: str
    inside: Booleans
    outside: Booleans
    questions: list[int]  # those that the event or its condition depends on

    @property
    def given(self) -> Booleans:
        return self.inside | self.outside

    def share(self, theta: Floats) -> Floats:
        """Compute the event's probability from cell probabilities on the last axis."""
        inside = theta @ self.inside
        return inside / (inside + theta @ self.outside)

    def gradient(self, theta: Floats) -> Floats:
        """Differentiate `share` by each cell, for the delta method."""
        return (self.inside - self.share(theta) * self.given) / (theta @ self.given)


@dataclass(frozen=True)
class _Branch:
    """The nodes whose next open answer is the same, and the nodes that settling it leads to."""

    question: int
    unanswered: bool
    parents: slice
    children: Integers  # (levels allowed, parents)


class ReportTree:
    """Settle the open answers of each report one question at a time, ending with ``last``.

    Reports that have become alike are merged after each question, so the work grows with the
    number of distinct partial reports, and not with the people or with reports times cells. The
    first nodes are the cells.
    """

    def __init__(self, reports: Reports, last: int = 0) -> None:
        sizes = [len(meaning) for meaning in reports.meanings]
        roots = np.ravel_multi_index(tuple(reports.answers.T), sizes)
        cells = np.ravel_multi_index(tuple(np.indices(reports.shape)), sizes).ravel()
        pending, steps = np.unique(roots), []
        for question in np.roll(range(len(sizes)), -last - 1).tolist():
            stride = math.prod(sizes[question + 1 :])
            for answer in range(reports.shape[question], sizes[question]):
                is_open = pending // stride % sizes[question] == answer
                levels = np.array(reports.meanings[question][answer])
                children = pending[is_open] + (levels[:, None] - answer) * stride
                steps.append((question, answer == sizes[question] - 1, pending[is_open], children))
                pending = np.union1d(pending[~is_open], children)

        nodes = np.concatenate([cells, *(parents for _, _, parents, _ in steps)])
        order = np.argsort(nodes)
        ordered = nodes[order]
        self.cells, self.size = len(cells), len(cells)
        self._roots = order[np.searchsorted(ordered, roots)]
        self._splits = []
        for question, unanswered, parents, children in steps:
            rows = slice(self.size, self.size + len(parents))
            found = order[np.searchsorted(ordered, children)]
            self._splits.append(_Branch(question, unanswered, rows, found))
            self.size = rows.stop

    def gather(
        self, values: Floats | Booleans, tilts: Mapping[int, Floats] | None = None
    ) -> Floats:
        """Sum the values of the cells that each report allows.

        Where question ``j`` is unanswered, its levels are weighted by ``tilts[j]``.
        """
        return self._sums(values, tilts or {})[self._roots]

    def spread(self, values: Floats) -> Floats:
        """Sum the values of the reports that allow each cell: the transpose of `gather`."""
        nodes = np.bincount(self._roots, values, self.size)
        for split in self._splits:
            nodes[split.children] += nodes[split.parents]
        return nodes[: self.cells].astype(float)

    def impute(
        self, counts: Floats, theta: Floats, rng: np.random.Generator, *, skip_last: bool = False
    ) -> tuple[Floats, Floats]:
        """Deal each report's people among its cells, in proportion to each column of ``theta``.

        Returns the people by cell, and those who were skipped. With ``skip_last`` these are the
        people who did not answer the last question, parked in its first level.
        """
        chances = self._sums(theta, {})
        people = np.zeros_like(chances)
        people[self._roots] = counts[:, None]
        deal = _deal if (counts == np.floor(counts)).all() else _deal_fractions
        for split in self._splits[: -1 if skip_last else None]:
            # `take` is several times as fast as indexing.
            dealt = deal(people[split.parents], chances.take(split.children, axis=0), rng)
            people[split.children] = dealt + people.take(split.children, axis=0)
        skipped = np.zeros_like(theta)
        if skip_last:
            skipped[self._splits[-1].children[0]] = people[self._splits[-1].parents]
        return people[: self.cells], skipped

    def _sums(self, values: Floats | Booleans, tilts: Mapping[int, Floats]) -> Floats:
        nodes = np.empty((self.size, *values.shape[1:]))
        nodes[: self.cells] = values
        for split in reversed(self._splits):
            children = nodes.take(split.children, axis=0)
            if split.unanswered and split.question in tilts:
                children = (children.T * tilts[split.question]).T
            nodes[split.parents] = children.sum(axis=0)
        return nodes


def _deal(people: Floats, chances: Floats, rng: np.random.Generator) -> Floats:
    """Split whole people at random along the first axis of ``chances``."""
    # A binomial for each level is faster than NumPy's multinomial, and needs no normalising.
    left, dealt = people.astype(np.int64), np.empty_like(chances)
    chance_so_far = list(itertools.accumulate(chances[1:], initial=chances[0] + TINY**1.5))
    for level in range(len(chances) - 1, 0, -1):
        dealt[level] = drawn = rng.binomial(left, chances[level] / chance_so_far[level])
        left -= drawn
    dealt[0] = left
    return dealt


def _deal_fractions(people: Floats, chances: Floats, rng: np.random.Generator) -> Floats:
    """Weights and design effects leave a fraction of a person, who moves in one piece."""
    fraction, whole = np.modf(people)
    return _deal(whole, chances, rng) + fraction * _deal(np.ceil(fraction), chances, rng)
