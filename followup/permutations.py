"""Drawing permutations of a map's positions, which ``cache_tool.networks.positions.permute`` applies.

A permutation ``p`` is flat and row-major: output position ``i`` takes input position ``p[i]``. Stored keys stand for
these draws, so what a seed gives must never change.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cache_tool.errors import InputError, in_range
from cache_tool.public import public
from cache_tool.system.files import fingerprint
from followup.scrambles import ORDERLESS, Scramble

if TYPE_CHECKING:
    import torch

LEAST_COVERED = 0.75  # Of a side. Where a grid does not divide it, the rest stays in place at the edges.


class Retest(NamedTuple):
    """A test of a trained follow-up, repeated with a new draw of the scramble for each image."""

    scramble: Scramble
    repeats: int
    seed: int


@public
def permutation(scramble: str | Path, shape: tuple[int, int], seed: int = 0) -> np.ndarray:
    """Draw a permutation of a map's positions.

    Args:
        scramble: none, global, local:K, tiles:K or the path of a .npy file.
        shape: The map's height and width.
        seed: Decides the draw.

    Returns:
        Flat, row-major indices ``p``. Output position ``i`` takes input position ``p[i]``.

    Example:
        >>> order = followup.permutation("local:2", (4, 4), seed=0).reshape(4, 4)
        >>> sorted(order[:2, :2].ravel().tolist())
        [0, 1, 4, 5]
    """
    in_range("--seed", seed, 0, 2**64 - 1)
    return draw(Scramble.parse(scramble, shape), shape, np.random.default_rng(seed), 1)[0]


def draw(scramble: Scramble, shape: tuple[int, ...], rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw ``count`` independent permutations of the scramble's family: (count, positions)."""
    height, width = shape
    if scramble == ORDERLESS:
        raise InputError("The scramble random is no single permutation: every image gets its own. Use global.")
    permutations = np.tile(scramble.indices or np.arange(height * width), (count, 1))
    size = scramble.size or max(shape)
    if scramble.family == "tiles":
        tiles = _tiles(shape, size, height // size, width // size).reshape(-1, size * size)
        permutations[:, tiles] = tiles[rng.random((count, len(tiles))).argsort(1)]
    elif scramble.family in ("global", "local"):
        y, x = np.divmod(np.arange(height * width), width)
        tile = y // size * width + x // size
        permutations[:, np.argsort(tile, kind="stable")] = (tile + rng.random((count, len(tile)))).argsort(1)
    return permutations


def streams(tests: Sequence[Retest], *more: int) -> list[tuple[Scramble, np.random.Generator]]:
    """A random stream for each repeat of each scramble, so that none depends on what else is being scored."""
    return [
        (test.scramble, np.random.default_rng([test.seed, repeat, int(fingerprint(str(test.scramble)), 16), *more]))
        for test in tests
        for repeat in range(test.repeats)
    ]


def shuffle_within(subset: np.ndarray, total: int, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw (count, total) permutations that shuffle the flat positions in ``subset`` and leave the rest in place."""
    permutations = np.tile(np.arange(total), (count, 1))
    permutations[:, subset.ravel()] = rng.permuted(permutations[:, subset.ravel()], axis=1)
    return permutations


def fits(side: int, grid: int) -> bool:
    """Whether a grid x grid block of equal, whole tiles covers most of a side x side map."""
    return side // grid * grid >= LEAST_COVERED * side


def tile_orders(seeds: Sequence[int], grid: int, repeat: int, seed: int) -> np.ndarray:
    """Draw (images, grid**2) orders of tiles. Each depends on its image's seed alone, and moves some tile."""
    if grid < 2:
        raise InputError(f"--grid {grid} has no tiles to exchange. Use 2 or more.")
    intact = np.arange(grid**2)
    orders = np.tile(intact, (len(seeds), 1))
    for order, image_seed in zip(orders, seeds, strict=True):
        rng = np.random.default_rng([seed, grid, repeat, image_seed])
        while (order == intact).all():
            rng.shuffle(order)
    return orders


def tile_positions(orders: "torch.Tensor", side: int, grid: int) -> "torch.Tensor":
    """Expand orders of tiles to (images, side * side) permutations of positions, on the orders' device."""
    intact, tiles = _tiles_on(orders.device, side, grid)
    sources = tiles.index_select(0, orders.flatten()).view(len(orders), tiles.numel())
    return intact.repeat(len(orders), 1).scatter_(1, tiles.flatten().expand_as(sources), sources)


def mirrored_tiles(side: int, grid: int) -> np.ndarray:
    """The permutation that mirrors every second tile left to right in its place, as on a chessboard."""
    tiles = _tiles((side, side), side // grid, grid, grid)[np.indices((grid, grid)).sum(0) % 2 == 1]
    positions = np.arange(side * side)
    positions[tiles] = tiles[..., ::-1]
    return positions


def _tiles(shape: tuple[int, ...], size: int, down: int, across: int) -> np.ndarray:
    """The flat positions of a centred block of tiles: (down, across, size, size)."""
    height, width = shape
    top, left = (height - down * size) // 2, (width - across * size) // 2
    block = np.arange(height * width).reshape(shape)[top : top + down * size, left : left + across * size]
    return block.reshape(down, size, across, size).swapaxes(1, 2)


@lru_cache(64)  # Copying them to a GPU for every batch would make the batch wait.
def _tiles_on(device: "torch.device", side: int, grid: int) -> "tuple[torch.Tensor, torch.Tensor]":
    import torch

    tiles = _tiles((side, side), side // grid, grid, grid).reshape(grid**2, -1)
    return torch.arange(side * side, device=device), torch.tensor(tiles, device=device)
