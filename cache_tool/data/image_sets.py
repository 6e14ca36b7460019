"""From a folder, a table, a file or a dataset's name to a set of checked images."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data import scanning
from cache_tool.data.config import mark_workspace, read_entries
from cache_tool.data.registry import open_dataset
from cache_tool.data.scanning import Scan, Seen
from cache_tool.data.steps import ImageSet
from cache_tool.errors import InputError, some_of
from cache_tool.images.listing import Entry, Listing, class_name, is_image, walk
from cache_tool.images.table import read_table
from cache_tool.images.trees import read_tree
from cache_tool.system.files import existing_file, fingerprint, writable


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


def _stored(workspace: Workspace, name: str, root: Path, files: dict[str, Seen], scan: Scan) -> ImageSet:
    if not files:
        raise InputError(f"{root if name == root.name else name} has no images.")
    labels, digests = [seen.label for seen in files.values()], [seen.digest for seen in files.values()]
    index = {"paths": list(files), "labels": labels, "digests": digests, "range": list(scan.value_range or ())}
    step = ImageSet(name, str(root), fingerprint(index), len(files), index)
    build(workspace, [step], quiet=True)
    return replace(step, index=None)


def open_listing(workspace: Workspace, path: Path, listing: Listing, skip_unreadable: bool | None = None) -> ImageSet:
    """``skip_unreadable`` is None for a command that has no such option."""
    scan = _scanned(workspace, path, listing)
    if not skip_unreadable:
        scanning.refuse_unreadable(listing.root, scan.files, "" if skip_unreadable is None else "--skip-unreadable")
    if unreadable := [name for name, seen in scan.files.items() if seen.problem]:
        progress.listener.warn(f"Unreadable images that are left out ({len(unreadable):,}): {some_of(unreadable)}.")
    files = {entry.path: seen for entry in listing.entries if not (seen := scan.files[entry.path]).problem}
    return _stored(workspace, path.name, listing.root, files, scan)


def open_images(
    workspace: Workspace, images: str | Path, skip_unreadable: bool | None = None, trained_on: str = ""
) -> ImageSet:
    """A dataset gives all of its images, but only its test split if it has the key ``trained_on``."""
    entries = read_entries(workspace)
    if isinstance(images, str) and images in entries:
        dataset, _ = open_dataset(workspace, images)
        scan, place = Scan.load(workspace, images), entries[images].path
        assert scan
        sides = ("test",) if dataset.key == trained_on else ("train", "test")
        files = {path: seen for path, seen in sorted(scan.files.items()) if seen.side in sides}
        return _stored(workspace, images, place.parent if place.is_file() else place, files, scan)
    path = Path(images).expanduser().absolute()
    if not path.exists():
        known = f" The datasets are: {', '.join(entries)}." if entries else ""
        raise InputError(f"{images} is no folder, file or dataset.{known}")
    path = path.resolve() if path.is_dir() else path
    return open_listing(workspace, path, list_images(path), skip_unreadable)


def open_image(workspace: Workspace, image: str | Path, option: str) -> ImageSet:
    file = existing_file(option, image)
    return open_listing(workspace, file, Listing(file.parent, entries=[Entry(file.name, "")]))
