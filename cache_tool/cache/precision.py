"""Finding the fastest way to run a source that keeps its stored maps within 1% of float32."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.cache.quantising import FITTED_ERROR, Coded, quantise
from cache_tool.errors import CachetoolError
from cache_tool.networks.devices import Shrinking, inference_batch, training_dtype
from cache_tool.networks.freezing import folded, lowered, packed, probe, relative_errors
from cache_tool.networks.layers import Trunk
from cache_tool.networks.positions import pick
from cache_tool.system.store import ArrayReader

SAMPLE = 16
BOUND = 0.01
QUANTISING_BOUND = 0.008  # On the sample. Past it, 8 bits leave too little room.
EXACT_SHARES = (0.0, 0.08, 0.15, 0.22, 0.3, 0.5, 0.75)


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
    def __call__(self, images: Tensor, positions: Tensor | None = None, *, exact: bool = False) -> Tensor:
        """Whole maps, or ``pick`` of them."""
        self._running = self._exact if exact else self._network
        return self._in_pieces(images) if positions is None else self._in_pieces(images, positions)

    def calibrate(self, images: Tensor, bits: int, title: str) -> Precision:
        """Choose on a sample. 8 bits become 16 if outliers need them; fewer bits are the user's own choice."""
        truth = self(images, exact=True)
        if not truth.isfinite().all():
            raise not_finite(title)

        chosen, quantising = Precision(1.0, bits, 0), float(quantise(truth, max(bits, 8)).errors(truth).max())
        if bits == 8 and quantising > QUANTISING_BOUND:
            chosen, quantising = chosen.widened(), FITTED_ERROR
        room = _left(min(quantising, QUANTISING_BOUND))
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

        # Coarse codes would magnify any difference in rounding between extraction and recomputing.
        if 8 <= bits < 32 and _low_dtype(images.device) != torch.float32:
            bisect_left(EXACT_SHARES, True, key=passes)
        share = min(passed)
        self.lower(share)
        rounding = float(relative_errors(passed[share], truth).max())
        chosen = chosen._replace(exact_share=share, room=_left(rounding) if chosen.bits == 8 else 0)
        return chosen._replace(error=float(chosen.code(passed[share]).errors(truth).max()))


def _left(error: float) -> float:
    """What one error leaves of the bound. Independent errors add as squares."""
    return math.sqrt(BOUND**2 - error**2)


def not_finite(title: str) -> CachetoolError:
    return CachetoolError(f"{title} gives feature maps that are not finite, so nothing was saved. Check its weights.")
