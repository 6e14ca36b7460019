"""The commands that look after a workspace, where a terminal adds something: a question, or an exit status."""

import sys
from typing import Any

from typer import confirm

import cache_tool
from cache_tool import progress
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cli.terminal import tell
from cache_tool.errors import InputError
from cache_tool.upkeep.repair import SETTLED


def verify(workspace: Workspace, *, repair: bool = True, device: str = "auto") -> Any:
    rows = cache_tool.verify(workspace, repair=repair, device=device)
    return {"path": str(workspace.path), "rows": rows, "ok": all(row["outcome"].startswith(SETTLED) for row in rows)}


verify.__doc__ = cache_tool.verify.__doc__


def _agreed(question: str, yes: bool, lists: dict[str, list[str]]) -> bool:
    for heading, names in lists.items():
        if names:
            tell("\n  ".join([heading, *names]))
    try:
        return yes or confirm(question, err=True)
    except Exception:  # There was nobody to answer.
        if sys.stdin.isatty():
            raise
        raise InputError("Nothing was removed. Add --yes to remove without being asked.") from None


def remove(workspace: Workspace, name: str, *, yes: bool = False) -> Any:
    """Delete one artifact, after showing what was made from it.

    Args:
        name: An artifact's name in `list`, its path, or the start of its key.
        yes: Does not ask.
    """

    def ask(row: dict[str, Any]) -> bool:
        lists = {
            "These were made from it. They stay, and using some of them rebuilds it:": row["dependants"],
            "These were added or edited. They will be moved to the folder kept:": row["your_files"],
        }
        return _agreed(f"Remove {row['name']} ({progress.size(row['bytes'])})?", yes, lists)

    return cache_tool.remove(workspace, name, ask)


def prune(workspace: Workspace, *, all: bool = False, yes: bool = False) -> Any:
    """Free the caches and decoded images that no current recipe uses, after showing them.

    Args:
        all: Frees every large artifact that can be made again without training, which leaves a workspace to archive.
        yes: Does not ask.
    """

    def ask(rows: list[dict[str, Any]]) -> bool:
        names = [f"{row['name']} ({progress.size(row['bytes'])})" for row in rows]
        return _agreed(f"Free {progress.size(sum(row['bytes'] for row in rows))}?", yes, {"These can go:": names})

    return cache_tool.prune(workspace, all=all, confirm=ask)
