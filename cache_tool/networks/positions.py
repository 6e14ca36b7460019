"""Picking and pooling the positions of (N, C, H, W) maps, in ways that keep them and their gradients channels-last."""

from functools import cache

import torch
from torch import Tensor

from cache_tool.networks.architecture import lines_read


def as_vectors(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N, positions, C). It is free for a channels-last tensor."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (N x positions, C)."""
    return as_vectors(maps).flatten(0, 1)


def thin(maps: Tensor, stride: int) -> Tensor:
    """Every ``stride``-th row and column."""
    if stride == 1:
        return maps
    return maps.permute(0, 2, 3, 1)[:, ::stride, ::stride].contiguous().permute(0, 3, 1, 2)


def pick(maps: Tensor, positions: Tensor) -> Tensor:
    """Each map's vectors at its own flat (N, P) positions, as (N, C, 1, P) maps."""
    count, channels, height, width = maps.shape
    places = positions + height * width * torch.arange(count, device=maps.device)[:, None]
    return as_rows(maps).index_select(0, places.flatten()).view(count, 1, places.shape[1], channels).permute(0, 3, 1, 2)


def close_gaps(maps: Tensor, stride: int, kernel: int) -> Tensor:
    """Only the rows and columns that such a convolution reads. With its kernel as its stride, it reads the same."""
    if stride == kernel:
        return maps
    count, channels, height, width = maps.shape
    rows, columns = (_lines(side, stride, kernel, maps.device) for side in (height, width))
    images = torch.arange(count, device=maps.device)
    places = (images[:, None, None] * height + rows[:, None]) * width + columns
    return as_rows(maps).index_select(0, places.flatten()).view(*places.shape, channels).permute(0, 3, 1, 2)


@cache  # Copying them to a GPU at every step would make the step wait.
def _lines(side: int, stride: int, kernel: int, device: torch.device) -> Tensor:
    return torch.tensor(lines_read(side, stride, kernel), device=device)


def pool(maps: Tensor) -> Tensor:
    """Global average pooling. ``mean`` would divide the gradient after expanding it, into the wrong layout."""
    return as_vectors(maps).sum(1) / (maps.shape[2] * maps.shape[3])


def permute(maps: Tensor, orders: Tensor) -> Tensor:
    """Maps whose flat position ``i`` has the vector from position ``orders[n, i]``, or all from ``orders[i]``."""
    return pick(maps, orders)[:, :, 0].unflatten(2, maps.shape[2:])
