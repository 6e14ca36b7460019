"""Feature maps as small integers, with a scale and an offset for each map and channel."""

from typing import NamedTuple

import torch
from torch import Tensor

DTYPES = {16: "int16", 32: "float32"}  # Any other number of bits is stored in uint8.


class Coded(NamedTuple):
    """A value is ``codes * scale + offset``."""

    codes: Tensor  # (maps, positions, channels)
    scale: Tensor  # (maps, channels)
    offset: Tensor

    def values(self, dtype: torch.dtype = torch.float32) -> Tensor:
        scale, offset = self.scale[:, None], self.offset[:, None]
        values = self.codes.to(torch.float32, copy=True)
        return torch.addcmul(offset, values, scale, out=values).to(dtype)


def as_vectors(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N, positions, C). It is free for a channels-last tensor."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def quantise(maps: Tensor, bits: int) -> Coded:
    """Code (N, C, H, W) maps. A constant channel comes back exactly; a non-finite one has a non-finite scale."""
    vectors = as_vectors(maps).to(torch.float32, copy=True)
    low = vectors.amin(1)
    span = vectors.amax(1) - low
    if bits == 32:
        return Coded(vectors, span * 0 + 1, torch.zeros_like(low))
    levels = 2**bits - 1
    scale = span / levels
    vectors.sub_(low[:, None]).mul_(torch.where(span > 1e-30, levels / span, 0)[:, None]).round_()
    if bits == 16:
        return Coded(vectors.sub_(32768).to(torch.int16), scale, low + 32768 * scale)
    return Coded(vectors.to(torch.uint8), scale, low)
