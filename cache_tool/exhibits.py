"""Exhibits: a figure, its table and its caption, saved together in one style."""

import textwrap
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from cache_tool.system.files import write_json
from cache_tool.tables import Rows, write_csv

# Okabe and Ito's palette for conditions and class groups. ERFs have an order, so they run along viridis.
COLOURS = {
    "base": "#555555", "spatial": "#0072B2", "pointwise": "#009E73", "scrambled": "#CC79A7",
    "orderless": "#E69F00", "test-global": "#D55E00", "test-local": "#56B4E9",
    "sensitive": "#E69F00", "insensitive": "#0072B2",
    "erf11": "#440154", "erf23": "#3E4C8A", "erf47": "#26828E", "erf95": "#43BF71", "erf227": "#C8B400",
}  # fmt: skip
_OTHERS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
MARKERS = dict(zip(COLOURS, "os^DPv>os" + "os^Dv", strict=True))
_STYLE: Any = {
    "text.parse_math": False,  # Class names may have $ signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "cachetool",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "image.interpolation": "none",
}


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


def panels(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure of that size in inches, and its (rows, columns) axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def label_sources(axes: Axes, labels: Sequence[str]) -> None:
    """Sources along the x axis. Layers of one backbone share its name."""
    models = {label.partition("/")[0] for label in labels}
    layers = len(models) == 1 and "/" in labels[0]
    names = [short(label.partition("/")[2] if layers else label) for label in labels]
    slanted: Any = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 28 else {}
    axes.set_xticks(range(len(labels)), names, **slanted)
    axes.set(xlim=(-0.5, len(labels) - 0.5), xlabel=models.pop() if layers else "")


def legend_below(figure: Figure, labels: Iterable[str], columns: int = 5) -> None:
    figure.legend(loc="outside lower center", ncols=columns if max(map(len, labels)) < 12 else 2)


def plot_intervals(axes: Axes, x: Sequence[float], rows: Rows, key: str, factor: float = 100, **style: Any) -> None:
    """Each row's ``key``, with a bar from its ``low`` to its ``high``."""
    values, low, high = (factor * np.array([row[name] for row in rows]) for name in (key, "low", "high"))
    axes.errorbar(x, values, np.abs([values - low, high - values]), capsize=2, linewidth=1.2, **style)


def mark_chance(axes: Axes, chance: float, labelled: bool = True) -> None:
    """Every axis of accuracy has the same scale, and a line where guessing would be."""
    axes.axhline(100 * chance, color="#999999", linewidth=0.8, linestyle=":", label="chance" if labelled else None)
    axes.set_ylim(0, 102)


def show_picture(axes: Axes, pixels: np.ndarray | None, frame: str = "#BBBBBB", side: int = 128) -> None:
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=pixels is not None, color=frame)
    if pixels is not None:
        thumbnail = Image.fromarray(pixels)
        thumbnail.thumbnail((side, side))  # A report embeds hundreds of these.
        axes.imshow(thumbnail, extent=(-0.5, pixels.shape[1] - 0.5, pixels.shape[0] - 0.5, -0.5))


class Exhibits:
    def __init__(self, folder: Path, cautions: Sequence[str]) -> None:
        self._folder, self._cautions = folder, cautions
        self.listed: list[dict[str, Any]] = []

    def add(self, name: str, caption: str, rows: Rows, figure: Figure | None, part: str = "") -> None:
        """``name`` is the report's section, and ``part`` tells apart several exhibits in one."""
        stem = f"{name}-{part}" if part else name
        write_csv(self._folder / f"{stem}.csv", rows)
        if figure is not None:
            figure.savefig(self._folder / f"{stem}.png", dpi=130)
            figure.set_layout_engine("none")  # The layout is settled, and costs more than the drawing.
            figure.savefig(self._folder / f"{stem}.svg", metadata={"Date": None, "Creator": None})
        caption = " ".join([caption, *self._cautions])
        self.listed.append({"name": name, "stem": stem, "caption": caption, "drawn": figure is not None})


@contextmanager
def exhibiting(folder: Path, cautions: Sequence[str] = ()) -> Iterator[Exhibits]:
    """``cautions`` end every caption."""
    exhibits = Exhibits(folder, cautions)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The SVG keeps such text for the viewer's fonts.
        yield exhibits
    write_json(folder / "exhibits.json", exhibits.listed)
