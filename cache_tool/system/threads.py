"""Mapping a function on threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cache_tool.system.hardware import cores

T = TypeVar("T")
R = TypeVar("R")


def prefetch(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """``map`` on so many threads, in order, with a bounded number of results waiting."""
    if not threads:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(function: Callable[[T], R], items: list[T]) -> Iterator[R]:
    """``prefetch`` for many small items, handed out in runs so that threads do not wait on each other."""
    run = max(1, min(32, len(items) // (4 * cores())))
    runs = (items[start : start + run] for start in range(0, len(items), run))
    for results in prefetch(lambda some: [function(item) for item in some], runs, cores()):
        yield from results
