"""Locks that exclude threads, processes and other nodes. The kernel frees those of a process that dies."""

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cache_tool import progress
from cache_tool.errors import CachetoolError
from cache_tool.system.files import writable

MOUNTS = Path("/proc/self/mounts")
_LOCAL_OPTIONS = ("nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock", "nobrl")
_LOCAL_TYPES = ("fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone")


def take(file: IO[bytes], *, exclusive: bool, wait: bool) -> bool:
    """Lock a file until it is closed. Returns whether that could be done.

    flock does not leave the node on GPFS, and a classic record lock belongs to the whole process. Linux's open
    file description locks are record locks that belong to one open file.
    """
    try:
        if hasattr(fcntl, "F_OFD_SETLK"):
            whole = struct.pack("hhqqi0q", fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, whole)
        else:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
    except (BlockingIOError, PermissionError):
        if wait:
            raise
        return False
    return True


@contextmanager
def locked(path: Path, waiting: str = "", refuse: str = "") -> Iterator[None]:
    """Hold a lock. If another has it, wait for it; or, given the name of what it guards, ``refuse``."""
    exclusive = writable(path)  # Whoever cannot change anything need only wait for those who can.
    if not exclusive and not path.exists():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab" if exclusive else "rb") as file:
        if not take(file, exclusive=exclusive, wait=False):
            if refuse:
                raise CachetoolError(f"{refuse} is in use by a running program. Try again when it ends.")
            if waiting:
                progress.listener.note(waiting)
            take(file, exclusive=exclusive, wait=True)
        yield


def local_locking(path: Path) -> str:
    """The option or type of the path's mount that keeps locks on this node, if it has a known one."""
    rows = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()] if MOUNTS.exists() else []
    mounts = {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1]): row for row in rows}
    row = next((mounts[str(folder)] for folder in (path, *path.parents) if str(folder) in mounts), None)
    words = [row[2], *row[3].split(",")] if row else []
    return next((word for word in words if word in _LOCAL_OPTIONS + _LOCAL_TYPES), "")
