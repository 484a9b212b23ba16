"""Decide how each figure of a published table is rounded and shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats

FIGURES = ["estimate", "standard_error", "low", "high"]
"""The columns that are in the units of the estimate."""

TOTALS = ["count", "amount"]
CONTRASTS = ["difference", "share difference", "coefficient"]
"""The kinds of estimate that may be near zero and yet be known well."""

Unit = Literal["", "%", " pts"]


@dataclass(frozen=True)
class Style:
    """How a number is shown: as it is, as a percentage or in percentage points."""

    unit: Unit
    decimals: int

    def text(self, value: float, *, with_unit: bool = True) -> str:
        if pd.isna(value):
            return "–"
        return f"{value * (100 if self.unit else 1):z,.{self.decimals}f}{self.unit * with_unit}"

    def in_excel(self, value: float) -> tuple[float, str]:
        """Give a cell's number and its format. Excel scales percentages, but knows no points."""
        digits = f"#,##{0:.{self.decimals}f}"
        if self.unit == " pts":
            return 100 * value, f'{digits}" pts"'
        return value, digits + self.unit


def units(kinds: pd.Series, percent: Any) -> list[Unit]:
    """Show shares as percentages and their differences in points, unless told otherwise."""
    totals = kinds.isin(TOTALS).to_numpy()
    asked = _by_cell(percent, kinds.index, "percent", ~totals | totals.all())
    for choice in asked:
        checks.one_of(choice, [None, True, False], "percent")
    return [
        (" pts" if kind in CONTRASTS else "%")
        if (kind in ("share", "share difference") if choice is None else choice)
        else ""
        for kind, choice in zip(kinds, asked, strict=True)
    ]


def steps(kinds: pd.Series, shown_in: list[Unit], round_to: Any) -> Floats:
    """Give the multiple that each cell is rounded to, or NaN."""
    totals = kinds.isin(TOTALS).to_numpy()
    asked = _by_cell(round_to, kinds.index, "round_to", totals | ~totals.any())
    for step, unit in zip(asked, shown_in, strict=True):
        if step is not None and not (checks.is_number(step) and step > 0):
            raise ValueError(f"round_to must be a positive number, such as 100, not {step!r}.")
        if unit and step and step >= 1:
            raise ValueError(
                f"round_to={step:g} would erase a share, which lies between 0 and 1. For whole "
                "percentages, give round_to=0.01."
            )
    return np.array(asked, float)


def rounded(cells: pd.DataFrame, step: Floats) -> pd.DataFrame:
    """Round for release: limits outwards and errors never to zero, so nothing looks surer."""
    chosen = ~np.isnan(step)
    part, step = cells[chosen], step[chosen]
    estimate, error, low, high = (part[FIGURES].to_numpy().T / step).round(9)
    nearest = np.sign(estimate) * np.floor(abs(estimate) + 0.5)
    exact = low == high
    multiples = [
        nearest,
        np.maximum(np.floor(error + 0.5), error > 0),
        np.where(exact, nearest, np.floor(low)),
        np.where(exact, nearest, np.ceil(high)),
    ]
    cells = cells.copy()
    cells.loc[chosen, FIGURES] = (np.array(multiples) * step).round(12).T + 0.0
    # With all their digits, these could give the unrounded estimate back.
    for name, digits in {"cv": 3, "effective_n": 0}.items():
        if name in cells:
            cells.loc[chosen, name] = part[name].round(digits)
    return cells


def styles(
    errors: pd.Series, kinds: pd.Series, shown_in: list[Unit], step: Floats, decimals: Any
) -> pd.DataFrame:
    """Give each cell its ``style``, and number the ``measure`` that it belongs to.

    A measure's cells share the decimals that show one or two digits of their typical error.
    """
    scale = np.where(np.array(shown_in) == "", 1, 100)
    needed = -np.floor(np.log10(errors.where(errors > 0) * scale / 2.5))
    needed += kinds == "coefficient"  # which is read against its error, and so needs its digits
    measures = np.zeros(len(errors), int)
    alike = pd.Series(measures).groupby([kinds.to_numpy(), np.array(shown_in)], sort=False)
    for (kind, unit), rows in alike.indices.items():
        own = 0 if unit or kind == "count" else _variables(needed.iloc[rows])
        measures[rows] = measures.max() + 1 + own
    typical = needed.groupby(measures).transform("median").fillna(2).clip(lower=0)
    supported = np.where((kinds == "count") & (scale == 1), 0, np.ceil(typical))
    asked = _by_cell(decimals, errors.index, "decimals", np.ones(len(errors), bool))
    chosen = list(map(_decimals, asked, step * scale, supported))
    columns = {"style": list(map(Style, shown_in, chosen)), "measure": measures, "kind": kinds}
    return pd.DataFrame(columns, errors.index)


def _decimals(asked: Any, step: float, supported: float) -> int:
    if asked is not None:
        return checks.whole_number(asked, "decimals", minimum=0)
    return int(supported) if np.isnan(step) else len(f"{step:.12f}".rstrip("0").partition(".")[2])


def _variables(needed: pd.Series) -> Any:
    """Part the cells by a level whose labels differ in scale a hundredfold, as age and pay do."""
    parts = [needed.index.get_level_values(k).factorize()[0] for k in range(needed.index.nlevels)]
    for codes in parts:
        typical = needed.groupby(codes).median()
        if typical.max() - typical.min() >= 2:
            return codes - codes.min()
    return 0


def _by_cell(option: Any, index: pd.Index, name: str, usual: Booleans) -> list[Any]:
    """Spread an option over the ``usual`` cells, or if it is a mapping, by the cells' labels."""
    if not isinstance(option, Mapping):
        return [option if applies else None for applies in usual]
    levels = [index.get_level_values(k) for k in range(index.nlevels)]
    labels = list(dict.fromkeys(label for level in levels for label in level.unique()))
    values = np.full(len(index), None)
    for label, value in option.items():
        found = labels[checks.position(label, labels, f"Each label in {name}")]
        values[np.any([level.astype(object).isin([found]) for level in levels], axis=0)] = value
    return values.tolist()
