"""Running the loop in a workspace: in parts that resume and spread over workers, and only on images that are new."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.data.reuse import Earlier, Reuse, merged
from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.measured import Measured, picture_notes
from cache_tool.system import store
from cache_tool.system.files import bytes_under, require_disk, write_json

IMAGES_PER_PART, PASSES_PER_PART = 256, 2048
PICTURES, FACTS = "pictures.npy", "facts.json"
_OWN_ARRAYS = ("paths", "labels")


def store_measurements(
    title: str, make: Callable, images: Images, earlier: Earlier | None, by_column: bool, job: Job
) -> Summary:
    """Store a Zarr array for each output of the measurer that ``make`` gives from a job.

    With ``by_column``, the arrays are cheap to read along their second axis, and otherwise image by image.
    """
    (layout,) = job.spread(f"Examining {title}", {"layout": partial(_lay_out, make)})
    shapes, count = layout["shapes"], len(images)
    needed = 4 * count * sum(map(math.prod, shapes.values())) - bytes_under(job.folder)
    require_disk(job.folder, needed / 2, f"What is measured of {count:,} images")
    store.create_group(job.folder, layers=list(shapes), **layout["attributes"])
    store.write_strings(job.folder / "paths", images.paths, "image")
    if any(images.labels):
        store.write_strings(job.folder / "labels", images.labels, "image")
    part = min(IMAGES_PER_PART, 1 << max(1, PASSES_PER_PART // layout["passes"]).bit_length() - 1)
    shards = {name: min(part, store.nested_rows(4 * math.prod(shape), len(shapes))) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        axes = [f"{name}_{axis}" for axis in (range(len(shape)) if len(shape) > 1 else ["feature"])]
        chunk = [shards[name]] if len(shape) == 1 else [shards[name], 1] if by_column else [1]
        dimensions = {"image": count} | dict(zip(axes, shape, strict=True))
        store.create_array(job.folder / name, dimensions, "float32", shards[name], chunk)
    pictures = np.zeros(count, np.int64)
    if earlier := earlier if earlier and not earlier.artifact.fault(PICTURES) else None:
        pictures = np.load(earlier.artifact.file(PICTURES))[earlier.rows[""]]
    work = partial(_part, make, list(shapes), min(shards.values()))
    parts = {
        str(start): partial(work, some, Reuse.of(earlier, "", start, len(some)), start)
        for start, some in images.pieces(part)
    }
    measured = np.concatenate([done["pictures"] for done in job.spread(f"Running {title}", parts)])
    np.save(job.folder / PICTURES, pictures := np.where(measured, measured, pictures))
    rows = [{"layer": name, "shape": [count, *shape]} for name, shape in shapes.items()]
    return {"rows": rows, "notes": picture_notes(images, pictures)}


def _lay_out(make: Callable, job: Job) -> Summary:
    measurer = job.once("measurer", partial(make, job))
    shapes = {name: shape for name, shape in measurer.shapes().items() if math.prod(shape)}
    if taken := [name for name in shapes if name in _OWN_ARRAYS or "/" in name]:
        raise InputError(f"--layer {taken[0]} cannot be the name of an array. Rename that layer.")
    write_json(job.folder / FACTS, measurer.facts)
    attributes = {"network": measurer.model.name} | {
        key: measurer.facts[key] for key in measurer.facts.keys() & {"pool"}
    }
    return {"shapes": shapes, "passes": measurer.passes, "attributes": attributes, "files": [FACTS]}


def _part(make: Callable, names: list[str], block: int, images: Images, reuse: Reuse, start: int, job: Job) -> Summary:
    """Its ``pictures`` are 0 for the images whose rows are taken over."""
    from cache_tool.models.loop import run

    writers, pictures = [store.RowWriter(job.folder, name, start) for name in names], np.zeros(len(images), np.int64)
    for first, some in images.pieces(block):
        new, old = reuse.read(names, slice(first, first + block))
        made = []
        if len(rows := np.flatnonzero(new)):
            measured = run(job.once("measurer", partial(make, job)), some.take(rows))
            made, pictures[first + rows] = [measured.arrays[name] for name in names], measured.pictures
        for writer, values in zip(writers, merged(old, new, made), strict=True):
            writer.append(values)
    return {"files": [file for writer in writers for file in writer.finish()], "pictures": pictures.tolist()}


def load_measurements(artifact: Artifact) -> Measured:
    """Its arrays stay on disk until they are indexed. An output with no values, such as no logits, is left out."""
    arrays = {row["layer"]: store.ArrayReader(artifact.path, row["layer"]) for row in artifact.rows}
    return Measured(arrays, np.load(artifact.file(PICTURES)), artifact.read_json(FACTS))
