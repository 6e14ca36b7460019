"""Freeing the space of large artifacts that can be made again."""

import shutil
from collections.abc import Callable
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.records import BULKY, from_record
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace, id_of
from cache_tool.errors import CachetoolError
from cache_tool.public import public
from cache_tool.tables import Record, Row
from cache_tool.upkeep.listing import list_artifacts


def _lost(workspace: Workspace, step: Step, known: dict[str, str]) -> str:
    """Why a step could not be built again, if something that it comes from is gone. ``known`` remembers answers."""
    if step.id not in known:
        # Stored weights are all that their children need of a network.
        sources = [
            parent for parent in step.parents if not ((found := workspace.find(parent)) and found.manifest["weights"])
        ]
        above = (_lost(workspace, parent, known) for parent in sources)
        known[step.id] = step.lost_input(workspace) or next(filter(None, above), "")
    return known[step.id]


@public
def prune(workspace: Workspace, *, all: bool = False, confirm: Callable[[list[Row]], bool] | None = None) -> Record:
    """Free the caches and decoded images that no current recipe uses. Trained networks and results always stay.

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
        folder = Path(row["path"])
        if row["state"] == "unfinished":
            rows += [row] * (all and folder.name.partition("-")[0] in BULKY)
        elif folder.parent.name in BULKY and (
            row["state"] == "stale" or (row["state"] == "ok" and (all or row["superseded"]))
        ):
            if reason := _lost(workspace, from_record(Artifact.open(folder).manifest["step"]), known):
                notes.append(f"{row['name']} stays, because {reason}.")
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
