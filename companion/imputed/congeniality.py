"""Refuse an analysis that the imputations would bias.

An imputed value knows only what its model was told (Meng 1994). Two checks follow from that.

1. A column that the model never saw may not be crossed with an imputed item.
2. The weights, and labels made from a column that the model took as a straight line, may or may
   not matter, so the data decide. The item is regressed on the model's variables. If the residuals
   of the people who answered follow the weights or the labels, and those of the imputed people do
   not, then the imputations lack something that the estimate needs.

Both read only the completed data, so they work as well on a saved table.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import splu

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, indicators, varying_groups
from companion._core.regressors import MOST_CODES

if TYPE_CHECKING:
    from companion.imputed.completed import CompletedSets

_FALSE_ALARMS = 1e-4
"""The chance that one comparison refuses imputations that are sound."""

_WORTH_A_LOOK = 0.1
"""The p-value, before allowing for the model's variables, under which they are allowed for."""

_TOLERATED_BIAS = 0.5
"""In standard errors. With this bias a 95% interval still covers 92% of the time."""

_PEOPLE_PER_LEVEL = 20
_BANDS, _MOST_BANDS = 20, 1000


def refuse_bias(
    sets: "CompletedSets",
    amounts: Iterable[str],
    groups: Iterable[str],
    *,
    weights: Floats | None,
    strata: Sequence[str],
) -> None:
    """Refuse an analysis of some columns, as numbers and as labels, if it would be biased.

    ``weights`` is None if the model took them in.
    """
    varied = weights[:, None] if weights is not None and np.ptp(weights) else None
    as_labels = dict.fromkeys(amounts, False) | dict.fromkeys(groups, True)
    origins = sets.origins(as_labels)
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
    doubtful = [x for x in as_labels if as_labels[x] and _may_be_codes(sets, x)]
    # The imputed column is always the outcome. Given the others, it is alike whether or not it is
    # missing, but they need not be alike given it.
    for name, labelled in as_labels.items():
        if not sets.is_imputed([name]):
            continue
        if varied is not None and (bias := _bias(sets, name, labelled, varied)):
            raise ValueError(
                f"The weights predict {name!r} among the people who answered, but its imputation "
                f"model did not take them in, so its estimates would be biased by about {bias:.1f} "
                "standard errors. Impute again with weights= naming the column of weights."
            )
        for other in as_labels:
            column, sources = sets.frames[0][other], tuple(sets.origins([other]))
            if set(sources) & set(sets.origins([name])):
                continue
            if other in doubtful:
                bias = _bias(sets, name, labelled, indicators(*_codes(column)))
                _refuse_code(sets, other, name, bias)
            if name in doubtful:
                bias = _bias(sets, name, labelled, indicators(*_bands(column)), sources)
                _refuse_code(sets, name, other, bias)


def _refuse_code(sets: "CompletedSets", code: str, other: str, bias: float) -> None:
    if bias:
        remedy = (
            "give it astype('category'), or cut it into bands"
            if code in sets.imputed
            else "make it a column of the data, and name it among the predictors"
        )
        raise ValueError(
            f"{other!r} differs by {code!r} in a way that the imputations do not follow, so a cell "
            f"would be biased by about {bias:.1f} standard errors. The model takes a column of "
            f"more than {MOST_CODES} different numbers as a straight line. Impute again with "
            f"{code!r} in the model as labels: {remedy}."
        )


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


def _may_be_codes(sets: "CompletedSets", name: str) -> bool:
    """Say whether the model could have taken a column as labels, and may not have."""
    if name in sets.sources and sets.is_imputed([name]):
        return False  # it did not exist until its sources were imputed
    frame = sets.frames[0]
    return any(x not in sets.imputed or _is_line(frame[x]) for x in sets.origins([name]))


def _is_line(column: pd.Series) -> bool:
    """Say whether the imputation takes a column as one straight line, and not as levels."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mM":
        return False
    found = checks.distinct(column)[1]
    return len(found) > MOST_CODES and bool(pd.to_numeric(found, errors="coerce").notna().all())


def _codes(column: pd.Series) -> tuple[Integers, int]:
    """Number a column's values, a blank among them, and count them."""
    codes, found = checks.distinct(column)
    blank = codes < 0
    return np.where(blank, len(found), codes), len(found) + int(blank.any())


