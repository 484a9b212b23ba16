"""Turn items and predictors into the terms of the regressions."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from scipy import special

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, indicators
from companion._core.regressors import SEVERAL, are_whole_codes, may_be_codes
from companion.imputation.items import NOT_APPLICABLE, Item
from companion.imputation.study import Study

_MOST_INDICATORS = 20  # a longer list of levels has a shrunken effect for each


class Kind(IntEnum):
    """What a term is to its variable. Each variable's terms of one kind share a prior variance."""

    MAIN = 0  # a number's line, or a label's indicators
    LEVEL = 1  # how far one of a number's values lies off its line
    CURVE = 2  # an amount's normal score, and its bends
    MEAN = 3  # the mean of a term in the person's cluster


@dataclass(frozen=True)
class Predictors:
    """What each chain now knows of everyone. People are sorted by ``survey``.

    ``terms`` has the shape (chains, people, terms), and starts with the intercept. ``groups``
    numbers the variable behind each term. For a variable with a long list of levels, ``factors``
    holds its codes by chain and person, and how many levels there are.
    """

    terms: Floats
    groups: Integers
    kinds: Integers
    factors: dict[int, tuple[Integers, int]]
    survey: Integers
    covariates: Floats

    @property
    def is_plain(self) -> Booleans:
        """Mark the terms that are a person's own lines and indicators."""
        return self.kinds <= Kind.LEVEL


def normal_scores(amounts: Floats) -> Floats:
    """Give Phi^-1 of each amount's mid-rank."""
    _, places, counts = np.unique(amounts, return_inverse=True, return_counts=True)
    return special.ndtri((counts.cumsum() - counts / 2) / len(amounts))[places]


def roughness(codes: Integers, terms: Floats) -> float:
    """Measure how unlike each other the people with adjacent codes are.

    Set a term's mean at each code against the average of the two beside it, and take the median
    gap, in standard errors, for the roughest term. Along a quantity, or codes that mean nothing,
    it is about 0.7, give or take one over the root of the number of codes.
    """
    counts = np.bincount(codes)
    means = indicators(codes, len(counts)).T @ terms / counts[:, None]
    gaps = np.diff(means, 2, axis=0) / np.sqrt(np.convolve(1 / counts, [1, 4, 1], "valid"))[:, None]
    return float((np.median(abs(gaps), axis=0) / (terms.std(axis=0) + 1e-9)).max(initial=0))


class Coding:
    """A variable's categories are its ``levels``, in order, and then any other amount.

    The levels of an amount are its spikes, such as zero wages or a week of 40 hours: who is there
    may have other causes than how much the rest have. A spike holds a tenth of the answers, or a
    fiftieth at zero or an extreme.
    """

    def __init__(self, answers: Floats, *, is_amount: bool) -> None:
        self.values, counts = np.unique(answers, return_counts=True)
        at_an_end = np.isin(self.values, [self.values[0], 0, self.values[-1]])
        fewest = np.maximum(len(answers) / np.where(at_an_end, 50, 10), SEVERAL)
        own = (counts >= fewest) | (not is_amount)
        self.levels, self.is_amount = self.values[own], is_amount
        self.count = len(self.levels) + is_amount

    def categories(self, values: Floats) -> Integers:
        """Number each value's category. A blank, which does not apply, comes after them all."""
        if not self.is_amount:  # a blank sorts last
            return np.searchsorted(self.levels, values)
        categories = self.count - 1 + np.isnan(values)
        for category, spike in enumerate(self.levels):
            categories[values == spike] = category
        return categories


