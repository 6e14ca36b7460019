"""The figures of ``reliance``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from analysis.methods.reliance.findings import square
from analysis.methods.reliance.rows import CONTROL_COSTS
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.style import COLOURS, plot_intervals, short, styles_apart
from cache_tool.tables import Row, Rows, distinct

MOST_CLASSES, MOST_CLASS_PANELS = 24, 5
_AT_PIXELS = "Other changes"
_GREY = "#999999"
Line = tuple[str, str]  # A network and a set of images.


def _layers(rows: Rows) -> tuple[str, ...]:
    """From the pixels on."""
    placed = sorted((row for row in rows if row["depth"] is not None), key=lambda row: row["depth"])
    return tuple(distinct(placed, "layer"))


def _styles(rows: Rows, same_layers: bool) -> dict[Line, dict[str, Any]]:
    """A colour for each network and a dash for each set. Networks of one architecture, as checkpoints, are a series."""
    sources, sets = distinct(rows, "source"), distinct(rows, "images")
    column, names = ("source", sources) if len(sources) > 1 else ("images", sets)
    looks = styles_apart(names)
    if len(names) > 8 or (len(sources) > 2 and same_layers and not COLOURS.keys() >= set(sources)):
        shades = colormaps["viridis"](np.linspace(0.85, 0, len(names)))
        looks = {name: {"color": shade, "marker": "o"} for name, shade in zip(names, shades, strict=True)}
    styles = {}
    for row in rows:
        source, images = row["source"], row["images"]
        label = ", ".join([short(source, 40)] * (column == "source") + [short(images, 40)] * (len(sets) > 1))
        style = looks[row[column]] | {"label": label or short(source, 40), "linestyle": "-"}
        if len(sources) > 1 < len(sets):
            turn = sets.index(images)
            style |= {"linestyle": ("-", "--", "-.")[turn % 3], "marker": "os^Dv"[turn % 5]}
        if row["one_answer"]:
            style |= {"label": f"{style['label']} (one answer)", "linestyle": (0, (2, 2))}
        styles[source, images] = style
    return styles


def _panels(rows: Rows) -> dict[str, list[Row]]:
    """One for each grid, one for each change that acts at some depth, and one for all that act only at the pixels."""
    deep = {row["change"] for row in rows if row["layer"] != "pixels"}
    panels: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row["grid"] or np.inf, row["change"] not in deep)):
        kind, _, radius = row["change"].partition(":")
        title = f"Attention within radius {radius}" if kind == "attention" else short(row["change"])
        if row["change"] == "shuffle":
            title = f"Shuffle of {square(row['grid'])} tiles"
        elif row["change"] not in deep:
            title = _AT_PIXELS
        panels.setdefault(title, []).append(row)
    return panels


def _line(axes: Axes, x: np.ndarray, rows: Rows, key: str, style: dict[str, Any], joined: np.ndarray) -> None:
    """One network on one set. The points that are ``joined`` make its curve."""
    unsound = np.array([row["note"] == CONTROL_COSTS for row in rows])
    values = np.array([row[key] for row in rows])
    look: dict[str, Any] = style | {"label": None, "markersize": 3.8}
    axes.plot(x, np.where(joined & ~unsound, values, np.nan), linewidth=1.2, **look)
    if sound := [row for row in rows if row["note"] != CONTROL_COSTS]:
        plot_intervals(axes, list(x[~unsound]), sound, key, 1, **look | {"linestyle": "none"})
    axes.plot(x[unsound], values[unsound], "x", color=style["color"])
    if key == "similarity":
        controls = np.array([row["control"] for row in rows], float)
        at_pixels = np.array([row["layer"] == "pixels" for row in rows])
        look = {"color": style["color"], "linestyle": ":", "linewidth": 0.9}
        axes.vlines(x[at_pixels], controls[at_pixels], values[at_pixels], **look)
        for chosen, size in ((at_pixels, 4.5), (~at_pixels, 3)):
            axes.plot(x[chosen], controls[chosen], marker=style["marker"], mfc="white", ms=size, zorder=1.9, **look)


def _name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Numbered blocks are shown by their numbers, under the name that they share."""
    stems = [name.rpartition(".")[0] for name in names if name.rpartition(".")[2].isdecimal()]
    stem = stems[0] if len(stems) > 3 and len(set(stems)) == 1 else ""
    labels = [short(name.removeprefix(f"{stem}.") if stem else name, 18) for name in names]
    for place, label in enumerate(labels):
        labels[place] = label * (not label.isdecimal() or place % -(-len(names) // 16) == 0)
    axes.set_xticks(range(len(names)), labels)
    for tick in axes.get_xticklabels():
        if not tick.get_text().isdecimal() and (len(labels) * max(map(len, labels)) > 30 or stem):
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.4, len(names) - 0.6), xlabel=f"Layer ({short(stem)})" if stem else "Layer")


