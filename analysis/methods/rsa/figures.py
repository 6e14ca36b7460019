"""The figures of RSA (the paper's Figure 3)."""

from collections import Counter
from typing import Any

import numpy as np

from cache_tool.exhibits import (
    COLOURS,
    Exhibits,
    label_sources,
    legend_below,
    panels,
    plot_intervals,
    short,
    source_style,
)
from cache_tool.tables import Rows, distinct

_LAYERS = {"gap": "GAP", "softmax": "Softmax"}


def trajectories(exhibits: Exhibits, points: Rows, second: np.ndarray, images: int) -> None:
    figure, ((matrix, axes),) = panels(1, 2, 6.6, 3.5)
    table, alone = points, Counter(point["source"] for point in points)  # A backbone's layers make one line.
    points = [one | {"source": one["source"].partition("/")[0]} if alone[one["source"]] == 1 else one for one in table]
    sources = distinct(points, "source")
    figure.colorbar(matrix.imshow(second, cmap="cividis"), shrink=0.6)
    middles = [np.mean([n for n, point in enumerate(points) if point["source"] == source]) for source in sources]
    matrix.set_yticks(middles, [short(source.rpartition("/")[2]) for source in sources])
    matrix.set(xticks=[], title="Distance between layers' RDMs")
    for source in sources:
        x, y = np.array([[point["x"], point["y"]] for point in points if point["source"] == source]).T
        style = source_style(source)
        axes.plot(x, y, linewidth=1, label=short(source), **style | {"markersize": 3})
        axes.plot(x[0], y[0], "o", color=style["color"], markersize=9, fillstyle="none")
        axes.plot(x[-1], y[-1], "*", color=style["color"], markersize=11)
    axes.set(xticks=[], yticks=[], title="MDS: first layer ○ to last ★")
    axes.set_aspect("equal", adjustable="datalim")
    legend_below(figure, sources)
    caption = f"{len(points)} layers, compared on {images} images."
    if len(sources) > 1:
        for name, end in (("first layers", 0), ("last layers", -1)):
            places = [[n for n, point in enumerate(points) if point["source"] == source][end] for source in sources]
            caption += f" The {name} are up to {second[np.ix_(places, places)].max():.2f} apart."
    exhibits.add("trajectories", caption, table, figure)


def matrices(exhibits: Exhibits, rdms: dict[tuple[str, str], np.ndarray], rows: Rows) -> None:
    sources = distinct(rows, "source")
    figure, grid = panels(2, len(sources), max(3.2, 1.25 * len(sources) + 0.9), 3.0)
    table = []
    for line, (layer, name) in zip(grid, _LAYERS.items(), strict=True):
        top = max(rdms[source, layer].max() for source in sources)
        for axes, source in zip(line, sources, strict=True):
            values = rdms[source, layer]
            step = -(-len(values) // 400)
            image = axes.imshow(values[::step, ::step], cmap="cividis", vmin=0, vmax=top)
            axes.set(xticks=[], yticks=[], title=short(source.rpartition("/")[2]) if layer == "gap" else "")
            table.append(
                {"source": source, "layer": layer, "mean_distance": values.sum() / (values.size - len(values))}
            )
        line[0].set_ylabel(name)
        figure.colorbar(image, ax=line, shrink=0.8)
    means = ", ".join(f"{row['mean_distance']:.2f} at {row['source']}" for row in table if row["layer"] == "gap")
    exhibits.add(
        "rdms", f"Correlation distances, with images in order of class or name. Mean at GAP: {means}.", table, figure
    )


def explained(exhibits: Exhibits, rows: Rows, reference: str) -> None:
    sources = distinct(rows, "source")
    if len(sources) < 2:
        return
    followed = any(row["followup"] for row in rows)
    figure, grid = panels(1 + followed, 2, 6.0, 2.9 + 1.7 * followed, sharex=True, sharey="row")
    for column, (layer, name) in zip(grid.T, _LAYERS.items(), strict=True):
        for followup, condition in list(enumerate(("base", "spatial")))[: 1 + followed]:
            own = [row for row in rows if (row["layer"], row["followup"]) == (layer, followup)]
            label = ("with the follow-up" if followup else "base") if layer == "gap" else None
            plot_intervals(column[0], range(len(own)), own, "r2", 1, label=label, **source_style(condition))
        if followed:
            column[1].bar(range(len(own)), [row["change_percent"] for row in own], 0.6, color=COLOURS["spatial"])
            column[1].axhline(0, color="#999999", linewidth=0.8)
            grid[1, 0].set_ylabel("Change with the\nfollow-up (%)")
        column[0].set(title=name, ylim=(0, 1.03))
        label_sources(column[-1], sources)
    grid[0, 0].set_ylabel(f"R² on {short(reference)}")
    figure.legend(loc="outside lower center", ncols=2)
    first = next(source for source in sources if source != reference)
    values = [
        f"{row['r2']:.2f} at {_LAYERS[row['layer']]}" + " with its follow-up" * row["followup"]
        for row in rows
        if row["source"] == first
    ]
    caption = f"Of the variance in {reference}'s RDMs, {first} explains {', '.join(values)}."
    caption += " Bars are 95% intervals over images."
    exhibits.add("explained", caption, rows, figure)


def contrast_range(rows: Rows, layer: str) -> dict[str, Any]:
    values = [row["difference"] for row in rows if row["layer"] == layer]
    low, high = np.quantile(values, [0.025, 0.975])
    return {"layer": layer, "difference": float(np.mean(values)), "low": low, "high": high}


def contrast(exhibits: Exhibits, rows: Rows, narrow: str, wide: str, groups: dict[str, Any]) -> None:
    if not rows:
        exhibits.add(
            "contrast",
            " ".join(["Too few classes or distinct images for this comparison.", *groups["notes"]]),
            [],
            None,
        )
        return
    figure, (pair,) = panels(1, 2, 5.6, 2.6, sharey=True)
    sentences = []
    for axes, (layer, name) in zip(pair, _LAYERS.items(), strict=True):
        values = [row["difference"] for row in rows if row["layer"] == layer]
        if not values:
            axes.set(title=name, xticks=[], xlabel="The distances do not vary")
            continue
        axes.hist(values, 30, range=(min(-0.01, *values), max(0.01, *values)), color=COLOURS["base"])
        axes.axvline(0, color=COLOURS["test-global"], linewidth=1)
        axes.set(title=name, xlabel="R², sensitive - insensitive")
        found = contrast_range(rows, layer)
        sentences.append(f"{found['difference']:+.2f} at {name} ({found['low']:+.2f} to {found['high']:+.2f})")
    pair[0].set_ylabel("Repeats")
    caption = (
        f"R² between {narrow} and {wide} on the {groups['classes'] // 2} most sensitive classes, minus that on as many "
        f"least sensitive ones: {', '.join(sentences)}. The ranges hold 95% of the samples of images."
    )
    exhibits.add("contrast", caption, rows, figure)
