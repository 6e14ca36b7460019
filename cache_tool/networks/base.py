"""The base: a ResNet whose last feature map sees only an ERF-sized patch of the image."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.errors import in_range
from cache_tool.networks.architecture import base_units, take_strides_early
from cache_tool.networks.layers import Head, NormalisedConv, Trunk, Unit
from cache_tool.public import plain


class Stem(NormalisedConv):
    def forward(self, maps: Tensor, *more: Any, **named: Any) -> Tensor:
        return super().forward(maps.mul(4).sub_(2), *more, **named)


class BaseNet(nn.Module):
    """A base network. It takes (N, 3, H, W) RGB in [0, 1], and gives logits.

    Args:
        erf: The receptive field of its last map: 11, 23, 47, 95 or 227.
        classes: The number of logits.
        width: Multiplies every layer's channels.
        dense: Computes every position of every unit, as the textbook network does. The weights and the last map
            are the same, and it is slower.

    Example:
        >>> cache_tool.BaseNet(erf=23, classes=10, width=0.5).forward_features(torch.rand(2, 3, 96, 96)).shape
        torch.Size([2, 512, 12, 12])
    """

    transform: Callable[[Any], Tensor]  # Of a base that ``load_base`` has given.

    def __init__(self, erf: int, classes: int, width: float = 1.0, *, dense: bool = False) -> None:
        super().__init__()
        in_range("width", width, 0.01, 32, whole=False)
        units = base_units(plain(erf), plain(width))
        stride, units = (1, units) if dense else take_strides_early(units)
        self.trunk = Trunk(Stem(3, units[0].inputs, 3, stride), *map(Unit, units))
        self.head = Head(units[-1].outputs, classes)
        self.to(memory_format=torch.channels_last)

    def forward_features(self, images: Tensor) -> Tensor:
        """The last map: (N, 1024 x width, H / 8, W / 8)."""
        return self.trunk(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.forward_features(images))

    def forward_distinct(self, images: Tensor) -> Tensor:
        """The same logits and gradients, with less work where an image has blank areas."""
        return self.head(self.trunk.pooled(images))
