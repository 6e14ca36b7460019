"""Pooling a map over grids of positions, and the names of the RDMs that come of it."""

import numpy as np

from analysis.methods.rsa import GAP, MAP
from cache_tool.tables import Row

GRIDS = {"grid7": 7, "grid4": 4, "grid2": 2, GAP: 1}


def _cell_means(side: int, grid: int) -> np.ndarray:
    """(grid, side) weights, with the cells of torch's adaptive pooling."""
    cells, lines = np.arange(grid)[:, None], np.arange(side)
    inside = (lines >= cells * side // grid) & (lines < -(-(cells + 1) * side // grid))
    return (inside / inside.sum(1, keepdims=True)).astype(np.float32)


def pooled_maps(maps: np.ndarray) -> dict[str, np.ndarray]:
    """(images, H, H, C) maps on each grid that is coarser than they are. The maps are read once."""
    count, side, _, channels = maps.shape
    weights = {name: _cell_means(side, grid) for name, grid in GRIDS.items() if grid < side and grid**2 * channels > 2}
    if not weights:
        return {}
    lines = np.vstack(list(weights.values())) @ maps.reshape(count, side, -1)
    by_grid = np.split(
        lines.reshape(count, -1, side, channels), np.cumsum([len(cells) for cells in weights.values()])[:-1], 1
    )
    return {name: cells @ rows for (name, cells), rows in zip(weights.items(), by_grid, strict=True)}


def parts_of(source: str, layer: str) -> Row:
    """A backbone's source is NETWORK/DEPTH, and its layer is the pooling. A base's layer is DEPTH-POOLING."""
    network, _, depth = source.partition("/")
    if depth and layer in (MAP, *GRIDS):
        return {"network": network, "depth": depth, "pooling": layer}
    if not depth and layer.startswith("unit"):
        depth, _, pooling = layer.partition("-")
        return {"network": network, "depth": depth, "pooling": pooling or MAP}
    return {"network": network, "depth": f"{depth} {layer}".removesuffix(" vector").strip(), "pooling": None}


def full_name(row: Row) -> str:
    return " ".join(filter(None, (row["network"], row["depth"], row["pooling"])))
