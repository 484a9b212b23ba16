"""Plots of area models."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from companion import colors
from companion._core.display import axes


def shrinkage(areas: pd.DataFrame, across: str, labels: tuple[str, str], ax: Axes | None) -> Axes:
    """Join each area's ``direct`` estimate to the model's, against the column ``across``."""
    ax = axes(ax)
    areas = areas[areas[across] > 0]
    x = areas[across]
    ax.vlines(x, areas["direct"], areas["estimate"], color=colors.MUTED, linewidth=0.6)
    ax.plot(x, areas["direct"], "o", color=colors.OBSERVED, mfc="white", ms=4, label="Direct")
    ax.plot(x, areas["estimate"], "o", color=colors.IMPUTED, ms=4, label="Model")
    if x.max() > 10 * x.min():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel(labels[0])
    ax.set_ylabel(labels[1], parse_math=False)
    ax.legend()
    return ax
