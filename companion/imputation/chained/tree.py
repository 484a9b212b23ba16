"""Turn a category into a tree of two-way splits, each of which a logit can fit.

"Is it the middle of the scale?" has no straight line in a predictor, but "Is it in the lower half?"
has. Labels may not show the scale's order, or may show a false one, so the data give it.
"""

import numpy as np

from companion._core.arrays import Floats, Integers, indicators

_ROUNDS = 32
_INERTIA = 0.01  # the squared correlation under which the first order tends to stay
_RIDGE = 1e-3


def discriminant_order(categories: Integers, terms: Floats, survey: Integers) -> Integers:
    """Order the categories by the scores that the terms and the surveys predict best.

    Those are Fisher's first discriminant. Power iteration finds it, since an eigenvector's sign
    would differ between processors.
    """
    counts = np.bincount(categories)
    members, centred = indicators(categories, len(counts)).T, terms - terms.mean(axis=0)
    sums, gram = members @ centred, (centred.T @ centred).astype(float)
    explained = sums @ np.linalg.solve(gram + _RIDGE * np.diag(np.diag(gram) + 1), sums.T)
    table = (members @ indicators(survey, survey.max() + 1)).toarray()
    sizes = table.sum(axis=0)
    table -= np.outer(counts / counts.sum(), sizes)
    explained += table / np.maximum(sizes, 1) @ table.T
    scores = np.arange(len(counts)) - categories.mean()
    for _ in range(_ROUNDS):
        scores = explained @ scores / counts + _INERTIA * scores
    return np.argsort((scores / abs(scores).max()).round(4), kind="stable")


class Tree:
    """Categories in order, cut into two parts of about equal size, and those parts likewise.

    A split parts the categories from ``low`` up to ``cut`` from those from ``cut`` up to ``high``.
    ``below`` and ``above`` mark the two sides' categories, with a row for each split.
    """

    def __init__(self, counts: Integers) -> None:
        self._counts, edges = counts, np.append(0, counts.cumsum())
        self._splits, spans = [], [(0, len(counts))]
        for low, high in spans:
            if high - low > 1:
                gaps = abs(2 * edges[low + 1 : high] - edges[low] - edges[high])
                cut = low + 1 + int(gaps.argmin())
                self._splits.append((low, cut, high))
                spans += [(low, cut), (cut, high)]
        (lows, cuts, highs), each = np.array(self._splits).T[..., None], np.arange(len(counts))
        self.below, self.above = (lows <= each) & (each < cuts), (cuts <= each) & (each < highs)

    def beyond(self, chances: Floats) -> Floats:
        """Turn the chances of each split's upper side into those of lying beyond each category.

        Both run along the second axis. Nobody lies beyond the last category, so it is left out.
        """
        beyond = np.empty((len(chances), len(self._counts) + 1, chances.shape[2]), chances.dtype)
        beyond[:, 0], beyond[:, -1] = 1, 0
        for k, (low, cut, high) in enumerate(self._splits):
            beyond[:, cut] = beyond[:, high] + chances[:, k] * (beyond[:, low] - beyond[:, high])
        return beyond[:, 1:-1]

    def slide(self) -> tuple[Floats, Floats]:
        """Say how a unit slide along the order moves the logits, and how to read it off them.

        It adds each category's mean rank to its log odds. The ranks have the spread of an even
        yes-or-no item, so that a logit's prior suits the slide.
        """
        counts = self._counts
        ranks = counts.cumsum() - counts / 2 - counts.sum() / 2
        sums = counts * ranks / np.sqrt(4 * np.average(ranks**2, weights=counts))
        below, above = self.below @ counts, self.above @ counts
        moves = self.below @ sums / below - self.above @ sums / above
        reading = moves / (1 / below + 1 / above)
        return moves, reading / (reading @ moves)
