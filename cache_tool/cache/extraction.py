"""Running a network over every view of every image, into the cache of each of its layers."""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numcodecs import Zstd
from torch import Tensor

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job, SharedPart, spread_together
from cache_tool.artifacts.records import from_record
from cache_tool.cache.precision import QUANTISING_BOUND, MapCoder, sample_pixels
from cache_tool.cache.quantising import ARRAYS, DTYPES, quantise
from cache_tool.cache.routes import chunked_by_row
from cache_tool.cache.views import shift_errors, view_places
from cache_tool.data.reuse import Earlier, Reuse, merged
from cache_tool.errors import CachetoolError
from cache_tool.images.images import centre
from cache_tool.images.listing import SPLITS
from cache_tool.models.probes import picture_kinds
from cache_tool.networks.devices import computing, staged, to_images
from cache_tool.sources.source import Source
from cache_tool.system import store
from cache_tool.system.files import bytes_under, require_disk
from cache_tool.system.threads import prefetch
from cache_tool.training.feeds import crop

SHARDS_PER_PART = 4
PRECISION = "precision"  # The part that chooses it.
OUTLIER = "outlier"  # A scratch file that tells all workers that 8 bits have failed a map.


class Extraction(NamedTuple):
    title: str
    images: Path
    views: int
    bits: int
    flip: bool
    maps: int  # In each cache.


class Target(NamedTuple):
    """One of the caches that a forward pass fills."""

    source: Source
    job: Job
    earlier: Earlier | None


class PartTarget(NamedTuple):
    """What a worker needs of a target, for one part."""

    source: Source
    bits: int
    reuse: Reuse


def extract_maps(work: Extraction, targets: Sequence[Target], index: dict[str, Any]) -> list[Summary]:
    jobs = [target.job for target in targets]
    if not all(job.finished(PRECISION) for job in jobs):
        for job in jobs:
            job.start_again()
    if all(target.earlier for target in targets):
        choose: SharedPart = partial(_inherit, [target.earlier.artifact for target in targets if target.earlier])
    else:
        choose = partial(_calibrate, work, [target.source for target in targets])
    (found,) = spread_together(jobs, "Checking precision", {PRECISION: choose})
    seconds, outliers = _write_caches(work, targets, found, index)
    for place in outliers:  # 8 bits have failed a map. The sample had none such, and an array has one type.
        found[place] |= {PRECISION: found[place][PRECISION] | {"bits": 16}}
        jobs[place].start_again()
        jobs[place].record_part(PRECISION, found[place], {})
    if outliers:
        again = _write_caches(work, [targets[n] for n in outliers], [found[n] for n in outliers], index)[0]
        seconds = again + seconds * (len(outliers) < len(targets))
    return [
        {"images_per_second": work.maps / seconds, PRECISION: own[PRECISION], "shift_error": own["shift_error"]}
        | {"float32_bytes": 4 * work.maps * math.prod(target.source.map_shape)}
        for target, own in zip(targets, found, strict=True)
    ]


def _shard_rows(source: Source, views: int, bits: int) -> int:
    return store.nested_rows(views * math.prod(source.map_shape) * np.dtype(DTYPES.get(bits, "uint8")).itemsize)


def _create(folder: Path, source: Source, bits: int, columns: dict[str, Any], places: np.ndarray) -> int:
    """One split's arrays. Returns the rows of a shard."""
    (channels, height, width), (count, views, _) = source.map_shape, places.shape
    maps, shard = {"image": count, "view": views}, _shard_rows(source, views, bits)
    store.create_group(folder)
    chunk = [1, 1, 1] if chunked_by_row(source.map_shape) else [1, 1]
    dimensions = maps | {"y": height, "x": width, "channel": channels}
    store.create_array(folder / "features", dimensions, DTYPES.get(bits, "uint8"), shard, chunk)
    for name in ARRAYS[1:]:
        store.create_array(folder / name, maps | {"channel": channels}, "float32", shard, [1, 1])
    store.write_array(folder / "labels", np.array(columns["labels"], np.int64), ["image"])
    store.write_strings(folder / "paths", columns["paths"], "image")
    store.write_array(folder / "crops", places.astype(np.int16), ["image", "view", "top_left_flipped"])
    return shard


