"""The colours, labels and marks that all figures share."""

import textwrap
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from cache_tool.tables import Rows

# Okabe and Ito's palette for conditions and class groups. ERFs have an order, so they run along viridis.
COLOURS = {
    "base": "#555555", "spatial": "#0072B2", "pointwise": "#009E73", "scrambled": "#CC79A7",
    "orderless": "#E69F00", "test-global": "#D55E00", "test-local": "#56B4E9",
    "sensitive": "#E69F00", "insensitive": "#0072B2",
    "erf11": "#440154", "erf23": "#3E4C8A", "erf47": "#26828E", "erf95": "#43BF71", "erf227": "#C8B400",
}  # fmt: skip
_OTHERS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
MARKERS = dict(zip(COLOURS, "os^DPv>os" + "os^Dv", strict=True))


def source_style(label: str) -> dict[str, Any]:
    """The colour and marker of a source or a condition, which are the same in every figure."""
    name = label.removesuffix("-wide")
    if name in COLOURS:
        return {"color": COLOURS[name], "marker": "*" if name != label else MARKERS[name]}
    stem = label.rstrip("0123456789")  # Consecutive layers of one backbone get different colours.
    place = zlib.crc32(stem.encode()) + int(label[len(stem) :] or 0)
    return {"color": _OTHERS[place % 8], "marker": "PXhp<"[place % 5]}


def styles_apart(labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Styles for whole networks in one figure. Bases keep theirs, and no two of the first eight others are alike."""
    others = [label for label in labels if label.removesuffix("-wide") not in COLOURS]
    turns = {label: {"color": _OTHERS[(n + 1) % 8], "marker": "sD^vP"[n % 5]} for n, label in enumerate(others)}
    return {label: turns.get(label) or source_style(label) for label in labels}


def short(name: str, length: int = 26) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


def wrapped(name: str) -> str:
    """A name as the title of a thumbnail."""
    return textwrap.fill(short(name, 30), 16 if len(name) > 20 else 20)


def label_sources(axes: Axes, labels: Sequence[str]) -> None:
    """Sources along the x axis. Layers of one backbone share its name."""
    models = {label.partition("/")[0] for label in labels}
    layers = len(models) == 1 and "/" in labels[0]
    names = [short(label.partition("/")[2] if layers else label) for label in labels]
    slanted: Any = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 28 else {}
    axes.set_xticks(range(len(labels)), names, **slanted)
    axes.set(xlim=(-0.5, len(labels) - 0.5), xlabel=models.pop() if layers else "")


def plot_intervals(axes: Axes, x: Sequence[float], rows: Rows, key: str, factor: float = 100, **style: Any) -> None:
    """Each row's ``key``, with a bar from its ``key_low`` to its ``key_high``, or else its ``low`` to its ``high``."""
    prefix = f"{key}_" if rows and f"{key}_low" in rows[0] else ""
    names = key, f"{prefix}low", f"{prefix}high"
    values, low, high = (factor * np.array([row[name] for row in rows], float) for name in names)
    axes.errorbar(x, values, np.abs([values - low, high - values]), capsize=2, linewidth=1.2, **style)


def mark_chance(axes: Axes, chance: float, labelled: bool = True) -> None:
    """Every axis of accuracy has the same scale, and a line where guessing would be."""
    axes.axhline(100 * chance, color="#999999", linewidth=0.8, linestyle=":", label="chance" if labelled else None)
    axes.set_ylim(0, 102)


def thumbnail(pixels: np.ndarray, side: int = 128) -> np.ndarray:
    """An (H, W, 3) uint8 picture, shrunk to fit a square. Give these to drawings, whose arguments are stored."""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    return np.asarray(image)


def show_picture(axes: Axes, pixels: np.ndarray | None, frame: str = "#BBBBBB", side: int = 128) -> None:
    """A framed picture, small because a report embeds hundreds. Its axes count the given pixels."""
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=pixels is not None, color=frame)
    if pixels is not None:
        axes.imshow(thumbnail(pixels, side), extent=(-0.5, pixels.shape[1] - 0.5, pixels.shape[0] - 0.5, -0.5))
