"""Draw the pictures that check an imputation. Blue is observed and red-orange is imputed."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from companion import colors
from companion._core.arrays import Floats
from companion._core.display import axes

_MOST_TICKS = 60
_LETTER_STYLE: dict[str, Any] = {
    "family": "serif",  # or the letter I would pass for part of its bar
    "weight": "bold",
    "ha": "center",
    "va": "center_baseline",
    "zorder": 4,
}


def pattern(answered: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Show who asked what, sorted to be as nearly monotone as it can be (BDA3's Figure 18.1).

    ``answered`` has a row for each survey and a column for each item. It holds the share of people
    who answered, and is blank where the item was not asked.
    """
    ax = axes(ax)
    items = answered.fillna(0).mean().sort_values(ascending=False, kind="stable").index
    surveys = answered.notna().sum(axis=1).sort_values(ascending=False, kind="stable").index
    key: dict[str, Any] = {
        "answered": colors.OBSERVED,
        "not answered": colors.IMPUTED,
        "not asked": (colors.IMPUTED, 0.2),
    }
    edges = np.arange(len(surveys) + 1) - 0.5
    for row, item in enumerate(items):
        share = answered.loc[surveys, item].astype(float)
        heights = np.ones(len(share)), share.notna(), share.fillna(0)
        for height, colour in zip(heights, reversed(key.values()), strict=True):
            ax.stairs(row + 0.42 - 0.84 * height, edges, baseline=row + 0.42, fill=True, fc=colour)
    if len(surveys) <= _MOST_TICKS:
        ax.vlines(edges, -0.5, len(items) - 0.5, color="white", linewidth=0.8)
    _name_ticks(ax, surveys)
    ax.set_yticks(range(len(items)), _text(items))
    ax.set(xlim=(edges[0], edges[-1]), ylim=(len(items) - 0.5, -0.5))
    ax.set_xlabel(f"{_label(surveys.name, 'survey')}, from most questions to fewest")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    _legend(ax, [Patch(facecolor=colour, label=name) for name, colour in key.items()])
    return ax


def means(
    table: pd.DataFrame,
    *,
    x: pd.Series | None = None,
    marks: pd.Series | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show one item's mean in every survey (BDA3's Figure 18.2).

    The thin bar is one standard error each way, and the thick bar is the part of it that complete
    data would also have. A symbol grows with the share who answered, and is ringed if the survey
    did not ask. ``table`` is indexed by survey, with the columns ``estimate``, ``standard_error``,
    ``within_error``, ``response_rate`` and ``asked``. ``x`` places each survey, and ``marks``
    gives it a group, such as its organisation, which is drawn as a letter.
    """
    ax = axes(ax)
    places = pd.Series(table.index, table.index) if x is None else x.loc[table.index]
    at = _positions(places, ax)
    estimate, asked = table["estimate"].to_numpy(), table["asked"].to_numpy(dtype=bool)
    colour = np.where(asked, colors.OBSERVED, colors.IMPUTED).tolist()
    for column, width, alpha in ("standard_error", 0.8, 1), ("within_error", 3.5, 0.45):
        error = table[column].to_numpy()
        ax.vlines(at, estimate - error, estimate + error, colour, linewidth=width, alpha=alpha)
    size = 5.5 + 3 * table["response_rate"].fillna(0).to_numpy()
    ax.scatter(at[~asked], estimate[~asked], 62, "white", edgecolors=colors.IMPUTED, zorder=3)
    key: list[Any] = [
        _key("asked", colors.OBSERVED, "s" if marks is None else r"$\mathrm{A}$"),
        _key("not asked", colors.IMPUTED, "o", mfc="w"),
        _key("standard error", colors.MUTED, linewidth=0.8),
        _key("error with nothing missing", colors.MUTED, linewidth=3.5, alpha=0.6),
    ]
    if marks is None:
        ax.scatter(at, estimate, (size - 3.5) ** 2, colour, marker="s", linewidth=0, zorder=4)
    else:
        groups = marks.loc[table.index]
        letters = _letters(groups)
        ax.scatter(at[asked], estimate[asked], 80, "white", linewidth=0, zorder=3)
        points = zip(at, estimate, strict=True)
        for point, group, height, ink in zip(points, groups, size, colour, strict=True):
            ax.annotate(letters[group], point, color=ink, size=height, **_LETTER_STYLE)
        key += [
            Patch(visible=False, label=_label(f"{letter}: {group}"))
            for group, letter in letters.items()
            if letter != str(group)
        ]
    ax.set(xlabel=_label(places.name, "survey"), ylabel=_label(label, "mean"))
    _legend(ax, key)
    return ax


def subgroups(
    table: pd.DataFrame, places: pd.Series, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Show each subgroup's trend, with the means of its observed and of its imputed values.

    ``table`` is indexed by subgroup and by the surveys in the order of ``places``. Its columns are
    ``all``, ``observed``, ``imputed`` and ``all_sd``, the spread between the imputations.
    """
    ax = axes(ax)
    at = _positions(places, ax)
    order = np.argsort(at, kind="stable")
    for group in table.index.unique(0):
        own = table.xs(group).iloc[order]
        own, x = own[own["all"].notna()], at[order][own["all"].notna()]
        if own.empty:
            continue
        ax.plot(x, own["all"], color=colors.MUTED, linewidth=1)
        low, high = (own["all"] + sign * own["all_sd"] for sign in (-1, 1))
        ax.vlines(x, low, high, colors.MUTED, linewidth=1)
        ax.vlines(x, own["all"], own["imputed"], colors.IMPUTED, ":", linewidth=0.7)
        ax.plot(x, own["imputed"], "o", color=colors.IMPUTED, mfc="w", ms=4.5)
        ax.plot(x, own["observed"], "s", color=colors.OBSERVED, ms=4)
        name = group if isinstance(group, str) else f"{table.index.names[0]} = {group}"
        _name_line(ax, name, (x[-1], own["all"].iloc[-1]))
    ax.set(xlabel=_label(places.name, "survey"), ylabel=_label(label, "mean"))
    key = [
        _key("observed", colors.OBSERVED, "s"),
        _key("imputed", colors.IMPUTED, "o", mfc="w"),
        _key("completed, ± 1 sd", colors.MUTED, linewidth=1),
    ]
    _legend(ax, key)
    return ax


