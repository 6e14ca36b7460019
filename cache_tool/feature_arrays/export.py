"""Stored features as a file of the user's: .npz, .csv or .zarr, in flat memory."""

import csv
import math
import shutil
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cache_tool.artifacts.artifact import Artifact
from cache_tool.errors import InputError
from cache_tool.system.files import require_disk
from cache_tool.system.store import ArrayReader, read_strings
from cache_tool.tables import inert

MOST_COLUMNS = 100_000


def _texts(artifact: Artifact) -> dict[str, list[str]]:
    stored = artifact.checksums["files"]
    return {name: read_strings(artifact.path, name) for name in ("paths", "labels") if f"{name}/zarr.json" in stored}


def _pieces(array: ArrayReader, rows: int) -> Iterator[np.ndarray]:
    return (array[start : min(start + rows, array.shape[0])] for start in range(0, array.shape[0], rows))


def _npz(artifact: Artifact, arrays: dict[str, ArrayReader], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, texts in _texts(artifact).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.array(texts))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": array.shape}
                )
                for piece in _pieces(array, array.shard_rows):
                    file.write(piece.data.cast("B"))


def _csv(artifact: Artifact, arrays: dict[str, ArrayReader], path: Path) -> None:
    widths, texts = {name: math.prod(array.shape[1:]) for name, array in arrays.items()}, _texts(artifact)
    if (columns := sum(widths.values())) > MOST_COLUMNS:
        raise InputError(f"That is {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Write .npz or .zarr.")
    header = [name[:-1] for name in texts] + [f"{name}_{n}" for name, width in widths.items() for n in range(width)]
    named, numbers = zip(*texts.values(), strict=True), ",%.9g" * columns + "\r\n"
    rows = min(array.shard_rows for array in arrays.values())
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(map(inert, header))
        names = csv.writer(file, lineterminator="", quoting=csv.QUOTE_ALL)
        for pieces in zip(*(_pieces(array, rows) for array in arrays.values()), strict=True):
            for values in np.hstack([piece.reshape(len(piece), -1) for piece in pieces]):
                names.writerow(map(inert, next(named)))
                file.write(numbers % tuple(values.tolist()))


def _zarr(artifact: Artifact, arrays: dict[str, ArrayReader], path: Path) -> None:
    import zarr

    for name in (name for name in artifact.checksums["files"] if "/" in name or name == "zarr.json"):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(artifact.file(name), path / name)
    with warnings.catch_warnings(action="ignore"):  # xarray asks for this, and zarr calls it no part of the format yet.
        zarr.consolidate_metadata(path)


def export(artifact: Artifact, path: Path, suffix: str) -> None:
    """Write the features to a new ``path``, in the format that ``suffix`` names."""
    arrays = {row["layer"]: ArrayReader(artifact.path, row["layer"]) for row in artifact.rows}
    require_disk(path.parent, artifact.manifest["bytes"], "The file of --output")
    with artifact.hold():
        {".npz": _npz, ".csv": _csv, ".zarr": _zarr}[suffix](artifact, arrays, path)
