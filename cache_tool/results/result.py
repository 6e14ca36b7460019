"""The result of an analysis: its numbers, and the exhibits that show them. It imports no numpy until it draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.errors import InputError, for_caller
from cache_tool.results.drawings import DRAWINGS, Drawing, load_drawings, save_drawings
from cache_tool.system.files import write_json
from cache_tool.tables import Row, Rows, Tabular, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EXHIBITS = "exhibits.json"


@dataclass(frozen=True)
class Exhibit:
    """A caption, a table and perhaps a figure. ``name`` is the report's section, and ``part`` tells apart several."""

    name: str
    caption: str
    rows: Rows = field(repr=False)
    drawing: Drawing | None = field(repr=False)
    part: str = ""

    @property
    def stem(self) -> str:
        """The name of its files, without their suffixes."""
        return f"{self.name}-{self.part}" if self.part else self.name

    @property
    def listing(self) -> Row:
        """Its entry in ``exhibits.json``."""
        return {"name": self.name, "stem": self.stem, "caption": self.caption, "drawn": self.drawing is not None}


def choose_figure(listings: Rows, name: str | None) -> str:
    """The stem of the figure that has this stem or name. With no name it is the first, which is the main one."""
    drawn = [listing for listing in listings if listing["drawn"]]
    if not drawn:
        raise InputError("This result has no figure. Its numbers are in .table and .summary.")
    for key in ("stem", "name"):
        for listing in drawn:
            if name is None or listing[key] == name:
                return listing["stem"]
    raise InputError(f"This result has no figure {name!r:.60}. It has {', '.join(row['stem'] for row in drawn)}.")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Tabular):
    """The numbers that an analysis found, and its figures. A notebook shows the main figure, the table and the notes.

    Args:
        summary: All of its numbers: ``rows``, ``notes`` and any further tables.
        exhibits: Its figures, each with a caption and a table. The main one is first.
        files: What else ``save`` writes, by file name: rows for a .csv, named arrays for an .npz, any value for a
            .json, or a function that writes the path that it is given.

    Example:
        >>> result = cache_tool.Result({"rows": [{"source": "mine", "accuracy": 0.9}]})
        >>> result.table["accuracy"].tolist(), result.notes
        ([0.9], [])
    """

    summary: dict[str, Any]
    exhibits: Sequence[Exhibit] = ()
    files: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> list[Row]:
        """One dictionary for each row."""
        return self.summary.get("rows", [])

    @property
    def notes(self) -> list[str]:
        """What you should know when you read the rows."""
        return list(map(for_caller, self.summary.get("notes", [])))

    @property
    def _drawings(self) -> dict[str, Drawing]:
        return {exhibit.stem: exhibit.drawing for exhibit in self.exhibits if exhibit.drawing}

    def __repr__(self) -> str:
        return f"<Result: {len(self.rows)} rows, {len(self.notes)} notes, figures {list(self._drawings)}>"

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the main figure, or the one of that name, and return the matplotlib figure.

        With ``ax`` it is drawn there. A figure of several panels divides the place of ``ax`` among them.
        """
        return self._drawings[choose_figure([exhibit.listing for exhibit in self.exhibits], name)].plot(ax)

    def _main_png(self) -> bytes | None:
        from cache_tool.results.canvas import png_of

        return png_of(self.plot()) if self._drawings else None

    def save(self, folder: str | PathLike[str]) -> dict[str, Any]:
        """Write the tables as CSV and the figures as PNG and SVG into a folder, and return the summary."""
        from cache_tool.results.canvas import save_figure

        folder = Path(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot be made a folder: {error.strerror}.") from None
        for name, content in {**self.files, **{f"{shown.stem}.csv": shown.rows for shown in self.exhibits}}.items():
            _write(folder / name, content)
        if self._drawings:
            save_drawings(folder / DRAWINGS, self._drawings)
            for stem, stored in load_drawings(folder / DRAWINGS).items():  # So the files show what is drawn later.
                save_figure(stored.plot(), folder, stem)
        write_json(folder / EXHIBITS, [exhibit.listing for exhibit in self.exhibits])
        return self.summary


def _write(path: Path, content: Any) -> None:
    import numpy as np

    if callable(content):
        content(path)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **content)
    elif path.suffix == ".json":
        write_json(path, content, indent=1)
    else:
        write_csv(path, content)
