"""Every stimulus's activations: for a base one layer at a time, and for a backbone all layers from one pass."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool import progress
from cache_tool.networks.devices import Shrinking, inference_batch, send
from cache_tool.networks.freezing import as_tuple, freeze
from cache_tool.networks.positions import as_vectors
from cache_tool.system import hardware
from cache_tool.system.files import require_disk

BUFFER_BYTES = 2_800_000_000  # With torch beside it, under 4 GB. The paper's largest layer takes 2.6 GB.


def _buffer(rows: int, columns: int, scratch: Path, limit: int = 0) -> np.ndarray:
    """Float32 rows in memory, or past the limit in a temporary file. Either is given back when dropped."""
    size = 4 * rows * columns
    if size <= min(limit or BUFFER_BYTES, hardware.spare_memory()):
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
            memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, np.float32).reshape(rows, columns)
    require_disk(scratch, size, "The stimuli's activations")
    with tempfile.TemporaryFile(dir=scratch) as file:
        return np.memmap(file, np.float32, "w+", shape=(rows, columns))


@torch.no_grad()
def stage_activations(
    stages: dict[str, nn.Module], batches: Iterable[Tensor], count: int, example: Tensor, scratch: Path
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each stage's (count, H, W, C) output. Each overwrites the one before, so none is computed twice."""
    frozen, shapes, device = {}, [], example.device
    batch = inference_batch(device, 2 * example.shape[-1])
    for name, stage in stages.items():
        frozen[name] = Shrinking(freeze(stage, example))
        example = frozen[name](example)
        shapes.append(example.permute(0, 2, 3, 1).shape[1:])
    buffer = _buffer(count, max(shape.numel() for shape in shapes), scratch)
    for (name, run), shape in zip(frozen.items(), shapes, strict=True):
        done = 0
        for inputs in batches:
            torch.from_numpy(buffer[done : done + len(inputs), : shape.numel()]).copy_(
                as_vectors(run(inputs)).flatten(1)
            )
            done += len(inputs)
        outputs = buffer[:, : shape.numel()].reshape(count, *shape)
        yield name, outputs
        batches = as_batches(outputs, batch, device)


def as_batches(maps: np.ndarray, batch: int, device: torch.device) -> Iterator[Tensor]:
    for start in range(0, len(maps), batch):
        yield send(np.ascontiguousarray(maps[start : start + batch]), device).permute(0, 3, 1, 2)


@torch.no_grad()
def all_outputs(
    network: nn.Module, batches: Iterable[Tensor], count: int, example: Tensor, scratch: Path
) -> list[np.ndarray]:
    """Each of a network's outputs for all images, from one pass. Maps become (count, H, W, C)."""

    def laid_out(images: Tensor) -> list[Tensor]:
        return [one.permute(0, 2, 3, 1) if one.ndim == 4 else one for one in as_tuple(run(images))]

    run, done = Shrinking(freeze(network, example)), 0
    shapes = [one.shape[1:] for one in laid_out(example)]
    sizes = [count * shape.numel() for shape in shapes]
    whole = _buffer(1, sum(sizes), scratch, hardware.spare_memory())[0]
    arrays = [
        part.reshape(count, *shape) for part, shape in zip(np.split(whole, np.cumsum(sizes)[:-1]), shapes, strict=True)
    ]
    with progress.listener.track(f"Activations of {count:,} images", count) as advance:
        for images in batches:
            for array, output in zip(arrays, laid_out(images), strict=True):
                torch.from_numpy(array[done : done + len(images)]).copy_(output)
            done += len(images)
            advance(len(images))
    return arrays
