"""Sharded, compressed, checksummed Zarr v3 arrays, written and read in bulk through TensorStore."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from cache_tool.errors import damaged
from cache_tool.system import hardware
from cache_tool.system.files import as_text, write_json

SHARD_BYTES = 96_000_000  # Before compression. Two shards are in memory while an array is written.
_SYSTEM_ERRORS = (
    errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM, errno.ENFILE, errno.EMFILE,
    errno.EIO, errno.ESTALE, errno.ENOMEM, errno.ETIMEDOUT,
)  # fmt: skip
_forked = False  # TensorStore aborts in a forked process, such as a DataLoader's worker.
os.register_at_fork(after_in_child=lambda: globals().update(_forked=True))


def _shard_name(shard: int, dimensions: int) -> str:
    return f"c.{shard}" + ".0" * (dimensions - 1)


def rows_per_shard(row_bytes: int) -> int:
    return max(1, min(256, SHARD_BYTES // row_bytes))


def nested_rows(row_bytes: int, arrays: int = 1) -> int:
    """Rows in a shard of one of several arrays that are filled together. Powers of two divide each other."""
    return 1 << rows_per_shard(row_bytes * max(1, arrays // 4)).bit_length() - 1


def create_group(path: Path, **attributes: Any) -> None:
    write_json(path / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def create_array(path: Path, dimensions: dict[str, int], dtype: str, shard_rows: int, chunk: Sequence[int]) -> None:
    """Describe an array. ``chunk`` gives a chunk's first lengths; it spans the other dimensions."""
    shape = list(dimensions.values())
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    compressor = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
    if dtype == "int16":  # High and low bytes go apart. Unused high bytes then cost nothing.
        settings = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "typesize": 2, "blocksize": 1 << 21}
        compressor = {"name": "blosc", "configuration": settings}
    sharding = {
        "chunk_shape": [*chunk, *shape[len(chunk) :]],
        "codecs": [plain, compressor, {"name": "crc32c"}],
        "index_codecs": [plain, {"name": "crc32c"}],
        "index_location": "end",
    }
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "dimension_names": list(dimensions),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [shard_rows, *shape[1:]]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {},
    }
    write_json(path / "zarr.json", metadata)


def write_array(path: Path, values: np.ndarray, dimensions: Sequence[str]) -> None:
    """Store a small array in one chunk."""
    rows = len(values)
    create_array(path, dict(zip(dimensions, values.shape, strict=True)), values.dtype.name, rows, [rows])
    writer = ShardWriter(path.parent, path.name)
    writer.write(0, values)
    writer.finish()


def write_strings(path: Path, values: Sequence[str], dimension: str) -> None:
    import zarr  # TensorStore has no string arrays.
    from zarr.codecs import Crc32cCodec, ZstdCodec

    array = zarr.create_array(
        path,
        shape=(len(values),),
        chunks=(len(values),),
        dtype=str,
        compressors=[ZstdCodec(), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=[dimension],
        overwrite=True,
    )
    array[:] = np.array([as_text(value) for value in values], dtype=object)


def read_strings(artifact: Path, name: str) -> list[str]:
    import zarr

    if not (artifact / name / "c.0").is_file():  # zarr would read a missing chunk as empty strings.
        raise damaged(artifact, f"{name}/c.0 is missing")
    try:
        return np.asarray(zarr.open_array(artifact / name, mode="r")[:]).tolist()
    except (ValueError, FileNotFoundError) as error:
        raise damaged(artifact, f"{name} has changed") from error


@cache
def _context(threads: int) -> ts.Context:
    return ts.Context({"data_copy_concurrency": {"limit": threads}, "file_io_concurrency": {"limit": max(4, threads)}})


@contextmanager
def _system_errors(path: Path) -> Iterator[None]:
    """TensorStore raises ValueError for everything. A full disk or a denied permission is no damage."""
    try:
        yield
    except ValueError as error:
        for code in _SYSTEM_ERRORS:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(path)) from None
        raise


