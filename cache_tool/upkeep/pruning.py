"""Freeing the space of large artifacts that can be made again."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.artifact import SCRATCH, Artifact, is_for_people
from cache_tool.artifacts.job import STEP, Job
from cache_tool.artifacts.records import BULKY, from_record
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace, id_of
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.errors import CachetoolError
from cache_tool.public import public
from cache_tool.sources.steps import Base
from cache_tool.tables import Record, Row
from cache_tool.upkeep.listing import list_artifacts


def _lost(workspace: Workspace, step: Step, known: dict[str, str]) -> str:
    """Why a step could not be built again, if something that it comes from is gone. ``known`` remembers answers."""
    if step.id not in known:
        reason = step.lost_input(workspace)
        if isinstance(step, Base | Pretrained):  # Neither training nor a download is sure to give the same weights.
            stored = workspace.find(step)
            names = [name for name in stored.checksums["files"] if not is_for_people(name)] if stored else []
            if not stored or any(map(stored.fault, names)):
                reason = f"the network {step.title} is gone or damaged"
        else:
            reason = reason or next(filter(None, (_lost(workspace, parent, known) for parent in step.parents)), "")
        known[step.id] = reason
    return known[step.id]


def _reason_to_stay(workspace: Workspace, folder: Path, draft: bool, known: dict[str, str]) -> str:
    """Empty only if all that an artifact or a draft is made from has been checked."""
    try:
        if draft and not Job(workspace, folder, "cpu").holds_work():
            return ""
        record = json.loads((folder / SCRATCH / STEP).read_bytes()) if draft else Artifact.open(folder).manifest["step"]
        return _lost(workspace, from_record(record), known)
    except (CachetoolError, OSError, ValueError):
        return "what it is made from cannot be checked"


@public
def prune(workspace: Workspace, *, all: bool = False, confirm: Callable[[list[Row]], bool] | None = None) -> Record:
    """Free the caches and decoded images that no current recipe uses. Networks and results always stay.

    So does whatever cannot be made again: its images or weights are gone or changed, or it needs your own module.

    Args:
        all: Frees every large artifact that can be made again without training, which leaves a workspace to archive.
        confirm: Decides whether to go on. It gets the rows that would be removed.

    Returns:
        A row for each artifact that was removed, their ``bytes``, and ``notes`` on any that had to stay.

    Example:
        >>> cache = cache_tool.extract(workspace, "animals", erf=11)
        >>> cache_tool.prune(workspace, all=True, confirm=lambda rows: False)["bytes"], cache.path.exists()
        (0, True)
    """
    rows, notes = [], []
    known: dict[str, str] = {}
    for row in list_artifacts(workspace):
        folder, draft = Path(row["path"]), row["state"] == "unfinished"
        kind = folder.name.partition("-")[0] if draft else folder.parent.name
        unused = row["state"] == "stale" or (row["state"] == "ok" and row["superseded"])
        if kind in BULKY and (unused or (all and row["state"] in ("ok", "unfinished"))):
            if reason := _reason_to_stay(workspace, folder, draft, known):
                notes.append(f"{row['name']} stays, because {reason}. `cachetool remove` deletes it.")
            else:
                rows.append(row)
    removed = []
    for row in rows if rows and (confirm is None or confirm(rows)) else ():
        folder, draft = Path(row["path"]), row["state"] == "unfinished"
        try:
            with workspace.lock(folder.name if draft else id_of(folder), row["name"], wait=False):
                (shutil.rmtree if draft else workspace.discard)(folder)
            removed.append(row)
        except CachetoolError as error:
            notes.append(str(error))
    for note in notes:
        progress.listener.warn(note)
    return Record(path=str(workspace.path), rows=removed, bytes=sum(row["bytes"] for row in removed), notes=notes)
