"""The figures of ``reliance``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cache_tool.exhibits import Exhibits, panels, short
from cache_tool.tables import Row, Rows, distinct

MOST_CLASSES = 24


def _cells(axes: Any, values: np.ndarray, size: float, top: float = 1) -> Any:
    """Shares as a table of coloured percentages."""
    picture = axes.imshow(100 * values, cmap="viridis", vmin=0, vmax=100 * top, aspect="auto")
    for (y, x), value in np.ndenumerate(values):
        if np.isfinite(value):
            axes.text(
                x, y, f"{100 * value:.0f}", ha="center", va="center", color="wk"[int(value > 0.55 * top)], size=size
            )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return picture


def depth_by_scale(rows: Rows, key: str, label: str) -> Any:
    """A panel for each source, with layers down and grids across."""
    sources, grids = distinct(rows, "source"), sorted({row["grid"] for row in rows} - {1}) or [1]
    top = max(row[key] or 0.01 for row in rows)
    across = min(3, len(sources))
    down = -(-len(sources) // across)
    deepest = max(len(distinct([r for r in rows if r["source"] == s], "layer")) for s in sources)
    figure, grid = panels(down, across, across * (1.6 + 0.5 * len(grids)) + 1.2, down * (1.1 + 0.34 * max(3, deepest)))
    for axes in grid.flat[len(sources) :]:
        axes.set_visible(False)
    for axes, source in zip(grid.flat, sources, strict=False):
        intact, *own = [row for row in rows if row["source"] == source]
        layers = distinct([intact, *own], "layer")
        values = np.full((len(layers), len(grids)), np.nan)
        for row in (row for row in own if not row["note"] and row[key] is not None):
            values[layers.index(row["layer"]), grids.index(row["grid"])] = row[key]
        picture = _cells(axes, values, 9, top)
        for layer, note in {row["layer"]: row["note"] for row in own if row["note"]}.items():
            axes.text((len(grids) - 1) / 2, layers.index(layer), note, ha="center", va="center", style="italic")
        axes.set_xticks(range(len(grids)), [f"{size}\N{MULTIPLICATION SIGN}{size}" for size in grids])
        axes.set_yticks(range(len(layers)), [short(layer, 18) for layer in layers])
        start = f"\nintact: {intact[key]:.0%}" if key != "agreement" and intact[key] is not None else ""
        axes.set(title=short(source, 24) + start, xlabel="Grid of shuffled tiles")
    grid[0, 0].set_ylabel("Scrambled at")
    figure.colorbar(picture, ax=grid, label=label)
    return figure


def _sentence(source: str, rows: Rows) -> str:
    def share(row: Row) -> str:
        interval = f"{row['agreement_low']:.0%} to {row['agreement_high']:.0%}"
        return f"{row['agreement']:.0%} ({interval}) under a grid of {row['grid']} at {row['layer']}"

    own = [row for row in rows if row["source"] == source and row["grid"] > 1 and not row["note"]]
    ends = dict.fromkeys(share(pick(own, key=lambda row: row["agreement"])) for pick in (max, min) if own)
    return f"{source} keeps {' and '.join(ends)}." if own else ""


def depth_and_scale(exhibits: Exhibits, rows: Rows, images: str, notes: Sequence[str]) -> None:
    sentences = [f"The share of the network's predictions for {images} that stay the same, with 95% intervals."]
    sentences += [_sentence(source, rows) for source in distinct(rows, "source")]
    figure = depth_by_scale(rows, "agreement", "Same prediction (%)")
    exhibits.add("reliance", " ".join([*sentences, *notes]), rows, figure)


def classes(exhibits: Exhibits, rows: Rows, part: str) -> None:
    scrambled = [row for row in rows if row["grid"] > 1]
    if not scrambled:
        return
    names, columns = distinct(rows, "class"), list(dict.fromkeys((row["layer"], row["grid"]) for row in scrambled))
    values = np.array([row["agreement"] for row in scrambled]).reshape(len(columns), len(names)).T
    order = values.mean(1).argsort(kind="stable")
    order = order if len(order) <= MOST_CLASSES else np.r_[order[: MOST_CLASSES // 2], order[-MOST_CLASSES // 2 :]]
    figure, ((axes,),) = panels(1, 1, max(5, 2.8 + 0.32 * len(columns)), 1.7 + 0.22 * max(5, len(order)))
    figure.colorbar(_cells(axes, values[order], 7), label="Same prediction (%)")
    labels = [f"{short(layer, 14)}, {grid}" for layer, grid in columns]
    axes.set_xticks(range(len(columns)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(order)), [short(names[place]) for place in order])
    axes.set(title=short(rows[0]["source"], 40), xlabel="Layer and grid")
    ends = [f"{values[place].mean():.0%} of its predictions for {names[place]}" for place in (order[0], order[-1])]
    caption = f"Over all scrambles, {rows[0]['source']} keeps {' and '.join(dict.fromkeys(ends))}."
    exhibits.add("reliance-classes", caption, rows, figure, part)
