"""The figures of an evaluation, and their captions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit
from cache_tool.results.style import plot_intervals, short, styles_apart
from cache_tool.tables import Row, Rows, distinct
from followup.statistics import interval_caption

MOST_NAMED = 25  # Classes along an axis.
MOST_DRAWN = 100  # Classes in a matrix.
MOST_PANELS = 12
MOST_TOLD = 6  # Numbers in a caption.


def network_name(row: Row, between: str = ", ") -> str:
    """A source with its condition or its read-out."""
    return f"{short(row['source'], 30)}{between}{row.get('condition') or '(' + row['readout'] + ')'}"


def _grouped(rows: Rows, *columns: str) -> list[Rows]:
    """The rows of each network, further divided by some columns."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(map(row.get, ("source", "condition", *columns))), []).append(row)
    return list(groups.values())


def _offset(place: int, count: int) -> float:
    return 0.7 * ((place + 0.5) / count - 0.5)


def transfer(means: Rows, chances: Sequence[float], differences: Rows, readouts: str, notes: Sequence[str]) -> Exhibit:
    """The main figure. Its caption draws no finding from a network that gives nearly one answer."""
    sound = sorted((row for row in means if not row["one_answer"]), key=lambda row: -row["accuracy"])
    scores = [f"{network_name(row, ' ')} on {row['images']}, {row['accuracy']:.1%}" for row in sound[:MOST_TOLD]]
    lead = "The highest accuracies" if len(sound) > MOST_TOLD else "Accuracy"
    caption = f"{lead}: {'; '.join(scores)}. " if sound else ""
    named = {(row["source"], row.get("condition"), row["images"]) for row in sound}
    clear = [
        f"{network_name(row, ' ')} is {abs(100 * row['difference']):.1f} points "
        f"{'better' if row['difference'] > 0 else 'worse'} on {row['images']} than on {row['minus']}"
        for row in differences
        if row["low"] * row["high"] > 0
        and all((row["source"], row.get("condition"), row[side]) in named for side in ("images", "minus"))
    ]
    if 0 < len(clear) <= MOST_TOLD:
        caption += f"Differences whose intervals leave out 0: {'; '.join(clear)}. "
    caption += interval_caption(means) if "condition" in means[0] else "Bars are 95% intervals over images."
    drawn = [row | {"chance": chance} for row, chance in zip(means, chances, strict=True)]
    return Exhibit("transfer", " ".join([caption + readouts, *notes]), means, _accuracies(drawn))


@drawing
def _accuracies(canvas: Canvas, means: Rows) -> None:
    networks, styles = _grouped(means), styles_apart(distinct(means, "images"))
    series = [
        (short(name), "accuracy", [row for row in means if row["images"] == name], styles[name]) for name in styles
    ]
    if "original" in means[0]:
        hollow = {"color": "#555555", "marker": "o", "markerfacecolor": "white"}
        series.insert(0, ("the dataset's test images", "original", [rows[0] for rows in networks], hollow))
    ((axes,),) = canvas.panels(1, 1, min(14, max(5.4, (0.3 + 0.2 * len(series)) * len(networks) + 1.5)), 3.6)
    for place, (label, key, rows, style) in enumerate(series):
        x = np.arange(len(rows)) + _offset(place, len(series))
        axes.bar(x, [100 * row[key] for row in rows], 0.62 / len(series), color=style["color"], alpha=0.22)
        plot_intervals(axes, x.tolist(), rows, key, linestyle="none", label=label, **style)
    chances, places = [100 * rows[0]["chance"] for rows in networks], np.arange(len(networks))
    axes.hlines(chances, places - 0.5, places + 0.5, "#777777", ":", linewidth=0.8, label="chance")
    several = len(distinct(means, "source")) > 1 or "readout" in means[0]
    names = [network_name(rows[0], "\n") if several else rows[0]["condition"] for rows in networks]
    axes.set_xticks(places, names, **({"rotation": 30, "ha": "right"} if len(names) > 2 else {}))
    axes.set(ylabel="Accuracy (%)", xlim=(-0.5, len(networks) - 0.5), ylim=(0, 102))
    canvas.legend(columns=4)


