"""Where the library reports what it is doing: the log, a notebook's cell, or the display that the CLI installs."""

import html
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cache_tool.errors import for_caller

Advance = Callable[[int], None]
_log = logging.getLogger("cachetool")


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class Listener:
    def note(self, text: str) -> None:
        _log.info(for_caller(text))
        if _in_notebook():
            print(for_caller(text))

    def warn(self, text: str) -> None:
        _log.warning(for_caller(text))

    @contextmanager
    def track(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        """Follow a piece of work. Call the yielded function with each amount that is finished."""
        _log.info(label)
        if _in_notebook():
            yield from _notebook_bar(label, total, done)
        else:
            yield lambda amount: None


def paced(show: Callable[[int, str], None], seconds: float, total: int, done: int) -> Advance:
    """An ``Advance`` that calls ``show`` with the amount done and the time left, at most once in so many seconds."""
    start = last = time.monotonic()
    new = 0

    def advance(amount: int) -> None:
        nonlocal new, last
        new += amount
        if (now := time.monotonic()) - last > seconds and new:
            last = now
            show(done + new, duration((total - done - new) * (now - start) / new))

    return advance


def _notebook_bar(label: str, total: int, done: int) -> Iterator[Advance]:
    """A progress bar in plain HTML, which needs no widgets."""
    from IPython.display import HTML, display

    def bar(value: int, text: str) -> HTML:
        return HTML(f'<progress max="{total}" value="{value}"></progress> {html.escape(text)}')

    shown = display(bar(done, label), display_id=True)
    try:
        yield paced(lambda value, left: shown.update(bar(value, f"{label}, {left} left")), 0.5, total, done)
    finally:
        shown.update(HTML(""))


listener = Listener()


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def size(count: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= length:
            return f"{count / length:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"