def _write_caches(
    work: Extraction, targets: Sequence[Target], found: Sequence[Summary], index: dict[str, Any]
) -> tuple[float, list[int]]:
    """Returns the seconds of the loop, and the places of the targets in which some map needs more bits."""
    jobs = [target.job for target in targets]
    written = sum(bytes_under(job.folder) for job in jobs)
    needed = 1.1 * work.maps * sum(own["bytes"] for own in found) - written
    require_disk(jobs[0].folder, needed, f"The cache of {work.title}")
    chosen = []
    for (source, job, earlier), bits in zip(targets, (own[PRECISION]["bits"] for own in found), strict=True):
        if bits != work.bits:
            progress.listener.note(f"Some maps of {source.label} need more than 8 bits to stay within 1%.")
        store.create_group(job.folder, classes=index["classes"], source=source.label, bits=bits)
        same_type = earlier and earlier.artifact.summary[PRECISION]["bits"] == bits
        chosen.append((source, bits, earlier if same_type else None))
    parts: dict[str, SharedPart] = {}
    for split in SPLITS:
        columns, views = index["splits"][split], work.views if split == "train" else 1
        places = view_places(targets[0].source.preprocessing, split, columns["digests"], views, work.flip)
        shards = [
            _create(job.folder / split, source, bits, columns, places)
            for job, (source, bits, _) in zip(jobs, chosen, strict=True)
        ]
        length = max(max(shards), SHARDS_PER_PART * min(shards))
        for start in range(0, len(places), length):
            span = places[start : start + length]
            layers = [
                PartTarget(source, own, Reuse.of(earlier, split, start, len(span))) for source, own, earlier in chosen
            ]
            parts[f"{split}-{start}-{length}"] = partial(_extract_part, work, layers, split, start, span, min(shards))
    done = spread_together(jobs, f"Extracting {work.title}", parts)
    outliers = [place for place in range(len(jobs)) if any(part[place][OUTLIER] for part in done)]
    return sum(part[0]["seconds"] for part in done) / min(jobs[0].runner.slots, len(parts)), outliers


def _coder(sources: Sequence[Source], bits: int, job: Job, device: torch.device) -> MapCoder:
    def load() -> MapCoder:
        network = sources[0].all_features(sources, job.parent(sources[0]))
        return MapCoder(network, sources[0].preprocessing.size, device, bits)

    return job.once((device, *(source.key for source in sources)), load)


def _inherit(earlier: Sequence[Artifact], jobs: Sequence[Job]) -> list[Summary]:
    """What was measured for the caches whose maps are taken over."""
    return [
        {name: one.summary[name] for name in (PRECISION, "shift_error")}
        | {"bytes": one.manifest["bytes"] / from_record(one.manifest["step"]).maps}
        for one in earlier
    ]


def _calibrate(work: Extraction, sources: Sequence[Source], jobs: Sequence[Job]) -> list[Summary]:
    """What a sample shows of each cache: its type, its error, its size, and whether its maps may be shifted."""
    with computing(jobs[0].device) as device:
        pixels = sample_pixels(store.ArrayReader(work.images, "train/pixels"))
        crops, coder = centre(pixels, sources[0].preprocessing), _coder(sources, work.bits, jobs[0], device)
        images, found = to_images(crops, device), []
        layers = zip(coder.code(images, picture_kinds(crops)), coder(images), strict=True)
        for (coded, truth), shift_error in zip(layers, shift_errors(coder, pixels, sources, device), strict=True):
            codes = coded.codes[::2].contiguous().cpu().numpy()
            size = np.mean([len(Zstd(1).encode(one)) for one in codes]) + 8 * codes.shape[-1]
            error = float(coded.errors(truth).max())
            # Where the sample comes near the bound, some later map would pass it, and all would be written again.
            near = work.bits == 8 and quantise(truth, 8).errors(truth).max() > QUANTISING_BOUND
            bits = 16 if near or codes.dtype == np.int16 else work.bits
            if not math.isfinite(error):
                raise CachetoolError(
                    f"The maps of {work.title} are not finite, so nothing was saved. Check its weights."
                )
            precision = {"bits": bits, "error": error, "exact_share": coder.usual_share(crops)}
            found.append({PRECISION: precision, "bytes": float(size), "shift_error": shift_error})
    return found