class _Curve:
    """An amount's line, after its normal score and any bends at its quartiles.

    The score lets a skewed amount act as its logarithm would. All are flat beyond the answers'
    range, since two amounts that extrapolated from each other could run away together.
    """

    def __init__(self, answers: Floats, *, bends: bool) -> None:
        self._mean, self._sd = answers.mean(), answers.std()
        order = np.argsort(answers)
        places = (special.ndtr(np.arange(-6, 7, 0.5)) * (len(answers) - 1)).round().astype(int)
        self._grid, self._scores = answers[order[places]], normal_scores(answers)[order[places]]
        self._knots = np.unique(np.quantile(answers, [0.25, 0.5, 0.75] if bends else []))
        self.kinds = [Kind.CURVE] * (1 + len(self._knots)) + [Kind.MAIN]

    def terms(self, values: Floats) -> Floats:
        values = np.where(np.isnan(values), self._mean, values.clip(*self._grid[[0, -1]]))
        score = np.interp(values, self._grid, self._scores)
        bends = [np.maximum(values - knot, 0) / self._sd for knot in self._knots]
        return np.stack([score, *bends, (values - self._mean) / self._sd], axis=-1)


class _ItemTerms:
    """An item as a predictor: indicators of its rarer categories, and a line if ordered.

    There is one more indicator if it may not apply. A long list of levels has effects instead, and
    whole numbers that may be codes have effects as well, which is right for either reading.
    """

    def __init__(self, item: Item) -> None:
        answers = item.answers[item.answered]
        self.coding = coding = Coding(answers, is_amount=not item.is_discrete)
        may_skip = (item.reasons == NOT_APPLICABLE).any() or item.undecided.any()
        is_long = coding.count > _MOST_INDICATORS
        self.has_effects = is_long or (coding.is_amount and are_whole_codes(answers))
        counts = np.bincount(coding.categories(answers))
        self.commonest = np.argsort(-counts, kind="stable")
        indicated = np.append(self.commonest[1:], coding.count)[: coding.count - 1 + may_skip]
        self._table = np.eye(coding.count + 1)[:, indicated[:0] if is_long else indicated]
        has_line = (item.levels is None or item.levels.ordered) and len(coding.values) > 2
        self.kinds = [Kind.LEVEL if has_line else Kind.MAIN] * self._table.shape[1]
        self._curve = None
        if coding.is_amount:
            self._curve = _Curve(answers, bends=not item.wanted.any())
            self.kinds += self._curve.kinds
        elif has_line:
            line = (coding.levels - answers.mean()) / answers.std()
            self._table = np.column_stack([self._table, np.append(line, 0)])
            self.kinds += [Kind.MAIN]
        self._centre = np.zeros(len(self.kinds))
        self._centre = self.of(item.answers[~item.wanted]).mean(axis=0)

    def of(self, values: Floats) -> Floats:
        """Give the centred terms, along a new last axis."""
        terms = self._table.take(self.coding.categories(values), axis=0)
        if self._curve:
            terms = np.concatenate([terms, self._curve.terms(values)], axis=-1)
        return np.subtract(terms, self._centre, order="C")


