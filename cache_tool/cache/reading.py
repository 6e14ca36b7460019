"""Reading a cache."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import open_current
from cache_tool.cache.quantising import ARRAYS, Coded
from cache_tool.errors import in_range
from cache_tool.system.store import ArrayReader, read_strings


class CachedSplit(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """A torch Dataset of (float32 (C, H, W) map, label), for one view of each image. ``open_cache`` makes it.

    It has the ``labels``, the ``paths`` and the number of ``views``. It works in a DataLoader with workers, but
    it reads faster without them, on threads of its own.

    Args:
        artifact: The cache.
        split: train or test.
        view: Which of the stored crops and flips.

    Example:
        >>> train = cache_tool.open_cache(cache_tool.extract(workspace, "animals", erf=11)).train
        >>> maps, labels = next(iter(torch.utils.data.DataLoader(train.view(1), batch_size=8)))
        >>> maps.shape == (8, *train.map_shape), labels.tolist() == train.labels[:8].tolist()
        (True, True)
    """

    def __init__(self, artifact: Artifact, split: str, view: int = 0) -> None:
        self._artifact, self._split, self._view = artifact, split, view
        self._in_use = artifact.hold()
        self._arrays = [ArrayReader(artifact.path, f"{split}/{name}") for name in ARRAYS]
        self.labels = ArrayReader(artifact.path, f"{split}/labels")[...]
        _, self.views, height, width, channels = self._arrays[0].shape
        self.map_shape = (channels, height, width)
        self.shard_rows, self.chunked_by_row = self._arrays[0].shard_rows, self._arrays[0].chunk[2] == 1
        in_range("The view", view, 0, self.views - 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedSplit, (self._artifact, self._split, self._view)

    def __del__(self) -> None:
        if hasattr(self, "_in_use"):
            self._in_use.close()

    def __len__(self) -> int:
        return len(self.labels)

    def view(self, view: int) -> "CachedSplit":
        """The same images under another of the stored crops and flips."""
        return CachedSplit(self._artifact, self._split, view)

    @cached_property
    def paths(self) -> list[str]:
        """Each row's file, relative to the dataset's folder."""
        return read_strings(self._artifact.path, f"{self._split}/paths")

    def read(self, images: Any, views: Any, rows: np.ndarray | None = None) -> Coded:
        """The stored codes, with the image and view dimensions merged. ``rows`` picks some of each map's."""
        index = (images, views) if rows is None else (images[:, None], views[:, None], rows)
        codes = torch.from_numpy(self._arrays[0][index])
        scale, offset = (torch.from_numpy(array[images, views]).flatten(0, -2) for array in self._arrays[1:])
        return Coded(codes.view(len(scale), -1, self.map_shape[0]), scale, offset)

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, int]]:
        rows = np.array([range(len(self))[index] for index in indices], np.int64)
        coded = self.read(rows, self._view)
        coded = coded._replace(codes=coded.codes.mT.contiguous().mT)  # Channels first, while the values are bytes.
        maps = coded.values().unflatten(1, self.map_shape[1:]).permute(0, 3, 1, 2)
        return list(zip(maps, self.labels[rows].tolist(), strict=True))

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.__getitems__([index])[0]


class OpenCache:
    def __init__(self, artifact: Artifact) -> None:
        self.classes: list[str] = artifact.read_json("zarr.json")["attributes"]["classes"]
        self.train, self.test = CachedSplit(artifact, "train"), CachedSplit(artifact, "test")


def open_cache(path: str | Path | Artifact) -> OpenCache:
    """Open a cache for reading.

    Args:
        path: What ``extract`` returned, or its folder.

    Returns:
        An object whose ``train`` and ``test`` are each a ``CachedSplit``, and whose ``classes`` name the labels.

    Example:
        >>> cache = cache_tool.open_cache(cache_tool.extract(workspace, "animals", erf=11))
        >>> one_map, label = cache.test[0]
        >>> cache.classes[label], len(cache.test)
        ('eyeglasses', 15)
    """
    artifact = open_current(path, "caches", "extract")
    for name in artifact.checksums["files"]:
        if name.endswith("zarr.json"):  # Chunks carry their own checksums, and metadata does not.
            artifact.file(name)
    return OpenCache(artifact)
