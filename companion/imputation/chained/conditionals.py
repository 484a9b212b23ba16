"""Choose what each item is regressed on, and draw its blanks given those predictors."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from companion._core.arrays import Booleans, Floats, Integers, indicators
from companion._core.regressors import are_whole_codes
from companion.imputation.chained.neighbours import Neighbours, Scale
from companion.imputation.chained.regressions import Coefficients, Line, Logits, People
from companion.imputation.chained.terms import Coding, Predictors, roughness
from companion.imputation.chained.variances import Blend
from companion.imputation.items import NOT_ANSWERED, Item, count_together

_TIGHT = 0.9  # the correlation, or the share of blanks in common, that makes two items partners
_MOST_PATTERNS = 8  # each costs a regression of its own


class Conditional:
    """Logits for an item's category, and a line for any amount.

    They are fitted only to the respondents in ``rows``, so imputations cannot pin their own model.
    ``cells`` are the places, among the item's blanks, of those that it fills. ``drawn`` holds the
    latest draw of each regression's coefficients.
    """

    def __init__(
        self, item: Item, x: Predictors, chosen: list[int], rows: Integers, cells: Integers
    ) -> None:
        self.cells, self._x, self._chosen = cells, x, chosen
        self._people = People(np.flatnonzero(item.wanted)[cells], x.survey)
        answers, terms = item.answers[rows], x.terms[0][rows].compress(np.isin(x.groups, chosen), 1)
        is_amount = not (item.is_discrete or _act_as_codes(answers, terms))
        coding = Coding(answers, is_amount=is_amount)
        categories = coding.categories(answers)
        order = discriminant_order(categories, terms, x.survey[rows])
        self._levels = np.append(coding.levels, np.nan)[order]  # NaN stands for another amount
        self._logits = self._line = None
        if coding.count > 1:
            self._logits = Logits(x, chosen, rows, np.argsort(order)[categories])
        if is_amount:
            rest = categories == len(coding.levels)
            self._scale = Scale(item, answers[rest], terms[rest])
            self._line = Line(x, chosen, rows[rest], self._scale.scores)
        self._regressions = [own for own in (self._logits, self._line) if own]
        self._not_asked = np.setdiff1d(np.arange(len(x.covariates)), x.survey[rows])
        self._neighbours: list[Neighbours] = []
        self.drawn: list[Coefficients] = []

    def update(self, sweep: int, rng: np.random.Generator) -> None:
        """Draw the regressions' coefficients."""
        blend = Blend.draw(self._not_asked, len(self._x.covariates), len(self._x.terms), rng)
        self.drawn = [regression.draw(sweep, blend, rng) for regression in self._regressions]

    def start_borrowing(self, rng: np.random.Generator) -> None:
        """Grow the trees. From now on a neighbour's residual takes each random number's place."""
        for own in self._regressions:
            # The first fifteen splits hold most people. An amount's spread and shape may follow
            # its size, so its tree predicts that too.
            targets = own.residuals()[0, :15].T
            if own is self._line:
                targets = np.column_stack([targets, own.outcome])
            rows = own.respondents.rows
            self._neighbours.append(Neighbours(self._x, self._chosen, rows, targets, rng))

    def draw(self, count: int, tilts: Mapping[float, float], rng: np.random.Generator) -> Floats:
        """Draw ``count`` values for each chain and cell, with ``tilts`` added to some log odds."""
        shape = count, len(self._x.terms), len(self.cells)
        values = np.full(shape, np.nan)
        if self._logits:
            values = self._levels[self._categories(self._logits, shape, tilts, rng)]
        if self._line:
            values = np.where(np.isnan(values), self._amounts(self._line, shape, rng), values)
        return values

    def _categories(
        self,
        logits: Logits,
        shape: tuple[int, int, int],
        tilts: Mapping[float, float],
        rng: np.random.Generator,
    ) -> Integers:
        """Give the category c in whose stretch, from F(c - 1) to F(c), a point u falls.

        The point is uniform. When borrowing, it is uniform within the stretch of the donor's own
        answer, under the donor's own probabilities.
        """
        points = rng.random(shape)
        if self._neighbours:
            donors = self._neighbours[0].donors(self._people.rows, shape[0], rng)
            lends = np.bincount(donors.ravel(), minlength=len(logits.outcome)) > 0
            lenders = People(logits.respondents.rows[lends], self._x.survey)
            theirs, places = logits.cumulative(self.drawn[0], lenders), lends.cumsum()[donors] - 1
            chains, answers = np.arange(shape[1])[:, None], logits.outcome[donors]
            low, high = theirs[chains, answers, places], theirs[chains, answers + 1, places]
            points = low + points * (high - low)
        cumulative = logits.cumulative(self.drawn[0], self._people)
        if tilts:
            added = np.array([tilts.get(level, 0.0) for level in self._levels])
            shares = np.diff(cumulative, axis=1) * np.exp(added - added.max())[:, None] + 1e-300
            cumulative[:, 1:] = shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)
        return (cumulative[:, 1:-1] < points[:, :, None]).sum(axis=2)

    def _amounts(self, line: Line, shape: tuple[int, int, int], rng: np.random.Generator) -> Floats:
        """Give the amount whose score is the prediction plus a residual: normal, or a donor's."""
        predicted = line.predict(self.drawn[-1], self._people)[:, 0]
        if not self._neighbours:
            return self._scale.amounts(predicted + rng.normal(0, line.dispersion**0.5, shape))
        donors = self._neighbours[-1].donors(self._people.rows, shape[0], rng)
        fitted = line.predict(self.drawn[-1], line.respondents)[:, 0]
        residuals = (line.outcome - fitted)[np.arange(shape[1])[:, None], donors]
        within = predicted.clip(fitted.min(axis=1)[:, None], fitted.max(axis=1)[:, None])
        return self._scale.extended(predicted + residuals, excess=predicted - within)


