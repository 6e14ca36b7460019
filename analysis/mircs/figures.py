"""The figures of the MIRC analysis (the paper's Figures 4 and A.3)."""

from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from analysis.mircs.search import LEVELS, Mirc
from cache_tool.exhibits import COLOURS, Exhibits, legend_below, panels, short, show_picture, source_style, wrapped
from cache_tool.tables import Rows, distinct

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


def gallery(exhibits: Exhibits, cells: Rows, across: str, part: str) -> None:
    """One line for each source, and one column for each value of ``across``."""
    sources, columns = distinct(cells, "source"), distinct(cells, across)
    figure, grid = panels(len(sources), len(columns), max(4.2, 1.08 * len(columns) + 0.3), 1.45 * len(sources) + 0.55)
    for cell in cells:
        line = sources.index(cell["source"])
        axes, pixels = grid[line, columns.index(cell[across])], cell["pixels"]
        shown = (0.45 * pixels + 0.55 * 215).astype(np.uint8)  # Everything outside the MIRC is veiled.
        if cell["level"] is None:
            text = "cut short" if cell["truncated"] else "misclassified"
        else:
            left, top, right, bottom = (cell[side] for side in ("left", "top", "right", "bottom"))
            shown[top:bottom, left:right] = pixels[top:bottom, left:right]
            frame = Rectangle((left - 0.5, top - 0.5), right - left, bottom - top, fill=False, clip_on=False, zorder=3)
            axes.add_patch(frame).set(color=COLOURS["test-global"], linewidth=1.5)
            text = f"level {cell['level']}, p {cell['probability']:.2f}" + " *" * cell["truncated"]
        show_picture(axes, shown)
        text = (
            (f"{wrapped(cell['class'])}\n" if across == "model" else "") + text + "\nfall-back class" * cell["fallback"]
        )
        axes.set_xlabel(text, size=7.5)
        axes.set_title("" if line else wrapped(cell["class" if across == "image" else across]), size=8)
        grid[line, 0].set_ylabel(short(cell["source"].rpartition("/")[2], 16))
    figure.suptitle(f"{_TITLES.get(part, 'MIRCs')}: the smallest patch still recognised", size=9)
    levels = [cell["level"] for cell in cells if cell["level"] is not None]
    span = f" Their levels run from {min(levels)} to {max(levels)}." if levels else ""
    cut = " * The search stopped at --max-boxes, so a better one may exist." * any(cell["truncated"] for cell in cells)
    caption = f"Each box is the most confident of the deepest MIRCs, and p is the class's probability on it.{span}{cut}"
    exhibits.add("mirc-gallery", caption, without_pixels(cells), figure, part)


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