class ChainTerms:
    """The predictors: group 0 is the intercept, then come the items, and then the rest.

    Terms are centred, so a survey's intercept is its level for a typical person. A blank stands at
    the centre until it is first written. ``labels`` holds the codes of each categorical predictor.

    If a predictor's levels act as clusters, every term is joined by its mean in the cluster
    (Mundlak 1978), so slopes within and between clusters stay apart.
    """

    def __init__(self, study: Study, chains: int) -> None:
        self.groups = {item.name: group for group, item in enumerate(study.items, start=1)}
        self.items = {item.name: _ItemTerms(item) for item in study.items}
        self.labels: dict[int, Integers] = {}
        blocks: dict[int, tuple[Floats, list[Kind]]] = {}
        factors: dict[int, tuple[Integers, int]] = {}
        for group, item in enumerate(study.items, start=1):
            own = self.items[item.name]
            blocks[group] = own.of(item.answers) * ~item.wanted[:, None], own.kinds
            if own.has_effects:
                codes = np.searchsorted(own.coding.values, item.answers)
                factors[group] = np.tile(codes, (chains, 1)), len(own.coding.values) + 1
        edges = pairwise(np.cumsum([0, *study.predictors.widths]))
        for group, (start, stop) in enumerate(edges, start=len(study.items) + 1):
            block = study.predictors.matrix[:, start:stop]
            if stop - start > 1:
                self.labels[group] = block.indices
            if stop - start > _MOST_INDICATORS:
                factors[group] = np.tile(block.indices, (chains, 1)), stop - start
            else:
                blocks[group] = _predictor_terms(block.toarray())
        self.others = [0, *sorted({*blocks, *factors} - {*self.groups.values()})]

        self._members = None
        if (clusters := self._clusters(blocks)) is not None:
            self._members = indicators(clusters, clusters.max() + 1)
            for group, (terms, kinds) in blocks.items():
                means = self._cluster_means(terms)
                blocks[group] = np.hstack([terms, means]), kinds + [Kind.MEAN] * len(kinds)
        blocks = {0: (np.ones((len(study.survey), 1)), [Kind.MAIN])} | blocks
        columns, each = zip(*blocks.values(), strict=True)
        groups = np.repeat(list(blocks), [len(kinds) for kinds in each])
        self._refuse_too_large(study, len(groups), chains)
        terms, all_kinds = np.tile(np.hstack(columns), (chains, 1, 1)), np.concatenate(each)
        self.x = Predictors(
            terms, groups, all_kinds.astype(int), factors, study.survey, study.survey_terms
        )

    def write(self, name: str, people: Integers, values: Floats) -> None:
        """Set some people's values of an item, in each chain."""
        group, own = self.groups[name], self.items[name]
        if own.has_effects:
            self.x.factors[group][0][:, people] = np.searchsorted(own.coding.values, values)
        start, width = np.searchsorted(self.x.groups, group), len(own.kinds)
        if width:
            # As one block of bytes, a person's terms are copied several times as fast.
            block = np.dtype((np.void, 8 * width))
            old = self.x.terms[..., start : start + width].view(block)
            for chain, new in zip(old, own.of(values).view(block), strict=True):
                chain[:, 0][people] = new[:, 0]
        if self._members is not None:
            for terms in self.x.terms[..., start : start + 2 * width]:
                terms[:, width:] = self._cluster_means(terms[:, :width])

    def _clusters(self, blocks: dict[int, tuple[Floats, list[Kind]]]) -> Integers | None:
        """Find the longest list of levels whose items differ by more than chance or a trend."""
        for labels in sorted(self.labels.values(), key=np.max, reverse=True):
            found, codes = np.unique(labels, return_inverse=True)
            if len(found) > _MOST_INDICATORS:
                items = np.hstack([blocks[group][0] for group in self.groups.values()])
                if roughness(codes, items) > 0.7 + 3 / len(found) ** 0.5:
                    return codes
        return None

    def _cluster_means(self, terms: Floats) -> Floats:
        assert self._members is not None
        sizes = self._members.sum(axis=0)[:, None]
        return self._members @ (self._members.T @ terms / sizes)

    def _refuse_too_large(self, study: Study, terms: int, chains: int) -> None:
        people, blocks = (
            len(study.survey),
            len(study.surveys) + 2 * study.survey_terms.shape[1] ** 2,
        )
        counts = [self.items[x.name].coding.count for x in study.items if x.wanted.any()]
        numbers = people * (chains * (terms + max(counts)) + 2 * sum(counts))
        numbers += sum(counts) * blocks * terms**2
        remedy = "Impute fewer items, merge levels, or use fewer predictors and covariates."
        checks.within_limit(numbers, 500_000_000, "numbers in memory", remedy)


def _predictor_terms(block: Floats) -> tuple[Floats, list[Kind]]:
    """Centre a complete column's indicators, less the commonest, or its line and curve."""
    if block.shape[1] > 1:
        block = np.delete(block, block.sum(axis=0).argmax(), axis=1)
    kinds = [Kind.MAIN] * block.shape[1]
    if len(kinds) == 1 and not may_be_codes(block[:, 0]):
        curve = _Curve(block[:, 0], bends=True)
        block, kinds = curve.terms(block[:, 0]), curve.kinds
    return block - block.mean(axis=0), kinds