def _panel(axes: Axes, rows: Rows, key: str, styles: dict[Line, dict[str, Any]], layers: Sequence[str] | None) -> None:
    """Over the ``layers``, or without them over relative depth. A change of all blocks at once stands at the right."""
    across = "change" if axes.get_title() == _AT_PIXELS else "layer"
    every_block = ["all"] * any(row["depth"] is None for row in rows)
    places: list[float]
    if across == "change" or layers:
        names = distinct(rows, "change") if across == "change" else [*(layers or ()), *every_block]
        places, width = [names.index(row[across]) for row in rows], len(names)
        _name_ticks(axes, names)
        for place, tick in enumerate(axes.get_xticklabels()):
            tick.set_color("k" if place in places else _GREY)
    else:
        places, width = [1.2 if row["depth"] is None else row["depth"] for row in rows], 1
        axes.set_xticks([0, 0.5, 1] + [1.2] * len(every_block), ["0\npixels", "0.5", "1\nlast map", *every_block])
        axes.set(xlim=(-0.07, 1.07 + 0.2 * len(every_block)), xlabel="Relative depth")
    if across == "change":
        axes.set_xlabel("At the pixels")
    gap = min(0.012 * width, 0.07 * width / len(styles)) * (4 if across == "change" else 1)
    for turn, (line, style) in enumerate(styles.items()):
        ours = sorted((place, n) for n, place in enumerate(places) if (rows[n]["source"], rows[n]["images"]) == line)
        if chosen := [rows[n] for _, n in ours]:
            x = np.array([place for place, _ in ours]) + gap * (turn - (len(styles) - 1) / 2)
            _line(axes, x, chosen, key, style, np.array([across == "layer" and r["depth"] is not None for r in chosen]))
    axes.axhline(1, color=_GREY, linewidth=0.6, zorder=0)


