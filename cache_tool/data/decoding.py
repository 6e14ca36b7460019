"""Decoding and resizing a dataset's images once, into a Zarr store."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.data.config import read_entries
from cache_tool.data.reuse import Earlier, Reuse, merged
from cache_tool.data.scanning import Scan
from cache_tool.errors import CachetoolError
from cache_tool.images.images import Images
from cache_tool.images.listing import SPLITS
from cache_tool.recipe import Preprocessing
from cache_tool.system import store

SHARDS_PER_PART = 4


def stored_images(folder: Path, split: str, index: dict[str, Any]) -> Images:
    """One split of the decoded images in ``folder``. ``index`` is their dataset's."""
    columns = index["splits"][split]
    labels = [index["classes"][label] for label in columns["labels"]]
    return Images(split, columns["paths"], labels, range(len(labels)), read=partial(_read_stored, folder, split))


def _read_stored(folder: Path, split: str, rows: list[int], *decoding: Any) -> np.ndarray:
    return store.ArrayReader(folder, f"{split}/pixels")[np.array(rows, np.int64)]


def decode_dataset(
    name: str, index: dict[str, Any], preprocessing: Preprocessing, earlier: Earlier | None, job: Job
) -> Summary:
    entry = read_entries(job.workspace).get(name)
    if entry is None:
        raise CachetoolError(f"The dataset {name} is no longer in cachetool.toml. Add it again.")
    root = entry.path.parent if entry.path.is_file() else entry.path
    scan = Scan.load(job.workspace, name)
    now = {seen.digest: path for path, seen in scan.files.items()} if scan else {}  # The index may have older paths.
    side = preprocessing.resize
    shard = store.rows_per_shard(3 * side * side)
    store.create_group(job.folder, classes=index["classes"])
    parts = {}
    for split in SPLITS:
        columns = index["splits"][split]
        paths = [now.get(known, path) for path, known in zip(columns["paths"], columns["digests"], strict=True)]
        files = Images.of_files(name, str(root), paths, columns["digests"], value_range=index.get("range", ()))
        store.create_group(job.folder / split)
        dimensions = {"image": len(files), "y": side, "x": side, "colour": 3}
        store.create_array(job.folder / split / "pixels", dimensions, "uint8", shard, [1])
        store.write_array(job.folder / split / "labels", np.array(columns["labels"], np.int64), ["image"])
        for start, some in files.pieces(SHARDS_PER_PART * shard):
            reuse = Reuse.of(earlier, split, start, len(some))
            parts[f"{split}-{start}"] = partial(_decode_part, some, preprocessing, reuse, split, start)
    job.spread(f"Decoding {name} {side}px", parts)
    return {}


def _decode_part(
    files: Images, preprocessing: Preprocessing, reuse: Reuse, split: str, start: int, job: Job
) -> Summary:
    name = f"{split}/pixels"
    writer = store.ShardWriter(job.folder, name)
    for first in range(0, len(files), writer.shard_rows):
        new, old = reuse.read([name], slice(first, first + writer.shard_rows))
        (pixels,) = merged(old, new, [files.squares(preprocessing, first + np.flatnonzero(new))])
        writer.write(start + first, pixels)
    return {"files": writer.finish()}
