"""Shuffling the tiles of a G x G grid, in an image or a map."""

from collections.abc import Sequence

import numpy as np

LEAST_COVERED = 0.75  # Of a side. Where the grid does not divide it, the rest stays in place at the edges.


def fits(side: int, grid: int) -> bool:
    return side // grid * grid >= LEAST_COVERED * side


def tile_orders(digests: Sequence[str], grid: int, repeat: int, seed: int) -> np.ndarray:
    """(images, tiles): tile ``i`` gets the content of tile ``order[i]``. An image's order depends on no other image."""
    return np.stack([np.random.default_rng([seed, grid, repeat, int(one, 16)]).permutation(grid**2) for one in digests])


def tile_positions(orders: np.ndarray, side: int, grid: int) -> np.ndarray:
    """The same as (images, positions) permutations of a side x side map."""
    tile, start = side // grid, side % grid // 2
    positions = np.tile(np.arange(side * side).reshape(side, side), (len(orders), 1, 1))
    inner = positions[:, start : start + grid * tile, start : start + grid * tile]
    tiles = inner[0].reshape(grid, tile, grid, tile).swapaxes(1, 2).reshape(-1, tile, tile)
    inner[...] = tiles[orders].reshape(-1, grid, grid, tile, tile).swapaxes(2, 3).reshape(inner.shape)
    return positions.reshape(len(orders), -1)