@drawing
def curves(canvas: Canvas, rows: Rows, key: str) -> None:
    """A measure over depth, with a line for each network and set, and a panel for each grid or kind of change."""
    shown = [row for row in rows if row["change"] != "none" and row[key] is not None]
    orders = {_layers([row for row in shown if row["source"] == source]) for source in distinct(shown, "source")}
    styles, panels = _styles(shown, len(orders) == 1), _panels(shown)
    layers = orders.pop() if len(orders) == 1 else None
    keys = list(styles.values())
    if key == "similarity" and any(row["control"] is not None for row in shown):
        keys.append({"label": "control", "color": "k", "marker": "o", "mfc": "white", "linestyle": ":", "lw": 0.9})
    if any(row["note"] == CONTROL_COSTS for row in shown):
        keys.append({"label": "control costs: no finding", "color": "k", "marker": "x", "linestyle": "none"})
    intact = [row for row in rows if row["change"] == "none" and row[key] is not None and not np.isclose(row[key], 1)]
    keys += [{"label": "intact", "color": "k", "linestyle": "--", "lw": 0.8}] * bool(intact)
    down = -(-len(panels) // 3) if len(panels) != 4 else 2
    across = -(-len(panels) // down)
    width = {1: 4.6, 2: 6.8, 3: 8.2}[across] * (1.15 if len(layers or ()) > 8 else 1)
    sizes = sorted((0.6 + 0.068 * len(look["label"]) for look in keys), reverse=True)  # In inches.
    columns = max(1, int((np.cumsum(sizes) < width - 0.2).sum()))
    grid = canvas.panels(down, across, width, 2.8 * down + 0.1 + 0.19 * -(-len(keys) // columns), sharey=True)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes, (title, members) in zip(grid.flat, panels.items(), strict=False):
        axes.set_title(title)
        _panel(axes, members, key, styles, layers)
        for row in (row for row in intact if (row["source"], row["images"]) in styles):
            axes.axhline(row[key], color=styles[row["source"], row["images"]]["color"], linestyle="--", linewidth=0.8)
    for axes in grid[:, 0]:
        axes.set_ylabel(key.replace("_", " ").capitalize())
    lowest = min(min(row[f"{key}_low"], row["control"] or 0) for row in shown)
    grid[0, 0].set_ylim(max(-1, min(0, lowest)) - 0.03, 1.04)
    for look in keys:
        grid[0, 0].plot([], [], **look)
    canvas.legend(ncols=columns, columnspacing=1.4)


@drawing
def classes(canvas: Canvas, rows: Rows) -> None:
    """Each class's similarity and kappa, with a panel for each of a few layers. Of many classes, it shows both ends."""
    conditions = list(dict.fromkeys((row["layer"], row["change"]) for row in rows))
    picks = np.unique(np.linspace(0, len(conditions) - 1, MOST_CLASS_PANELS).round().astype(int))
    values: dict[str, list[float]] = {}
    for row in rows:
        values.setdefault(row["class"], []).append(row["similarity"])
    names = sorted(values, key=lambda name: np.mean(values[name]))
    names = names if len(names) <= MOST_CLASSES else names[: MOST_CLASSES // 2] + names[-MOST_CLASSES // 2 :]
    (grid,) = canvas.panels(1, len(picks), max(5, 1.9 + 1.45 * len(picks)), 1.4 + 0.27 * len(names), sharey=True)
    looks = {"similarity": (-0.16, "#0072B2", "o"), "kappa": (0.16, "#D55E00", "D")}
    lowest = min(0, *(row[f"{key}_low"] or 0 for row in rows for key in looks if row["class"] in names))
    for axes, (layer, change) in zip(grid, (conditions[pick] for pick in picks), strict=True):
        for row in (row for row in rows if (row["layer"], row["change"]) == (layer, change) and row["class"] in names):
            y = names.index(row["class"])
            if row["fallback"]:
                axes.axhspan(y - 0.5, y + 0.5, color="#E8E8E8", linewidth=0, label="fall-back class: no finding")
            for key, (offset, colour, marker) in ((key, look) for key, look in looks.items() if row[key] is not None):
                look = {"color": _GREY, "mfc": "white"} if row["fallback"] else {"color": colour, "label": key}
                axes.plot([row[f"{key}_low"], row[f"{key}_high"]], [y + offset] * 2, color=look["color"], linewidth=1)
                axes.plot(row[key], y + offset, marker, markersize=3.8, **look)
        title = short(layer, 18) + f"\n{short(change, 18)}" * (change != "shuffle")
        axes.set(title=title, xlim=(lowest - 0.05, 1.05), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
        axes.grid(axis="x", color="#DDDDDD", linewidth=0.6)
    grid[0].set_yticks(range(len(names)), [short(name) for name in names])
    grid[0].set_ylim(len(names) - 0.5, -0.5)
    shuffle = f", shuffle of {square(rows[0]['grid'])} tiles" if rows[0]["change"] == "shuffle" else ""
    canvas.title(f"{short(rows[0]['source'])} on {short(rows[0]['set'])}{shuffle}")
    canvas.legend(ncols=3)
