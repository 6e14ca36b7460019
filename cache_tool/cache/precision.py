"""Finding the fastest way to run a source that keeps its stored maps within 1% of float32."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.cache.quantising import quantise
from cache_tool.data.centres import centre
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import inference_batch, training_dtype
from cache_tool.networks.feeds import to_images
from cache_tool.networks.freezing import folded, lowered, packed, probe, relative_errors
from cache_tool.networks.layers import as_vectors
from cache_tool.recipe import Preprocessing
from cache_tool.store import ArrayReader

SAMPLE = 16
BOUND = 0.01
QUANTISING_BOUND = 0.008  # On the sample. Past it, 8 bits leave too little room.
EXACT_SHARES = (0.0, 0.08, 0.15, 0.22, 0.3, 0.5, 0.75)


class Precision(NamedTuple):
    exact_share: float  # Of the multiply-adds, from the input on, that are done in float32.
    bits: int
    error: float  # Of the sample's worst map.


def sample_images(pixels: ArrayReader, preprocessing: Preprocessing, device: torch.device) -> Tensor:
    rows = np.unique(np.linspace(0, pixels.shape[0] - 1, SAMPLE).astype(int))
    return to_images(centre(pixels[rows], preprocessing), device)


def _low_dtype(device: torch.device) -> torch.dtype:
    # float16 keeps three more bits than bfloat16. A map that overflows it is computed again in float32.
    return training_dtype(device) if device.type == "cpu" else torch.float16


class FastSource:
    """A source's network, frozen and run at the precision that ``calibrate`` chose."""

    def __init__(self, network: nn.Module, size: int, device: torch.device) -> None:
        self._example = probe((1, 3, size, size)).to(device)
        self.batch = inference_batch(device, size)
        self._folded = folded(network, self._example)
        self._share: float | None = None
        self.lower(1.0)

    def lower(self, exact_share: float) -> None:
        dtype = _low_dtype(self._example.device)
        share = 1.0 if dtype == torch.float32 else exact_share
        if share != self._share:
            network = self._folded if share == 1 else lowered(self._folded, self._example, share, dtype)
            self._network, self._share = packed(network, self._example), share

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        maps = [self._network(some) for some in images.split(self.batch)]
        return torch.cat(maps) if len(maps) > 1 else maps[0]

    def calibrate(self, images: Tensor, bits: int, title: str) -> Precision:
        """Choose on a sample. 8 bits become 16 if outliers need them; fewer bits are the user's own choice."""
        self.lower(1.0)
        truth = self(images)
        if not truth.isfinite().all():
            raise not_finite(title)

        def worst(maps: Tensor, bits: int) -> float:
            return float(relative_errors(quantise(maps, bits).values(), as_vectors(truth)).max())

        bits = 16 if bits == 8 and worst(truth, 8) > QUANTISING_BOUND else bits
        room = math.sqrt(BOUND**2 - worst(truth, max(bits, 8)) ** 2)  # Independent errors add as squares.
        passed = {1.0: truth}

        def passes(share: float) -> bool:
            try:
                self.lower(share)
                if relative_errors(self(images[:2]), truth[:2]).max() > room:  # Most settings fail on two images.
                    return False
                maps = self(images)
            except RuntimeError:  # This network cannot mix precisions at that point.
                return False
            # The worst of thousands of maps lies well beyond the worst of the sample.
            errors = relative_errors(maps, truth)
            if errors.max() <= 0.8 * room and errors.mean() + 6 * errors.std() <= room:
                passed[share] = maps
            return share in passed

        if bits < 32 and _low_dtype(images.device) != torch.float32:
            bisect_left(EXACT_SHARES, True, key=passes)
        share = min(passed)
        self.lower(share)
        return Precision(share, bits, worst(passed[share], bits))


def not_finite(title: str) -> CachetoolError:
    return CachetoolError(f"{title} gives feature maps that are not finite, so nothing was saved. Check its weights.")