def _open(path: Path) -> Any:
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": f"{path}/"},
        "fill_missing_data_reads": False,  # A missing chunk is an error, so chunks of zeros must be written.
        "store_data_equal_to_fill_value": True,
    }
    return ts.open(spec, context=_context(hardware.cores())).result()


class ShardWriter:
    """Writes whole shards, compressing one while the caller computes the next."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        with _system_errors(folder / name):
            self._array = _open(folder / name)
        self.shard_rows: int = self._array.chunk_layout.write_chunk.shape[0]
        self._pending: Any = None
        self._files: list[str] = []

    def write(self, start: int, rows: np.ndarray) -> None:
        """``rows`` must stay as they are until the next call has returned."""
        self.finish()
        name = f"{self._name}/{_shard_name(start // self.shard_rows, rows.ndim)}"
        (self._folder / name).unlink(missing_ok=True)
        self._pending = self._array[start : start + len(rows)].write(rows, can_reference_source_data_indefinitely=True)
        self._files.append(name)

    def finish(self) -> list[str]:
        """Wait until all is on disk, and return the files written."""
        pending, self._pending = self._pending, None
        if pending is not None:
            with _system_errors(self._folder / self._name):
                pending.commit.result()
        return self._files


class RowWriter:
    """Takes consecutive rows in pieces that divide a shard, from the start of one."""

    def __init__(self, folder: Path, name: str, start: int) -> None:
        self._shards, self._start, self._held = ShardWriter(folder, name), start, list[np.ndarray]()

    def append(self, rows: np.ndarray) -> None:
        self._held.append(rows)
        if sum(map(len, self._held)) == self._shards.shard_rows:
            self._write()

    def _write(self) -> None:
        rows = np.concatenate(self._held) if len(self._held) > 1 else self._held[0]
        self._shards.write(self._start, rows)
        self._start, self._held = self._start + len(rows), []

    def finish(self) -> list[str]:
        if self._held:
            self._write()
        return self._shards.finish()


class ArrayReader:
    """An array of an artifact. Damage raises an error that names the cure; nothing reads as zeros."""

    def __init__(self, artifact: Path, name: str) -> None:
        self._artifact, self._name = artifact, name
        with self._reporting():
            self._array = None if _forked else _open(artifact / name)
            metadata = json.loads((artifact / name / "zarr.json").read_bytes())
        self.shape: tuple[int, ...] = tuple(metadata["shape"])
        self.dtype = np.dtype(metadata["data_type"])
        self.shard_rows: int = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        self.chunk: tuple[int, ...] = tuple(metadata["codecs"][0]["configuration"]["chunk_shape"])

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with _system_errors(self._artifact / self._name):
                yield
        except ValueError as error:
            raise damaged(self._artifact, f"a chunk of {self._name} is missing or has changed") from error

    def __getitem__(self, index: Any) -> np.ndarray:
        if _forked or self._array is None:
            return self._read_with_zarr(index)
        selection = self._array[index]
        with self._reporting():
            return selection.read().result()

    def _read_with_zarr(self, index: Any) -> np.ndarray:
        """Only the first index may be an array. zarr would read a missing or empty shard as zeros."""
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows, folder = np.arange(self.shape[0])[first], self._artifact / self._name
        with self._reporting():
            for shard in np.unique(rows // self.shard_rows):
                file = folder / _shard_name(shard, len(self.shape))
                if not file.is_file() or not file.stat().st_size:
                    raise ValueError(file)
            return np.stack([self._zarr[(row, *rest)] for row in rows.tolist()])

    @cached_property
    def _zarr(self) -> Any:
        import zarr

        return zarr.open_array(self._artifact / self._name, mode="r")

    def whole(self) -> np.ndarray:
        """All of the array, a shard at a time, so that only one compressed shard is in memory."""
        values = np.empty(self.shape, self.dtype)
        for start in range(0, len(values), self.shard_rows):
            rows = slice(start, min(start + self.shard_rows, len(values)))
            values[rows] = self[rows]
        return values
