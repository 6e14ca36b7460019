"""Two heat maps of a class's evidence, exact or from shuffled regions, and where their cells lie in the image."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from cache_tool.models.anatomy import Anatomy, Layer
from cache_tool.models.survey import pixel_gradients
from cache_tool.models.taps import Tap, as_map, with_map
from cache_tool.networks.devices import send
from cache_tool.networks.freezing import probe
from cache_tool.networks.positions import permute
from followup.permutations import shuffle_within

CELLS = 8  # Along a side. A region is two by two of them.


def exact_evidence(logit: Callable[[Tensor], Tensor], output: Tensor, tap: Tap) -> np.ndarray | None:
    """Each position's own logit, so that their mean is the network's (the class activation map of Zhou et al., 2016).

    ``logit`` runs the network with a value in place of the tapped ``output``. The result is None unless the rest of
    the network treats the map's positions alike, and adds up what they say.
    """
    with torch.enable_grad():
        leaf = output.clone().requires_grad_()
        whole = logit(leaf)
        gradient = torch.autograd.grad(whole, leaf, allow_unused=True)[0] if whole.requires_grad else None
    if gradient is None:
        return None
    heat = as_map(gradient * output, tap)[0].sum(0) * tap.side**2 + logit(torch.zeros_like(output))
    # Another map, of some of these vectors in other places, must have the mean of their logits too.
    drawn = (probe((1, heat.numel())) ** 2 * heat.numel()).long().to(output.device)
    other = with_map(output, tap, permute(as_map(output, tap), drawn))
    errors = torch.stack([heat.mean() - whole, heat.flatten()[drawn].mean() - logit(other)])
    return heat.cpu().numpy() if errors.abs().max() < 1e-4 * heat.abs().mean() else None


def shuffling_costs(
    logit: Callable[[Tensor], Tensor], values: Tensor, repeats: int, batch: int
) -> tuple[np.ndarray, np.ndarray]:
    """The logit lost by shuffling the regions around each cell of a (1, C, H, H) image or map, and the cell edges."""
    side, rng = values.shape[-1], np.random.default_rng(0)
    cells, positions = min(CELLS, side), np.arange(side * side).reshape(side, side)
    edges = np.linspace(0, side, cells + 1).round().astype(int)
    corners = list(np.ndindex(cells - 1, cells - 1)) * repeats
    whole, lost, counts = logit(values), np.zeros((cells, cells)), np.zeros((cells, cells))
    for start in range(0, len(corners), batch):
        some = corners[start : start + batch]
        regions = (positions[edges[y] : edges[y + 2], edges[x] : edges[x + 2]] for y, x in some)
        orders = np.concatenate([shuffle_within(region, side * side, rng, 1) for region in regions])
        shuffled = permute(values.expand(len(some), -1, -1, -1), send(orders, values.device))
        for cost, (y, x) in zip((whole - logit(shuffled)).tolist(), some, strict=True):
            lost[y : y + 2, x : x + 2] += cost
            counts[y : y + 2, x : x + 2] += 1
    return lost / counts, edges


def _measure_grid(anatomy: Anatomy, layer: Layer) -> tuple[np.ndarray, np.ndarray] | None:
    """The (y, x) middle of a map in the image, and the pixels from one cell to the next, if its fields show them.

    Padding clips a field at the image's edge, so only the ends of fields that lie inside the image are used.
    """
    side = layer.tap.side
    places = sorted({0, 1, side // 2, side - 1})
    gradients = pixel_gradients(anatomy, [layer] * len(places), [(place, place) for place in places])
    fields = [gradient.nonzero().numpy() for gradient in gradients if gradient is not None]
    if len(fields) < len(places):
        return None
    ends, last_start = {place: field.max(0) + 1 for place, field in zip(places, fields, strict=True)}, fields[-1].min(0)
    farthest = max((place for place in places if ends[place].max() < anatomy.size), default=0)
    if not farthest or not last_start.all() or (ends[1] <= ends[0]).any():  # Cells of one window share their field.
        return None
    return (ends[0] + last_start) / 2, (ends[farthest] - ends[0]) / farthest


def cell_edges(anatomy: Anatomy, layers: Sequence[Layer]) -> tuple[np.ndarray, bool]:
    """The (2, side + 1) edges of the last layer's cells, down and across the image, and whether they were measured.

    The first map of each size has the smallest fields. Where even those span the image, the cells are spread evenly
    over what an earlier map covers.
    """
    side, firsts = layers[-1].tap.side, {layer.tap.side: layer for layer in reversed(layers)}
    for layer in firsts.values():
        if grid := _measure_grid(anatomy, layer):
            middle, stride = grid
            edges = middle[:, None] + np.outer(stride * layer.tap.side, np.linspace(-0.5, 0.5, side + 1))
            return edges, layer.tap.side == side
    return np.tile(np.linspace(0, anatomy.size, side + 1), (2, 1)), False
