"""Two heat maps of a class's evidence: an exact one, and the cost of scrambling each region."""

from collections.abc import Callable

import numpy as np
import torch
from cache_tool.models.heads import Logits
from torch import Tensor

from analysis.methods.reliance.resuming import run_changed
from cache_tool.models.outputs import Tap, Tapped, as_map
from cache_tool.networks.devices import send
from cache_tool.networks.freezing import probe
from cache_tool.networks.positions import permute

CELLS = 8  # Along a side. A region is two by two of them.


def exact_evidence(network: Logits, image: Tensor, tap: Tap, label: int) -> np.ndarray | None:
    """Each position's own logit, so that their mean is the network's (the class activation map of Zhou et al., 2016).

    It is None unless the rest of the network treats the positions of the tapped map alike, and adds up what they say.
    """
    model = network.network.model
    with torch.no_grad():
        (output,) = Tapped(network.network, [tap])(image)

    def logit(values: Tensor) -> Tensor:
        return run_changed(network, image, tap, lambda _: values.clone())[0, label]

    with torch.enable_grad():
        leaf = output.clone().requires_grad_()
        whole = logit(leaf)
        gradient = torch.autograd.grad(whole, leaf, allow_unused=True)[0] if whole.requires_grad else None
    maps = as_map(output, model)
    if gradient is None or maps is None:
        return None
    with torch.no_grad():
        shares, bias = as_map(gradient * output, model), logit(torch.zeros_like(output))
        assert shares is not None
        heat = shares[0].sum(0) * shares[0, 0].numel() + bias
        # Another map, of some of these vectors in other places, must have the mean of their logits too.
        drawn = (probe((1, heat.numel())) ** 2 * heat.numel()).long().to(image.device)
        other = output.clone()
        as_map(other, model).copy_(permute(maps, drawn))  # type: ignore[union-attr]
        errors = torch.stack([heat.mean() - whole, heat.flatten()[drawn].mean() - logit(other)])
        return heat.cpu().numpy() if errors.abs().max() < 1e-4 * heat.abs().mean() else None


@torch.no_grad()
def scrambling_costs(
    classify: Callable[[Tensor], Tensor], values: Tensor, label: int, repeats: int, batch: int
) -> np.ndarray:
    """For each cell of a (1, C, H, H) image or map, the logit lost by shuffling the regions around it."""
    side, rng = values.shape[-1], np.random.default_rng(0)
    cells = min(CELLS, side)
    edges = np.linspace(0, side, cells + 1).round().astype(int)
    corners = [(y, x) for y in range(cells - 1) for x in range(cells - 1)] * repeats
    whole, lost, counts = classify(values)[0, label], np.zeros((cells, cells)), np.zeros((cells, cells))
    for start in range(0, len(corners), batch):
        some = corners[start : start + batch]
        orders = np.tile(np.arange(side * side).reshape(side, side), (len(some), 1, 1))
        for order, (y, x) in zip(orders, some, strict=True):
            region = order[edges[y] : edges[y + 2], edges[x] : edges[x + 2]]
            region[...] = rng.permutation(region.ravel()).reshape(region.shape)
        shuffled = permute(values.expand(len(some), -1, -1, -1), send(orders.reshape(len(some), -1), values.device))
        for cost, (y, x) in zip((whole - classify(shuffled)[:, label]).tolist(), some, strict=True):
            lost[y : y + 2, x : x + 2] += cost
            counts[y : y + 2, x : x + 2] += 1
    return lost / counts
