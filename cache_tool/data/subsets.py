"""Parts of a stored set of images: without some files, and a sample."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import store_index
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.system.files import fingerprint


def sample_rows(paths: Sequence[str], labels: Sequence[str], count: int) -> list[int]:
    """The rows of so many images, with the classes in proportion.

    Each class is drawn in the order of its paths' hashes, so added images displace few that were drawn before.
    """
    members = defaultdict[str, list[tuple[str, int]]](list)
    for row, (path, label) in enumerate(zip(paths, labels, strict=True)):
        members[label].append((fingerprint(path), row))
    turns = [
        ((rank + 0.5) / len(drawn), *image) for drawn in members.values() for rank, image in enumerate(sorted(drawn))
    ]
    return sorted(row for *_, row in sorted(turns)[:count])


def _take(workspace: Workspace, images: ImageSet, rows: Sequence[int]) -> ImageSet:
    if len(rows) == images.count:
        return images
    index = workspace.get(images).read_json(INDEX)
    taken = {
        name: [index[name][row] for row in rows] for name in index.keys() & {"paths", "labels", "digests", "files"}
    }
    return store_index(workspace, images.name, images.root, index | taken)


def without(workspace: Workspace, images: ImageSet, digests: Collection[str]) -> ImageSet | None:
    """The images whose files have none of the digests, if any are left."""
    rows = [row for row, file in enumerate(images.open(workspace).items) if file.digest not in digests]
    return _take(workspace, images, rows) if rows else None


def sample(workspace: Workspace, images: ImageSet, count: int) -> ImageSet:
    """At most so many of the images, as ``sample_rows`` draws them."""
    opened = images.open(workspace)
    return _take(workspace, images, sample_rows(opened.paths, opened.labels, count))
