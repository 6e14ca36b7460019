"""Telling people's files from cachetool's own, so that no replacement or removal destroys them."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from cache_tool.artifacts.artifact import CHECKSUMS, MANIFEST, SCRATCH, read_sealed
from cache_tool.system.files import checksum, files_under


def peoples_files(folder: Path, replacement: Mapping[str, str] | None = None) -> list[str]:
    """The files in an artifact's folder that cachetool did not write, or that have changed since.

    Without a sound list of checksums that is every file, except those whose checksum ``replacement`` has too.
    """
    records = {name: read_sealed(folder / name) for name in (MANIFEST, CHECKSUMS)}
    manifest, listed = records[MANIFEST], (records[CHECKSUMS] or {}).get("files", {})
    sealed_at = datetime.fromisoformat(manifest["created"]).timestamp() if manifest else 0

    def is_ours(path: Path, name: str) -> bool:
        if name in records:
            return records[name] is not None
        known = {listed.get(name), (replacement or {}).get(name)} - {None}
        if not known or not path.is_file():
            return name.startswith(f"{SCRATCH}/")
        # Shards can add up to terabytes, so only those that were touched are read.
        untouched = name in listed and path.name.startswith("c.") and path.stat().st_mtime <= sealed_at
        return untouched or checksum(path) in known

    names = {path: path.relative_to(folder).as_posix() for path in files_under(folder)}
    return [name for path, name in names.items() if not is_ours(path, name)]


def keep(folder: Path, names: list[str], shelf: Path) -> Path:
    """Copy the named files into a new folder on the ``shelf``, and return that."""
    stem = f"{folder.parent.name}-{folder.name}"
    target = next(path for n in count(1) if not (path := shelf / (stem + f".{n}" * (n > 1))).exists())
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(folder / name, target / name)
    return target


def link_or_copy(source: Path, target: Path) -> None:
    """A second name for the file where the file system allows it, which takes no time or space."""
    if not source.is_symlink():
        with suppress(OSError):
            target.hardlink_to(source)
            return
    shutil.copy2(source, target, follow_symlinks=False)
