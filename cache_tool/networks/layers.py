"""The layers that bases and follow-ups are made of. All of them keep tensors channels-last."""

import torch
from torch import Tensor, nn

from cache_tool.networks.architecture import UnitShape


def as_vectors(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N, positions, C). It is free for a channels-last tensor."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def thin(maps: Tensor, stride: int) -> Tensor:
    """Every ``stride``-th row and column. Slicing the NHWC view keeps the gradient channels-last too."""
    if stride == 1:
        return maps
    return maps.permute(0, 2, 3, 1)[:, ::stride, ::stride].contiguous().permute(0, 3, 1, 2)


def pool(maps: Tensor) -> Tensor:
    """Global average pooling. ``mean`` would divide the gradient after expanding it, into the wrong layout."""
    return as_vectors(maps).sum(1) / (maps.shape[2] * maps.shape[3])


class NormalisedConv(nn.Module):
    """Convolution, BatchNorm, an optional addition, and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, *, relu: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, maps: Tensor, added: Tensor | None = None) -> Tensor:
        maps = self.conv(maps)
        # With fewer channels than a bfloat16 vector holds, the CPU's BatchNorm falls back to scalar code.
        narrow = self.training and maps.dtype == torch.bfloat16 and maps.shape[1] < 16
        maps = self.norm(maps.float() if narrow else maps)
        maps = maps if added is None else maps.add_(added)
        return maps.relu_() if self.relu else maps


class Unit(nn.Module):
    def __init__(self, shape: UnitShape) -> None:
        super().__init__()
        self.shape = shape
        self.reduce = NormalisedConv(shape.inputs, shape.middle)
        self.mix = NormalisedConv(shape.middle, shape.middle, shape.kernel, shape.thinning)
        self.expand = NormalisedConv(shape.middle, shape.outputs)
        self.shortcut = NormalisedConv(shape.inputs, shape.outputs, relu=False) if shape.projects else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        maps = thin(maps, self.shape.stride)
        shortcut = self.shortcut(thin(maps, self.shape.thinning))
        return self.expand(self.mix(self.reduce(maps)), shortcut)


class Head(nn.Linear):
    """Global average pooling and a linear classifier."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(pool(maps))
