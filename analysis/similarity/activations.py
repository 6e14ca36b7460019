"""One model's RDMs, with only one layer's activations in memory at a time."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from analysis.similarity.distances import rdm
from analysis.similarity.exchange import write_rdms
from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.networks.devices import Shrinking, computing, inference_batch, send
from cache_tool.networks.freezing import freeze, probe
from cache_tool.networks.positions import as_vectors, pool
from cache_tool.sources.source import Source
from cache_tool.system import hardware
from cache_tool.system.files import require_disk
from cache_tool.training.feeds import to_images

BUFFER_BYTES = 2_800_000_000  # With torch beside it, under 4 GB. The paper's largest layer takes 2.6 GB.


def _buffer(rows: int, columns: int, scratch: Path) -> np.ndarray:
    """Float32 rows in memory, or past the limit in a temporary file. Either is given back when dropped."""
    size = 4 * rows * columns
    if size <= min(BUFFER_BYTES, hardware.spare_memory()):
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
            memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, np.float32).reshape(rows, columns)
    require_disk(scratch, size, "One layer's activations")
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
        batches = _nchw(outputs, batch, device)


def _nchw(maps: np.ndarray, batch: int, device: torch.device) -> Iterator[Tensor]:
    for start in range(0, len(maps), batch):
        yield send(np.ascontiguousarray(maps[start : start + batch]), device).permute(0, 3, 1, 2)


@torch.no_grad()
def _pooled(head: nn.Module, batches: Iterable[Tensor], followup: bool) -> dict[str, Tensor]:
    """The GAP and softmax layers of a source's classifier, or of its follow-up."""
    before: list[Tensor] = []
    if followup:
        head.get_submodule("network.classifier").register_forward_pre_hook(lambda _, given: before.append(given[0]))
    logits = []
    for maps in batches:
        before += [] if followup else [pool(maps)]
        logits.append(head(maps))
    return {"gap": torch.cat(before), "softmax": torch.cat(logits).cpu().double().softmax(1)}


def model_rdms(
    source: Source, weights: Artifact, head: nn.Module, layers: str,
    names: list[str], crops: Callable[[slice], np.ndarray], job: Job,
) -> Summary:  # fmt: skip
    """``crops`` gives the pixels of a span of the images, which have these ``names``."""
    size = source.preprocessing.size
    if not names:
        return {"layers": []}
    rdms: dict[str, np.ndarray] = {}
    with computing(job.device) as device, threadpool_limits(hardware.cores(), "blas"):
        example, batch = probe((1, 3, size, size)).to(device), inference_batch(device, 2 * size)
        maps: Iterable[Tensor] = (to_images(crops(slice(n, n + batch)), device) for n in range(0, len(names), batch))

        def keep(layer: str, values: np.ndarray | Tensor) -> None:
            rdms[layer] = rdm(values, device=device.type, names=names, layer=f"{layer} of {source.title}")

        if layers == "all":
            stages = source.stages(weights)
            with progress.listener.track(f"RDMs of {source.title}", len(stages)) as advance:
                for layer, outputs in stage_activations(stages, maps, len(names), example, job.scratch):
                    keep(layer, outputs)
                    advance(1)
            maps = _nchw(outputs, batch, device)
        else:
            features = Shrinking(freeze(source.features(weights), example))
            maps = map(features, maps)
        for layer, values in _pooled(head.to(device), maps, layers == "followup").items():
            keep(f"followup-{layer}" if layers == "followup" else layer, values)
    write_rdms(job.folder / "rdms.zarr", np.stack(list(rdms.values())), {"layer": list(rdms)}, names)
    return {"layers": list(rdms)}
