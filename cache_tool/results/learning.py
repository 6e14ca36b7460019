"""The learning curves of trained networks."""

from collections.abc import Sequence
from typing import NamedTuple

from cache_tool.results.canvas import Canvas
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit, Result
from cache_tool.results.style import short, source_style
from cache_tool.tables import Rows


class LearningCurve(NamedTuple):
    title: str
    source: str  # It decides the colour.
    kind: str  # Networks of one kind share a panel.
    points: Rows  # One for each epoch.
    accuracy: float  # The final one, on all test images.


def compare_learning(curves: Sequence[LearningCurve]) -> Result:
    """Test accuracy and training loss by epoch."""
    rows = [{"network": curve.title, **point} for curve in curves for point in curve.points]
    ends = [curve.accuracy for curve in curves]
    caption = (
        f"Networks trained: {len(ends)}, with final test accuracies from {min(ends):.1%} to {max(ends):.1%}. "
        "A point uses up to 512 test images. The last epoch is the result; nothing is chosen from these curves."
    )
    lines = [(curve.source, curve.kind, curve.points) for curve in curves]
    return Result({}, [Exhibit("learning", caption, rows, by_epoch(lines))])


@drawing
def by_epoch(canvas: Canvas, lines: list[tuple[str, str, Rows]]) -> None:
    """Each line has its source, its kind of network and its points. A kind has accuracy above, and loss below."""
    kinds = list(dict.fromkeys(kind for _, kind, _ in lines))
    columns = min(len(kinds), 5)
    bands = -(-len(kinds) // columns)
    grid = canvas.panels(2 * bands, columns, max(4.4, 1.7 * columns), 3.2 * bands + 0.6, sharey="row")
    for axes in grid.flat:
        axes.set_visible(False)
    for source, kind, points in lines:
        band, column = divmod(kinds.index(kind), columns)
        top, bottom = grid[2 * band : 2 * band + 2, column]
        epochs, style = [point["epoch"] for point in points], source_style(source) | {"markersize": 2, "linewidth": 1}
        top.plot(epochs, [100 * point["test_accuracy"] for point in points], label=short(source), **style)
        bottom.plot(epochs, [point["loss"] for point in points], **style)
        top.set(visible=True, title=short(kind, max(22, 44 // columns)), ylabel="" if column else "Test accuracy (%)")
        bottom.set(visible=True, xlabel="Epoch", ylabel="" if column else "Training loss")
    canvas.legend(columns=min(6, columns + 2))
