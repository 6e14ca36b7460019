"""Not computing the same position twice. Most of a sketch is blank paper."""

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.networks.layers import Unit


class OncePerVector(nn.Module):
    """Runs layers that look at no neighbours on each distinct feature vector only, for inference on a CPU."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        vectors = maps.permute(0, 2, 3, 1).reshape(-1, channels)
        sums = vectors.sum(1, dtype=torch.float32)
        if 5 * int((sums[1:] == sums[:-1]).sum()) < len(sums):  # A photograph, which has few repeats.
            return self.layers(maps)
        contents = vectors.view(torch.uint8).numpy().view(f"V{channels * vectors.itemsize}").ravel()
        _, firsts, places = np.unique(contents, return_index=True, return_inverse=True)
        # Rounded up to a few sizes, because the convolution library prepares its kernels for each.
        line = 16 * -(-len(vectors) // 256)
        distinct = vectors.index_select(0, torch.from_numpy(np.resize(firsts, -(-len(firsts) // line) * line)))
        results = self.layers(distinct.view(1, -1, 16, channels).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        results = results.flatten(0, 2).index_select(0, torch.from_numpy(places))
        return results.view(count, height, width, -1).permute(0, 3, 1, 2)


def skipping_repeats(network: nn.Module) -> nn.Module:
    """A base's trunk, with its closing run of 1x1 units behind ``OncePerVector``. Anything else stays as it is."""
    if type(network) is not nn.Sequential:
        return network
    start = len(network)
    while start and isinstance(unit := network[start - 1], Unit) and unit.shape.kernel == unit.shape.stride == 1:
        start -= 1
    layers = list(network)
    return nn.Sequential(*layers[:start], OncePerVector(network[start:])) if start < len(network) else network
