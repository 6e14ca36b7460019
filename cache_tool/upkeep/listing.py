"""Listing and removing artifacts."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.manifests import current_step, dataset_of, follows
from cache_tool.artifacts.records import warn_of_shadows
from cache_tool.artifacts.user_files import peoples_files
from cache_tool.artifacts.workspace import Workspace, id_of, name_of
from cache_tool.data.config import read_entries
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import Dataset
from cache_tool.errors import CachetoolError, DamageError, InputError
from cache_tool.public import public
from cache_tool.system.files import bytes_under
from cache_tool.tables import Record, Row, Table


def _superseded(workspace: Workspace, folders: list[Path]) -> set[Path]:
    """The artifacts that today's code no longer gives, from any dataset's recipe and its images as last seen."""
    current = []
    for name, entry in read_entries(workspace).items():
        scan = Scan.load(workspace, name)
        current.append((Dataset(name, **scan.facts).key if scan else None, entry.recipe))
    superseded, used = set(), set()
    for folder in reversed(folders):
        with suppress(CachetoolError, OSError):
            artifact = Artifact.open(folder)
            dataset = dataset_of(artifact)
            given = dataset and any(key in (None, dataset.key) and follows(artifact, recipe) for key, recipe in current)
            if (dataset and artifact.id not in used and not given) or current_step(artifact) is None:
                superseded.add(folder)
            elif dataset:
                used.update(artifact.manifest["parents"])
    return superseded


@public
def list_artifacts(workspace: Workspace) -> Table:
    """Show what exists, and the drafts that interruptions left.

    Args:

    Returns:
        A row for each artifact, with its name, path, state, bytes, accuracy and parents. One that is
        ``superseded`` came from earlier images, an earlier recipe or an earlier version.

    Example:
        >>> cache_tool.list_artifacts(workspace)[0]["name"].startswith("datasets/animals")
        True
    """
    warn_of_shadows()
    folders = list(workspace.all_folders())
    names = {id_of(folder): name_of(folder) for folder in folders}
    rows, superseded = Table(), _superseded(workspace, folders)
    for folder in [*folders, *workspace.drafts()]:
        row: Row = {
            "name": name_of(folder),
            "path": str(folder),
            "state": "unfinished",
            "superseded": folder in superseded,
            "accuracy": None,
            "parents": [],
        }
        try:
            if id_of(folder) in names:
                artifact = Artifact.open(folder)
                row["parents"] = [names.get(parent, parent) for parent in artifact.manifest["parents"]]
                row |= {"bytes": artifact.manifest["bytes"], "accuracy": artifact.accuracy}
                row["state"] = "stale" if workspace.is_stale(artifact) else "ok"
        except CachetoolError as error:
            row["state"] = "damaged" if isinstance(error, DamageError | InputError) else "newer format"
        except OSError:
            row |= {"state": "unreadable", "bytes": 0}
        rows.append(row if "bytes" in row else row | {"bytes": bytes_under(folder)})
    return rows


@public
def remove(workspace: Workspace, name: str | Path, confirm: Callable[[Row], bool] | None = None) -> Record:
    """Delete one artifact. What was made from it stays, and stays valid.

    Args:
        name: Its name in ``list_artifacts``, its path, or the start of its key.
        confirm: Decides whether to go on. It gets the artifact's row, with its ``dependants`` and with
            ``your_files``, which you added or edited.

    Returns:
        That row, with ``removed``, and under ``kept`` the folder that your files were moved to.

    Example:
        >>> cache = cache_tool.extract(workspace, "animals", erf=11)
        >>> cache_tool.remove(workspace, cache.path, confirm=lambda row: False)["removed"]
        False
    """
    rows = list_artifacts(workspace)
    path = Path(name)
    text = str(path)
    found = [
        row
        for row in rows
        if text in (row["name"], Path(row["name"]).name) or Path(row["path"]).resolve() == path.resolve()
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
    folder, draft = Path(row["path"]), row["state"] == "unfinished"
    with workspace.lock(folder.name if draft else id_of(folder), row["name"], wait=False):
        row |= {"dependants": family[1:], "your_files": [] if draft else peoples_files(folder), "kept": None}
        row["removed"] = confirm is None or confirm(row)
        if row["removed"] and draft:
            shutil.rmtree(folder)
        elif row["removed"] and (kept := workspace.discard(folder)):
            row["kept"] = str(kept)
    return Record(row)
