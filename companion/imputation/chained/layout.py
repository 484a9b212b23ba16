"""Lay out the predictors of a study, and choose which of them each item is regressed on."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers
from companion._core.regressors import may_be_codes
from companion.imputation.chained.coding import MOST_LEVELS_AS_TERMS, Coding, quartiles, with_bends
from companion.imputation.chained.regressions import Predictors
from companion.imputation.items import NOT_ASKED, Item, count_together
from companion.imputation.study import Study

_CURVED = 0.01  # the share of another item's variance for which bends are worth their time
_SELDOM, _MOST_ECHOES = 0.75, 4
_TIGHT = 0.9  # the canonical correlation at which two blanks hold each other in place
_MOST_PATTERNS = 8  # each costs a regression of its own
_MOST_NUMBERS = 500_000_000
_REMEDY = "Impute fewer items, merge levels, or use fewer predictors and covariates."


class Terms:
    """The predictors: group 0 is the intercept, then come the items, and then the rest.

    Terms are centred, so a survey's intercept is its level for a typical person. A blank stands at
    the centre until it is first written.
    """

    def __init__(self, study: Study, codings: Mapping[str, Coding], chains: int) -> None:
        people, self._codings = len(study.survey), codings
        self.groups = {item.name: group for group, item in enumerate(study.items, start=1)}
        blocks = {0: np.ones((people, 1))}
        factors: dict[int, tuple[Integers, int]] = {}
        self._centres: dict[str, Floats] = {}
        lines: list[int] = []
        plain = [item for item in study.items if not codings[item.name].is_factor]
        straight = {item.name: self._centred(item) for item in plain}
        outcomes = np.hstack([blocks[0], *(straight[x.name] for x in plain if x.wanted.any())])
        for item, group in zip(study.items, self.groups.values(), strict=True):
            coding = codings[item.name]
            if coding.is_factor:
                codes = np.tile(coding.categories(item.answers).astype(np.int16), (chains, 1))
                factors[group] = codes, coding.count + 1
                continue
            blocks[group], lines = straight[item.name], lines + [group] * coding.has_line
            if coding.has_amount and (
                not item.wanted.any() or _is_curved(blocks[group], outcomes, item.answered)
            ):
                coding.knots = quartiles(coding.terms(item.answers[item.answered])[:, -1])
                blocks[group] = self._centred(item)
        edges = pairwise(np.cumsum([0, *study.predictors.widths]))
        for group, (start, stop) in enumerate(edges, start=len(study.items) + 1):
            block = study.predictors.matrix[:, start:stop]
            if stop - start > MOST_LEVELS_AS_TERMS:
                factors[group] = np.broadcast_to(block.indices, (chains, people)), stop - start
            else:
                terms = block.toarray()
                if stop - start > 1:  # the commonest level needs no indicator
                    terms = np.delete(terms, (terms == 1).sum(axis=0).argmax(), axis=1)
                elif not may_be_codes(terms[:, 0]):
                    terms, lines = with_bends(terms, quartiles(terms)), [*lines, group]
                blocks[group] = terms - terms.mean(axis=0)
        groups = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        _refuse_too_large(study, codings, len(groups), chains)
        terms = np.tile(np.hstack(list(blocks.values())), (chains, 1, 1))
        families = 2 * groups
        families[np.searchsorted(groups, lines, side="right") - 1] += 1
        self.x = Predictors(terms, groups, families, factors, study.survey, study.survey_terms)
        self.others = [0, *range(len(study.items) + 1, len(blocks) + len(factors))]

    def write(self, name: str, people: Integers, values: Floats) -> None:
        """Set some people's values of an item, in each chain."""
        group, coding = self.groups[name], self._codings[name]
        if coding.is_factor:
            self.x.factors[group][0][:, people] = coding.categories(values)
        else:
            own = slice(*np.searchsorted(self.x.groups, [group, group + 1]))
            terms = coding.terms(values)
            terms -= self._centres[name]
            # As one block of bytes, a person's terms are copied several times as fast.
            block = np.dtype((np.void, terms.shape[-1] * terms.itemsize))
            for chain, new in zip(
                self.x.terms[..., own].view(block), terms.view(block), strict=True
            ):
                chain[:, 0][people] = new[:, 0]

    def _centred(self, item: Item) -> Floats:
        terms = self._codings[item.name].terms(item.answers)
        self._centres[item.name] = terms[~item.wanted].mean(axis=0)
        return (terms - self._centres[item.name]) * ~item.wanted[:, None]


def _is_curved(terms: Floats, outcomes: Floats, rows: Booleans) -> bool:
    """Say whether bends in an amount's line would help to predict some term of another item."""
    terms, y = terms.compress(rows, axis=0), outcomes.compress(rows, axis=0)
    x = np.hstack([with_bends(terms, quartiles(terms[:, -1])), y[:, :1]])
    gram, sums = (x.T @ x).astype(float), x.T @ y
    bent, straight = (
        (sums[k:] * np.linalg.lstsq(gram[k:, k:], sums[k:], 1e-5)[0]).sum(axis=0)
        for k in (0, x.shape[1] - terms.shape[1] - 1)
    )
    return bool((bent - straight > _CURVED * np.einsum("ij,ij->j", y, y)).any())