def traces(draws: pd.DataFrame, *, label: str, ax: Axes | None = None) -> Axes:
    """Draw each chain's path through each column of ``draws``, indexed by chain and draw."""
    ax = axes(ax)
    for name, column in draws.items():
        paths = column.unstack().to_numpy()
        ax.set_prop_cycle(color=colors.OTHERS)
        ax.plot(np.arange(1, paths.shape[1] + 1), paths.T, linewidth=0.9)
        if draws.shape[1] > 1:
            _name_line(ax, name, (paths.shape[1], paths[:, -1].mean()))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set(xlabel="Iteration (a colour for each chain)", ylabel=_label(label))
    return ax


def observed_and_imputed(
    observed: pd.Series,
    imputed: Sequence[pd.Series],
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Set the distribution of the answers given beside that of each imputation's filled blanks."""
    ax = axes(ax)
    samples = [observed.dropna(), *(x for x in imputed if len(x))]
    if pd.api.types.is_numeric_dtype(observed) and not pd.api.types.is_bool_dtype(observed):
        edges = _bins(samples)
        shares = [np.histogram(x, edges)[0] / len(x) for x in samples]
    else:
        levels = pd.Categorical(pd.concat(samples)).categories
        edges = np.arange(-0.5, len(levels), dtype=float)
        shares = [x.value_counts(normalize=True).reindex(levels, fill_value=0) for x in samples]
        ax.set_xticks(range(len(levels)), _text(levels))
    key = [
        ax.stairs(shares[0], edges, fill=True, color=colors.OBSERVED, alpha=0.6, label="observed")
    ]
    curves = [
        ax.stairs(share, edges, color=colors.IMPUTED, alpha=0.7, label="imputed")
        for share in shares[1:]
    ]
    ax.set(xlabel=_label(label or observed.name, "answer"), ylabel="Share of values")
    _legend(ax, key + curves[:1])
    return ax


def _bins(samples: list[pd.Series], most: int = 25) -> Floats:
    """Centre the bins on the points of a scale, or spread them evenly if there is no scale."""
    everything, levels = np.concatenate(samples).astype(float), np.unique(samples[0]).astype(float)
    low, high = everything.min(), everything.max()
    if not (levels % 1).any() and high > low:
        width = math.ceil((high - low) / most)
        start = levels[0] - 0.5  # an edge here shows which imputations fall below the scale
        return np.arange(start - width * math.ceil((start - low) / width), high + width, width)
    return np.histogram_bin_edges(everything, most)


def _positions(places: pd.Series, ax: Axes) -> np.ndarray:
    """Place numbers and dates on their scale, and other labels side by side."""
    if pd.api.types.is_integer_dtype(places):
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if pd.api.types.is_numeric_dtype(places) or pd.api.types.is_datetime64_any_dtype(places):
        return places.to_numpy()
    codes, labels = pd.factorize(places)
    _name_ticks(ax, labels)
    return codes


def _name_ticks(ax: Axes, labels: pd.Index) -> None:
    stride = math.ceil(len(labels) / _MOST_TICKS)
    ax.set_xticks(range(0, len(labels), stride), _text(labels[::stride]), rotation=90, size=7)


def _name_line(ax: Axes, name: Any, end: tuple[Any, float]) -> None:
    ax.annotate(_label(name), end, (8, 0), textcoords="offset points", va="center")


def _letters(groups: pd.Series) -> dict[Any, str]:
    """Give each group its initial, or another free letter if that is taken."""
    letters: dict[Any, str] = {}
    for group in sorted(groups.unique(), key=str):
        candidates = str(group).upper() + string.ascii_letters + string.digits
        free = (c for c in candidates if c.isalnum() and c not in letters.values())
        letters[group] = next(free, "?")
    return letters


def _key(label: str, colour: str, marker: str = "", **style: Any) -> Line2D:
    style["linestyle"] = "" if marker else "-"
    return Line2D([], [], color=colour, marker=marker, label=label, **style)


def _legend(ax: Axes, handles: list[Any]) -> None:
    """Put the key above the axes, where it hides no data."""
    narrow = ax.bbox.width / ax.figure.dpi < 4.5  # inches
    ax.legend(
        handles=handles,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2 if narrow else 4,
        frameon=False,
        borderpad=0,
        borderaxespad=0.4,
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1.2,
    )


def _label(name: Any, default: str = "") -> str:
    # Matplotlib would read the text between two dollar signs as mathematics.
    return default if name is None else str(name).replace("$", r"\$")


def _text(labels: pd.Index) -> list[str]:
    return [_label(label) for label in labels.to_flat_index().astype(str)]
