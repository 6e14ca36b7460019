"""Follow-up networks, and the permutation in front of them."""

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.errors import InputError
from cache_tool.networks.architecture import take_strides_early
from cache_tool.networks.layers import Trunk, Unit
from cache_tool.networks.positions import permute, pool, thin
from followup.design import followup_units
from followup.permutations import shuffle_within


class FollowUpNet(nn.Module):
    """A follow-up network. It takes (N, channels, H, W) maps, and gives logits.

    Args:
        channels: Those of the maps.
        classes: The number of logits.
        kind: ``spatial`` is four 3x3 units. ``pointwise`` is four 1x1 units, so it cannot use position.
            ``linear`` classifies the standardised pooled map.
        width: The channels of its units. The default is that of the maps.
        strides: How many of the first spatial units have stride 2.

    Example:
        >>> followup.FollowUpNet(64, 10, "spatial")(torch.rand(2, 64, 12, 12)).shape
        torch.Size([2, 10])
    """

    def __init__(
        self, channels: int, classes: int, kind: str = "spatial", *, width: int | None = None, strides: int = 2
    ) -> None:
        super().__init__()
        self.stride, units = take_strides_early(followup_units(kind, channels, width or channels, strides))
        self.units = Trunk(*map(Unit, units))
        self.standardise = nn.Identity() if units else nn.BatchNorm1d(channels, affine=False)
        self.classifier = nn.Linear(units[-1].outputs if units else channels, classes)
        self.to(memory_format=torch.channels_last)

    def forward_features(self, maps: Tensor) -> Tensor:
        return self.units(thin(maps, self.stride))

    def forward_thinned(self, maps: Tensor) -> Tensor:
        """Logits from only the positions that the network reads: every ``stride``-th row and column."""
        return self.classifier(self.standardise(self.units.pooled(maps)))

    def forward(self, maps: Tensor) -> Tensor:
        return self.classifier(self.standardise(pool(self.forward_features(maps))))


class Permute(nn.Module):
    """Moves whole feature vectors: output position ``i`` takes input position ``indices[i]``."""

    indices: Tensor

    def __init__(self, indices: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("indices", torch.from_numpy(indices))

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2] * maps.shape[3] != len(self.indices):
            raise InputError(f"This permutation has {len(self.indices)} positions. Use images of the training size.")
        return permute(maps, self.indices)


class Shuffle(nn.Module):
    """Puts every ``stride``-th row and column's vectors in a new random order for each image."""

    def __init__(self, stride: int, seed: int) -> None:
        super().__init__()
        self.stride, self._rng = stride, np.random.default_rng(seed)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw (count, positions) permutations of a map of that height and width."""
        positions = np.arange(shape[0] * shape[1]).reshape(shape)
        return shuffle_within(positions[:: self.stride, :: self.stride], positions.size, rng, count)

    def forward(self, maps: Tensor) -> Tensor:
        return permute(maps, torch.from_numpy(self.draw(maps.shape[2:], self._rng, len(maps))).to(maps.device))
