"""Refuse an analysis that the imputations would bias (chapter 5).

An imputed value knows only what its model was told (Meng 1994). Two checks follow from that.

1. A column that the model never saw may not be crossed with an imputed item.
2. The design's weights and clusters may or may not matter, so the data decide. The item is
   regressed on the model's variables. If the residuals of the people who answered follow the
   weights or the clusters, and those of the imputed people do not, then the imputations lack
   something that the estimate needs.

Both read only the completed data, so they work as well on a saved table.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import splu

from companion._core import checks
from companion._core.arrays import ROUNDING, Booleans, Floats, Integers, indicators, varying_groups
from companion._core.regressors import MOST_CODES, are_whole_codes

if TYPE_CHECKING:
    from companion.imputed.completed import CompletedSets

_FALSE_ALARMS = 1e-4
"""The chance that one check refuses imputations that are sound."""

_TOLERATED_ERROR = 0.5
"""In standard errors. With this much left out, a 95% interval still covers 92% of the time."""

_PEOPLE_PER_LEVEL = 20
_KEPT: "WeakKeyDictionary[CompletedSets, dict[tuple[str, bool], _Unexplained]]" = (
    WeakKeyDictionary()
)


def refuse_bias(
    sets: "CompletedSets",
    amounts: Iterable[str],
    groups: Iterable[str],
    *,
    weights: Floats | None,
    strata: Sequence[str],
    clusters: Integers | None,
) -> None:
    """Refuse an analysis of some columns, as numbers and as labels, if it would be biased.

    ``weights`` is None if the model took them in. ``clusters`` numbers each person's cluster.
    """
    as_labels = dict.fromkeys(amounts, False) | dict.fromkeys(groups, True)
    origins, frame = sets.origins(as_labels), sets.frames[0]
    items = [name for name in origins if sets.is_imputed([name])]
    if not items:
        return
    unseen = [name for name in origins if name not in sets.imputed]
    if left_out := [name for name in unseen if not _is_grouping(sets, name, items, strata)]:
        raise ValueError(
            f"{checks.listed(items)} was imputed by a model that left out "
            f"{checks.listed(left_out)}, so crossing them would be biased towards no "
            f"difference. Impute again with {checks.listed(left_out)} among the predictors or "
            "items. Or, if it is made from variables in the model, derive it with assign."
        )
    weights = np.ones(len(frame)) if weights is None else weights
    if clusters is None and not np.ptp(weights):
        return
    kept = _KEPT.setdefault(sets, {})
    for name, labelled in as_labels.items():
        if not sets.is_imputed([name]):
            continue
        if (name, labelled) not in kept:
            kept[name, labelled] = _Unexplained.of(sets, name, labelled)
        residuals = kept[name, labelled]
        if (bias := residuals.bias(weights)) > _TOLERATED_ERROR:
            raise ValueError(
                f"The weights predict {name!r} among the people who answered, but its imputation "
                f"model did not take them in, so its estimates would be biased by about {bias:.1f} "
                "standard errors. Impute again with weights= naming the column of weights."
            )
        if clusters is None:
            continue
        if (lost := residuals.lost_variance(weights, clusters)) > _TOLERATED_ERROR**2:
            raise ValueError(
                f"People in one cluster give alike answers to {name!r}, but its imputation model "
                f"did not take the clusters in, so its variances should be about {1 + lost:.1f} "
                "times what they would show. Impute again with the clusters among the predictors, "
                "as a column of the category dtype with a label for each cluster. If the file has "
                "only replicates, the labels are "
                "data[replicates].lt(0.75 * data[weights], axis=0).groupby(replicates).ngroup()."
            )


class _Unexplained(NamedTuple):
    """What the model's variables leave unexplained of an ``outcome``: a column, or its levels.

    The arrays have a row for each of the ``rows`` in which the column is not blank. ``imputed``
    marks those that were imputed, whose outcome is the average over the completed sets.
    """

    rows: Booleans
    imputed: Booleans
    outcome: Floats
    values: Floats

    @classmethod
    def of(cls, sets: "CompletedSets", name: str, labelled: bool) -> "_Unexplained":
        """Fit the answered and the imputed apart, since the model may have shifted the latter."""
        frame, outcome = sets.frames[0], _outcome(sets, name, labelled)
        rows = frame[name].notna().to_numpy() & ~np.isnan(outcome).any(axis=1)
        imputed, outcome = sets.imputed_rows([name])[rows], outcome[rows]
        own = {name, *(x for x in sets.origins([name]) if sets.is_imputed([x]))}
        others = [
            x for x in sets.imputed if x not in own and not _follows_up(frame[x], frame[name])
        ]
        blocks = [sparse.csr_array(np.ones((len(frame), 1))), *(_terms(frame[x]) for x in others)]
        terms, values = sparse.hstack(blocks, format="csr")[rows], outcome.copy()
        for side in imputed, ~imputed:
            x = terms[side]
            gram = (x.T @ x + 1e-6 * sparse.eye_array(x.shape[1])).tocsc()
            solver = splu(gram, "MMD_AT_PLUS_A", diag_pivot_thresh=0)
            values[side] -= x @ solver.solve(x.T @ outcome[side])
        return cls(rows, imputed, outcome, values)

    def bias(self, weights: Floats) -> float:
        """Give the worst bias of a weighted mean in standard errors, or 0 if it may be chance.

        It is the imputed share of the weight, times the gap between the weighted means of the
        answered and of the imputed residuals.
        """
        w, means, variance = weights[self.rows], [], 0
        if not (w[self.imputed].any() and w[~self.imputed].any()):
            return 0
        for side in self.imputed, ~self.imputed:
            contrast, e = w[side] / w[side].sum() - 1 / side.sum(), self.values[side]
            means.append(contrast @ e)
            # The heavy people's own residuals can all be near zero, as those of a rare answer are.
            variance += np.maximum(contrast**2 @ e**2, (contrast**2).sum() * e.var(axis=0))
        gap, spread = means[0] - means[1], self.outcome[~self.imputed].std(axis=0) + ROUNDING
        p_values = special.chdtrc(1, gap**2 / (variance + ROUNDING * spread**2))
        bias = abs(gap) * w[self.imputed].sum() / np.linalg.norm(w) / spread
        return float(bias.max(where=p_values * len(gap) < _FALSE_ALARMS, initial=0))

    def lost_variance(self, weights: Floats, clusters: Integers) -> float:
        """Give the most variance that a mean would lack, as a share of what it would show.

        Two people in one cluster have residuals with some covariance. Pairs who both answered show
        it. Imputations that took the clusters in have it too, between a respondent and an imputed
        neighbour. Those that did not have lost it from every pair with an imputed member.
        """
        w = weights[self.rows]
        sides = ~self.imputed, self.imputed
        given, filled = (indicators(clusters[self.rows], len(clusters), w * x).T for x in sides)
        sizes, filled_sizes = given.sum(axis=1), filled.sum(axis=1)
        totals, squares = given @ self.values, given.power(2) @ self.values**2
        pairs, mixed_pairs = sizes @ sizes - given.power(2).sum(), sizes @ filled_sizes
        if pairs <= ROUNDING * (w @ w) or not mixed_pairs:
            return 0
        between, within = (totals**2).sum(axis=0), squares.sum(axis=0) + ROUNDING
        covariance = (between - within) / pairs
        carried = (totals * (filled @ self.values)).sum(axis=0) / mixed_pairs
        df = within**2 / ((squares**2).sum(axis=0) + ROUNDING)  # Satterthwaite's
        is_sure = special.chdtrc(df, df * between / within) * len(df) < _FALSE_ALARMS

        all_pairs = ((sizes + filled_sizes) ** 2).sum() - w @ w
        lost = (covariance - carried) * (all_pairs - pairs)
        centred = self.outcome - w @ self.outcome / w.sum()
        # Averaging the sets removed the imputations' own variance, which Rubin's rules count twice.
        noise = 2 * filled.power(2).sum() * self.values[~self.imputed].var(axis=0)
        shown = (((given + filled) @ centred) ** 2).sum(axis=0) + noise + ROUNDING
        return float((lost / shown).max(where=is_sure & (2 * carried < covariance), initial=0))


def _is_grouping(sets: "CompletedSets", name: str, items: list[str], strata: Sequence[str]) -> bool:
    """Say whether a column only merges levels that the model saw, as regions merge states."""
    frame = sets.frames[0]
    values, count = _codes(frame[name])
    if count == 1:
        return True
    known = [x for x, rows in sets.imputed.items() if not rows.any()]
    # Any column is a function of one that tells nearly everybody apart.
    finer = [x for x, k in (_codes(frame[x]) for x in known) if k * _PEOPLE_PER_LEVEL <= len(x)]
    if strata and set(strata) <= set(known):
        finer.append(frame.groupby(list(strata), observed=True).ngroup().to_numpy())
    answered = ~sets.imputed_rows(items)
    # Where a level gave no answer, as when a poll did not ask, its label taught nothing.
    return any(_fixes(x, values) and np.isin(x, x[answered]).mean() > 0.99 for x in finer)


def _fixes(codes: Integers, values: Integers | Booleans) -> bool:
    """Say whether people with the same code always have the same value."""
    return not len(varying_groups(values, codes))


def _codes(column: pd.Series) -> tuple[Integers, int]:
    """Number a column's values, a blank among them, and count them."""
    codes, found = checks.distinct(column)
    blank = codes < 0
    return np.where(blank, len(found), codes), len(found) + int(blank.any())


