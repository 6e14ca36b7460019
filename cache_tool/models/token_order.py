"""Measuring where in the image each of a layer's tokens lies. Networks such as Hiera reorder theirs."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from cache_tool.errors import InputError
from cache_tool.models.outputs import Cut
from cache_tool.networks.freezing import probe

ROUNDS = 4  # Each averages in another probe, until the order is clear.


def _changes(cut: Cut, image: Tensor, side: int, axis: int) -> np.ndarray:
    """(tokens, side): how much each token changes when a row of cells is inverted, or a column."""
    size, before, changes = image.shape[-1], cut.tokens(image), []
    for band in range(side):
        changed, start, stop = image.clone(), band * size // side, (band + 1) * size // side
        changed.narrow(axis, start, stop - start).neg_().add_(1)
        changes.append((cut.tokens(changed) - before).square().sum((0, 2)))
    return torch.stack(changes, 1).double().numpy()


def _place(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (2, tokens, side) changes, each token's centre (tokens, 2) in cells, and its spread about that."""
    weights = (changes - changes.min(2, keepdims=True)) ** 2 + 1e-60  # Attention spreads a little everywhere.
    weights /= weights.sum(2, keepdims=True)
    bands = np.arange(changes.shape[2])
    centres = weights @ bands
    return centres.T, (weights @ bands**2 - centres**2).sum(0)


@torch.no_grad()
def token_order(cut: Cut, size: int, side: int) -> list[int]:
    """For each cell of the grid, row by row, its token. It is empty if those are the last tokens, in order."""
    images, cells = probe((ROUNDS, 1, 3, size, size)), np.indices((side, side)).reshape(2, -1).T
    example = cut.tokens(images[0])
    if example.ndim != 3:
        return []
    usual, changes = np.arange(example.shape[1] - side * side, example.shape[1]), np.zeros((2, example.shape[1], side))
    for image in images:
        changes += [_changes(cut, image, side, axis) for axis in (2, 3)]
        centres, spread = _place(changes)
        _, best = linear_sum_assignment(cdist(cells, centres, "sqeuclidean") + spread)
        if np.mean(best == usual) > 0.5:
            return []
        misses = centres[best] - cells  # Overlapping patches move all centres alike.
        if np.mean(np.abs(misses - np.median(misses, 0)).max(1) < 0.4) > 0.99:
            return best.tolist()
    # Late layers mix their tokens so much that only a trend is left.
    if all(np.corrcoef(centres[usual, axis], cells[:, axis])[0, 1] > 0.9 for axis in (0, 1)):
        return []
    raise InputError(
        f"The tokens of --layer {cut.taps[0].layer} have no measurable place in the image, so they make no map. "
        "Choose an earlier layer."
    )
