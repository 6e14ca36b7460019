"""Running a source and coding its maps, so that each stored map is within 1% of float32."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.cache.quantising import FITTED_ERROR, Coded, quantise
from cache_tool.models.frozen import BOUND, Frozen
from cache_tool.models.probes import picture_kinds
from cache_tool.networks.devices import send
from cache_tool.system.store import ArrayReader

SAMPLE = 16
QUANTISING_BOUND = 0.008  # At most this much of the bound is set aside for the codes.


def sample_pixels(pixels: ArrayReader) -> np.ndarray:
    return pixels[np.unique(np.linspace(0, pixels.shape[0] - 1, SAMPLE).astype(int))]


def _left(error: float) -> float:
    """What one error leaves of the bound. Independent errors add as squares."""
    return math.sqrt(BOUND**2 - error**2)


class MapCoder(Frozen):
    """A frozen source whose maps are coded in ``bits``. With 8, a map that needs more levels gets them."""

    def __init__(self, network: nn.Module, size: int, device: torch.device, bits: int) -> None:
        def room(maps: Tensor) -> float:
            if not 8 <= bits < 32:  # Coarse codes would magnify any difference between extraction and recomputing.
                return 0
            coding = float(quantise(maps, bits).errors(maps).max())
            return _left(min(max(coding, FITTED_ERROR), QUANTISING_BOUND))

        super().__init__(network, size, device, room=room)
        self.bits = bits

    def usual_share(self, pixels: np.ndarray) -> float:
        """The share of float32 that most of these pictures get."""
        return self.lowering(int(np.bincount(picture_kinds(pixels)).argmax())).exact_share

    def code(self, images: Tensor, kinds: np.ndarray) -> list[Coded]:
        """Each layer's codes. Those of a layer in which some map needs more than 8 bits are int16."""
        outputs = self(images, kinds)
        coded = [quantise(maps, self.bits) for maps in outputs]
        if self.bits != 8:
            return coded
        errors = _errors(coded, outputs)
        roundings = [self.lowering(kind).errors or [0.0] * len(outputs) for kind in kinds.tolist()]
        # In float32, a map has the whole bound for its codes.
        tight = (errors > np.vectorize(_left)(roundings)) & (errors <= BOUND)
        if len(rows := np.flatnonzero(tight.any(1))):
            again, outputs = send(rows, images.device), tuple(maps.float() for maps in outputs)
            for maps, exact in zip(outputs, self(images[again]), strict=True):
                maps[again] = exact
            coded = [quantise(maps, 8) for maps in outputs]
            errors = _errors(coded, outputs)
        failing = (errors > BOUND).T.copy()
        return [
            quantise(maps, 16, fitted=send(failed, images.device)) if failed.any() else plain
            for maps, plain, failed in zip(outputs, coded, failing, strict=True)
        ]


def _errors(coded: list[Coded], outputs: tuple[Tensor, ...]) -> np.ndarray:
    """(images, layers)."""
    return torch.stack([codes.errors(maps) for codes, maps in zip(coded, outputs, strict=True)], 1).cpu().numpy()
