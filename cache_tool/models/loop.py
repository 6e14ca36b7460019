"""The one loop that runs a model over images: it prefetches, fits batches to the device and reports progress."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cache_tool import progress
from cache_tool.errors import InputError, some_of
from cache_tool.images.images import Images
from cache_tool.models.measured import Measured, picture_ids
from cache_tool.models.probes import FAINT, picture_kinds
from cache_tool.networks.devices import Shrinking, computing, inference_batch, send, staged, to_images
from cache_tool.networks.freezing import probe
from cache_tool.recipe import Preprocessing
from cache_tool.system import hardware
from cache_tool.system.threads import prefetch

DECODED_TOGETHER = 32


@dataclass(frozen=True)
class Batch:
    images: Tensor  # (N, 3, size, size) RGB in [0, 1], on the device.
    pictures: np.ndarray  # Their ``picture_ids``.
    kinds: np.ndarray  # Their ``picture_kinds``.

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: slice | list[int]) -> "Batch":
        chosen = rows if isinstance(rows, slice) else send(np.array(rows), self.images.device)
        return Batch(self.images[chosen], self.pictures[rows], self.kinds[rows])


class Measurer:
    """What is computed from each image. ``measure`` gives a tensor for each of the ``names``, with the images first.

    ``facts`` are plain values that say what those tensors hold. ``passes`` counts the forward passes for one image.
    """

    def __init__(
        self, model: Any, names: Sequence[str], measure: Callable[[Batch], tuple[Tensor, ...]],
        facts: Mapping[str, Any] | None = None, passes: int = 1,
    ) -> None:  # fmt: skip
        self.model, self.names, self.facts, self.passes = model, list(names), dict(facts or {}), passes
        with computing(model.device) as device:
            self.measure = Shrinking(measure, inference_batch(device, model.preprocessing.size), model.paired)

    def shapes(self) -> dict[str, list[int]]:
        """The shape of what each output has for one image."""
        size = self.model.preprocessing.size
        with computing(self.model.device) as device:
            outputs = self.measure(Batch(probe((1, 3, size, size)).to(device), np.ones(1, int), np.full(1, FAINT)))
        return {name: list(output.shape[1:]) for name, output in zip(self.names, outputs, strict=True)}


def batches(images: Images, preprocessing: Preprocessing, size: int, device: torch.device) -> Iterator[Batch]:
    """The images in order. Decoding beside a CPU's forward pass would only stall its threads, so only a GPU's does."""

    def read(rows: range) -> tuple[Tensor, np.ndarray, np.ndarray]:
        pixels = images.crops(preprocessing, rows)
        return staged(pixels, device), picture_ids(pixels), picture_kinds(pixels)

    rows, together = range(len(images)), size * -(-DECODED_TOGETHER // size)
    runs = (rows[start : start + together] for start in rows[::together])
    for pixels, pictures, kinds in prefetch(read, runs, int(device.type != "cpu")):
        for some in (slice(start, start + size) for start in range(0, len(pixels), size)):
            yield Batch(to_images(pixels[some], device), pictures[some], kinds[some])


def _in_memory(shape: tuple[int, ...]) -> np.ndarray:
    if (needed := 4 * math.prod(shape)) > max(1e9, hardware.memory() / 2):
        raise InputError(
            f"The results for {shape[0]:,} images would take {progress.size(needed)} of memory. Give fewer images, or "
            "use the function that takes a workspace, which keeps them on disk."
        )
    return np.empty(shape, np.float32)


def run(
    measurer: Measurer, images: Images, doing: str = "",
    allocate: Callable[[tuple[int, ...]], np.ndarray] = _in_memory,
) -> Measured:  # fmt: skip
    """Measure every image. With ``doing``, its progress is shown under that name. ``allocate`` makes each array."""
    model, arrays, pictures, done = measurer.model, list[np.ndarray](), np.empty(len(images), np.int64), 0
    tracking = progress.listener.track(doing, len(images)) if doing else nullcontext(lambda amount: None)
    with computing(model.device) as device, tracking as advance:
        for batch in batches(model.sees(images), model.preprocessing, measurer.measure.batch, device):
            outputs, rows = measurer.measure(batch), slice(done, done + len(batch))
            # Keeping each batch's small tensors would pin the large blocks between them in the heap.
            arrays = arrays or [allocate((len(images), *output.shape[1:])) for output in outputs]
            for array, output in zip(arrays, outputs, strict=True):
                torch.from_numpy(array[rows]).copy_(output)
                _refuse_not_finite(array[rows], images.paths[rows], model.name)
            pictures[rows], done = batch.pictures, rows.stop
            advance(len(batch))
    return Measured(dict(zip(measurer.names, arrays, strict=True)), pictures, measurer.facts)


def _refuse_not_finite(values: np.ndarray, paths: Sequence[str], model: str) -> None:
    finite = np.isfinite(values).reshape(len(values), -1).all(1)
    if not finite.all():
        names = some_of([path for path, sound in zip(paths, finite, strict=True) if not sound], 3)
        raise InputError(f"The output of {model} is not finite for the images {names}. Check its weights.")
