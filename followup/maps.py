"""Maps and labels that the caller holds in memory: checking them, feeding them to follow-ups, and scrambling them."""

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from cache_tool.errors import InputError, in_range, some_of
from cache_tool.networks.positions import as_vectors, permute
from cache_tool.training.feeds import Draw
from followup.learners import Maps
from followup.permutations import draw, shuffle_within
from followup.scrambles import ORDERLESS, Scramble

Array = TypeVar("Array", Tensor, np.ndarray)


def as_maps(maps: Any, name: str) -> Tensor:
    """The argument called ``name`` as an (N, C, H, W) tensor. It may share the caller's memory."""
    if not isinstance(maps, Tensor | np.ndarray):
        raise InputError(f"{name} must be a tensor or a numpy array of shape (N, C, H, W), not {type(maps).__name__}.")
    if maps.ndim != 4 or 0 in maps.shape:
        raise InputError(f"{name} must have the shape (N, C, H, W), with no empty axis, not {tuple(maps.shape)}.")
    if isinstance(maps, Tensor):
        return maps
    if maps.dtype.kind not in "biuf" or maps.dtype.itemsize > 8:
        raise InputError(f"{name} must hold real numbers of at most 64 bits, not {maps.dtype.name}.")
    return torch.from_numpy(np.require(maps, maps.dtype.newbyteorder("="), ["C", "W"]))


def _as_labels(labels: Any, name: str, count: int) -> list[int] | list[str]:
    values: Any = labels.tolist() if hasattr(labels, "tolist") else labels
    if not isinstance(values, list | tuple | range):
        raise InputError(f"{name} must be a list, array or tensor with one label a map, not {type(labels).__name__}.")
    if len(values) != count:
        raise InputError(f"{name} has {len(values):,} labels for {count:,} maps.")
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if all(isinstance(value, str) for value in values):
        return values
    for value in values:
        if not isinstance(value, Real) or value % 1 != 0:
            raise InputError(f"{name} must be all names or all whole numbers, and it holds {value!r:.40}.")
    return list(map(int, values))


class MemoryFeed:
    """A feed of the caller's own maps, which stay where they are. ``splits`` has each split's maps and labels."""

    def __init__(self, splits: dict[str, tuple[Any, Any]], device: torch.device) -> None:
        self.maps, given, self._device = dict[str, Tensor](), dict[str, list[Any]](), device
        for split, (maps, labels) in splits.items():
            self.maps[split] = maps = as_maps(maps, f"{split}_maps").detach()
            given[split] = _as_labels(labels, f"{split}_labels", len(maps))
            if maps.is_complex() or not all(some.float().isfinite().all() for some in maps.split(64)):
                raise InputError(f"{split}_maps must hold finite, real numbers that fit in float32.")
        self.shape, test_shape = (tuple(self.maps[split].shape[1:]) for split in ("train", "test"))
        if self.shape != test_shape:
            raise InputError(f"Each of train_maps has the shape {self.shape}, and each of test_maps {test_shape}.")
        self.classes = sorted(set(given["train"]))
        if len(self.classes) < 2:
            raise InputError("train_labels must have at least two classes.")
        if untrained := sorted(set(given["test"]) - set(self.classes)):
            named = some_of([f"{label!r:.30}" for label in untrained])
            raise InputError(f"test_labels has classes that train_labels lacks: {named}.")
        numbers = {label: number for number, label in enumerate(self.classes)}
        self.labels = {split: np.array([numbers[label] for label in labels]) for split, labels in given.items()}

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Maps]:
        slots = torch.arange(self.shape[1] * self.shape[2], device=self._device)
        for batch in draws:
            yield Maps(batch, as_vectors(self.maps[split][batch.rows].float().to(self._device)), slots)


def scramble(maps: Array, scramble: Any = "global", seed: int = 0) -> Array:
    """Move the feature vectors of maps, or the pixels of images, to other positions.

    Args:
        maps: An (N, C, H, W) tensor or array. It is not changed.
        scramble: none, global, local:K, tiles:K, the path of a .npy file, or a permutation itself. All maps get the
            order that ``followup.permutation`` gives for this seed. With ``random``, each map gets its own.
        seed: Decides the draw.

    Returns:
        A new tensor or array like ``maps``, on the same device. Gradients pass through it.

    Example:
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> order = followup.permutation("tiles:2", (4, 4), seed=3)
        >>> followup.scramble(maps, "tiles:2", seed=3).flatten().tolist() == order.tolist()
        True
    """
    values = as_maps(maps, "maps")
    in_range("--seed", seed, 0, 2**64 - 1)
    count, _, height, width = values.shape
    parsed, rng = Scramble.parse(scramble, (height, width)), np.random.default_rng(seed)
    if parsed == ORDERLESS:
        orders = shuffle_within(np.arange(height * width), height * width, rng, count)
    else:
        orders = draw(parsed, (height, width), rng, 1)
    moved = permute(values, torch.from_numpy(orders).to(values.device))
    moved = moved.contiguous() if values.is_contiguous() else moved
    return moved if isinstance(maps, Tensor) else moved.numpy()
