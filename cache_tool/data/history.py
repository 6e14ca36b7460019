"""What stored datasets say about the present files: the names that they had, and the split of a lost scan."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.scanning import INDEX, Scan, Seen
from cache_tool.errors import DamageError, InputError
from cache_tool.images.listing import Listing, class_name


def _stored(workspace: Workspace) -> Iterator[tuple[Artifact, dict[str, Any]]]:
    for folder in workspace.folders("datasets"):
        with suppress(DamageError, InputError):
            artifact = Artifact.open(folder)
            yield artifact, artifact.read_json(INDEX)


def _files(index: dict[str, Any]) -> dict[str, Seen]:
    return {
        path: Seen("", digest, "", "", index["classes"][label], side)
        for side, columns in index["splits"].items()
        for path, label, digest in zip(columns["paths"], columns["labels"], columns["digests"], strict=True)
    }


def _file_name(path: str) -> str:
    return class_name(path.rpartition("/")[2])


def keep_names(workspace: Workspace, scan: Scan, earlier: Scan | None) -> None:
    """Give files the paths that they have in a stored dataset, if only their folders or Unicode form differ.

    Paths are part of a dataset's key and decide its order, so new ones would train everything again.
    """

    def ordered(files: dict[str, Seen]) -> tuple[list[Any], list[str]]:
        rows = sorted((s.digest, s.label, s.side, _file_name(path), path) for path, s in files.items() if s.side)
        return [row[:-1] for row in rows], [row[-1] for row in rows]

    def indexes() -> Iterator[dict[str, Any]]:
        yield from [earlier.index()] if earlier else []
        yield from (index for _, index in _stored(workspace))

    if earlier is None and workspace.folders("datasets") == []:
        return
    content, paths = ordered(scan.files)
    for stored, names in (ordered(_files(index)) for index in indexes()):
        if stored == content:
            for path, name in zip(paths, names, strict=True):
                scan.files[path] = scan.files[path]._replace(name="" if name == path else name)
            return


def recover(workspace: Workspace, name: str, listing: Listing) -> Scan | None:
    """In place of a scan that is damaged or gone: the stored dataset that is most like the listing."""
    present = {(_file_name(entry.path), entry.label) for entry in listing.entries}
    candidates = []
    for artifact, index in _stored(workspace):
        files, named = _files(index), artifact.manifest["title"] == name
        stored = {(_file_name(path), seen.label) for path, seen in files.items()}
        likeness = len(present & stored) / len(present | stored)
        if named or likeness > 0.5:
            facts = {key: value for key, value in artifact.manifest["step"].items() if key not in ("type", "name")}
            rank = (likeness, named, artifact.manifest["created"])
            candidates.append((rank, Scan(str(listing.root), "", files, facts, tuple(index.get("range", ())))))
    if candidates:
        progress.listener.warn(f"The scan of {name} is damaged or gone. Its split is taken from the stored dataset.")
        return max(candidates, key=lambda candidate: candidate[0])[1]
    if workspace.folders("images"):
        progress.listener.warn(
            f"No record of the split of {name} is left, so it is made afresh. It differs from the earlier one if "
            "images were added over time, and earlier results then no longer apply."
        )
    return None
