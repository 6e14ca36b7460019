"""Exhibits whose figures are drawn at once, for analyses that give no ``Result``."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cache_tool.results.canvas import save_figure, styled
from cache_tool.results.style import *  # noqa: F403
from cache_tool.system.files import write_json
from cache_tool.tables import Rows, write_csv


def panels(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure of that size in inches, and its (rows, columns) axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def legend_below(figure: Figure, labels: Iterable[str], columns: int = 5) -> None:
    figure.legend(loc="outside lower center", ncols=columns if max(map(len, labels)) < 12 else 2)


class Exhibits:
    def __init__(self, folder: Path, cautions: Sequence[str]) -> None:
        self._folder, self._cautions = folder, cautions
        self.listed: list[dict[str, Any]] = []

    def add(self, name: str, caption: str, rows: Rows, figure: Figure | None, part: str = "") -> None:
        """``name`` is the report's section, and ``part`` tells apart several exhibits in one."""
        stem = f"{name}-{part}" if part else name
        write_csv(self._folder / f"{stem}.csv", rows)
        if figure is not None:
            save_figure(figure, self._folder, stem)
        caption = " ".join([caption, *([] if self.listed else self._cautions)])
        self.listed.append({"name": name, "stem": stem, "caption": caption, "drawn": figure is not None})


@contextmanager
def exhibiting(folder: Path, cautions: Sequence[str] = ()) -> Iterator[Exhibits]:
    """``cautions`` end the first caption."""
    exhibits = Exhibits(folder, cautions)
    with styled():
        yield exhibits
    write_json(folder / "exhibits.json", exhibits.listed)
