"""Progress on stderr and results on stdout. Nothing here reads a user's text as markup."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact, Artifacts
from cache_tool.tables import Rows


def _plain(text: object) -> str:
    """File and class names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def say(text: object) -> None:
    print(_plain(text))


def tell(text: object) -> None:
    print(_plain(text), file=sys.stderr, flush=True)


class Display(progress.Listener):
    """Bars on a terminal, and a line every half minute in a log."""

    def __init__(self) -> None:
        self._bars: Any = None

    def note(self, text: str) -> None:
        tell(text)

    def warn(self, text: str) -> None:
        tell(f"Note: {text}")

    @contextmanager
    def track(self, label: str, total: int, done: int = 0) -> Iterator[progress.Advance]:
        total = max(total, 1)
        if sys.stderr.isatty():
            yield from self._bar(_plain(label), total, done)
            return
        if done:
            tell(f"{label}: resuming at {done / total:.0%}")
        yield progress.paced(lambda value, left: tell(f"{label}: {value / total:.0%}, ETA {left}"), 30, total, done)

    def _bar(self, label: str, total: int, done: int) -> Iterator[progress.Advance]:
        from rich import progress as rich
        from rich.console import Console

        if self._bars is None:
            columns = (rich.BarColumn(), rich.TaskProgressColumn(), "ETA", rich.TimeRemainingColumn())
            self._bars = rich.Progress(
                rich.TextColumn("{task.description}", markup=False), *columns,
                console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=2,
            )  # fmt: skip
        task = self._bars.add_task(label, total=total, completed=done)
        self._bars.start()
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


def table(rows: Rows, columns: Sequence[str] = ()) -> None:
    """Aligned columns. Nothing is cut or wrapped, so that a name can be copied."""
    from rich.cells import cell_len, set_cell_size

    def text(value: Any) -> str:
        return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else _plain(value)

    if not rows:
        return
    columns = columns or list(rows[0])
    lines = [[name.replace("_", " ") for name in columns], *([text(row.get(name)) for name in columns] for row in rows)]
    widths = [max(cell_len(line[place]) for line in lines) for place in range(len(columns))]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())
    print()


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def print_json(result: Any) -> None:
    if isinstance(result, Artifact):  # Of several, each row has its own path.
        result = {"path": None if isinstance(result, Artifacts) else str(result.path), **result.summary}
    print(json.dumps(result))