def _bands(column: pd.Series) -> tuple[Integers, int]:
    """Number a column's values, or if they are very many or seldom shared, its twentieths."""
    codes, count = _codes(column)
    if count <= min(len(codes) / _PEOPLE_PER_LEVEL, _MOST_BANDS) or not _is_line(column):
        return codes, count
    values = checks.numbers(column, blanks=True)
    return np.searchsorted(np.nanquantile(values, np.arange(1, _BANDS) / _BANDS), values), _BANDS


@dataclass(frozen=True)
class _Residuals:
    """What the model's variables leave unexplained of a column, or of each of its levels.

    ``values`` has a row for each of the ``rows`` in which the column is not blank. ``imputed``
    marks the ones that were imputed, and ``spread`` is the standard deviation of the column itself.
    """

    rows: Booleans
    imputed: Booleans
    values: Floats
    spread: Floats

    @cached_property
    def overlap(self) -> float:
        """Satterthwaite's factor: how many times over the levels say the same thing."""
        scaled = self.values / np.linalg.norm(self.values, axis=0).clip(1e-12)
        return max(float(((scaled.T @ scaled) ** 2).sum() / len(self.spread)), 1)

    def compare(self, cells: Any) -> tuple[float, float]:
        """Give the p-value of no bias in some weighted means, and the worst, in standard errors.

        Each column of ``cells`` holds the weights of one mean. Its bias is the imputed
        share of its weight, times the gap between the answered and the imputed residuals.
        """
        cells = sparse.csr_array(cells)[self.rows]
        sizes = np.array([side @ cells for side in (~self.imputed, self.imputed)])
        compared = (sizes > 0).all(axis=0)
        if not compared.any():
            return 1.0, 0.0
        cells, sizes = cells[:, compared], sizes[:, compared]
        answered, answered_variance = _means(cells[~self.imputed], self.values[~self.imputed])
        filled, filled_variance = _means(cells[self.imputed], self.values[self.imputed])
        gap = answered - filled
        squares = gap**2 / (answered_variance + filled_variance + (1e-6 * self.spread) ** 2)
        # One cell may be far off, or many a little.
        one = special.chdtrc(1, squares.max()) * squares.size
        many = special.chdtrc(squares.size / self.overlap, squares.sum() / self.overlap)
        in_errors = sizes[1] / np.sqrt(cells.power(2).sum(axis=0))
        return 2 * min(one, many), float((in_errors[:, None] * abs(gap) / self.spread).max())


def _means(cells: Any, residuals: Floats) -> tuple[Floats, Floats]:
    """Give each cell's weighted mean of residuals that sum to zero, and its variance."""
    sizes = cells.sum(axis=0)[:, None]
    centres, squared = sizes / len(residuals), cells.power(2)

    def spread(squares: Floats) -> Floats:
        return squared.T @ squares - 2 * centres * (cells.T @ squares) + centres**2 * squares.sum(0)

    # A small cell's own residuals can all be near zero, as those of a rare answer are.
    pooled = spread(np.ones((len(residuals), 1))) * (residuals**2).mean(axis=0)
    return cells.T @ residuals / sizes, np.maximum(spread(residuals**2), pooled) / sizes**2


_KEPT: "WeakKeyDictionary[CompletedSets, dict[Any, _Residuals]]" = WeakKeyDictionary()


def _bias(
    sets: "CompletedSets", name: str, labelled: bool, cells: Any, tested: tuple[str, ...] = ()
) -> float:
    """Give the worst bias of a column's means, in standard errors, or 0 if it is unsure or slight.

    The column's slopes on the ``tested`` variables are part of what is compared. Each fit is kept
    for later tables.
    """
    kept, key = _KEPT.setdefault(sets, {}), (name, labelled)
    if key not in kept:
        kept[key] = _centred(sets, name, labelled)
    # Most requests show no sign of bias even before the regression, which is the costly step.
    if kept[key].compare(cells)[0] > _WORTH_A_LOOK:
        return 0.0
    if (key, tested) not in kept:
        kept[key, tested] = _regressed(sets, name, kept[key], tested)
    p_value, worst = kept[key, tested].compare(cells)
    return worst if p_value < _FALSE_ALARMS and worst > _TOLERATED_BIAS else 0.0


