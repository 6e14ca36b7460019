"""From a folder, a table, a file or a dataset's name to a set of checked images."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache_tool import progress
from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data import scanning
from cache_tool.data.config import mark_workspace, read_entries
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import Scan
from cache_tool.data.steps import ImageSet
from cache_tool.errors import InputError, some_of
from cache_tool.images.folders import list_images
from cache_tool.images.images import File, Images
from cache_tool.images.listing import SPLITS, Entry, Listing
from cache_tool.system.files import digest, existing_file, fingerprint, writable, write_whole


def _scanned(workspace: Workspace, path: Path, listing: Listing) -> Scan:
    """Only files that have changed since the last command are read."""
    mark_workspace(workspace)
    name, stamps = f"images {path}", scanning.stamp_files(listing)
    scan, signature = Scan.load(workspace, name), scanning.signature(listing, stamps, False)
    if not scan or not signature or scan.signature != signature:
        from cache_tool.images.depth import value_range

        seen = scanning.inspect_files(listing, stamps, scan)
        files = {entry.path: seen[entry.path]._replace(label=entry.label) for entry in listing.entries}
        scan = Scan(str(listing.root), signature, files, {}, value_range(one.extent for one in files.values()))
        if writable(workspace.path / "scans"):
            with workspace.lock("image-scans"):
                scan.save(workspace, name)
    return scan


def store_index(workspace: Workspace, name: str, root: str, index: dict[str, Any]) -> ImageSet:
    """The stored set of the images that an index lists."""
    step = ImageSet(name, root, fingerprint(index), len(index["paths"]), index)
    build(workspace, [step], quiet=True)
    return replace(step, index=None)


def _of_scan(workspace: Workspace, name: str, root: Path, entries: Sequence[Entry], scan: Scan) -> ImageSet:
    if not entries:
        raise InputError(f"{root if name == root.name else name} has no images.")
    paths, labels = [entry.path for entry in entries], [entry.label for entry in entries]
    digests = [scan.files[path].digest for path in paths]
    index = {"paths": paths, "labels": labels, "digests": digests, "range": list(scan.value_range or ())}
    return store_index(workspace, name, str(root), index)


def _in_memory(workspace: Workspace, images: Images) -> ImageSet:
    """Files stay where they are. Any other image is written into the workspace, so that workers can read it."""
    import numpy as np

    from cache_tool.images.pictures import as_array

    mark_workspace(workspace)
    files, digests = [], []
    with workspace.lock("given"):
        for item in images.items:
            if isinstance(item, File):
                files.append(os.path.abspath(item.path))
                digests.append(digest(item.read()))
                continue
            np.save(content := io.BytesIO(), as_array(item, images.value_range))
            digests.append(digest(content.getvalue()))
            files.append(f"given/{digests[-1]}.npy")
            if not (workspace.path / files[-1]).exists():
                write_whole(workspace.path / files[-1], content.getvalue())
    index = {"paths": list(images.paths), "labels": list(images.labels), "digests": digests, "files": files}
    more = {"range": list(images.value_range), "integer_labels": images.integer_labels}
    return store_index(workspace, images.name, "", index | more)


def open_listing(workspace: Workspace, path: Path, listing: Listing, skip_unreadable: bool | None = None) -> ImageSet:
    """``skip_unreadable`` is None for a command that has no such option."""
    scan = _scanned(workspace, path, listing)
    if not skip_unreadable:
        scanning.refuse_unreadable(listing.root, scan.files, "" if skip_unreadable is None else "--skip-unreadable")
    if unreadable := [name for name, seen in scan.files.items() if seen.problem]:
        progress.listener.warn(f"Unreadable images that are left out ({len(unreadable):,}): {some_of(unreadable)}.")
    readable = [entry for entry in listing.entries if not scan.files[entry.path].problem]
    return _of_scan(workspace, path.name, listing.root, readable, scan)


def open_images(
    workspace: Workspace, images: Any, skip_unreadable: bool | None = None, trained_on: str = "", option: str = ""
) -> ImageSet:
    """A dataset's name, or anything that ``gather`` takes.

    The dataset with the key ``trained_on`` gives only its test split, whether it is named or its folder is.
    ``option`` is the flag that gave the images, if one did.
    """
    if not isinstance(images, str | os.PathLike):
        from cache_tool.images.gathering import gather

        return _in_memory(workspace, gather(images))
    entries, path = read_entries(workspace), Path(images).expanduser().absolute()
    named = isinstance(images, str) and images in entries
    same_place = [name for name, entry in entries.items() if trained_on and entry.path.resolve() == path.resolve()]
    for name in [str(images)] if named else same_place:
        tested = open_dataset(workspace, name)[0].key == trained_on
        if named or tested:
            scan, place = Scan.load(workspace, name), entries[name].path
            assert scan
            sides = ("test",) if tested else SPLITS
            listed = [Entry(file, seen.label) for file, seen in sorted(scan.files.items()) if seen.side in sides]
            return _of_scan(workspace, name, place.parent if place.is_file() else place, listed, scan)
    if not path.exists():
        known = f" The datasets are: {', '.join(entries)}." if entries else ""
        raise InputError(f"{option} {images} is no folder, file or dataset.{known}".lstrip())
    path = path.resolve() if path.is_dir() else path
    return open_listing(workspace, path, list_images(path), skip_unreadable)


def open_image(workspace: Workspace, image: Any, option: str) -> ImageSet:
    """One image: a file, or anything that ``gather_one`` takes."""
    if not isinstance(image, str | os.PathLike):
        from cache_tool.images.gathering import gather_one

        return _in_memory(workspace, gather_one(image))
    file = existing_file(option, Path(image))
    return open_listing(workspace, file, Listing(file.parent, entries=[Entry(file.name, "")]))
