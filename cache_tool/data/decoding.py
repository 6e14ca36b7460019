"""Decoding and resizing a dataset's images once, into a Zarr store."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.data import pictures
from cache_tool.data.config import read_entries
from cache_tool.data.scanning import Scan
from cache_tool.data.splitting import SPLITS
from cache_tool.errors import CachetoolError
from cache_tool.recipe import Preprocessing
from cache_tool.system import store
from cache_tool.system.files import digest
from cache_tool.system.threads import in_parallel

SHARDS_PER_PART = 4


def read_unchanged(path: Path, expected: str, preprocessing: Preprocessing, value_range: Sequence[float]) -> np.ndarray:
    """Decode a file, provided that it is still the one that the artifact's key stands for."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise CachetoolError(
            f"{path} is needed and is gone. Restore it; if a dataset has moved, use `cachetool data add --replace`."
        ) from None
    if digest(content) != expected:
        raise CachetoolError(f"{path} changed while the command ran. Repeat the command.")
    return pictures.decode(content, preprocessing, value_range)


def decode_dataset(name: str, index: dict[str, Any], preprocessing: Preprocessing, job: Job) -> Summary:
    entry = read_entries(job.workspace).get(name)
    if entry is None:
        raise CachetoolError(f"The dataset {name} is no longer in cachetool.toml. Add it again.")
    root = entry.path.parent if entry.path.is_file() else entry.path
    scan = Scan.load(job.workspace, name)
    now = {seen.digest: path for path, seen in scan.files.items()} if scan else {}  # The index may have older paths.
    side, read = (
        preprocessing.resize,
        partial(read_unchanged, preprocessing=preprocessing, value_range=index.get("range", ())),
    )
    shard = store.rows_per_shard(3 * side * side)
    store.create_group(job.folder, classes=index["classes"])
    parts = {}
    for split in SPLITS:
        columns = index["splits"][split]
        count = len(columns["paths"])
        store.create_group(job.folder / split)
        dimensions = {"image": count, "y": side, "x": side, "colour": 3}
        store.create_array(job.folder / split / "pixels", dimensions, "uint8", shard, [1])
        store.write_array(job.folder / split / "labels", np.array(columns["labels"], np.int64), ["image"])
        for start in range(0, count, SHARDS_PER_PART * shard):
            span = slice(start, start + SHARDS_PER_PART * shard)
            pairs = zip(columns["paths"][span], columns["digests"][span], strict=True)
            files = [(root / now.get(known, path), known) for path, known in pairs]
            parts[f"{split}-{start}"] = partial(_decode_part, read, side, split, start, files)
    job.spread(f"Decoding {name} {side}px", parts)
    return {}


def _decode_part(
    read: Callable[[Path, str], np.ndarray], side: int, split: str, start: int, files: list[tuple[Path, str]], job: Job
) -> Summary:
    writer = store.ShardWriter(job.folder, f"{split}/pixels")
    decoded = in_parallel(lambda file: read(*file), files)
    row = np.dtype((np.uint8, (side, side, 3)))
    for first in range(0, len(files), writer.shard_rows):
        writer.write(start + first, np.fromiter(decoded, row, min(writer.shard_rows, len(files) - first)))
    return {"files": writer.finish()}
