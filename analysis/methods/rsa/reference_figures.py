"""The figure of each layer's match to the user's references."""

from collections.abc import Mapping
from typing import Any

from analysis.methods.rsa import GAP, MAP
from analysis.methods.rsa.pooling import GRIDS
from analysis.methods.rsa.verdicts import position_effects, verdict
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import short
from cache_tool.tables import Rows, distinct

MOST_PANELS = 24
_LINES = {
    MAP: ("whole map", "#0072B2"), "grid7": ("7x7 grid", "#56B4E9"), "grid4": ("4x4 grid", "#999999"),
    "grid2": ("2x2 grid", "#E69F00"), GAP: ("pooled", "#D55E00"), None: ("no positions", "#000000"),
}  # fmt: skip


def _panel(axes: Any, rows: Rows, tests: Rows) -> None:
    repeats = {row["depth"] for row in rows} - {row["depth"] for row in rows if not row["same_as"]}
    rows = [row for row in rows if row["depth"] not in repeats]
    depths = distinct(rows, "depth")
    for pooling in (pooling for pooling in (*GRIDS, MAP, None) if pooling in distinct(rows, "pooling")):
        points, (label, colour) = [row for row in rows if row["pooling"] == pooling], _LINES[pooling]
        x = [depths.index(row["depth"]) for row in points]
        (y, low, high) = ([row[key] for row in points] for key in ("score", "low", "high"))
        main = pooling in (MAP, GAP, None)
        line = {"linestyle": "-" if pooling else "none", "linewidth": 1.4 if main else 0.8}
        axes.plot(x, y, marker="o", markersize=3 if main else 1.5, color=colour, label=label, **line)
        if main:
            axes.vlines([n + 0.1 * (pooling == GAP) for n in x], low, high, color=colour, linewidth=0.8, alpha=0.5)
    if marked := [depths.index(row["depth"]) for row, _ in position_effects(rows, tests)]:
        style = {"color": "k", "markersize": 4, "transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(marked, [1] * len(marked), "v", label="positions change the match", **style)
    if rows[0]["ceiling_low"] is not None:
        axes.axhspan(rows[0]["ceiling_low"], rows[0]["ceiling_high"], color="#DDDDDD", label="noise ceiling", zorder=0)
    axes.axhline(0, color="#999999", linewidth=0.8, zorder=0)
    ticks = range(len(depths) - 1, -1, -1)[:: -(-len(depths) // 26)]
    axes.set_xticks(ticks, [short(depths[n], 18) for n in ticks], rotation=90, size=7)


def _of(reference: str, rows: Rows) -> Rows:
    return [row for row in rows if row["reference"] == reference]


@drawing
def _draw_scores(canvas: Canvas, rows: Rows, tests: Rows, pairs: list[tuple[str, str]]) -> None:
    across = min(len(pairs), 3 if len(distinct(rows, "network")) in (3, 5, 6) else 2)
    down = -(-len(pairs) // across)
    grid = canvas.panels(down, across, max(6.2, 3.7 * across), 0.7 + 2.9 * down, sharey=True)
    for axes in grid.flat[len(pairs) :]:
        axes.set_visible(False)
    for axes, (name, network) in zip(grid.flat, pairs, strict=False):
        _panel(axes, [row for row in _of(name, rows) if row["network"] == network], _of(name, tests))
        axes.set_title(f"{short(name, 22)}: {short(network, 22)}", pad=8)
    for axes in grid[:, 0]:
        axes.set_ylabel(f"Match ({rows[0]['method']})")
    canvas.legend(ncols=4)


def reference_scores(rows: Rows, tests: Rows, subjects: Mapping[str, object]) -> tuple[Exhibit, list[str]]:
    """The exhibit of all the scores, and the sentences on each reference."""
    pairs = [(name, network) for name in subjects for network in distinct(rows, "network")]
    sentences = [verdict(name, subjects[name], _of(name, rows), _of(name, tests)) for name in subjects]
    method = "Intervals (95%) and tests are over stimuli and any subjects, at a false discovery rate of 5%."
    cut = f" The figure has the first {MOST_PANELS} of {len(pairs)} panels." * (len(pairs) > MOST_PANELS)
    figure = _draw_scores(rows, [test for test in tests if test["family"] == "positions"], pairs[:MOST_PANELS])
    return Exhibit("reference", " ".join([*sentences[:MOST_PANELS], method]) + cut, rows, figure), sentences