def by_class(rows: Rows, readouts: str) -> Exhibit:
    """Only a few classes are drawn."""
    networks, few = _grouped(rows), len(distinct(rows, "category")) <= MOST_NAMED
    caption = f"The accuracy on each class or category, with 95% intervals.{readouts}"
    caption += f" The figure shows the first {MOST_TOLD} networks." * (few and len(networks) > MOST_TOLD)
    return Exhibit("transfer-categories", caption, rows, _class_accuracies(networks[:MOST_TOLD]) if few else None)


@drawing
def _class_accuracies(canvas: Canvas, networks: Sequence[Rows]) -> None:
    every = [row for rows in networks for row in rows]
    names, styles = distinct(every, "category"), styles_apart(distinct(every, "images"))
    grid = canvas.panels(len(networks), 1, max(5.4, 0.4 * len(names) + 2), 1.7 * len(networks) + 1.2, sharex=True)
    for axes, rows in zip(grid.flat, networks, strict=True):
        for place, (images, style) in enumerate(styles.items()):
            shown = [row for row in rows if row["images"] == images]
            x = [names.index(row["category"]) + _offset(place, len(styles)) for row in shown]
            plot_intervals(axes, x, shown, "accuracy", linestyle="none", label=short(images), **style)
        axes.set(title=network_name(rows[0], " "), ylabel="Accuracy (%)", xlim=(-0.5, len(names) - 0.5), ylim=(-3, 103))
        axes.set_xticks(range(len(names)), [short(name, 16) for name in names], rotation=30, ha="right")
    canvas.legend(columns=4)


def confusions(rows: Rows, readouts: str) -> Exhibit:
    """Each panel's columns are its true classes, and then the other answers that are given most."""
    groups, panels = _grouped(rows, "images"), []
    for group in groups[:MOST_PANELS]:
        true, others = distinct(group, "class")[:MOST_DRAWN], Counter[str]()
        for row in group:
            others[row["predicted"]] += row["share"]
        given = list(dict.fromkeys([*true, *dict(others.most_common())]))[: max(MOST_NAMED, len(true))]
        matrix = np.zeros((len(true), len(given)), np.float32)
        for row in group:
            if row["class"] in true and row["predicted"] in given:
                matrix[true.index(row["class"]), given.index(row["predicted"])] = 100 * row["share"]
        panels.append((f"{network_name(group[0], ' ')}\n{short(group[0]['images'])}", true, given, matrix))
    whole = sum(np.count_nonzero(matrix) for *_, matrix in panels) == len(rows)
    caption = f"What each class is taken for, over any seeds and repeats.{readouts}"
    caption += " The figure shows a part of the table." * (not whole)
    sets = len(distinct(rows, "images"))
    return Exhibit("confusions", caption, rows, _matrices(panels, sets if sets in (2, 4) else min(3, len(panels))))


@drawing
def _matrices(canvas: Canvas, panels: Sequence[tuple[str, list[str], list[str], np.ndarray]], across: int) -> None:
    down, side = -(-len(panels) // across), max(2.7, 1.2 + 0.11 * min(MOST_NAMED, max(len(p[2]) for p in panels)))
    grid = canvas.panels(down, across, side * across + 1.2, (side + 0.2) * down)
    for axes, (title, true, given, matrix) in zip(grid.flat, panels, strict=False):
        picture = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        axes.set(title=title, xticks=[], yticks=[])
        if len(given) <= MOST_NAMED:
            axes.set_xticks(range(len(given)), [short(name, 14) for name in given], rotation=90, size=7)
            axes.set_yticks(range(len(true)), [short(name, 14) for name in true], size=7)
    for place, axes in enumerate(grid.flat):
        axes.set(visible=place < len(panels), ylabel="True class" * (place % across == 0))
        axes.set(xlabel="Predicted class" * (place + across >= len(panels)))
    canvas.figure.colorbar(picture, ax=grid, shrink=0.7, label="Share of the class (%)")
