"""The figures of results that were saved."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from cache_tool.errors import InputError
from cache_tool.results.canvas import DPI, Canvas
from cache_tool.results.drawings import drawing, load_drawings


def plot_stored(png: Path, drawings: Path | None, ax: Axes | None) -> Figure:
    """Draw a saved figure anew. If it has no drawing, or one that this release cannot follow, show its PNG."""
    figure = None
    if drawings:
        with suppress(ImportError, LookupError, TypeError, ValueError, AttributeError):
            stored = load_drawings(drawings)[png.stem]
            figure = stored.plot()  # Tried apart first, so that a failure leaves nothing in the caller's axes.
    if figure:
        return figure if ax is None else stored.plot(ax)
    try:
        with Image.open(png) as image:
            pixels = np.asarray(image.convert("RGB"))
    except OSError:
        raise InputError(f"{png} is missing, or is not an image.") from None
    return _picture(pixels).plot(ax)


@drawing
def _picture(canvas: Canvas, pixels: np.ndarray) -> None:
    ((axes,),) = canvas.panels(1, 1, pixels.shape[1] / DPI, pixels.shape[0] / DPI)
    axes.imshow(pixels, interpolation="antialiased")
    axes.set_axis_off()
