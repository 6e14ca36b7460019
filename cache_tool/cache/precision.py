"""Finding the fastest way to run a source that keeps its stored maps within 1% of float32."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.cache.quantising import FITTED_ERROR, Coded, quantise
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import Shrinking, inference_batch, training_dtype
from cache_tool.networks.freezing import as_tuple, folded, lowered, packed, probe, relative_errors
from cache_tool.networks.layers import Trunk
from cache_tool.networks.positions import pick
from cache_tool.system.store import ArrayReader

SAMPLE = 16
BOUND = 0.01
QUANTISING_BOUND = 0.008  # On the sample. Past it, 8 bits leave too little room.
EXACT_SHARES = (0.0, 0.08, 0.15, 0.22, 0.3, 0.4, 0.5, 0.75)


class Precision(NamedTuple):
    exact_share: float  # Of the multiply-adds, from the input on, that are done in float32.
    bits: int
    error: float  # Of the sample's worst map.
    room: float = 0  # The error that quantising may add to any one map. It is 0 where no map needs checking.
    fitted: bool = False  # Whether each map uses only as many of the bits as it needs.

    def widened(self) -> "Precision":
        """For a cache in which 8 bits have failed some map."""
        return self._replace(bits=16, room=0, fitted=True)

    def code(self, maps: Tensor) -> Coded:
        return quantise(maps, self.bits, fitted=self.fitted)


def sample_pixels(pixels: ArrayReader) -> np.ndarray:
    return pixels[np.unique(np.linspace(0, pixels.shape[0] - 1, SAMPLE).astype(int))]


def _low_dtype(device: torch.device) -> torch.dtype:
    # float16 keeps three more bits than bfloat16. A map that overflows it is computed again in float32.
    return training_dtype(device) if device.type == "cpu" else torch.float16


def can_lower(device: torch.device) -> bool:
    return _low_dtype(device) != torch.float32


class FastSource:
    """A source's network, frozen and run at the precision that ``calibrate`` chose."""

    def __init__(self, network: nn.Module, size: int, device: torch.device) -> None:
        self._example = probe((1, 3, size, size)).to(device)
        self._in_pieces = Shrinking(self._run, inference_batch(device, size))
        self._folded = folded(network, self._example)
        self._network = self._exact = packed(self._folded, self._example)
        self._share = 1.0

    def lower(self, exact_share: float) -> bool:
        """Returns whether that changes anything."""
        dtype = _low_dtype(self._example.device)
        share = 1.0 if dtype == torch.float32 else exact_share
        if changed := share != self._share:
            example = self._example
            self._network = packed(lowered(self._folded, example, share, dtype), example) if share < 1 else self._exact
            self._share = share
        return changed

    @property
    def batch(self) -> int:
        return self._in_pieces.batch

    def _run(self, images: Tensor, positions: Tensor | None = None) -> Tensor:
        if positions is not None and isinstance(self._running, Trunk):
            return self._running.infer(images, positions)
        return self._running(images) if positions is None else pick(self._running(images), positions)

    @torch.no_grad()
    def __call__(self, images: Tensor, positions: Tensor | None = None, *, exact: bool = False) -> Any:
        """What the network gives, or ``pick`` of its one map."""
        self._running = self._exact if exact else self._network
        return self._in_pieces(images) if positions is None else self._in_pieces(images, positions)

    def settle(self, images: Tensor, truth: Sequence[Tensor], rooms: Sequence[float]) -> tuple[float, Sequence[Tensor]]:
        """Use as little float32 as keeps each output's error within its room. Returns that share, and the outputs."""
        passed = {1.0: truth}

        def errors(count: int) -> tuple[Sequence[Tensor], list[tuple[Tensor, float]]]:
            outputs = as_tuple(self(images[:count]))
            triples = zip(outputs, truth, rooms, strict=True)
            return outputs, [(relative_errors(made, true[:count]), room) for made, true, room in triples]

        def passes(share: float) -> bool:
            try:
                self.lower(share)
                if any(error.max() > room for error, room in errors(2)[1]):  # Most settings fail on two images.
                    return False
                outputs, found = errors(len(images))
            except RuntimeError:  # This network cannot mix precisions at that point.
                return False
            # The worst of thousands of maps may lie 40% beyond the worst of the sample.
            if all(error.max() <= 0.7 * room and error.mean() + 6 * error.std() <= room for error, room in found):
                passed[share] = outputs
            return share in passed

        if all(rooms) and can_lower(images.device):
            bisect_left(EXACT_SHARES, True, key=passes)
        self.lower(min(passed))
        return min(passed), passed[min(passed)]

    def calibrate(self, images: Tensor, bits: int, title: str) -> list[Precision]:
        """Choose on a sample, for each map. 8 bits become 16 if outliers need them; fewer are the user's choice."""
        truth, chosen, rooms = as_tuple(self(images, exact=True)), [], []
        for maps in truth:
            if not maps.isfinite().all():
                raise not_finite(title)
            precision, quantising = Precision(1.0, bits, 0), float(quantise(maps, max(bits, 8)).errors(maps).max())
            if bits == 8 and quantising > QUANTISING_BOUND:
                precision, quantising = precision.widened(), FITTED_ERROR
            chosen.append(precision)
            # Coarse codes would magnify any difference in rounding between extraction and recomputing.
            rooms.append(_left(min(quantising, QUANTISING_BOUND)) if 8 <= bits < 32 else 0)
        share, outputs = self.settle(images, truth, rooms)
        for place, (maps, true) in enumerate(zip(outputs, truth, strict=True)):
            rounding = relative_errors(maps, true)
            worst = max(rounding.max(), rounding.mean() + 4 * rounding.std())  # Other maps go beyond the sample's.
            room = _left(float(worst)) if chosen[place].bits == 8 else 0
            error = float(chosen[place].code(maps).errors(true).max())
            chosen[place] = chosen[place]._replace(exact_share=share, room=room, error=error)
        return chosen


def _left(error: float) -> float:
    """What one error leaves of the bound. Independent errors add as squares."""
    return math.sqrt(BOUND**2 - error**2)


def not_finite(title: str) -> CachetoolError:
    return CachetoolError(f"{title} gives feature maps that are not finite, so nothing was saved. Check its weights.")