def _centred(sets: "CompletedSets", name: str, labelled: bool) -> _Residuals:
    """Take the answered and the imputed values each about their own mean."""
    outcome, spread = _outcome(sets, name, labelled)
    rows = sets.frames[0][name].notna().to_numpy() & ~np.isnan(outcome).any(axis=1)
    imputed, y = sets.imputed_rows([name])[rows], outcome[rows]
    for side in imputed, ~imputed:
        y[side] -= y[side].sum(axis=0) / max(side.sum(), 1)
    return _Residuals(rows, imputed, y, np.where(spread > 0, spread, np.inf))


def _regressed(
    sets: "CompletedSets", name: str, centred: _Residuals, tested: tuple[str, ...]
) -> _Residuals:
    frame, imputed = sets.frames[0], sets.imputed_rows([name])
    own = {name, *(x for x in sets.origins([name]) if sets.is_imputed([x]))}
    others = [x for x in sets.imputed if x not in own and not _follows_up(frame[x], frame[name])]
    # Imputed people may differ in whatever the model took in: it may shift them, or follow a trend.
    free, finer = _terms([frame[x] for x in others if x not in tested], len(frame))
    common = _terms([frame[x] for x in others if x in tested], len(frame))
    sides = [sparse.diags_array(side * 1.0) @ free for side in (~imputed, imputed)]
    x = sparse.hstack([*sides, finer, *common], format="csr")[centred.rows]
    gram = (x.T @ x + 1e-6 * sparse.eye_array(x.shape[1])).tocsc()
    y = centred.values
    slopes = splu(gram, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(x.T @ y)
    return replace(centred, values=y - x @ slopes)


def _outcome(sets: "CompletedSets", name: str, labelled: bool) -> tuple[Floats, Floats]:
    """Average a column, or the indicators of its commonest levels, over the completed sets."""
    first, changing = sets.frames[0][name], sets.imputed_rows([name])
    levels = first.value_counts().index[:MOST_CODES].tolist() if labelled else []

    def numbers(column: pd.Series) -> Floats:
        if not labelled:
            return checks.numbers(column, blanks=True)[:, None]
        places = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
        return (places[:, None] == np.arange(len(levels))) * 1.0

    outcome = numbers(first)
    given = outcome[first.notna().to_numpy()]
    spread = given.std(axis=0) if len(given) else np.zeros(outcome.shape[1])
    # A follow-up question applies to a person in some sets and not in others.
    total, count = np.zeros((2, *outcome[changing].shape))
    for frame in sets.frames:
        column = frame[name][changing]
        total += np.nan_to_num(numbers(column))
        count += column.notna().to_numpy()[:, None]
    outcome[changing] = total / np.where(count > 0, count, np.nan)
    return outcome, spread


def _follows_up(column: pd.Series, item: pd.Series) -> bool:
    """Say whether the item's answer decides who is asked the column, which would give it away."""
    blank = column.isna().to_numpy()
    if not blank.any():
        return False
    codes, count = _codes(item)
    return count <= MOST_CODES and _fixes(codes, blank)


def _terms(columns: list[pd.Series], people: int) -> tuple[Any, Any]:
    """Give the terms that the imputation took in, and others that let its lines bend."""
    taken, finer = [sparse.csr_array(np.ones((people, 1)))], [sparse.csr_array((people, 0))]
    for column in columns:
        if not _is_line(column):
            codes, count = _codes(column)  # without the commonest, products are far quicker
            taken.append(indicators(codes, count, 1.0 * (codes != np.bincount(codes).argmax())))
            taken[-1].eliminate_zeros()
            continue
        values = checks.numbers(column, blanks=True)
        scores = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
        taken.append(sparse.csr_array(np.column_stack([scores, np.isnan(values)])))
        finer.append(indicators(*_bands(column)))
    return sparse.hstack(taken, format="csr"), sparse.hstack(finer, format="csr")
