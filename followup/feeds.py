"""Feature maps for follow-ups: from the cache, in memory or streamed, or recomputed from the images."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from cache_tool import progress
from cache_tool.cache.precision import MapCoder
from cache_tool.cache.quantising import Coded, quantise
from cache_tool.cache.reading import CachedSplit, OpenCache
from cache_tool.cache.views import Chosen, Views
from cache_tool.networks.devices import send, staged
from cache_tool.networks.layers import Trunk
from cache_tool.networks.positions import as_vectors, pick
from cache_tool.system.threads import prefetch
from cache_tool.training.feeds import Draw, ImageFeed
from followup.learners import Maps


class Wanted:
    """The sorted, flat ``positions`` that a feed's networks read, of maps that may be shifted."""

    def __init__(self, positions: np.ndarray, shape: tuple[int, ...], device: torch.device) -> None:
        self.positions, self.width = positions, shape[-1]
        self.rows, self.columns = np.divmod(positions, self.width)
        self.slots = send(np.searchsorted(positions, np.arange(shape[-2] * self.width)), device)

    def origins(self, chosen: Chosen) -> np.ndarray:
        """(maps, positions): where each lies in the unshifted map."""
        return chosen.rows[:, self.rows] * self.width + chosen.columns[:, self.columns]


def _gather(codes: Tensor, maps: np.ndarray, positions: np.ndarray) -> Tensor:
    """The vectors at (N, P) ``positions`` of N ``maps``. On the host numpy does it, which starts no threads."""
    places, vectors = maps[:, None] * codes.shape[1] + positions, codes.flatten(0, 1)
    return torch.from_numpy(vectors.numpy().take(places, 0)) if codes.is_cpu else vectors[send(places, codes.device)]


class CacheFeed:
    """A feed of cached maps. It holds the ``resident`` share of the images on ``home``, and streams the rest."""

    def __init__(
        self, cache: OpenCache, views: Views, wanted: Wanted, device: torch.device, resident: float, home: torch.device
    ) -> None:
        self._splits = {"train": cache.train, "test": cache.test}
        self.labels = {name: split.labels for name, split in self._splits.items()}
        self.views, self._wanted, self._device = views, wanted, device
        self._held = {name: int(resident * len(split)) for name, split in self._splits.items()}
        self._resident = {name: _load(self._splits[name], held, home) for name, held in self._held.items() if held}
        # A read uses every core by itself, and beside a step on the CPU it would only stall that step's threads.
        self._threads = 0 if device.type == "cpu" or (resident == 1 and home == device) else 4

    def _from_memory(self, name: str, images: np.ndarray, chosen: Chosen) -> list[Tensor]:
        maps = images * self._splits[name].views + chosen.views
        codes, *coding = self._resident[name]
        scale, offset = (_gather(part[:, None], maps, np.zeros((1, 1), int))[:, 0] for part in coding)
        return [_gather(codes, maps, self._wanted.origins(chosen)), scale, offset]

    def _from_disk(self, name: str, images: np.ndarray, chosen: Chosen) -> list[Tensor]:
        split, wanted = self._splits[name], self._wanted
        rows, among = np.unique(wanted.rows, return_inverse=True)
        if split.chunked_by_row and len(rows) < 0.7 * split.map_shape[1]:
            codes, *coding = split.read(images, chosen.views, chosen.rows[:, rows])
            positions = among * wanted.width + chosen.columns[:, wanted.columns]
        else:
            codes, *coding = split.read(images, chosen.views)
            positions = wanted.origins(chosen)
        return [_gather(codes, np.arange(len(images)), positions), *coding]

    def _read(self, name: str, draw: Draw) -> tuple[Draw, list[Tensor]]:
        chosen, held = self.views.choose(name, draw), draw.rows < self._held[name]
        halves = [
            read(name, draw.rows[some], Chosen(*(part[some] for part in chosen)))
            for read, some in ((self._from_memory, held), (self._from_disk, ~held))
            if some.any()
        ]
        order = np.argsort(np.argsort(~held, kind="stable"))
        mixed = (torch.from_numpy(np.concatenate(pair)[order]) for pair in zip(*halves, strict=True))
        parts = mixed if len(halves) > 1 else halves[0]
        return draw, [staged(part.numpy(), self._device) if part.is_cpu else part for part in parts]

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Maps]:
        for draw, parts in prefetch(lambda draw: self._read(split, draw), draws, self._threads):
            codes, *coding = (send(part, self._device) for part in parts)
            yield Maps(draw, codes, self._wanted.slots, tuple(coding))

    def overflowed(self) -> bool:
        """A cache never has, because extraction checks every map."""
        return False


def _load(split: CachedSplit, images: int, home: torch.device) -> Coded:
    """Every view of the first so many images."""
    spans = [slice(start, min(start + split.shard_rows, images)) for start in range(0, images, split.shard_rows)]
    whole: list[Tensor] = []
    with progress.listener.track("Loading maps", len(spans)) as advance:
        for span in spans:
            coded = split.read(span, slice(None))
            whole = whole or [part.new_empty((images * split.views, *part.shape[1:]), device=home) for part in coded]
            for target, part in zip(whole, coded, strict=True):
                target[span.start * split.views : span.stop * split.views] = part
            advance(1)
    return Coded(*whole)


class RecomputeFeed:
    """A feed that runs the source at every step: on the crops of ``views``, or without them on fresh ones."""

    def __init__(
        self, images: ImageFeed, source: MapCoder, exact_share: float, wanted: Wanted, views: Views | None
    ) -> None:
        self._images, self._source, self._wanted, self.views = images, source, wanted, views
        self._network = source.at(exact_share)
        self.labels = images.labels
        self._finite: Tensor | bool = True

    @torch.no_grad()
    def _maps_at(self, images: Tensor, positions: Tensor) -> Tensor:
        if self.views and self._source.bits < 8:  # So coarse a cache is far from float32, and its rounding is repeated.
            return pick(quantise(self._network(images), self._source.bits).values().mT[:, :, None], positions)
        if isinstance(self._network, Trunk):
            return self._network.infer(images, positions)
        return pick(self._network(images), positions)

    def batches(self, split: str, draws: Iterable[Draw]) -> Iterator[Maps]:
        draws, views, wanted = list(draws), self.views, self._wanted

        def places(draw: Draw) -> np.ndarray:
            assert views
            return views.places[split][draw.rows, views.choose(split, draw).views]

        for draw, images in zip(draws, self._images.batches(split, draws, places if views else None), strict=True):
            fixed = np.tile(wanted.positions, (len(images), 1))
            positions = send(wanted.origins(views.choose(split, draw)) if views else fixed, images.device)
            maps = self._source.run(self._maps_at, images, positions)
            if not maps.is_cpu:
                self._finite = maps.isfinite().all() & self._finite
            yield Maps(draw, as_vectors(maps), wanted.slots)

    def overflowed(self) -> bool:
        """Whether float16 has overflowed on some image. The feed then goes on in float32.

        Asking at every step would make the host wait, so the caller asks after its work, and does that again.
        """
        failed, self._finite = not self._finite and self._network is not self._source.exact, True
        self._network = self._source.exact if failed else self._network
        return failed
