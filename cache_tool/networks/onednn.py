"""The one use of torch's private oneDNN operators. Where they are missing or fail, torch's own layers run."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor, nn

_OPERATORS = ("_convolution_pointwise", "_convolution_pointwise_", "_reorder_convolution_weight")


def available() -> bool:
    return all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)


def packed_forward(conv: nn.Conv2d, relu: bool, overwrite: bool) -> Callable[..., Tensor]:
    geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
    plain, bias = conv.weight, conv.bias  # Holding ``conv`` itself would make a cycle, which is freed late.
    convolve, dtype, activation = torch.ops.mkldnn._convolution_pointwise, plain.dtype, "relu" if relu else "none"

    # The layout depends on the input's shape, and going from one to another takes longer than the convolution.
    @lru_cache(8)
    def weight(shape: torch.Size) -> Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(plain, *geometry, shape)

    def forward(maps: Tensor, added: Tensor | None = None, repeats: object = None) -> Tensor:
        layer = (weight(maps.shape), bias, *geometry)
        if added is None:
            return convolve(maps.to(dtype), *layer, activation, [], "")
        if overwrite:
            return torch.ops.mkldnn._convolution_pointwise_.binary(
                added.to(dtype), maps.to(dtype), *layer, "add", 1.0, activation, [], ""
            )
        return convolve.binary(maps.to(dtype), added.to(dtype), *layer, "add", 1.0, activation, [], "")

    return forward
