"""Running a network over images once, into a Zarr array for each layer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.cache.precision import BOUND, SAMPLE, FastSource, can_lower, not_finite
from cache_tool.data.reuse import Earlier, Reuse, merged
from cache_tool.errors import InputError
from cache_tool.experiments.networks import Network
from cache_tool.feature_arrays.pooling import Pooled, has_class_token
from cache_tool.images.listing import Files
from cache_tool.models.outputs import Tap
from cache_tool.networks.devices import computing
from cache_tool.networks.freezing import probe
from cache_tool.system import store
from cache_tool.system.files import bytes_under, require_disk
from cache_tool.training.feeds import file_batches

IMAGES_PER_PART = 256
OWN_ARRAYS = ("paths", "labels")


class Reading(NamedTuple):
    network: Network
    taps: list[Tap]
    pool: str

    def open(self, job: Job, device: torch.device) -> FastSource:
        def load() -> FastSource:
            pooled = Pooled(self.network.load(job.workspace), self.taps, self.pool)
            return FastSource(pooled, self.network.preprocessing.size, device)

        return job.once(device, load)


def write_features(
    network: Network, layers: Sequence[str], pool: str, files: Files, labels: list[str],
    earlier: Earlier | None, job: Job,
) -> Summary:  # fmt: skip
    inherited = earlier.artifact.summary["layout"] if earlier else None
    lay_out = partial(_inherit, inherited) if inherited else partial(_lay_out, network, layers, pool, files)
    (layout,) = job.spread("Finding the layers", {"layout": lay_out})
    shapes, count = layout["shapes"], len(files.paths)
    needed = 4 * count * sum(map(math.prod, shapes.values())) - bytes_under(job.folder)
    require_disk(job.folder, needed / 2, f"These features of {count:,} images")
    store.create_group(job.folder, network=network.label, pool=pool, layers=list(shapes))
    store.write_strings(job.folder / "paths", files.paths, "image")
    if any(labels):
        store.write_strings(job.folder / "labels", labels, "image")
    shards = {name: store.nested_rows(4 * math.prod(shape), len(shapes)) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        axes = [f"{name}_{axis}" for axis in (range(len(shape)) if len(shape) > 1 else ["feature"])]
        dimensions = {"image": count} | dict(zip(axes, shape, strict=True))
        chunk = 1 if len(shape) > 1 else shards[name]
        store.create_array(job.folder / name, dimensions, "float32", shards[name], [chunk])
    reading = Reading(network, [Tap(*tap) for tap in layout["taps"]], pool)
    work = partial(_part, reading, layout["exact_share"], list(shapes), min(shards.values()))
    parts = {
        str(start): partial(work, some, Reuse.of(earlier, "", start, len(some.paths)), start)
        for start, some in files.pieces(max(IMAGES_PER_PART, *shards.values()))
    }
    job.spread(f"Features of {network.label}", parts)
    return {"rows": [{"layer": name, "shape": [count, *shape]} for name, shape in shapes.items()], "layout": layout}


def _inherit(layout: Summary, job: Job) -> Summary:
    return layout


@torch.no_grad()
def _lay_out(network: Network, names: Sequence[str], pool: str, files: Files, job: Job) -> Summary:
    """Which layers there are, their shapes, and how much of the network can run in 16 bits."""
    with computing(job.device) as device:
        loaded, size = network.load(job.workspace), network.preprocessing.size
        layers = network.find_layers(job.workspace, loaded, names)
        if pool == "cls":
            plain = [one.name for one in layers if math.prod(one.shape[1:]) > 1 and not has_class_token(one)]
            layers = [one for one in layers if one.name not in plain]
            if refused := [name for name in plain if name in names or not layers]:
                raise InputError(f"--layer {refused[0]} has no class token. Give --pool mean, max or none.")
        if not layers:
            raise InputError(f"{network.label} has no layer that gives a map. Name one with --layer.")
        if taken := [one.name for one in layers if one.name in OWN_ARRAYS or "/" in one.name]:
            raise InputError(f"--layer {taken[0]} cannot be the name of an array. Rename that layer.")
        taps = [one.tap for one in layers]
        fast = job.once(device, lambda: FastSource(Pooled(loaded, taps, pool), size, device))
        outputs, share = fast(probe((1, 3, size, size)).to(device), exact=True), 1.0
        if can_lower(device) and len(files.paths) > 8 * SAMPLE:  # Fewer images would not repay the trials.
            sample = files.take(np.linspace(0, len(files.paths) - 1, SAMPLE).astype(int))
            (images,) = file_batches(sample, network.preprocessing, SAMPLE, device)
            share, _ = fast.settle(images, fast(images, exact=True), [BOUND] * len(taps))
    shapes = {one.name: list(output.shape[1:]) for one, output in zip(layers, outputs, strict=True)}
    return {"shapes": shapes, "taps": taps, "exact_share": share}


def _part(
    reading: Reading, exact_share: float, names: list[str], block: int, files: Files, reuse: Reuse, start: int, job: Job
) -> Summary:
    writers = [store.RowWriter(job.folder, name, start) for name in names]
    with computing(job.device) as device:
        for first, some in files.pieces(block):
            new, old = reuse.read(names, slice(first, first + block))
            made = _compute(reading, exact_share, some.take(np.flatnonzero(new)), job, device) if new.any() else []
            for writer, rows in zip(writers, merged(old, new, made), strict=True):
                writer.append(rows)
    return {"files": [file for writer in writers for file in writer.finish()]}


def _compute(reading: Reading, exact_share: float, files: Files, job: Job, device: torch.device) -> list[np.ndarray]:
    network = reading.open(job, device)
    network.lower(exact_share)
    for exact in (False, True):  # float16 may overflow.
        wholes, done = list[torch.Tensor](), 0
        for images in file_batches(files, reading.network.preprocessing, network.batch, device):
            outputs = network(images, exact=exact)
            # Keeping each batch's small tensors would pin the large blocks between them in the heap.
            wholes = wholes or [one.new_empty((len(files.paths), *one.shape[1:])).float() for one in outputs]
            for whole, output in zip(wholes, outputs, strict=True):
                whole[done : done + len(images)] = output
            done += len(images)
        arrays = [whole.cpu().numpy() for whole in wholes]
        if all(np.isfinite(array).all() for array in arrays):
            return arrays
    raise not_finite(reading.network.label)
