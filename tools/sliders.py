"""Figures with a slider, for the website. Every position is computed when the site is built.

A chapter asks for one by tagging the cell of its still figure `slider-<name>`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

import companion as cp
from companion.colors import IMPUTED, MUTED, OBSERVED, OTHERS, TRUTH


@dataclass(frozen=True)
class Position:
    """What the figure shows at one stop of the slider."""

    label: str
    headline: str
    traces: list[go.Scatter]


@dataclass(frozen=True)
class Slider:
    invitation: str
    prefix: str
    positions: list[Position]
    start: int
    xaxis: dict[str, Any]
    yaxis: dict[str, Any]


def sensitivity() -> Slider:
    poll = cp.datasets.slovenia()
    fit = cp.fit_table(poll, counts="count", missing=["DK"], prior=0.1, design_effect=2.2, rng=1)
    yes = {"attendance": "Yes", "independence": "Yes"}
    towards = dict.fromkeys(yes, "No")
    vote = 1_289_369 / 1_457_020
    doublings = 2.0 ** np.arange(-4, 9)
    tipping_point = fit.sensitivity(yes, towards=towards).tipping_point(vote, of="high")
    assert tipping_point is not None
    odds = np.sort([*doublings, tipping_point])
    curve = fit.sensitivity(yes, towards=towards, values=odds).table
    background = [
        _line(odds, curve["estimate"], "Estimate", color=MUTED),
        _line(odds[[0, -1]], [vote, vote], "The vote", color=TRUTH, dash="dash"),
    ]
    positions = []
    for shift, row in curve.iterrows():
        bar = {"array": [row.high - row.estimate], "arrayminus": [row.estimate - row.low]}
        point = _dots([shift], [row.estimate], "Your choice", IMPUTED, size=12, error_y=bar)
        headline = f"{row.estimate:.1%}, with credible interval {row.low:.1%} to {row.high:.1%}."
        if shift == tipping_point:
            headline += " This is the tipping point: the upper limit is the vote."
        positions.append(Position(_multiplier(shift), headline, [*background, point]))
    return Slider(
        "Choose how strongly the don’t-knows on attendance and independence tend to be No. "
        "At 1 they are missing at random. How far can you go before the interval loses the vote?",
        "Odds of No multiplied by ",
        positions,
        start=int(np.flatnonzero(odds == 1)[0]),
        xaxis={
            "title": "Multiplier of the odds of No",
            "type": "log",
            "tickvals": doublings[::2],
            "ticktext": list(map(_multiplier, doublings[::2])),
        },
        yaxis={"title": "Attend and vote Yes", "tickformat": ".0%", "range": [0.66, 0.94]},
    )


def _multiplier(odds: float) -> str:
    return f"{round(odds, 1):g}" if odds >= 1 else f"1/{1 / odds:g}"


def shrinkage() -> Slider:
    units = cp.datasets.tax_units().assign(earner=lambda units: units["wages"] > 0)
    facts = units.assign(joint=units["filing_status"] == "joint", old=units["age"] >= 65)
    states = facts.groupby("state", observed=True)[["earner", "joint", "old"]].mean()
    truth, covariates = states["earner"], states[["joint", "old"]]
    ends = [truth.min(), truth.max()]
    rng = np.random.default_rng(1)
    positions = []
    for size in 15, 30, 60, 120, 250, 500, 1000:
        sample = cp.draw_sample(units, strata="state", size=size, rng=rng)
        design = cp.Design(sample, weights="weight", strata="state", population="population")
        fit = cp.fit_areas(design, ["earner"], domain="state", covariates=covariates, rng=rng)
        areas = fit.area_summary().loc["earner"].loc[truth.index]
        direct, model = (np.sqrt(((areas[c] - truth) ** 2).mean()) for c in ("direct", "estimate"))
        names: dict[str, Any] = {"text": list(truth.index), "hoverinfo": "text+y"}
        traces = [
            _line(ends, ends, "No error", color=TRUTH, dash="dash"),
            _dots(truth, areas["direct"], "Direct", OBSERVED, symbol="circle-open", **names),
            _dots(truth, areas["estimate"], "Model", IMPUTED, **names),
        ]
        headline = f"RMSE in points: direct {100 * direct:.1f}, model {100 * model:.1f}"
        positions.append(Position(f"{size:,}", headline, traces))
    return Slider(
        "Each state has a ring and a dot. Enlarge the sample, and watch the model’s estimates and "
        "the direct ones come together.",
        "Tax units sampled in each state: ",
        positions,
        start=1,
        xaxis={"title": "True share with wages", "tickformat": ".0%"},
        yaxis={"title": "Estimated share", "tickformat": ".0%", "range": [0.38, 1.02]},
    )


def coverage() -> Slider:
    cells = cp.datasets.stored_study("census_stratified").query("expected_n >= 1")
    tiers = {"3-NCV": OTHERS[0], "2": OBSERVED, "1-E": IMPUTED}
    ends = [cells["expected_n"].min(), cells["expected_n"].max()]
    positions = []
    for label in "PHIE", "CBI":
        shown = cells[cells["interval"] == label.lower()]
        traces = [_line(ends, [0.95, 0.95], "Nominal", color=TRUTH, dash="dash")]
        for (tier, color), symbol in zip(tiers.items(), ["x", "circle", "diamond"], strict=True):
            rows = shown[shown["tier"] == tier]
            names = {"text": list(rows["table"] + ": " + rows["cell"]), "hoverinfo": "text+y"}
            x, y = rows["expected_n"], rows["coverage"]
            traces.append(_dots(x, y, f"Tier {tier}", color, size=5, symbol=symbol, **names))
        positions.append(Position(label, f"Mean coverage {shown['coverage'].mean():.1%}", traces))
    return Slider(
        "Each mark is a cell of the ACS study. Move from the PHIE interval to the paper’s CBI, "
        "and point at a mark to see which cell it is.",
        "Interval: ",
        positions,
        start=0,
        xaxis={"title": "Cases that a sample expects", "type": "log", "dtick": 1},
        yaxis={"title": "Coverage", "tickformat": ".0%", "range": [-0.03, 1.03]},
    )


_SLIDERS = {make.__name__: make for make in (sensitivity, shrinkage, coverage)}


def as_html(name: str) -> str:
    """Give one line of HTML, which Markdown passes through whole and book.js brings to life."""
    slider = _SLIDERS[name]()
    layout = go.Layout(
        template="simple_white",
        dragmode=False,  # or a finger on the chart could not scroll the page
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        margin={"l": 50, "r": 10, "t": 30, "b": 45},
        xaxis={**slider.xaxis, "fixedrange": True},
        yaxis={**slider.yaxis, "fixedrange": True},
    )
    figure = to_json_plotly({"layout": layout, "positions": list(map(vars, slider.positions))})
    stops = f'min="0" max="{len(slider.positions) - 1}" value="{slider.start}"'
    return (
        f'<div class="slider"><p><strong>Try it.</strong> {slider.invitation}</p>'
        f'<label for="slider-{name}">{slider.prefix}<b></b></label>'
        f'<input id="slider-{name}" type="range" {stops}><output for="slider-{name}"></output>'
        f'<div class="plot"></div><script type="application/json">{figure}</script>'
        '<script defer src="../_static/plotly.min.js"></script></div>'
    )


def _line(x: Any, y: Any, name: str, **style: Any) -> go.Scatter:
    return go.Scatter(x=list(x), y=list(y), name=name, mode="lines", line=style, hoverinfo="skip")


def _dots(
    x: Any, y: Any, name: str, color: str, *, size: int = 7, symbol: str = "circle", **more: Any
) -> go.Scatter:
    marker = {"color": color, "size": size, "symbol": symbol}
    return go.Scatter(x=list(x), y=list(y), name=name, mode="markers", marker=marker, **more)
