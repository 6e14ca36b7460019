"""Listing the images of a folder, a table or one file, with any labels. No split or classes are needed."""

from contextlib import suppress
from pathlib import Path

from cache_tool.errors import InputError
from cache_tool.images.listing import Entry, Listing, class_name, is_image, walk
from cache_tool.images.table import read_table
from cache_tool.images.trees import read_tree


def _list_folder(folder: Path) -> Listing:
    """Every image under it, sorted by path. Each has the label that it would have in a dataset, if any."""
    listing, labels = Listing(folder), {}
    with suppress(InputError):
        labels = {entry.path: entry.label for entry in read_tree(folder).entries}
    classes = set(labels.values())
    for path in sorted(listing.relative(file) for file in walk(folder) if is_image(file)):
        parent = class_name(Path(path).parent.name)
        listing.entries.append(Entry(path, labels.get(path, parent if parent in classes or not classes else "")))
    return listing


def list_images(path: Path) -> Listing:
    if path.is_dir():
        return _list_folder(path)
    return (
        Listing(path.parent, entries=[Entry(path.name, "")]) if is_image(path.name) else read_table(path, dataset=False)
    )
