"""Drawing permutations of a map's positions."""

from pathlib import Path

import numpy as np

from cache_tool.errors import InputError, one_of
from cache_tool.public import public
from followup.scrambles import ORDERLESS, Scramble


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
    return draw(Scramble.parse(scramble, shape), shape, np.random.default_rng(seed), 1)[0]


def draw(scramble: Scramble, shape: tuple[int, ...], rng: np.random.Generator, count: int) -> np.ndarray:
    """``count`` independent permutations: (count, positions)."""
    height, width = shape
    if scramble == ORDERLESS:
        raise InputError("The scramble random is no single permutation: every image gets its own. Use global.")
    if scramble.family in ("none", "file"):
        return np.tile(scramble.indices or np.arange(height * width), (count, 1))
    size = scramble.size or max(shape)
    y, x = np.divmod(np.arange(height * width), width)
    tile = y // size * width + x // size
    slots = np.argsort(tile, kind="stable")  # Positions, tile by tile.
    if scramble.family == "tiles":
        tiles = slots.reshape(-1, size * size)
        sources = tiles[rng.random((count, len(tiles))).argsort(1)].reshape(count, -1)
    else:
        one_of("The scramble", scramble.family, ("global", "local"))
        sources = (tile + rng.random((count, len(tile)))).argsort(1)
    permutations = np.empty_like(sources)
    permutations[:, slots] = sources
    return permutations
