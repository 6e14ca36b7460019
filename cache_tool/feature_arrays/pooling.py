"""From a layer's output to one row of features for each image."""

from collections.abc import Sequence

from torch import Tensor

from cache_tool.models.layers import Seen
from cache_tool.models.outputs import Tap, Tapped, as_map
from cache_tool.networks.normalised import Normalised


def has_class_token(layer: Seen) -> bool:
    """Whether its output is a sequence with more tokens than its map has positions."""
    return len(layer.shape) == 2 and (not layer.map_shape or layer.shape[0] > layer.map_shape[1] * layer.map_shape[2])


class Pooled(Tapped):
    """``mean`` and ``max`` are over a map's positions, without class or register tokens. A vector stays as it is."""

    def __init__(self, network: Normalised, taps: Sequence[Tap], pool: str) -> None:
        super().__init__(network, taps)
        self.pool = pool

    def read(self, place: int, output: Tensor) -> Tensor:
        if self.pool == "none" or output.ndim < 3:
            return output[:, None] if output.ndim == 1 else output
        if self.pool == "cls" and output.ndim == 3:
            return output[:, 0]
        maps = as_map(output, self.network.model)
        maps = maps if maps is not None else output.mT if output.ndim == 3 else output
        positions = tuple(range(2, maps.ndim))
        return maps.amax(positions) if self.pool == "max" else maps.float().mean(positions)
