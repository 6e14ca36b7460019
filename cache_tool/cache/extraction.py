"""Running a source over every view of every image, into the cache."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numcodecs import Zstd
from torch import Tensor

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.cache.precision import BOUND, FastSource, Precision, not_finite, sample_pixels
from cache_tool.cache.quantising import ARRAYS, DTYPES
from cache_tool.cache.routes import chunked_by_row
from cache_tool.cache.views import shift_error, view_places
from cache_tool.data.centres import centre
from cache_tool.data.splitting import SPLITS
from cache_tool.networks.devices import computing, staged
from cache_tool.sources.source import Source
from cache_tool.system import store
from cache_tool.system.files import files_under, require_disk
from cache_tool.system.threads import prefetch
from cache_tool.training.feeds import crop, to_images

SHARDS_PER_PART = 4
OUTLIER = "outlier"  # A scratch file that tells all workers that 8 bits have failed a map.


class Extraction(NamedTuple):
    title: str
    source: Source
    stored: Artifact  # The source's.
    images: Path
    views: int
    bits: int
    flip: bool
    maps: int


def extract_maps(work: Extraction, index: dict[str, Any], job: Job) -> Summary:
    (found,) = job.spread("Checking precision", {"precision": partial(_calibrate, work)})
    precision = Precision(**found["precision"])
    seconds = _write_cache(work, index, job, precision, found["bytes"])
    if seconds is None:  # 8 bits have failed a map. The sample had none such, and an array has one type.
        precision = precision.widened()
        job.start_again()
        job.record_part("precision", found | {"precision": precision._asdict()}, {})
        seconds = _write_cache(work, index, job, precision, found["bytes"])
    assert seconds
    return {
        "images_per_second": work.maps / seconds,
        "precision": precision._asdict(),
        "shift_error": found["shift_error"],
        "float32_bytes": 4 * work.maps * math.prod(work.source.map_shape),
    }


def _write_cache(
    work: Extraction, index: dict[str, Any], job: Job, precision: Precision, map_bytes: float
) -> float | None:
    """Returns the seconds of the loop, or None if some map needs more bits."""
    if precision.fitted:
        progress.listener.note(f"Some maps of {work.source.label} need more than 8 bits to stay within 1%.")
    written = sum(file.stat().st_size for file in files_under(job.folder))
    require_disk(job.folder, 1.1 * work.maps * map_bytes - written, f"The cache of {work.title}")
    channels, height, width = work.source.map_shape
    dtype = DTYPES.get(precision.bits, "uint8")
    store.create_group(job.folder, classes=index["classes"], source=work.source.label, bits=precision.bits)
    parts = {}
    for split in SPLITS:
        folder, columns = job.folder / split, index["splits"][split]
        count, views = len(columns["paths"]), work.views if split == "train" else 1
        shard = store.rows_per_shard(views * channels * height * width * np.dtype(dtype).itemsize)
        maps = {"image": count, "view": views}
        store.create_group(folder)
        chunk = [1, 1, 1] if chunked_by_row(work.source.map_shape) else [1, 1]
        store.create_array(
            folder / "features", maps | {"y": height, "x": width, "channel": channels}, dtype, shard, chunk
        )
        for name in ARRAYS[1:]:
            store.create_array(folder / name, maps | {"channel": channels}, "float32", shard, [1, 1])
        store.write_array(folder / "labels", np.array(columns["labels"], np.int64), ["image"])
        store.write_strings(folder / "paths", columns["paths"], "image")
        places = view_places(work.source, split, columns["digests"], views, work.flip)
        store.write_array(folder / "crops", places.astype(np.int16), ["image", "view", "top_left_flipped"])
        for start in range(0, count, SHARDS_PER_PART * shard):
            span = places[start : start + SHARDS_PER_PART * shard]
            parts[f"{split}-{start}"] = partial(_extract_part, work, precision, split, start, span)
    try:
        done = job.spread(f"Extracting {work.title}", parts)
    finally:
        _loaded.clear()
    if any(part.get(OUTLIER) for part in done):
        return None
    return sum(part["seconds"] for part in done) / min(job.runner.slots, len(parts))


_loaded: dict[object, FastSource] = {}  # The last source, so that a worker loads it once for all its parts.


def _network(work: Extraction, job: Job, device: torch.device) -> FastSource:
    key = (work.stored.id, work.stored.manifest["weights"], device)
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = FastSource(work.source.features(work.stored), work.source.preprocessing.size, device)
    return _loaded[key]


def _calibrate(work: Extraction, job: Job) -> Summary:
    with computing(job.device) as device:
        pixels = sample_pixels(store.ArrayReader(work.images, "train/pixels"))
        images = to_images(centre(pixels, work.source.preprocessing), device)
        network = _network(work, job, device)
        shifting = shift_error(partial(network, exact=True), pixels, work.source, device)
        precision = network.calibrate(images, work.bits, work.source.title)
        codes = precision.code(network(images[::2])).codes.contiguous().cpu().numpy()
    size = np.mean([len(Zstd(1).encode(one)) for one in codes]) + 8 * codes.shape[-1]
    return {"precision": precision._asdict(), "bytes": float(size), "shift_error": shifting}


def _extract_part(
    work: Extraction, precision: Precision, split: str, start: int, places: np.ndarray, job: Job
) -> Summary:
    outlier = job.scratch / OUTLIER
    if outlier.exists():
        return {"seconds": 0, OUTLIER: True}
    pixels = store.ArrayReader(work.images, f"{split}/pixels")
    writers = [store.ShardWriter(job.folder, f"{split}/{name}") for name in ARRAYS]
    views, shard, size = places.shape[1], writers[0].shard_rows, work.source.preprocessing.size
    channels, height, width = work.source.map_shape
    with computing(job.device) as device:
        network = _network(work, job, device)
        network.lower(precision.exact_share)
        began = time.perf_counter()

        def read(first: int) -> Tensor:
            some = places[first : first + shard]
            images = pixels[start + first : start + first + len(some)]
            return staged(crop((image for image in images for _ in range(views)), some.reshape(-1, 3), size), device)

        firsts = range(0, len(places), shard)
        for first, crops in zip(firsts, prefetch(read, firsts, int(device.type != "cpu")), strict=True):
            arrays, within = _code_shard(network, crops, precision, device)
            if not np.isfinite(arrays[1]).all():
                raise not_finite(work.source.title)
            if not within:
                outlier.touch()
                break
            shapes = ((height, width, channels), (channels,), (channels,))
            for writer, array, shape in zip(writers, arrays, shapes, strict=True):
                writer.write(start + first, array.reshape(-1, views, *shape))
    files = [file for writer in writers for file in writer.finish()]
    return {"files": files, "seconds": time.perf_counter() - began, OUTLIER: outlier.exists()}


def _code_shard(
    network: FastSource, crops: Tensor, precision: Precision, device: torch.device
) -> tuple[list[np.ndarray], bool]:
    """Codes, scales and offsets, and whether every map is within the bound."""

    def code(crops: Tensor, exact: bool) -> list[np.ndarray]:
        """Each batch is quantised and checked while it is still in the processor's cache."""
        shard: list[Tensor] = []
        batch = network.batch
        for first in range(0, len(crops), batch):
            maps = network(to_images(crops[first : first + batch], device), exact=exact)
            coded = precision.code(maps)
            errors = coded.errors(maps) if precision.room else coded.scale.new_zeros(len(maps))
            shard = shard or [part.new_empty((len(crops), *part.shape[1:])) for part in (*coded, errors)]
            for whole, part in zip(shard, (*coded, errors), strict=True):
                whole[first : first + len(part)] = part
        return [whole.cpu().numpy() for whole in shard]

    shard = _, scale, _, errors = code(crops, False)
    # In float32 a map does not overflow, and has the whole bound for its quantisation.
    if (again := (errors > precision.room) | ~np.isfinite(scale).all(1)).any():
        for whole, part in zip(shard, code(crops[again], True), strict=True):
            whole[again] = part
    return shard[:3], errors.max() <= BOUND
