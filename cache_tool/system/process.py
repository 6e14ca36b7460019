"""Settings of the whole process that a job needs. In a user's process they last only as long as the job."""

import ctypes
import os
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

owned = False  # Whether this is the command line or a worker, where nothing needs to be put back.

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
_LARGE = 32 << 20  # glibc's threshold rises to this by itself. Larger blocks are mapped, and returned when freed.
_libc: Any = ctypes.CDLL(None)
_reserved: list[int] = []


def process_wide(change: Callable[[], Iterator[None]]) -> Callable[[], Any]:
    """Like ``contextmanager``, for a change that holds from the first thread's entry to the last one's exit."""
    lock, undo, inside = threading.Lock(), ExitStack(), 0

    @contextmanager
    def hold() -> Iterator[None]:
        nonlocal inside
        with lock:
            if not inside:
                undo.enter_context(contextmanager(change)())
            inside += 1
        try:
            yield
        finally:
            with lock:
                inside -= 1
                if not inside:
                    undo.close()

    return hold


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks from now on. By default it maps, and page-faults, each activation afresh."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_MMAP_MAX, 0)
        _libc.mallopt(_TRIM_THRESHOLD, -1)
        if owned:  # This cannot be undone.
            _libc.mallopt(_ARENA_MAX, 1)


def return_freed_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


@process_wide
def reusing_memory() -> Iterator[None]:
    """``keep_freed_memory`` for one job. An allocator that the user has tuned is left alone."""
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(n.startswith("MALLOC_") for n in os.environ)
    borrowed = not owned and not tuned and hasattr(_libc, "mallopt")
    while _reserved:
        _libc.free(ctypes.c_void_p(_reserved.pop()))
    if owned or borrowed:
        keep_freed_memory()
    try:
        yield
    finally:
        if borrowed:
            for setting, value in ((_MMAP_MAX, 65536), (_MMAP_THRESHOLD, _LARGE), (_TRIM_THRESHOLD, 2 * _LARGE)):
                _libc.mallopt(setting, value)
            return_freed_memory()
            _reserve_gaps()


def _reserve_gaps() -> None:
    """The user's large arrays would land in the gaps that a job leaves in the heap, and stay resident once freed.

    So the gaps are allocated until the next job. They are never touched, and take no memory.
    """
    _libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p
    end = _libc.sbrk(ctypes.c_long(0))
    while (address := _libc.malloc(ctypes.c_size_t(_LARGE))) and address < end:
        _reserved.append(address)
    _libc.free(ctypes.c_void_p(address))


@process_wide
def many_files() -> Iterator[None]:
    """A result holds each of its parents open, and macOS starts with a limit of 256 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
