"""Feature maps for follow-ups: from memory, streamed from the cache, or recomputed from the images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cache_tool import machine, progress
from cache_tool.cache.precision import FastSource
from cache_tool.cache.quantising import Coded
from cache_tool.cache.reading import CachedSplit, OpenCache
from cache_tool.networks.devices import send, staged
from cache_tool.networks.feeds import Draw, ImageFeed
from cache_tool.networks.positions import as_vectors

PIECE = 1 << 20  # Values that a CPU dequantises at a time, so that their float32 form stays in its cache.


@dataclass(frozen=True)
class Maps:
    """A batch of maps, still coded. Only the positions that a network reads are ever dequantised."""

    vectors: Tensor  # (maps, stored positions, channels)
    coding: tuple[Tensor, Tensor] | None = None  # Scale and offset.
    slots: Tensor | None = None  # Where each position of the map is stored, if not all of them are.
    rows: Tensor | None = None  # The batch's places in ``vectors``, if that holds other maps too.

    def take(self, positions: Tensor) -> Tensor:
        """Channels-last (N, C, h, w) maps. ``positions`` is (h, w), or (N, h, w) to treat each map apart."""
        count, stored, channels = self.vectors.shape
        rows = torch.arange(count, device=positions.device) if self.rows is None else self.rows
        places = (positions if self.slots is None else self.slots[positions]) + stored * rows[:, None, None]
        kind, vectors = places.device.type, self.vectors.reshape(-1, channels)
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        values = vectors.new_empty((*places.shape, channels), dtype=dtype)
        step = max(1, PIECE // values[0].numel()) if kind == "cpu" else len(rows)
        for some in (slice(start, start + step) for start in range(0, len(rows), step)):
            target = values[some].flatten(1, 2)
            taken = vectors.index_select(0, places[some].flatten()).view_as(target)
            target.copy_(Coded(taken, *(part[some] for part in self.coding)).values() if self.coding else taken)
        return values.permute(0, 3, 1, 2)


def resident_bytes(cache: OpenCache, positions: int) -> int:
    per_map = cache.train.map_shape[0] * (positions * cache.train.itemsize + 8)
    return per_map * sum(len(split) * split.views for split in (cache.train, cache.test))


def home_for(size: int, device: torch.device) -> torch.device | None:
    """Where a working set of that many bytes can stay, if anywhere."""
    if device.type == "cuda" and size < 0.6 * torch.cuda.mem_get_info(device)[0]:
        return device
    return torch.device("cpu") if size < machine.spare_memory() else None


class CacheFeed:
    """Each epoch draws one stored view of each image. Resident and streamed feeds give the same batches."""

    def __init__(
        self, cache: OpenCache, positions: np.ndarray, device: torch.device, home: torch.device | None
    ) -> None:
        """Only ``positions`` are kept: on ``home``, or, without one, for the length of a batch."""
        self._splits = {"train": cache.train, "test": cache.test}
        self.labels = {name: split.labels for name, split in self._splits.items()}
        self._device, self._home = device, home
        _, height, width = cache.train.map_shape
        # A batch that stays on the CPU gains nothing from being cut down before ``take``.
        whole = len(positions) == height * width or (home is None and device.type == "cpu")
        self._kept = None if whole else torch.from_numpy(positions)
        self._slots = None if whole else send(np.searchsorted(positions, np.arange(height * width)), device)
        self._resident = {name: self._load(split, home) for name, split in self._splits.items()} if home else {}

    def _keep(self, coded: Coded) -> Coded:
        return coded if self._kept is None else coded._replace(codes=coded.codes.index_select(1, self._kept))

    def _load(self, split: CachedSplit, home: torch.device) -> Coded:
        spans = [
            slice(start, min(start + split.shard_rows, len(split))) for start in range(0, len(split), split.shard_rows)
        ]
        whole: list[Tensor] = []
        with progress.listener.track("Loading maps", len(spans)) as advance:
            for span in spans:
                coded = self._keep(split.read(span, slice(None)))
                whole = whole or [p.new_empty((len(split) * split.views, *p.shape[1:]), device=home) for p in coded]
                for target, part in zip(whole, coded, strict=True):
                    target[span.start * split.views : span.stop * split.views] = part
                advance(1)
        return Coded(*whole)

    def _read(self, name: str, draw: Draw) -> tuple[Sequence[Tensor], Tensor | None]:
        """The batch's codes, scales and offsets. Codes that are on the device stay put, and come with their rows."""
        split = self._splits[name]
        views = np.random.default_rng(draw.seed).integers(split.views, size=len(draw.rows))
        if self._home:
            rows = send(draw.rows * split.views + views, self._home)
            codes, *coding = self._resident[name]
            coding = [part.index_select(0, rows) for part in coding]
            if self._home == self._device:
                return [codes, *coding], rows
            parts = [codes.index_select(0, rows), *coding]
        else:
            parts = list(self._keep(split.read(draw.rows, views)))
        return [staged(part.numpy(), self._device) for part in parts], None

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Maps]:
        threads = 0 if self._home == self._device else 1 if self._device.type == "cpu" else 4
        for parts, rows in machine.ahead(lambda draw: self._read(split, draw), draws, threads):
            codes, scale, offset = (send(part, self._device) for part in parts)
            yield Maps(codes, (scale, offset), self._slots, rows)


class RecomputeFeed:
    """Runs the source on freshly augmented images at every step."""

    def __init__(self, images: ImageFeed, source: FastSource) -> None:
        self._images, self._source = images, source
        self.labels = images.labels

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Maps]:
        for images in self._images.batches(split, draws):
            yield Maps(as_vectors(self._source(images)))
