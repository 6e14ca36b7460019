"""The cores and memory that this process may use: its cgroup and CPU affinity, less other workers' share."""

import ctypes
import math
import os
import resource
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from cache_tool.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
sharers = 0  # On a worker, how many workers divide these cores and this memory. The runner sets it.


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in the named files, for this process's cgroup and each one above it that sets them."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            files = [CGROUPS / controllers / folder / name for name in names]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if words and all(word.isdigit() for word in words):  # No limit reads "max" or "-1".
                yield [int(word) for word in words]


def affinity() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cores() -> int:
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    allowed = min([len(affinity()), *(math.ceil(quota / period) for quota, period in quotas)])
    return max(1, allowed // max(1, sharers))


def memory() -> int:
    """Bytes of memory. ``CACHETOOL_MEMORY_GB`` lowers it, for machines that are shared by agreement."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [limit for (limit,) in _limits("memory", "memory.max", "memory.limit_in_bytes")]
    if asked := os.environ.get("CACHETOOL_MEMORY_GB"):
        try:
            limits.append(max(0, int(float(asked) * 1e9)))
        except (ValueError, OverflowError):
            raise InputError(f"CACHETOOL_MEMORY_GB must be a number, not {asked!r}.") from None
    return min(limits) // max(1, sharers)


def spare_memory() -> int:
    """Bytes that data may occupy. The rest is left for activations and for other programs."""
    import psutil

    return_freed_memory()
    return min(memory(), psutil.virtual_memory().available // max(1, sharers)) // 2


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps, and page-faults, each activation afresh."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)
        mallopt(arena_max, 1)


def return_freed_memory() -> None:
    """Give the system what ``keep_freed_memory`` has held on to."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def allow_many_files() -> None:
    """A result holds each of its parents open, and macOS starts with a limit of 256 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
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
    """``ahead`` for many small items, handed out in runs so that threads do not wait on each other."""
    run = max(1, min(32, len(items) // (4 * cores())))
    runs = (items[start : start + run] for start in range(0, len(items), run))
    for results in ahead(lambda some: [function(item) for item in some], runs, cores()):
        yield from results
