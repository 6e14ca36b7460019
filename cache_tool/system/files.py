"""Checksums, whole-or-nothing writes, and what the disk allows."""

import hashlib
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cache_tool import progress
from cache_tool.errors import InputError, NoRoomError

CONFIG = "cachetool.toml"  # A folder that has this file is a workspace.
WEIGHTS = "weights.safetensors"
CURVE = "curve.csv"


def fingerprint(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def digest(content: bytes) -> str:
    """What identifies an image in a key."""
    return hashlib.sha256(content).hexdigest()[:24]


def as_text(name: str) -> str:
    """A file name as valid Unicode. Python passes on bytes that it could not decode."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> list[Path]:
    """Every file and link. A folder that cannot be read is an error, and one that has gone is empty."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        files += [Path(parent, name) for name in (*names, *links)]
    return sorted(files)


def bytes_under(folder: Path) -> int:
    total = 0
    for file in files_under(folder):
        with suppress(FileNotFoundError):  # A running build renames its files.
            total += file.lstat().st_size
    return total


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def writable(path: Path) -> bool:
    """Whether this process may change the file or folder, or else make it."""
    return os.access(nearest_existing(path), os.W_OK, effective_ids=True)


@contextmanager
def shared_like(folder: Path) -> Iterator[None]:
    """Whoever may write to ``folder`` may also change what is made meanwhile, whatever the user's umask."""
    mode = folder.stat().st_mode if folder.exists() else 0
    opened = 0o070 * bool(mode & stat.S_IWGRP) | 0o007 * bool(mode & stat.S_IWOTH)
    if not opened:
        yield
        return
    if not mode & stat.S_ISGID:  # New files then belong to the folder's group. Only its owner can set that.
        with suppress(OSError):
            folder.chmod(mode | stat.S_ISGID)
    before = os.umask(0o007 & ~opened)
    os.umask(before & ~opened)
    try:
        yield
    finally:
        os.umask(before)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one rename, so that a crash or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_whole(path, json.dumps(value, indent=indent, allow_nan=False).encode())


def require_disk(folder: Path, needed: float, what: str) -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise NoRoomError(
            f"{what} needs about {progress.size(needed)}, and {folder} has {progress.size(free)} free. "
            "Free some space (`cachetool list`, `cachetool remove`), choose another --workspace, "
            "or lower --views or --bits with `cachetool data add`."
        )


def existing_file(option: str, path: str | Path) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{option} must be the path of a file, not a {type(path).__name__}.")
    if not os.path.isfile(file := Path(path).expanduser().resolve()):
        raise InputError(f"{option} {path!s:.250} is not a file.")
    return file
