"""Every stimulus's activations: all layers from one pass, or for a base one layer at a time."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool import progress
from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.anatomy import Layer
from cache_tool.models.loop import Batch, Measurer, run
from cache_tool.models.measured import picture_notes
from cache_tool.models.model import Model
from cache_tool.models.taps import Cuts
from cache_tool.networks.devices import Shrinking, computing, inference_batch, send
from cache_tool.networks.freezing import freeze
from cache_tool.system import hardware
from cache_tool.system.files import require_disk

BUFFER_BYTES = 2_800_000_000  # With torch beside it, under 4 GB. The paper's largest layer takes 2.6 GB.
Allocate = Callable[[tuple[int, ...]], np.ndarray]


def _allocator(values: int, scratch: Path, limit: float = math.inf) -> Allocate:
    """For so many float32 values: arrays in memory, or past the limit in temporary files. Both are freed if dropped."""

    def in_memory(shape: tuple[int, ...]) -> np.ndarray:
        memory = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
            memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, np.float32).reshape(shape)

    def on_disk(shape: tuple[int, ...]) -> np.ndarray:
        with tempfile.TemporaryFile(dir=scratch) as file:
            return np.memmap(file, np.float32, "w+", shape=shape)

    if 4 * values <= min(limit, hardware.spare_memory()):
        return in_memory
    require_disk(scratch, 4 * values, "The stimuli's activations")
    return on_disk


def _channels_last(output: Tensor) -> Tensor:
    return output.permute(0, 2, 3, 1) if output.ndim == 4 else output


def one_pass(
    model: Model, images: Images, network: nn.Module, names: Sequence[str], scratch: Path,
    allocate: Allocate | None = None,
) -> tuple[dict[str, np.ndarray], list[str]]:  # fmt: skip
    """The named outputs of a module that runs a model, with maps as (images, H, W, C), and notes on the pictures."""
    frozen = model.freeze(network)

    def measure(batch: Batch) -> tuple[Tensor, ...]:
        return tuple(map(_channels_last, frozen(batch.images)))

    measurer = Measurer(model, names, measure)
    allocate = allocate or _allocator(len(images) * sum(map(math.prod, measurer.shapes().values())), scratch)
    arrays, pictures, _ = run(measurer, images, f"Activations of {len(images):,} images", allocate)
    notes = picture_notes(images, pictures)
    if len(set(pictures.tolist())) == 1:
        raise InputError(" ".join([f"All the stimuli reach {model.name} the same, so they have no distances.", *notes]))
    return dict(arrays), notes


def is_chain(model: Model) -> bool:
    """Whether each of a model's listed layers reads only the one before, as a base's do."""
    network = model.network.model
    return type(network) is nn.Sequential and model.network.declared.layers == tuple(dict(network.named_children()))


def layer_by_layer(model: Model, images: Images, scratch: Path) -> tuple[Iterator[tuple[str, np.ndarray]], list[str]]:
    """The outputs of a chain's layers in turn, and notes. Each overwrites the one before, which it is made from."""
    first, *later = layers = model.anatomy.layers(model.network.declared.layers)
    count, widest = len(images), max(math.prod(layer.shape) for layer in layers)
    buffer = _allocator(count * widest, scratch, BUFFER_BYTES)((count, widest))

    def in_buffer(shape: tuple[int, ...]) -> np.ndarray:
        return buffer[:, : math.prod(shape[1:])].reshape(shape)

    def following(layer: Layer, inputs: np.ndarray) -> np.ndarray:
        outputs = in_buffer((count, *layer.shape[1:], layer.shape[0]))
        with computing(model.device) as device:

            def sent(rows: slice) -> Tensor:
                return send(np.ascontiguousarray(inputs[rows]), device).movedim(-1, 1)

            stage = Shrinking(freeze(model.network.model.get_submodule(layer.name), sent(slice(1))))
            batch = inference_batch(device, 2 * model.preprocessing.size)
            for rows in (slice(start, start + batch) for start in range(0, count, batch)):
                torch.from_numpy(outputs[rows]).copy_(_channels_last(stage(sent(rows))))
        return outputs

    def each_layer(outputs: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        yield first.name, outputs
        with progress.listener.track(f"RDMs of {model.name}", len(later)) as advance:
            for layer in later:
                yield layer.name, (outputs := following(layer, outputs))
                advance(1)

    arrays, notes = one_pass(model, images, Cuts(model.network, [first.tap]), [first.name], scratch, in_buffer)
    return each_layer(arrays[first.name]), notes
