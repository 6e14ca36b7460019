"""What the training loop draws batches from, and the feed of augmented images."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from cache_tool.images.listing import SPLITS
from cache_tool.networks.devices import staged, to_images
from cache_tool.recipe import Preprocessing
from cache_tool.system import hardware
from cache_tool.system.store import ArrayReader
from cache_tool.system.threads import prefetch


class Draw(NamedTuple):
    """One batch. Its seed decides the augmentation, so a batch is the same whenever and however it is read."""

    rows: np.ndarray
    seed: tuple[int, ...] = ()  # Without one, nothing is augmented.
    shifted: bool = True  # Whether cached maps may be shifted to stand for other crops.


class Feed(Protocol):
    labels: dict[str, np.ndarray]

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Any]: ...


def in_order(rows: np.ndarray, batch: int) -> list[Draw]:
    return [Draw(rows[start : start + batch]) for start in range(0, len(rows), batch)]


def read_labels(artifact: Path) -> dict[str, np.ndarray]:
    return {split: ArrayReader(artifact, f"{split}/labels")[...] for split in SPLITS}


def crop(images: Iterable[np.ndarray], places: np.ndarray, size: int) -> np.ndarray:
    """Cut (size, size, 3) out of each image. A row of ``places`` is (top, left, flipped)."""
    crops = np.empty((len(places), size, size, 3), np.uint8)
    for out, image, (top, left, flipped) in zip(crops, images, places.tolist(), strict=True):
        window = image[top : top + size, left : left + size]
        if flipped:
            for colour in range(3):  # Whole rows of one colour copy faster than three-byte pixels.
                out[..., colour] = window[:, ::-1, colour]
        else:
            out[...] = window
    return crops


def centred(count: int, preprocessing: Preprocessing) -> np.ndarray:
    return np.tile([preprocessing.margin, preprocessing.margin, 0], (count, 1))


def random_places(rng: np.random.Generator, count: int, preprocessing: Preprocessing, flip: bool) -> np.ndarray:
    choices = preprocessing.slack + 1
    return rng.integers([choices, choices, 1 + flip], size=(count, 3))


class ImageFeed:
    """A feed of decoded images: random crops and flips for a draw that has a seed, and otherwise centre crops."""

    def __init__(self, images: Path, preprocessing: Preprocessing, flip: bool, device: torch.device) -> None:
        self.labels = read_labels(images)
        self._preprocessing, self._flip, self._device = preprocessing, flip, device
        readers = {split: ArrayReader(images, f"{split}/pixels") for split in SPLITS}
        fits = sum(np.prod(reader.shape) for reader in readers.values()) < hardware.spare_memory() / 2
        self._pixels = {split: reader.whole() if fits else reader for split, reader in readers.items()}
        self._threads = 0 if fits and device.type == "cpu" else min(4, hardware.cores())

    def _places(self, draw: Draw) -> np.ndarray:
        if not draw.seed:
            return centred(len(draw.rows), self._preprocessing)
        return random_places(np.random.default_rng(draw.seed), len(draw.rows), self._preprocessing, self._flip)

    def batches(
        self, split: str, draws: Iterable[Draw], places: Callable[[Draw], np.ndarray] | None = None
    ) -> Iterator[Tensor]:
        """``places`` chooses the crops instead."""

        def read(draw: Draw) -> Tensor:
            crops = crop(self._pixels[split][draw.rows], (places or self._places)(draw), self._preprocessing.size)
            return staged(crops, self._device)

        for pixels in prefetch(read, draws, self._threads):
            yield to_images(pixels, self._device)
