"""Checking artifacts, and repairing them without losing a trained network or anybody's file."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from cache_tool import progress
from cache_tool.artifacts.artifact import CHECKSUMS, MANIFEST, Artifact, is_for_people, read_sealed
from cache_tool.artifacts.building import build
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.manifests import current_step
from cache_tool.artifacts.records import BULKY, warn_of_shadows
from cache_tool.artifacts.runner import Compute, Runner
from cache_tool.artifacts.user_files import link_or_copy
from cache_tool.artifacts.workspace import REPLACES, Workspace, id_of, name_of
from cache_tool.errors import CachetoolError, DamageError, InputError, NoCodeError
from cache_tool.public import public
from cache_tool.system.files import CURVE, WEIGHTS, checksum, write_whole
from cache_tool.system.threads import in_parallel
from cache_tool.tables import Row, Table

SETTLED = ("rebuilt", "removed", "kept")  # How the outcomes begin that leave nothing to do.


@public
def verify(workspace: Workspace, *, repair: bool = True, device: str = "auto") -> Table:
    """Check every file of every artifact, and rebuild only what is damaged. An edited table or figure stays.

    Args:
        repair: Whether to rebuild what is damaged.
        device: auto, cpu, cuda or mps.

    Returns:
        A row for each artifact that is not as it was written. If one is replaced, your files in it are moved to the
        folder under ``kept``. So are the sound files of one that has lost its manifest.

    Example:
        >>> cache_tool.verify(workspace)
        []
    """
    compute = Compute(device)
    warn_of_shadows()
    folders = list(workspace.all_folders())
    rows = Table()
    with progress.listener.track(f"Checking {len(folders)} artifacts", len(folders)) as advance:
        for folder in folders:  # Parents first, so that each repair reads sound data.
            row: Row = {"name": name_of(folder), "damage": [], "outcome": ""}
            shelved = set(workspace.kept(folder))
            try:
                artifact, faults = _inspect(folder) if folder.exists() else (None, {})
                row["damage"] = list(faults.values())
                if faults:
                    row["outcome"] = _harmless(folder, faults) or "damaged"
                if repair and row["outcome"] == "damaged":
                    row["outcome"] = _repair(workspace, folder, artifact, set(faults), compute)
            except (CachetoolError, OSError) as error:
                row["outcome"] = f"not {'rebuilt' if row['damage'] else 'checked'}, and left as it was: {error}"
            if row["outcome"]:
                rows.append(row | {"kept": next((str(path) for path in set(workspace.kept(folder)) - shelved), None)})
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
        return artifact, {CHECKSUMS: "its list of checksums is missing or has changed"}
    with artifact.hold():
        faults = list(in_parallel(artifact.fault, names))
    return artifact, {name: fault for name, fault in zip(names, faults, strict=True) if fault}


def _harmless(folder: Path, faults: dict[str, str]) -> str:
    """The outcome for faults that no command minds and that no repair should undo."""
    edited = [name for name in faults if is_for_people(name) and (folder / name).is_file()]
    if set(faults) - {*edited, CURVE}:
        return ""
    if edited:
        return f"kept as edited, in {folder}: {', '.join(edited)}"
    return f"kept, as only training again would give another {CURVE}"


def _repair(workspace: Workspace, folder: Path, artifact: Artifact | None, bad: set[str], compute: Compute) -> str:
    """The replacement is built beside the artifact, from its sound parts. Publishing it is the only change."""
    if artifact is None:
        return _set_aside(workspace, folder)
    step = current_step(artifact)
    if step and step.listed_anew:
        return _set_aside(workspace, folder)
    if step is None or workspace.is_stale(artifact):
        return "kept, as it is out of date and its command makes a successor"
    _salvage(workspace, folder, artifact.manifest["lineage"], artifact.manifest["weights"], bad)
    try:
        build(workspace, [step], compute)
    except NoCodeError:
        return (
            "left as it was, because rebuilding it takes your own module. Repeat the command or call that made it, "
            "which now replaces it"
        )
    except (CachetoolError, OSError):
        with workspace.lock(artifact.id):
            shutil.rmtree(workspace.draft(artifact.id), ignore_errors=True)
        raise
    return "rebuilt"


def _set_aside(workspace: Workspace, folder: Path) -> str:
    """Without a manifest only a command knows what the artifact is. Its sound parts wait for that in a draft.

    That command may never run again, so its files are also kept.
    """
    listed = read_sealed(folder / CHECKSUMS) or {"files": {}}
    lineage = listed.get("lineage")
    if lineage is None:  # A draft is used only if this is right, so it needs no seal.
        lineage = {}
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            lineage = json.loads((folder / MANIFEST).read_bytes())["lineage"]
    bad = {name for name, digest in listed["files"].items() if not _matches(folder / name, digest)}
    weights = listed["files"].get(WEIGHTS) or workspace.weights(id_of(folder))
    trained = folder.parent.name != "pretrained" and _matches(folder / WEIGHTS, weights)
    draft = workspace.draft(id_of(folder))
    _salvage(workspace, folder, lineage, weights, bad)
    # Only a bulky kind's parts are left to the draft, since nothing ever frees the space of what is kept.
    drafted = {name for name in listed["files"] if folder.parent.name in BULKY and (draft / name).exists()}
    workspace.discard(folder, precious={*listed["files"]} - drafted)
    with workspace.lock(id_of(folder), folder.name):
        (draft / REPLACES).unlink()
        if not Job(workspace, draft, "cpu").holds_work():
            shutil.rmtree(draft)
    return "removed; the next command that needs it " + ("scores its weights again" if trained else "builds it again")


def _matches(file: Path, digest: str | None) -> bool:
    return file.is_file() and checksum(file) == digest


def _salvage(workspace: Workspace, folder: Path, lineage: Any, weights: str | None, bad: set[str]) -> None:
    """Start the draft that is to replace an artifact, with its sound parts and trained weights."""
    listed = read_sealed(folder / CHECKSUMS) or {"files": {}, "parts": {}}
    with workspace.lock(id_of(folder), folder.name):
        draft = workspace.draft(id_of(folder))
        job = Job.resume(workspace, draft, lineage, "cpu", Runner())
        job.start_again()
        for name, part in listed["parts"].items():
            if bad.isdisjoint(part["files"]):
                for file in part["files"]:
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    link_or_copy(folder / file, draft / file)
                job.record_part(name, part["summary"], {file: listed["files"][file] for file in part["files"]})
        if _matches(folder / WEIGHTS, weights):
            if _matches(folder / CURVE, listed["files"].get(CURVE)):
                shutil.copyfile(folder / CURVE, draft / CURVE)
            link_or_copy(folder / WEIGHTS, job.scratch / WEIGHTS)
        write_whole(draft / REPLACES, b"")
