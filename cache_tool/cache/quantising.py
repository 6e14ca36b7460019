"""Feature maps as small integers, with a scale and an offset for each map and channel."""

from typing import NamedTuple

import torch
from torch import Tensor

from cache_tool.networks.freezing import relative_errors
from cache_tool.networks.positions import as_vectors

ARRAYS = ("features", "scale", "offset")  # The stored names of the parts of ``Coded``.
DTYPES = {16: "int16", 32: "float32"}  # Any other number of bits is stored in uint8.
FITTED_ERROR = 0.004


class Coded(NamedTuple):
    """A value is ``codes * scale + offset``."""

    codes: Tensor  # (maps, positions, channels)
    scale: Tensor  # (maps, channels)
    offset: Tensor

    def values(self) -> Tensor:
        scale, offset = self.scale[:, None], self.offset[:, None]
        values = self.codes.to(torch.float32, copy=True)
        return torch.addcmul(offset, values, scale, out=values)

    def widened(self) -> "Coded":
        """The same values, from 8-bit codes stored as int16."""
        return Coded((self.codes.int() - 32768).short(), self.scale, self.offset + 32768 * self.scale)

    def errors(self, maps: Tensor) -> Tensor:
        """Each map's relative L2 error against (N, C, H, W) ``maps``."""
        return relative_errors(self.values(), as_vectors(maps))


def quantise(maps: Tensor, bits: int, *, fitted: Tensor | None = None) -> Coded:
    """Code (N, C, H, W) maps. A constant channel comes back exactly; a non-finite one has a non-finite scale.

    With the mask ``fitted``, those maps get as many of the levels as they need, and the others 256. The rest
    compress away.
    """
    vectors = as_vectors(maps).to(torch.float32, copy=True)
    low = vectors.amin(1)
    span = vectors.amax(1) - low
    if bits == 32:
        return Coded(vectors, span * 0 + 1, torch.zeros_like(low))
    # Where one vector fills much of a map, as blank paper does, its rounding error would count at every such
    # position. One level is given up, to shift the others until that vector lies on one.
    sums = vectors.sum(2)
    middle, place = sums.median(1)
    common = (sums == middle[:, None]).float().mean(1, keepdim=True) > 0.25
    top = span.new_full((len(span), 1), 2**bits - 1)
    if fitted is not None:  # Rounding errors are uniform over a step, so their variance is a twelfth of its square.
        needed = span.norm(dim=1) * (vectors.shape[1] / 12) ** 0.5 / (FITTED_ERROR * vectors.flatten(1).norm(dim=1))
        top = top.minimum((needed.nan_to_num() * fitted).ceil().clamp_min(255)[:, None])
    scale = span / (top - common.float())
    inverse = torch.where(span > 1e-30, 1 / scale, 0)
    anchor = torch.where(common, vectors.take_along_dim(place[:, None, None], 1)[:, 0], low)
    low = anchor - ((anchor - low) * inverse).ceil() * scale
    vectors.sub_(low[:, None]).mul_(inverse[:, None]).round_().clamp_(0, 2**bits - 1)
    if bits == 16:
        return Coded(vectors.sub_(32768).to(torch.int16), scale, low + 32768 * scale)
    return Coded(vectors.to(torch.uint8), scale, low)
