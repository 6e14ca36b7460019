"""Maps that the caller holds in memory: checking them, and scrambling them."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from cache_tool.errors import InputError, in_range
from cache_tool.networks.positions import permute
from followup.permutations import draw, shuffle_within
from followup.scrambles import ORDERLESS, Scramble

Array = TypeVar("Array", Tensor, np.ndarray)


def as_maps(maps: Any, name: str) -> Tensor:
    """The argument called ``name`` as an (N, C, H, W) tensor. It may share the caller's memory."""
    if not isinstance(maps, Tensor | np.ndarray):
        raise InputError(f"{name} must be a tensor or a numpy array of shape (N, C, H, W), not {type(maps).__name__}.")
    if maps.ndim != 4 or 0 in maps.shape:
        raise InputError(f"{name} must have the shape (N, C, H, W), with no empty axis, not {tuple(maps.shape)}.")
    if isinstance(maps, Tensor):
        return maps
    if maps.dtype.kind not in "biuf" or maps.dtype.itemsize > 8:
        raise InputError(f"{name} must hold real numbers of at most 64 bits, not {maps.dtype.name}.")
    return torch.from_numpy(np.require(maps, maps.dtype.newbyteorder("="), "CW"))


def scramble(maps: Array, scramble: Any = "global", seed: int = 0) -> Array:
    """Move the feature vectors of maps, or the pixels of images, to other positions.

    Args:
        maps: An (N, C, H, W) tensor or array. It is not changed.
        scramble: none, global, local:K, tiles:K, the path of a .npy file, or a permutation itself. All maps get the
            order that ``followup.permutation`` gives for this seed. With ``random``, each map gets its own.
        seed: Decides the draw.

    Returns:
        A new tensor or array like ``maps``, on the same device. Gradients pass through it.

    Example:
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> order = followup.permutation("tiles:2", (4, 4), seed=3)
        >>> followup.scramble(maps, "tiles:2", seed=3).flatten().tolist() == order.tolist()
        True
    """
    values = as_maps(maps, "maps")
    in_range("--seed", seed, 0, 2**64 - 1)
    count, _, height, width = values.shape
    parsed, rng = Scramble.parse(scramble, (height, width)), np.random.default_rng(seed)
    if parsed == ORDERLESS:
        orders = shuffle_within(np.arange(height * width), height * width, rng, count)
    else:
        orders = draw(parsed, (height, width), rng, 1)
    moved = permute(values, torch.from_numpy(orders).to(values.device))
    moved = moved.contiguous() if values.is_contiguous() else moved
    return moved if isinstance(maps, Tensor) else moved.numpy()
