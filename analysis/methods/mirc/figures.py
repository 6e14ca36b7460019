"""The figures of the MIRC analysis (the paper's Figures 4 and A.3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from PIL import Image

from analysis.methods.mirc.search import LEVELS, Mirc
from cache_tool.exhibits import COLOURS, Exhibits, legend_below, panels, short, show_picture, source_style, wrapped
from cache_tool.tables import Row, Rows, distinct

PAIRS = 3
_TITLES = {"base": "Base", "spatial": "Base + follow-up", "scrambled": "Base + scrambled follow-up"}


def leaf_row(leaf: Mirc) -> dict[str, Any]:
    box = dict(zip(("left", "top", "right", "bottom"), leaf.box, strict=True))
    return {"level": leaf.level, "probability": leaf.probability, **box}


def without_pixels(rows: Rows) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if key != "pixels"} for row in rows]


def histograms(exhibits: Exhibits, histogram: Rows, rows: Rows) -> None:
    models, sources = distinct(rows, "model"), distinct(rows, "source")
    figure, (line,) = panels(1, len(models), max(4.4, 2.2 * len(models)), 3.0, sharey=True)
    sentences = []
    for axes, model in zip(line, models, strict=True):
        means = []
        for source in sources:
            own = [row for row in histogram if (row["source"], row["model"]) == (source, model)]
            share, sd = (100 * np.array([row[key] or 0 for row in own]) for key in ("share", "sd"))
            style = source_style(source) | {"markersize": 3}
            axes.plot(share, linewidth=1.2, label=short(source) if model == models[0] else None, **style)
            axes.fill_between(range(LEVELS + 1), share - sd, share + sd, color=style["color"], alpha=0.2, linewidth=0)
            levels = [r["mean_without_fallback"] for r in rows if (r["source"], r["model"]) == (source, model)]
            if known := [level for level in levels if level is not None]:
                means.append(f"{np.mean(known):.1f} at {source}")
        axes.set(title=_TITLES[model], xlabel="Deepest MIRC level", xticks=range(0, LEVELS + 1, 2))
        sentences.append(f"{model} {', '.join(means) or 'none'}")
    line[0].set_ylabel("Correctly classified images (%)")
    legend_below(figure, sources)
    caption = (
        f"A deeper level is a smaller patch. Mean level without the fall-back class: {'; '.join(sentences)}. Networks "
        f"fall back on {', '.join(distinct(rows, 'fallback_class'))} when they see nothing, so those MIRCs "
        "mean nothing." + " Bands are the SD over seeds." * (len(distinct(rows, "seed")) > 1)
    )
    if bottomless := dict.fromkeys(n for row in rows for n in (row["mostly_at_last_level"] or "").split(", ") if n):
        caption += (
            f" In some networks, most images of {', '.join(bottomless)} reach the last level, which shows little."
        )
    exhibits.add("mirc-levels", caption, histogram, figure)


def _box(row: Row, prefix: str = "") -> tuple[int, ...]:
    return tuple(row[prefix + side] for side in ("left", "top", "right", "bottom"))


def _veiled(axes: Any, pixels: np.ndarray, mircs: Rows) -> None:
    """The image, with all but the MIRCs faint."""
    shown = (0.45 * pixels + 0.55 * 215).astype(np.uint8) if mircs else pixels
    for left, top, right, bottom in map(_box, mircs):
        shown[top:bottom, left:right] = pixels[top:bottom, left:right]
        frame = Rectangle((left - 0.5, top - 0.5), right - left, bottom - top, fill=False, clip_on=False, zorder=3)
        axes.add_patch(frame).set(color=COLOURS["test-global"], linewidth=1.5)
    show_picture(axes, shown)


def _remarks(cells: Rows) -> str:
    remarks = {
        "truncated": " Some searches stopped at --max-boxes, so smaller crops may exist.",
        "fallback": " A network also gives its fall-back class to a blank image, so that class has no finding.",
    }
    return "".join(remark for key, remark in remarks.items() if any(cell[key] for cell in cells))


def gallery(exhibits: Exhibits, cells: Rows, model: str) -> None:
    """One line for each source, and one column for each image."""
    sources, columns = distinct(cells, "source"), distinct(cells, "image")
    figure, grid = panels(len(sources), len(columns), max(4.2, 1.08 * len(columns) + 0.3), 1.45 * len(sources) + 0.55)
    for cell in cells:
        line = sources.index(cell["source"])
        axes = grid[line, columns.index(cell["image"])]
        _veiled(axes, cell["pixels"], [] if cell["note"] else [cell])
        axes.set_xlabel(cell["note"] or f"level {cell['level']}, {cell['probability']:.0%} sure", size=7.5)
        axes.set_title("" if line else wrapped(cell["class"]), size=8)
        grid[line, 0].set_ylabel(short(cell["source"].rpartition("/")[2], 16))
    figure.suptitle(f"{_TITLES[model]}: the smallest patch still recognised", size=9)
    levels = [cell["level"] for cell in cells if cell["level"] is not None]
    span = f" Their levels run from {min(levels)} to {max(levels)}." if levels else ""
    caption = f"Each box is the most confident of the deepest MIRCs, with the class's probability on it.{span}"
    exhibits.add("mirc-gallery", caption + _remarks(cells), without_pixels(cells), figure, model)


def _apart(mircs: Rows) -> list[Row]:
    """The first few that are not nearly the same patch as an earlier one."""
    chosen: list[Row] = []
    for row in mircs:
        near = (
            max(abs(row[edge] - one[edge]) for edge in ("left", "top")) < (one["right"] - one["left"]) / 2
            for one in chosen
        )
        if len(chosen) < PAIRS and not any(near):
            chosen.append(row)
    return chosen


def pairs(exhibits: Exhibits, cells: Rows, mircs: Sequence[Rows], name: str) -> None:
    """For each model, the image, and its smallest MIRCs enlarged, each beside its best failing child."""
    figure, grid = panels(len(cells), 1 + 2 * PAIRS, 7.4, 0.15 + 1.65 * len(cells))
    sentences = []
    for (whole, *line), cell, own in zip(grid, cells, mircs, strict=True):
        chosen = _apart(own)
        _veiled(whole, cell["pixels"], chosen)
        whole.set_title(wrapped(cell["class"]), size=8)
        whole.set_xlabel(cell["note"] or "", size=7.5)
        whole.set_ylabel(f"{short(cell['source'], 18)}\n{cell['model']}", size=7.5)
        for axes in line:
            show_picture(axes, None)
        for place, row in enumerate(chosen):
            sides = (("", "recognised", "pointwise"), ("child_", "not recognised", "test-global"))
            for axes, (prefix, title, colour) in zip(
                line[2 * place :], sides[: 1 + (row["gap"] is not None)], strict=False
            ):
                left, top, right, bottom = _box(row, prefix)
                patch = Image.fromarray(cell["pixels"][top:bottom, left:right]).resize(
                    (128, 128), Image.Resampling.BILINEAR
                )
                show_picture(axes, np.asarray(patch), COLOURS[colour])
                axes.set_title(title, size=8, color=COLOURS[colour])
                axes.set_xlabel(f"{right - left} px, {row[prefix + 'probability']:.0%} sure", size=7.5)
        if cell["mean_gap"] is not None:
            sentences.append(f"{100 * cell['mean_gap']:.0f} points for {cell['source']} ({cell['model']})")
    caption = f"The smallest crops of {name} that are still recognised, each beside the best of its four smaller crops."
    if sentences:
        caption += f" The recognition gap is the probability lost between the two. Its mean is {'; '.join(sentences)}."
    exhibits.add("mirc-image", caption + _remarks(cells), without_pixels(cells), figure)


def clusters(exhibits: Exhibits, rows: Rows, caption: str, part: str) -> None:
    numbers, figure = distinct(rows, "cluster"), None
    if rows:
        figure, grid = panels(len(numbers), 8, 6.4, 0.8 * len(numbers) + 0.4)
        for line, number in zip(grid, numbers, strict=True):
            members = [row for row in rows if row["cluster"] == number]
            for axes in line:
                show_picture(axes, None)
            for axes, row in zip(line, members, strict=False):
                show_picture(axes, row["pixels"][row["top"] : row["bottom"], row["left"] : row["right"]])
            line[0].set_ylabel(f"{members[0]['size']} MIRCs", size=7)
        figure.suptitle("One cluster a line, nearest to its centre first, each from another image", size=9)
    exhibits.add("clusters", caption, without_pixels(rows), figure, part)
