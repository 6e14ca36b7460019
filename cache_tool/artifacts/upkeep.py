"""Listing, checking, repairing and removing artifacts."""

import shutil
from collections.abc import Callable
from pathlib import Path

from cache_tool import machine, progress
from cache_tool.artifacts.artifact import MANIFEST, Artifact, unused
from cache_tool.artifacts.building import build
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.runner import Compute, Runner
from cache_tool.artifacts.step import from_record
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError, DamageError, InputError
from cache_tool.files import files_under
from cache_tool.tables import Row


def _name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"


def _id(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name[-16:]}"


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_under(folder))


def list_artifacts(workspace: Workspace) -> list[Row]:
    """Each artifact's name, state, size, accuracy and parents, and the drafts that interruptions left."""
    folders = list(workspace.all_folders())
    names = {_id(folder): _name(folder) for folder in folders}
    rows = []
    for folder in [*folders, *sorted((workspace.path / ".building").glob("*-*"))]:
        row: Row = {"name": _name(folder), "path": str(folder), "state": "unfinished", "accuracy": None, "parents": []}
        try:
            if _id(folder) in names:
                artifact = Artifact.open(folder)
                row["parents"] = [names.get(parent, parent) for parent in artifact.manifest["parents"]]
                row |= {"bytes": artifact.manifest["bytes"], "accuracy": artifact.accuracy}
                row["state"] = "stale" if workspace.is_stale(artifact) else "ok"
        except CachetoolError as error:
            row["state"] = "damaged" if isinstance(error, DamageError | InputError) else "newer format"
        rows.append(row if "bytes" in row else row | {"bytes": _bytes(folder)})
    return rows


def remove(workspace: Workspace, name: str | Path, confirm: Callable[[Row], bool] = lambda row: True) -> Row:
    """Delete one artifact, named by its path, its name in ``list`` or the start of its key.

    ``confirm`` receives its row, with ``dependants`` added. Those stay, and stay valid.
    """
    rows = list_artifacts(workspace)
    path = Path(name)
    text = str(path)
    found = [
        row for row in rows if text in (row["name"], Path(row["name"]).name) or Path(row["path"]) == path.resolve()
    ]
    found = found or [row for row in rows if len(text) >= 4 and row["name"][-16:].startswith(text)]
    if len(found) != 1:
        matches = ", ".join(row["name"] for row in found)
        problem = f"fits several artifacts: {matches}" if found else f"is no artifact of {workspace.path}"
        raise InputError(f"{text!r} {problem}. `cachetool list` shows their names.")
    (row,) = found
    family = [row["name"]]
    for other in rows:  # Rows come parents first.
        if not set(other["parents"]).isdisjoint(family):
            family.append(other["name"])
    row |= {"dependants": family[1:]}
    row["removed"] = confirm(row)
    folder = Path(row["path"])
    if row["removed"] and row["state"] == "unfinished":
        with workspace.lock(folder.name, "this draft"):
            shutil.rmtree(folder, ignore_errors=True)
    elif row["removed"]:
        workspace.discard(folder)
    return row


def verify(workspace: Workspace, *, repair: bool = True, device: str = "auto") -> list[Row]:
    """Check every file of every artifact, and rebuild only what is damaged. Returns the damaged ones."""
    compute = Compute(device)
    folders = list(workspace.all_folders())
    rows = []
    with progress.listener.track(f"Checking {len(folders)} artifacts", len(folders)) as advance:
        for folder in folders:  # Parents first, so that each repair reads sound data.
            artifact, faults = _inspect(folder) if folder.exists() else (None, {})
            if faults:
                outcome = _repair(workspace, folder, artifact, set(faults), compute) if repair else "damaged"
                rows.append({"name": _name(folder), "damage": list(faults.values()), "outcome": outcome})
            advance(1)
    return rows


def _inspect(folder: Path) -> tuple[Artifact | None, dict[str, str]]:
    try:
        artifact = Artifact.open(folder)
    except (DamageError, InputError):
        return None, {MANIFEST: f"{MANIFEST} is missing or has changed"}
    try:
        names = list(artifact.checksums["files"])
    except DamageError:
        return artifact, {"": "its list of checksums is missing or has changed"}
    with artifact.hold():
        faults = list(machine.in_parallel(artifact.fault, names))
    return artifact, {name: fault for name, fault in zip(names, faults, strict=True) if fault}


def _repair(workspace: Workspace, folder: Path, artifact: Artifact | None, bad: set[str], compute: Compute) -> str:
    """Turn the artifact back into a draft that keeps its sound parts, and finish that."""
    try:
        if artifact is None or workspace.is_stale(artifact):
            workspace.discard(folder)
            return "removed; the next command that needs it builds it again"
        with workspace.lock(artifact.id, folder.name), unused(folder):
            draft = workspace.draft(artifact.id)
            job = Job.resume(workspace, draft, artifact.manifest["lineage"], compute.device, Runner())
            for name, part in ({} if "" in bad else artifact.checksums["parts"]).items():
                if bad.isdisjoint(part["files"]):
                    for file in part["files"]:
                        (draft / file).parent.mkdir(parents=True, exist_ok=True)
                        (folder / file).rename(draft / file)
                    job.record_part(name, part["summary"], {f: artifact.checksums["files"][f] for f in part["files"]})
        workspace.discard(folder)
        build(workspace, [from_record(artifact.manifest["step"])], compute)
    except CachetoolError as error:
        return f"not rebuilt: {error}"
    return "rebuilt"
