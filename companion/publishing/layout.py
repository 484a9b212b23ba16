"""Lay a published table out as text or as a web page."""

import textwrap
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from companion._core.arrays import Integers
from companion._core.display import without_mathematics
from companion.publishing.formats import FIGURES, Style

HEADINGS = {
    "estimate": "Estimate",
    "flag": "Flag",
    "standard_error": "SE",
    "low": "Low",
    "high": "High",
    "p_value": "p",
    "joint_p_value": "Joint p",
    "cv": "CV",
    "n": "n",
    "answered": "Answered",
    "effective_n": "Effective n",
    "tier": "Tier",
    "interval": "Interval",
    "status": "Status",
}
BANNER = ["breakdown", "group"]
"""The levels of a table that holds several breakdowns."""

WHOLE = Style("", 0)
P_VALUES = ["p_value", "joint_p_value"]
_STYLES = {
    "cv": Style("%", 1),
    **dict.fromkeys(P_VALUES, Style("", 3)),
    **dict.fromkeys(["n", "answered", "effective_n"], WHOLE),
}
_PAGE = """<!DOCTYPE html>
<html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.4 system-ui, sans-serif; margin: 1.5em; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }}
th, td {{ padding: 0.25em 0.7em; text-align: right; vertical-align: top; }}
tbody th {{ font-weight: normal; text-align: left; }}
thead, tbody {{ border-bottom: 2px solid #555; }}
thead th:first-child {{ text-align: left; }}
thead th[colspan] {{ text-align: center; border-inline: 8px solid #fff; background: #eee }}
tbody tr {{ border-top: 1px solid #ddd; }}
</style>
{body}
</html>
"""


@dataclass(frozen=True)
class Cross:
    """A cross-table: ``places`` holds the position of each cell, or -1 where there is none."""

    rows: pd.Index
    columns: pd.Index
    places: Integers

    def of(self, values: Any) -> Any:
        """Arrange a value for each cell, with None in the gaps."""
        return np.append(np.asarray(values, object), np.array([None]))[self.places]


@dataclass(frozen=True)
class Sheet:
    """The cells of a table with their ``formats``, and what goes above and below them.

    ``glossary`` explains the columns that a cross-table does not show.
    """

    cells: pd.DataFrame
    formats: pd.DataFrame
    title: str
    footer: list[str]
    glossary: list[str]
    across: list[str]

    def text(self, most_rows: int) -> str:
        table = self._shown(" ").to_string(max_rows=most_rows)
        footer = [textwrap.fill(line, 100) for line in self.below]
        return "\n".join([self.title, table, *footer]).lstrip("\n")

    def html(self, most_rows: int | None = None) -> str:
        # pandas escapes the labels and the cells, so a private character stands for a line break.
        table = self._shown("\ue000").to_html(max_rows=most_rows, border=0)
        table = table.replace("\ue000", "<br>")
        title = f"<p><strong>{escape(self.title)}</strong></p>" if self.title else ""
        footer = "<br>\n".join(map(escape, self.below))
        return without_mathematics(
            f'{title}\n<div style="overflow-x: auto">{table}</div>\n<p><small>{footer}</small></p>'
        )

    def page(self) -> str:
        body = self.html()
        if self.across:
            listing = replace(self, across=[], title="", footer=[]).html()
            body += f"<details><summary>Errors and sample sizes</summary>{listing}</details>"
        return _PAGE.format(title=escape(self.title or "Table"), body=body)

    @property
    def below(self) -> list[str]:
        return self.footer + ([] if self.across else self.glossary)

    @property
    def listed(self) -> list[str]:
        """The columns to show. A regression has no CV."""
        unused = {"cv", "effective_n"} - set(self.cells.dropna(axis=1, how="all"))
        return [name for name in HEADINGS if name in self.cells and name not in unused]

    def styles(self, name: str) -> list[Any]:
        """Give the style of each cell in a column, or None for text."""
        if name in FIGURES:
            return self.formats["style"].tolist()
        return [_STYLES.get(name)] * len(self.cells)

    def cross(self) -> Cross:
        """Put the levels ``across`` in columns, keeping the order of the rows and the labels."""
        index = self.cells.index
        down = [k for k, name in enumerate(index.names) if name not in self.across]
        sides = (
            index.droplevel(self.across) if down else pd.Index(["Estimate"] * len(index)),
            index.droplevel(down),
        )
        rows, columns = (side.unique() for side in sides)
        places = np.full((len(rows), len(columns)), -1)
        places[rows.get_indexer(sides[0]), columns.get_indexer(sides[1])] = range(len(index))
        return Cross(rows, columns, places)

    def bases(self, cross: Cross) -> list[int] | None:
        """Give the people behind each column of a banner, if all its rows have the same."""
        if self.across != BANNER or "n" not in self.cells:
            return None
        sizes = pd.DataFrame(cross.of(self.cells["n"].astype(float)), dtype=float)
        return sizes.max().astype(int).tolist() if (sizes.nunique() == 1).all() else None

    def _shown(self, line_break: str) -> pd.DataFrame:
        """Format the cells. In a cross-table each holds its estimate, flags and interval."""
        flags = [f"[{flags}]" if flags else "" for flags in self.cells["flag"]]
        if not self.across:
            shown = {HEADINGS[name]: self._texts(name) for name in self.listed} | {"Flag": flags}
            return pd.DataFrame(shown, self.cells.index)
        entries = [
            f"{style.text(estimate)} {flag}".strip() + _interval(style, low, high, line_break)
            for style, flag, (estimate, _, low, high) in zip(
                self.formats["style"], flags, self.cells[FIGURES].to_numpy(), strict=True
            )
        ]
        cross = self.cross()
        table = pd.DataFrame(cross.of(entries), cross.rows, cross.columns).fillna("")
        if bases := self.bases(cross):
            label = ("n", *[""] * (cross.rows.nlevels - 1)) if cross.rows.nlevels > 1 else "n"
            rows = pd.Index([*cross.rows, label]).set_names(cross.rows.names)
            entries_and_bases = [*table.to_numpy(), list(map(WHOLE.text, bases))]
            table = pd.DataFrame(entries_and_bases, rows, cross.columns)
        return table.rename_axis(columns=[None, None]) if self.across == BANNER else table

    def _texts(self, name: str) -> list[str]:
        texts = [
            style.text(value) if style else "–" if pd.isna(value) else str(value)
            for style, value in zip(self.styles(name), self.cells[name], strict=True)
        ]
        return ["<0.001" if name in P_VALUES and x == "0.000" else x for x in texts]


def _interval(style: Style, low: float, high: float, line_break: str) -> str:
    if np.isnan([low, high]).all():
        return ""
    limits = (style.text(x, with_unit=style.unit == "%") for x in (low, high))
    return f"{line_break}({' to '.join(limits)})"
