"""The figures of RSA (the paper's Figure 3)."""

from collections import Counter
from itertools import product
from typing import Any

import numpy as np

from analysis.methods.rsa import GAP, SOFTMAX
from analysis.methods.rsa.exchange import Layers
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import COLOURS, label_sources, plot_intervals, short, source_style
from cache_tool.tables import Row, Rows, distinct

_LAYERS = {GAP: "GAP", SOFTMAX: "Softmax"}
_SHOWN_IMAGES = 400  # A larger RDM is thinned for its picture.


@drawing
def _draw_trajectories(canvas: Canvas, points: Rows, lines: dict[str, list[int]], second: np.ndarray) -> None:
    ((matrix, axes),) = canvas.panels(1, 2, 6.6, 3.5)
    canvas.figure.colorbar(matrix.imshow(second, cmap="cividis"), ax=matrix, shrink=0.6)
    matrix.set_yticks(list(map(np.mean, lines.values())), [short(source.rpartition("/")[2]) for source in lines])
    matrix.set(xticks=[], title="Distance between layers' RDMs")
    for source, places in lines.items():
        x, y = np.array([[points[place]["x"], points[place]["y"]] for place in places]).T
        style = source_style(source)
        axes.plot(x, y, linewidth=1, label=short(source), **style | {"markersize": 3})
        axes.plot(x[0], y[0], "o", color=style["color"], markersize=9, fillstyle="none")
        axes.plot(x[-1], y[-1], "*", color=style["color"], markersize=11)
    axes.set(xticks=[], yticks=[], title="MDS: first layer ○ to last ★")
    axes.set_aspect("equal", adjustable="datalim")
    canvas.legend()


def trajectories(points: Rows, second: np.ndarray, images: int) -> Exhibit:
    """The second-order RDM, and each source's path through its plane."""
    counts, lines = Counter(point["source"] for point in points), dict[str, list[int]]()
    for place, source in enumerate(point["source"] for point in points):  # A backbone's layers make one line.
        lines.setdefault(source.partition("/")[0] if counts[source] == 1 else source, []).append(place)
    caption = f"{len(points)} layers, compared on {images} images."
    if len(lines) > 1:
        for name, end in (("first layers", 0), ("last layers", -1)):
            ends = [places[end] for places in lines.values()]
            caption += f" The {name} are up to {second[np.ix_(ends, ends)].max():.2f} apart."
    return Exhibit("trajectories", caption, points, _draw_trajectories(points, lines, second))


@drawing
def _draw_matrices(canvas: Canvas, rdms: Layers, sources: list[str]) -> None:
    grid = canvas.panels(2, len(sources), max(3.2, 1.3 * len(sources) + 1.3), 3.0)
    for line, (layer, name) in zip(grid, _LAYERS.items(), strict=True):
        top = max(rdms[source, layer].max() for source in sources)
        for axes, source in zip(line, sources, strict=True):
            image = axes.imshow(rdms[source, layer], cmap="cividis", vmin=0, vmax=top)
            axes.set(xticks=[], yticks=[], title=short(source.rpartition("/")[2]) if layer == GAP else "")
        line[0].set_ylabel(name)
        canvas.figure.colorbar(image, ax=line, shrink=0.8)


def matrices(rdms: Layers, sources: list[str]) -> Exhibit:
    """Each source's RDMs at GAP and softmax."""
    rows, shown = list[Row](), {}
    for layer, source in product(_LAYERS, sources):
        rdm = rdms[source, layer]
        step = -(-len(rdm) // _SHOWN_IMAGES)
        shown[source, layer] = rdm[::step, ::step].astype(np.float32)
        rows.append({"source": source, "layer": layer, "mean_distance": rdm.sum() / (rdm.size - len(rdm))})
    means = ", ".join(f"{row['mean_distance']:.2f} at {row['source']}" for row in rows if row["layer"] == GAP)
    caption = f"Correlation distances, with images in order of class or name. Mean at GAP: {means}."
    return Exhibit("rdms", caption, rows, _draw_matrices(shown, sources))


@drawing
def _draw_explained(canvas: Canvas, rows: Rows, reference: str) -> None:
    followed = any(row["followup"] for row in rows)
    grid = canvas.panels(1 + followed, 2, 6.0, 2.9 + 1.7 * followed, sharex=True, sharey="row")
    for column, (layer, name) in zip(grid.T, _LAYERS.items(), strict=True):
        for followup, condition in list(enumerate(("base", "spatial")))[: 1 + followed]:
            line = [row for row in rows if (row["layer"], row["followup"]) == (layer, followup)]
            label = "with the follow-up" if followup else "base"
            plot_intervals(column[0], range(len(line)), line, "r2", 1, label=label, **source_style(condition))
        if followed:
            column[1].bar(range(len(line)), [row["change_percent"] for row in line], 0.6, color=COLOURS["spatial"])
            column[1].axhline(0, color="#999999", linewidth=0.8)
            grid[1, 0].set_ylabel("Change with the\nfollow-up (%)")
        column[0].set(title=name, ylim=(0, 1.03))
        label_sources(column[-1], distinct(rows, "source"))
    grid[0, 0].set_ylabel(f"R² on {short(reference)}")
    canvas.legend()


def explained(rows: Rows, reference: str) -> Exhibit:
    """How much of the widest source's RDMs each of the others explains."""
    first = next(row["source"] for row in rows if row["source"] != reference)
    values = [
        f"{row['r2']:.2f} at {_LAYERS[row['layer']]}" + " with its follow-up" * row["followup"]
        for row in rows
        if row["source"] == first
    ]
    caption = f"Of the variance in {reference}'s RDMs, {first} explains {', '.join(values)}."
    return Exhibit(
        "explained", f"{caption} Bars are 95% intervals over images.", rows, _draw_explained(rows, reference)
    )


@drawing
def _draw_contrast(canvas: Canvas, rows: Rows) -> None:
    (pair,) = canvas.panels(1, 2, 5.6, 2.6, sharey=True)
    for axes, (layer, name) in zip(pair, _LAYERS.items(), strict=True):
        values = [row["difference"] for row in rows if row["layer"] == layer]
        if not values:
            axes.set(title=name, xticks=[], xlabel="The distances do not vary")
            continue
        axes.hist(values, 30, range=(min(-0.01, *values), max(0.01, *values)), color=COLOURS["base"])
        axes.axvline(0, color=COLOURS["test-global"], linewidth=1)
        axes.set(title=name, xlabel="R², sensitive - insensitive")
    pair[0].set_ylabel("Repeats")


def contrast(rows: Rows, ranges: Rows, narrow: str, wide: str, groups: dict[str, Any]) -> Exhibit:
    """The likeness of two sources on sensitive classes, less that on insensitive ones."""
    if not rows:
        caption = " ".join(["Too few classes or distinct images for this comparison.", *groups["notes"]])
        return Exhibit("contrast", caption, [], None)
    gaps = [f"{r['difference']:+.2f} at {_LAYERS[r['layer']]} ({r['low']:+.2f} to {r['high']:+.2f})" for r in ranges]
    caption = (
        f"R² between {narrow} and {wide} on the {groups['classes'] // 2} most sensitive classes, minus that on as many "
        f"least sensitive ones: {', '.join(gaps)}. The ranges hold 95% of the samples of images."
    )
    return Exhibit("contrast", caption, rows, _draw_contrast(rows))