def plan(
    study: Study, terms: Terms, follow_ups: Mapping[str, list[str]]
) -> Iterator[tuple[str, list[int], Integers]]:
    """Yield, in the order of a sweep, an item, its predictors, and the blanks that they fill.

    Items never answered together do not predict each other, since nothing would fix their
    relation. A filter is not regressed on its follow-ups, which would freeze it. Items that nearly
    fix each other would freeze too, so where both are blank the first is drawn without the second,
    and the second straight after.
    """
    items, names = study.items, list(terms.groups)
    later = np.array([[other in follow_ups[name] for other in names] for name in names])
    linked = (count_together(np.array([item.answered for item in items])) > 0) & ~later
    np.fill_diagonal(linked, False)
    linked &= ~_echoes(items, linked)
    wanted = np.array([item.wanted for item in items])
    tight = linked & linked.T & _nearly_fixed(terms.x, count_together(~wanted))
    sets = csgraph.connected_components(tight)[1]
    order = np.lexsort([wanted.sum(axis=1), sets, later.sum(axis=0)])
    for turn, j in enumerate(order):
        if not wanted[j].any():
            continue
        partners = np.intersect1d(np.flatnonzero(tight[j]), order[turn + 1 :])
        for left_out, cells in _patterns(wanted[partners][:, wanted[j]].T):
            chosen = np.setdiff1d(np.flatnonzero(linked[j]), partners[left_out]) + 1
            yield names[j], [*terms.others, *chosen.tolist()], cells


def _patterns(blank: Booleans) -> Iterator[tuple[Booleans, Integers]]:
    """Group cells by which partners are blank too. A rare pattern joins the fullest within it."""
    found, which, counts = np.unique(blank, axis=0, return_inverse=True, return_counts=True)
    common = found[np.sort(np.argsort(-counts, kind="stable")[:_MOST_PATTERNS])]
    kept = np.unique(np.vstack([common, np.zeros((1, blank.shape[1]), bool)]), axis=0)
    within = (kept <= found[:, None]).all(axis=2)
    joined = np.where(within, kept.sum(axis=1), -1).argmax(axis=1)[which.ravel()]
    for pattern in np.unique(joined):
        yield kept[pattern], np.flatnonzero(joined == pattern)


def _echoes(items: list[Item], linked: Booleans) -> Booleans:
    """Mark, for each item, all but a few of the rarer items that its respondents were seldom asked.

    Those were mostly imputed from it, so dozens of them would only hand each blank its last value.
    """
    answered = np.array([item.answered for item in items])
    unasked = count_together(answered, np.array([item.reasons == NOT_ASKED for item in items]))
    counts = answered.sum(axis=1)
    seldom = linked & (unasked > _SELDOM * counts[:, None]) & (counts < counts[:, None])
    ranks = np.where(seldom, unasked, np.inf).argsort(axis=1, kind="stable").argsort(axis=1)
    return seldom & (ranks >= _MOST_ECHOES)


def _nearly_fixed(x: Predictors, counts: Floats) -> Booleans:
    """Mark pairs of items with a high canonical correlation, among the people known in both."""
    products = (x.terms[0].T @ x.terms[0]).astype(float)
    whiteners = {}
    for j in range(len(counts)):
        if (own := np.flatnonzero(x.groups == j + 1)).size:
            sizes, axes = linalg.eigh(products[np.ix_(own, own)] / counts[j, j])
            whiteners[j] = own, axes[:, sizes > 1e-4] / np.sqrt(sizes[sizes > 1e-4])
    tight = np.zeros(counts.shape, dtype=bool)
    for j, (rows, left) in whiteners.items():
        for k, (columns, right) in whiteners.items():
            shared = left.T @ products[np.ix_(rows, columns)] @ right / max(counts[j, k], 1)
            tight[j, k] = (shared**2).sum() > _TIGHT**2 and np.linalg.norm(shared, 2) > _TIGHT
    return tight


def _refuse_too_large(study: Study, codings: Mapping[str, Coding], terms: int, chains: int) -> None:
    people, blocks = len(study.survey), len(study.surveys) + 2 * study.survey_terms.shape[1] ** 2
    counts = [codings[x.name].count - (not codings[x.name].has_amount) for x in study.items]
    counts = [count for count, x in zip(counts, study.items, strict=True) if x.wanted.any()]
    numbers = people * (chains * (terms + max(counts, default=0)) + 2 * sum(counts))
    numbers += sum(counts) * blocks * terms**2
    checks.within_limit(numbers, _MOST_NUMBERS, "numbers in memory", _REMEDY)