def discriminant_order(categories: Integers, terms: Floats, survey: Integers) -> Integers:
    """Order the categories by the scores that the terms and the surveys predict best.

    Labels may not show a scale's order, or may show a false one, so the data give it: the scores
    are Fisher's first discriminant. In a small sample that is mostly noise, which would scramble a
    scale. So the order given stays unless n R^2 rises by about twice what chance would add.
    """
    counts = np.bincount(categories)
    if len(counts) < 3:
        return np.arange(len(counts))
    members, centred = indicators(categories, len(counts)).T, terms - terms.mean(axis=0)
    sums, gram = members @ centred, centred.T @ centred
    explained = sums @ np.linalg.solve(gram + 1e-3 * np.diag(np.diag(gram) + 1), sums.T)
    table = (members @ indicators(survey, survey.max() + 1)).toarray()
    sizes = table.sum(axis=0)
    table -= np.outer(counts / counts.sum(), sizes)
    explained += table / np.maximum(sizes, 1) @ table.T
    shares, axes = linalg.eigh(explained, np.diag(counts))
    given, best = np.arange(len(counts)) - categories.mean(), axes[:, -1]
    gain = len(categories) * shares[-1] - given @ explained @ given / (categories.var() or 1)
    if gain < 2 * (len(counts) + np.sqrt(len(counts) * (len(gram) + len(sizes)))):
        return np.arange(len(counts))
    # An eigenvector's sign differs between processors, and so does its last digit.
    scores = (best / abs(best).max()).round(4)
    return np.argsort(scores * np.sign(scores[scores != 0][0]), kind="stable")


def _act_as_codes(answers: Floats, terms: Floats) -> bool:
    """Say whether whole numbers only name things, so that near ones are not alike."""
    codes = np.unique(answers, return_inverse=True)[1]
    return are_whole_codes(answers) and roughness(codes, terms) > 1.5


def plan(
    items: list[Item], x: Predictors, follow_ups: Mapping[str, list[str]]
) -> Iterator[tuple[Item, list[int], Integers]]:
    """Yield, in the order of a sweep, an item, the items that predict it, and the blanks they fill.

    Items never answered together do not predict each other, since nothing would fix their
    relation. A filter is not regressed on its follow-ups, which would freeze it.

    Partners would hold each other in place too, so where both are blank the first is drawn without
    the second, and the second after it. They are items that nearly fix each other, or of which one
    is blank wherever the other is, as a column that was derived from it would be.
    """
    names = [item.name for item in items]
    later = np.array([[other in follow_ups[name] for other in names] for name in names])
    linked = (count_together(np.array([item.answered for item in items])) > 0) & ~later
    np.fill_diagonal(linked, False)
    wanted = np.array([item.wanted for item in items])
    refused = np.array([item.reasons == NOT_ANSWERED for item in items])
    nested = count_together(refused) > _TIGHT * refused.sum(axis=1)[:, None]
    partners = linked & linked.T & (nested | _nearly_fixed(x, count_together(~wanted)))
    sets = csgraph.connected_components(partners)[1]
    order = np.lexsort([wanted.sum(axis=1), sets, later.sum(axis=0)])
    for turn, j in enumerate(order):
        own = np.intersect1d(np.flatnonzero(partners[j]), order[turn + 1 :])
        for left_out, cells in _patterns(wanted[own][:, wanted[j]].T):
            chosen = np.setdiff1d(np.flatnonzero(linked[j]), own[left_out]) + 1
            yield items[j], chosen.tolist(), cells


def _patterns(blank: Booleans) -> Iterator[tuple[Booleans, Integers]]:
    """Group cells by which partners are blank too. A rare pattern joins the fullest within it."""
    found, which, counts = np.unique(blank, axis=0, return_inverse=True, return_counts=True)
    common = found[np.sort(np.argsort(-counts, kind="stable")[:_MOST_PATTERNS])]
    kept = np.unique(np.vstack([common, np.zeros((1, blank.shape[1]), bool)]), axis=0)
    within = (kept <= found[:, None]).all(axis=2)
    joined = np.where(within, kept.sum(axis=1), -1).argmax(axis=1)[which.ravel()]
    for pattern in np.unique(joined):
        yield kept[pattern], np.flatnonzero(joined == pattern)


def _nearly_fixed(x: Predictors, counts: Floats) -> Booleans:
    """Mark pairs of items with a high canonical correlation, among the people known in both."""
    products, whiteners = x.terms[0].T @ x.terms[0], {}
    for j in range(len(counts)):
        if (own := np.flatnonzero((x.groups == j + 1) & x.is_plain)).size:
            sizes, axes = linalg.eigh(products[np.ix_(own, own)] / counts[j, j])
            whiteners[j] = own, axes[:, sizes > 1e-4] / np.sqrt(sizes[sizes > 1e-4])
    tight = np.zeros(counts.shape, dtype=bool)
    for j, (rows, left) in whiteners.items():
        for k, (columns, right) in whiteners.items():
            shared = left.T @ products[np.ix_(rows, columns)] @ right / max(counts[j, k], 1)
            tight[j, k] = (shared**2).sum() > _TIGHT**2 and np.linalg.norm(shared, 2) > _TIGHT
    return tight
