"""``reliance``."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from analysis.methods.reliance.steps import GRIDS, Reliance
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.errors import in_range
from cache_tool.experiments.opening import build_for, open_networks
from cache_tool.experiments.options import Names, NetworkOptions, listed
from cache_tool.public import public

Grids = int | str | Sequence[int]


def checked_grids(grid: Grids, repeats: int, seed: int) -> tuple[int, ...]:
    in_range("--repeats", repeats, 1, 1000)
    in_range("--permutation-seed", seed, 0, 2**31 - 1)
    grids = set()
    for size in listed(grid) or [""]:
        with suppress(ValueError):
            size = int(size) if isinstance(size, str) else size
        in_range("--grid", size, 1, 1024)
        grids.add(size)
    return tuple(sorted(grids - {1}))


@public
def reliance(
    workspace: Workspace,
    images: str | Path,
    *,
    layer: Names | None = None,
    grid: Grids = GRIDS,
    repeats: int = 1,
    permutation_seed: int = 0,
    skip_unreadable: bool = False,
    **options: Unpack[NetworkOptions],
) -> Artifact:
    """Scramble a network's input and layers, and see how its own predictions change. It trains nothing.

    Args:
        images: A folder, a CSV file or a dataset's name. Labels are not needed.
        layer: The layers to scramble, or all. The default is the last of each size of map. Pixels always are.
        grid: The sizes G of the G x G grids whose tiles are shuffled.
        repeats: The shuffles of each image.
        permutation_seed: Seeds those.
        skip_unreadable: Leaves out images that cannot be read.

    Returns:
        The folder of tables and figures, with a row for each network, layer and grid.

    Example:
        >>> found = analysis.reliance(workspace, "animals", dataset="animals", erf=11, layer="unit10", grid=2)
        >>> found.table[["layer", "grid", "note"]].fillna("").values.tolist()
        [['pixels', 1, ''], ['pixels', 2, ''], ['unit10', 2, 'cannot matter']]
    """
    grids, layers = checked_grids(grid, repeats, permutation_seed), tuple(map(str, listed(layer))) or None
    networks = open_networks(workspace, options)
    chosen = open_images(workspace, images, skip_unreadable, networks[0].weights.dataset_key)
    return build_for(workspace, networks, Reliance(networks, layers, grids, repeats, permutation_seed, chosen), options)