def _outcome(sets: "CompletedSets", name: str, labelled: bool) -> Floats:
    """Average a column, or the indicators of its commonest levels, over the completed sets."""
    first, changing = sets.frames[0][name], sets.imputed_rows([name])
    levels = first.value_counts().index[:MOST_CODES].tolist() if labelled else []

    def numbers(column: pd.Series) -> Floats:
        if not labelled:
            return checks.numbers(column, blanks=True)[:, None]
        places = pd.Index(levels, dtype=object).get_indexer(pd.Index(column, dtype=object))
        return (places[:, None] == np.arange(len(levels))) * 1.0

    outcome = numbers(first)
    # A follow-up question applies to a person in some sets and not in others.
    total, count = np.zeros((2, *outcome[changing].shape))
    for frame in sets.frames:
        column = frame[name][changing]
        total += np.nan_to_num(numbers(column))
        count += column.notna().to_numpy()[:, None]
    outcome[changing] = total / np.where(count > 0, count, np.nan)
    return outcome


def _follows_up(column: pd.Series, item: pd.Series) -> bool:
    """Say whether the item's answer decides who is asked the column, which would give it away."""
    blank = column.isna().to_numpy()
    if not blank.any():
        return False
    codes, count = _codes(item)
    return count <= MOST_CODES and _fixes(codes, blank)


def _terms(column: pd.Series) -> sparse.csr_array:
    """Give indicators of a column's values, or for an amount its line and its twentieths."""
    codes, count = _codes(column)
    is_list = count <= MOST_CODES or isinstance(column.dtype, pd.CategoricalDtype)
    if is_list or not checks.mostly_numbers(column):
        return indicators(codes, count)
    values = checks.numbers(column, blanks=True)
    if are_whole_codes(values[~np.isnan(values)]):
        return indicators(codes, count)
    bands = np.searchsorted(np.nanquantile(values, np.linspace(0.05, 1, 20)), values)
    line = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
    return sparse.hstack([indicators(bands, 21), line[:, None]], format="csr")
