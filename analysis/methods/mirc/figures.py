"""The figures of the MIRC analysis (the paper's Figures 4 and A.3)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.patches import Rectangle
from PIL import Image

from analysis.methods.mirc.search import LEVELS
from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import Drawing, drawing
from cache_tool.results.style import COLOURS, short, show_picture, source_style, thumbnail, wrapped
from cache_tool.tables import Row, Rows, distinct

PAIRS = 3
SIDES = ("left", "top", "right", "bottom")
_TITLES = {"base": "Base", "spatial": "Base + follow-up", "scrambled": "Base + scrambled follow-up"}
_RECOGNISED, _FAILED = COLOURS["pointwise"], COLOURS["test-global"]


class Tile(NamedTuple):
    """One picture of a figure."""

    pixels: np.ndarray
    above: str = ""
    below: str = ""
    colour: str = ""  # Of its frame and title.
    boxes: Sequence[Sequence[float]] = ()  # As shares of its side.


@drawing
def histograms(canvas: Canvas, histogram: Rows) -> None:
    models = distinct(histogram, "model")
    (line,) = canvas.panels(1, len(models), max(4.4, 2.2 * len(models)), 3.0, sharey=True)
    for axes, model in zip(line, models, strict=True):
        for source in distinct(histogram, "source"):
            rows = [row for row in histogram if (row["source"], row["model"]) == (source, model)]
            share, sd = (100 * np.array([row[key] or 0 for row in rows]) for key in ("share", "sd"))
            style = source_style(source) | {"markersize": 3}
            axes.plot(share, linewidth=1.2, label=short(source), **style)
            axes.fill_between(range(LEVELS + 1), share - sd, share + sd, color=style["color"], alpha=0.2, linewidth=0)
        axes.set(title=_TITLES[model], xlabel="Deepest MIRC level", xticks=range(0, LEVELS + 1, 2))
    line[0].set_ylabel("Correctly classified images (%)")
    canvas.legend()


@drawing
def tiles(canvas: Canvas, lines: Sequence[tuple[str, list[Tile]]], cell: tuple[float, float], title: str = "") -> None:
    """Labelled lines of pictures. ``cell`` is the width and height that each gets, in inches."""
    columns = max(len(pictures) for _, pictures in lines)
    grid = canvas.panels(len(lines), columns, max(4.6, cell[0] * columns + 0.4), cell[1] * len(lines) + 0.4)
    for panels, (label, pictures) in zip(grid, lines, strict=True):
        for axes in panels[len(pictures) :]:
            show_picture(axes, None)
        for axes, (pixels, above, below, colour, boxes) in zip(panels, pictures, strict=False):
            show_picture(axes, pixels, colour or "#BBBBBB")
            axes.set_title(above, size=8, color=colour or "black")
            axes.set_xlabel(below, size=7.5)
            for left, top, right, bottom in boxes:
                frame = Rectangle((left, 1 - bottom), right - left, bottom - top, transform=axes.transAxes, zorder=3)
                axes.add_patch(frame).set(fill=False, clip_on=False, color=_RECOGNISED, linewidth=1)
        panels[0].set_ylabel(label, size=7.5)
    if title:
        canvas.title(title)


def patch(picture: np.ndarray, box: Sequence[int]) -> np.ndarray:
    return picture[box[1] : box[3], box[0] : box[2]]


def _box(row: Row, prefix: str = "") -> list[int]:
    return [row[prefix + side] for side in SIDES]


def _sure(probability: float) -> str:
    return f"{int(100 * probability)}% sure"  # Rounded down, or a crop just under the least one would seem to reach it.


def _veiled(picture: np.ndarray, mircs: Rows, above: str, below: str) -> Tile:
    """The image, with all but the MIRCs faint."""
    shown = (0.45 * picture + 0.55 * 215).astype(np.uint8) if mircs else picture
    for box in map(_box, mircs):
        patch(shown, box)[:] = patch(picture, box)
    return Tile(thumbnail(shown), above, below, boxes=[[edge / len(picture) for edge in _box(row)] for row in mircs])


def _enlarged(picture: np.ndarray, row: Row, prefix: str, title: str, colour: str) -> Tile:
    crop = Image.fromarray(patch(picture, _box(row, prefix)))
    below = f"{crop.width} px, {_sure(row[prefix + 'probability'])}"
    return Tile(np.asarray(crop.resize((128, 128), Image.Resampling.BILINEAR)), title, below, colour)


def gallery(pictured: Sequence[tuple[Row, np.ndarray]]) -> Drawing:
    """One model's best MIRCs: a line for each source, and a column for each image."""
    lines: dict[str, list[Tile]] = {}
    for cell, picture in pictured:
        line = lines.setdefault(cell["source"], [])
        below = cell["note"] or f"level {cell['level']}, {_sure(cell['probability'])}"
        line.append(_veiled(picture, [] if cell["note"] else [cell], wrapped(cell["class"]) * (len(lines) == 1), below))
    title = f"{_TITLES[pictured[0][0]['model']]}: the smallest patch still recognised"
    return tiles([(short(source.rpartition("/")[2], 16), line) for source, line in lines.items()], (1.08, 1.45), title)


def _apart(mircs: Rows) -> list[Row]:
    """The first few that are not nearly the same patch as an earlier one."""
    chosen: list[Row] = []
    for row in mircs:
        near = (np.abs(np.subtract(_box(row), box)[:2]).max() < (box[2] - box[0]) / 2 for box in map(_box, chosen))
        if len(chosen) < PAIRS and not any(near):
            chosen.append(row)
    return chosen


def pairs(cells: Rows, pictures: Sequence[np.ndarray], mircs: Sequence[Rows]) -> Drawing:
    """For each model, the image, and its smallest MIRCs enlarged, each beside its best failing child."""
    lines = []
    for cell, picture, chosen in zip(cells, pictures, map(_apart, mircs), strict=True):
        outcome = cell["note"] or "search cut short" * cell["truncated"]
        below = f"whole, {_sure(cell['whole_probability'])}\n{outcome}".strip()
        line = [_veiled(picture, chosen, wrapped(cell["class"]), below)]
        for row in chosen:
            line.append(_enlarged(picture, row, "", "recognised", _RECOGNISED))
            if row["gap"] is not None:
                line.append(_enlarged(picture, row, "child_", "not recognised", _FAILED))
        lines.append((f"{short(cell['source'].rpartition('/')[2], 24)}\n{cell['model']}", line))
    return tiles(lines, (1.02, 1.5))


def clusters(rows: Rows, pictures: Iterable[np.ndarray]) -> Drawing:
    """The members of each cluster. ``pictures`` has each row's whole image."""
    lines: dict[int, tuple[str, list[Tile]]] = {}
    for row, picture in zip(rows, pictures, strict=True):
        _, line = lines.setdefault(row["cluster"], (f"{row['size']} MIRCs", []))
        line.append(Tile(thumbnail(patch(picture, _box(row)))))
    title = "One cluster a line, nearest to its centre first, each from another image"
    return tiles(list(lines.values()), (0.75, 0.8), title)
