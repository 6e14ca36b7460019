"""Where a figure is drawn: a new matplotlib figure, or the place of a caller's axes. It never uses pyplot."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from cache_tool.errors import InputError

DPI = 130
_FONT_SIZE = 9
_STYLE: Any = {
    "text.parse_math": False,  # Class names may have $ signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "cachetool",
    "font.size": _FONT_SIZE,
    "axes.titlesize": _FONT_SIZE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "image.interpolation": "none",
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The SVG keeps such text for the viewer's fonts.
        yield


class NotebookFigure(Figure):
    """A figure that a notebook shows as an image, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


class Canvas:
    """What a figure function draws on. It calls ``panels`` once, and ``legend`` or ``title`` for the whole."""

    def __init__(self, ax: Axes | None = None) -> None:
        self._ax = ax
        self.figure: Any = NotebookFigure(layout="constrained") if ax is None else ax.figure
        self.axes: list[Axes] = []

    def panels(self, rows: int, columns: int, width: float, height: float, **options: Any) -> Any:
        """(rows, columns) axes, in a figure of that size in inches. The options are those of ``Figure.subplots``."""
        if self._ax is None:
            self.figure.set_size_inches(width, height)
            grid = self.figure.subplots(rows, columns, squeeze=False, **options)
        else:
            _restyle(self._ax)
            grid = _divide(self._ax, rows, columns, **options) if rows * columns > 1 else np.array([[self._ax]])
        self.axes = list(grid.flat)
        return grid

    def legend(self, below: bool = True, columns: int = 5, **options: Any) -> None:
        """One legend for all panels, below them or at their right. In a caller's axes it is inside the first."""
        entries: dict[str, Any] = {}
        for axes in self.axes:
            handles, labels = axes.get_legend_handles_labels()
            entries |= {label: handle for label, handle in zip(labels, handles, strict=True) if label not in entries}
        if not entries:
            return
        if self._ax is not None:
            self._ax.legend(entries.values(), entries, **{"fontsize": 8} | options).set_in_layout(False)
        elif below:
            columns = columns if max(map(len, entries)) < 12 else min(columns, 2)
            self.figure.legend(entries.values(), entries, **{"loc": "outside lower center", "ncols": columns} | options)
        else:
            self.figure.legend(entries.values(), entries, **{"loc": "outside right center"} | options)

    def title(self, text: str) -> None:
        """A title over all panels. A caller's figure keeps its own, so there it stands over the first panel."""
        if self._ax is None:
            self.figure.suptitle(text, size=_FONT_SIZE)
        else:
            over: Any = self._ax.title if self._ax.get_title() else "axes fraction"
            place: Any = {"xy": (0, 1), "xytext": (0, 6), "xycoords": ("axes fraction", over)}
            self._ax.annotate(" ", **place, textcoords="offset points")  # The layout gives it height, but no width.
            self._ax.annotate(text, **place, textcoords="offset points", in_layout=False)


def _restyle(ax: Axes) -> None:
    """Give axes that a caller made the look of ours."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=_FONT_SIZE)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set_fontsize(_FONT_SIZE)
    for text in ax.findobj(Text):
        text.set_parse_math(False)


def _divide(ax: Axes, rows: int, columns: int, sharex: Any = False, sharey: Any = False, **options: Any) -> Any:
    """(rows, columns) axes in the place of ``ax``, which becomes the first of them."""
    figure: Any = ax.figure
    left, bottom, right, top = ax.get_position().extents
    place = ax.get_subplotspec() or figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    spaces = {} if figure.get_layout_engine() else {"wspace": 0.35, "hspace": 0.45}
    cells = place.subgridspec(rows, columns, **spaces | options.pop("gridspec_kw", {}) | options)
    ax.set_subplotspec(cells[0, 0])
    grid = np.full((rows, columns), ax)
    for row, column in list(np.ndindex(rows, columns))[1:]:
        shared = {True: ax, "all": ax, "row": grid[row, 0] if column else None, "col": grid[0, column] if row else None}
        grid[row, column] = figure.add_subplot(cells[row, column], sharex=shared.get(sharex), sharey=shared.get(sharey))
    for axes in grid[:-1].flat if sharex in (True, "all", "col") else ():
        axes.tick_params(labelbottom=False)
    for axes in grid[:, 1:].flat if sharey in (True, "all", "row") else ():
        axes.tick_params(labelleft=False)
    return grid


def render(draw: Callable[[Canvas], None], ax: Axes | None = None) -> Figure:
    """Run a figure function in our style."""
    if ax is not None and not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}.")
    with styled():
        canvas = Canvas(ax)
        draw(canvas)
        for axes in canvas.figure.axes if ax is None else canvas.axes:
            axes.get_xticklabels(), axes.get_yticklabels()  # Ticks take the style that holds when first asked for.
    return canvas.figure.figure  # The whole, where the axes are in a subfigure.


def png_of(figure: Figure) -> bytes:
    file = io.BytesIO()
    with styled():
        figure.savefig(file, format="png", dpi=DPI)
    return file.getvalue()


def save_figure(figure: Figure, folder: Path, stem: str) -> None:
    """Write a figure as PNG and SVG."""
    (folder / f"{stem}.png").write_bytes(png_of(figure))
    with styled():
        figure.set_layout_engine("none")  # The layout is settled, and costs more than the drawing.
        figure.savefig(folder / f"{stem}.svg", metadata={"Date": None, "Creator": None})
