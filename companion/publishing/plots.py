"""Draw the intervals of a published table."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from companion import colors
from companion._core import checks
from companion._core.arrays import Floats
from companion.designs.grids import MARGIN
from companion.publishing.formats import CONTRASTS, TOTALS
from companion.publishing.layout import BANNER, Sheet

_MOST_CELLS = 150
_MOST_PANELS = 4
_SERIES = list(zip([*colors.OTHERS, colors.TRUTH], "osD^v", strict=True))  # colours and markers


def intervals(sheet: Sheet, ax: Axes | None) -> Axes:
    """Give each measure a panel, since counts and rates cannot share an axis."""
    index, formats = sheet.cells.index, sheet.formats
    inner = np.array([MARGIN not in checks.as_list(labels) for labels in index])
    drawn = inner | ~formats["kind"].isin(TOTALS).to_numpy() | ~inner.any()
    checks.within_limit(drawn.sum(), _MOST_CELLS, "cells in one plot", "Publish part of the table.")
    measures = formats["measure" if formats["measure"].nunique() <= _MOST_PANELS else "kind"]
    # A regression's terms are read against zero, whatever their scales.
    codes = measures.astype(str).where(formats["kind"] != "coefficient", "").factorize()[0]
    codes = formats["kind"].factorize()[0] if index.nlevels == 1 else codes
    parts = [drawn & (codes == code) for code in pd.unique(codes[drawn])]
    if ax is not None and len(parts) > 1:
        raise ValueError("Each measure needs its own axes. Leave out ax, or publish one measure.")
    heights = [0.7 + 0.22 * part.sum() for part in parts]
    if ax is None:
        figure = plt.figure(figsize=(7, 0.5 + sum(heights)), layout="constrained")
        panels = list(figure.subplots(len(parts), height_ratios=heights, squeeze=False)[:, 0])
    else:
        panels = [ax]
    for panel, part in zip(panels, parts, strict=True):
        _panel(replace(sheet, cells=sheet.cells[part], formats=formats[part]), panel)
    panels[0].set_title(sheet.title, parse_math=False)
    return panels[0]


def _panel(sheet: Sheet, ax: Axes) -> None:
    """Give each cell a row, or with ``across``, set a row's cells side by side."""
    cells, across = sheet.cells, sheet.across
    if across == BANNER:  # too many to share a row, but the answers may not be
        across = [name for name in cells.index.names if name not in BANNER]
    # A level with one label names the whole panel.
    levels = [cells.index.get_level_values(k) for k in range(cells.index.nlevels)]
    common = [k for k, level in enumerate(levels) if level.nunique() == 1][: len(levels) - 1]
    cells = cells.droplevel(common)
    comparable = len(across) == 1 and across[0] in cells.index.names and cells.index.nlevels > 1
    side_by_side = comparable and len(cells.index.unique(across[0])) <= len(_SERIES)
    places, rows = (cells.index.droplevel(across) if side_by_side else cells.index).factorize()
    if side_by_side:
        _draw_side_by_side(ax, cells, places, across[0])
    else:
        modelled = bool({"tier", "interval", "answered"} & set(cells))
        _draw(ax, cells, places, colors.IMPUTED if modelled else colors.OBSERVED, "o")
    if sheet.formats["kind"].isin(CONTRASTS).all():
        ax.axvline(0, color=colors.MUTED, linewidth=1)
    labels = [", ".join(map(str, row)) if rows.nlevels > 1 else str(row) for row in rows]
    ax.set_yticks(range(len(rows)), labels, parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    name = ", ".join(str(levels[k][0]) for k in common if levels[k][0] != MARGIN)
    ax.set_xlabel(f"{name}: estimate and interval" if name else "Estimate and interval")
    ax.xaxis.label.set_parse_math(False)
    unit = sheet.formats["style"].iloc[0].unit
    ax.xaxis.set_major_formatter(lambda x, _: f"{100 * x:z.6g}{unit}" if unit else f"{x:z,.12g}")
    ax.locator_params(axis="x", nbins=5)
    ax.margins(x=0.08)
    ax.grid(axis="x")


def _draw_side_by_side(ax: Axes, cells: pd.DataFrame, places: Floats, across: str) -> None:
    which, labels = cells.index.get_level_values(across).factorize()
    offsets = (np.arange(len(labels)) - (len(labels) - 1) / 2) * 0.75 / len(labels)
    for place in np.unique(places)[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color=colors.MUTED, alpha=0.08, linewidth=0)
    keys = []
    for k, (color, marker) in enumerate(_SERIES[: len(labels)]):
        _draw(ax, cells[which == k], places[which == k] + offsets[k], color, marker)
        keys.append(Line2D([], [], color=color, marker=marker, markersize=5))
    legend = ax.legend(
        keys, map(str, labels), title=across, loc="upper left", bbox_to_anchor=(1, 1)
    )
    plt.setp([legend.get_title(), *legend.get_texts()], parse_math=False)


def _draw(ax: Axes, cells: pd.DataFrame, places: Floats, color: str, marker: str) -> None:
    shown, flagged = cells["estimate"].notna().to_numpy(), (cells["flag"] != "").to_numpy()
    ax.hlines(places[shown], cells["low"][shown], cells["high"][shown], color=color)
    faces = np.where(flagged, "white", color)
    ax.scatter(cells["estimate"], places, 25, faces, marker=marker, edgecolors=color, zorder=3)
    for place, cell in zip(places[flagged], cells[flagged].itertuples(), strict=True):
        blank = pd.isna(cell.estimate)
        ax.annotate(
            "not shown " * blank + f"[{cell.flag}]",
            (0 if blank else np.fmax(cell.high, cell.estimate), place),
            xycoords=ax.get_yaxis_transform() if blank else "data",
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize="x-small",
            parse_math=False,
        )
