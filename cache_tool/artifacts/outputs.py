"""Writing a command's output to a path of the user's, without destroying what is there."""

import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError
from cache_tool.system.files import checksum, files_under, fingerprint, sync, writable, write_whole


def write_output(
    workspace: Workspace, output: Path, write: Callable[[Path], object], source: list[str], *,
    replace: bool, other_sources: Iterable[list[str]] = (),
) -> None:  # fmt: skip
    """Let ``write`` make a file or folder, and put that at ``output``, whole or not at all.

    The workspace remembers the content of each output. Anything else is only replaced with ``replace``.
    ``source`` names what the output is made from, or is its checksum: nothing is written if that has not changed.
    ``other_sources`` may have been written there before, by a version that remembered only sizes and times.
    """
    path, records = Path(os.path.realpath(output)), workspace.path / ".exports"
    stamp = records / fingerprint(str(output))

    def remember(record: Path, value: str) -> None:
        if writable(record):
            write_whole(record, value.encode())

    with workspace.lock(f"output-{fingerprint(str(path))}", str(output)):
        _clear_leftovers(path)
        if _read(stamp) == _stamp(path, source):
            return
        present = content = _content(path)
        if [present] != source and _read(records / present) != fingerprint(source):
            ours = not present or (records / present).exists()
            ours = ours or any(_read(stamp) == _stamp(path, other) for other in other_sources)
            if not writable(path.parent):
                raise InputError(f"{path.parent} is read-only. Give another --output.")
            work = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
            work.mkdir(parents=True)
            try:
                write(work / "new")
                content = _content(work / "new")
                if path.is_dir() and not (work / "new").is_dir():
                    raise InputError(f"--output {output} is a folder. Give another name.")
                if not (ours or replace or content == present):
                    named = output if output.parent == workspace.path else f"--output {output}"
                    raise InputError(
                        f"{named} was edited, or this workspace has no record of writing it, so it is left as it is. "
                        "Move it, or add --replace to overwrite it. The results are stored, and are not computed again."
                    )
                _swap(work, path)
            finally:
                shutil.rmtree(work)
        remember(records / content, fingerprint(source))
        remember(stamp, _stamp(path, source))


def _read(record: Path) -> str:
    return record.read_text() if record.is_file() else ""


def _files(path: Path) -> list[Path]:
    return files_under(path) if path.is_dir() else [path] * path.exists()


def _stamp(path: Path, source: list[str]) -> str:
    """A hash that changes with any write to the output, and is had without reading it."""
    return fingerprint([*source, [(stat.st_size, stat.st_ctime_ns) for stat in map(Path.lstat, _files(path))]])


def _content(path: Path) -> str:
    """A hash of a file or a folder, less what a file browser adds. It is empty if there is nothing to lose."""
    if path.is_file():
        return checksum(path) if path.stat().st_size else ""
    files = [file for file in _files(path) if not file.name.startswith(("._", ".DS_Store"))]
    hashes = {str(file.relative_to(path)): file.is_file() and checksum(file) for file in files}
    return fingerprint(hashes) if hashes else ""


def _swap(work: Path, path: Path) -> None:
    new = work / "new"
    sync(new)
    if path.exists() and path.is_dir() == new.is_dir():
        shutil.copymode(path, new)
    if path.exists() and new.is_dir():
        path.rename(work / "old")
    new.replace(path)


def _clear_leftovers(path: Path) -> None:
    """Delete the work folders of writers that were killed."""
    for work in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}"):
        if work.is_dir() and {entry.name for entry in work.iterdir()} <= {"new", "old"}:
            shutil.rmtree(work, ignore_errors=True)