def _extract_part(
    work: Extraction, layers: Sequence[PartTarget], split: str, start: int, places: np.ndarray, block: int,
    jobs: Sequence[Job],
) -> list[Summary]:  # fmt: skip
    """It goes through the ``places`` in blocks of so many images, which divide every shard."""
    outliers, names = [job.scratch / OUTLIER for job in jobs], [f"{split}/{name}" for name in ARRAYS]
    pixels, size = store.ArrayReader(work.images, f"{split}/pixels"), layers[0].source.preprocessing.size
    writers = [[store.RowWriter(job.folder, name, start) for name in names] for job in jobs]
    views, loading, began = places.shape[1], 0.0, time.perf_counter()
    with computing(jobs[0].device) as device:

        def read(first: int) -> tuple[np.ndarray, list[list[np.ndarray]], Tensor, np.ndarray]:
            masks, old = zip(*(layer.reuse.read(names, slice(first, first + block)) for layer in layers), strict=True)
            new = np.any(masks, 0)
            rows = first + np.flatnonzero(new)
            images = (image for image in pixels[start + rows] for _ in range(views))
            crops = crop(images, places[rows].reshape(-1, 3), size)
            return new, list(old), staged(crops, device), picture_kinds(crops)

        firsts = range(0, len(places), block)
        for first, (new, old, crops, kinds) in zip(
            firsts, prefetch(read, firsts, int(device.type != "cpu")), strict=True
        ):
            if all(map(Path.exists, outliers)):
                break
            made: list[tuple[list[np.ndarray], bool]] = [([], True)] * len(layers)
            if new.any():
                loading -= time.perf_counter()
                coder = _coder([layer.source for layer in layers], work.bits, jobs[0], device)
                loading += time.perf_counter()
                made = _code(coder, crops, kinds, [layer.bits for layer in layers], device)
            for layer, own, had, (arrays, within), outlier in zip(layers, writers, old, made, outliers, strict=True):
                if arrays and not (finite := np.isfinite(arrays[1]).all(1)).all():
                    row = start + first + np.flatnonzero(new)[finite.argmin() // views]
                    path = store.read_strings(jobs[0].folder, f"{split}/paths")[row]
                    raise CachetoolError(
                        f"The map of {layer.source.title} for {path} is not finite. Check its weights."
                    )
                if not within:
                    outlier.touch()
                channels, height, width = layer.source.map_shape
                shapes = ((height, width, channels), (channels,), (channels,))
                arrays = [array.reshape(-1, views, *shape) for array, shape in zip(arrays, shapes, strict=False)]
                for writer, rows in zip(own, merged(had, new, arrays), strict=True):
                    writer.append(rows)
    files = [[file for writer in own for file in writer.finish()] for own in writers]
    seconds = time.perf_counter() - began - loading
    return [
        {"files": own, "seconds": seconds, OUTLIER: mark.exists()} for own, mark in zip(files, outliers, strict=True)
    ]


def _code(
    coder: MapCoder, crops: Tensor, kinds: np.ndarray, bits: Sequence[int], device: torch.device
) -> list[tuple[list[np.ndarray], bool]]:
    """For each layer: codes, scales and offsets, and whether its cache's ``bits`` can hold them all.

    Each batch is quantised and checked while it is still in the processor's cache.
    """
    layers, fits = [list[Tensor]() for _ in bits], [True] * len(bits)
    batch = coder.batch
    for some in (slice(first, first + batch) for first in range(0, len(crops), batch)):
        for place, coded in enumerate(coder.code(to_images(crops[some], device), kinds[some])):
            if bits[place] == 16 and coded.codes.dtype == torch.uint8:
                coded = coded.widened()
            elif bits[place] == 8 and coded.codes.dtype == torch.int16:  # This cache will be written again.
                coded, fits[place] = coded._replace(codes=coded.codes.byte()), False
            layers[place] = layers[place] or [part.new_empty((len(crops), *part.shape[1:])) for part in coded]
            for whole, part in zip(layers[place], coded, strict=True):
                whole[some] = part
    return [([whole.cpu().numpy() for whole in wholes], fit) for wholes, fit in zip(layers, fits, strict=True)]
