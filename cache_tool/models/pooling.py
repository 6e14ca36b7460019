"""From a layer's output to one row of features for each image."""

from collections.abc import Sequence

from torch import Tensor

from cache_tool.errors import InputError
from cache_tool.models.anatomy import Anatomy, Layer
from cache_tool.models.taps import Tapped, as_map, as_tokens
from cache_tool.networks.normalised import Declared


def _is_vector(layer: Layer) -> bool:
    return sum(length > 1 for length in layer.shape) <= 1


def _class_token(layer: Layer, declared: Declared) -> int | None:
    """Which token it is: the first if the library says so, and otherwise the only one that has no place."""
    if len(layer.shape) != 2 or declared.class_token is False:
        return None
    count, placed = layer.shape[layer.tap.tokens_last], layer.tap.side**2
    others = sorted(set(range(count)) - set(layer.tap.order or range(count - placed, count)))
    if declared.class_token and others[:1] == [0]:
        return 0
    return others[0] if len(others) == 1 else None


class Pooled(Tapped):
    """``mean`` and ``max`` are over a map's positions, without class or register tokens. A vector stays as it is."""

    def __init__(self, anatomy: Anatomy, names: Sequence[str], pool: str) -> None:
        declared, layers = anatomy.network.declared, anatomy.layers(names)

        def can_pool(layer: Layer) -> bool:
            if pool == "none" or _is_vector(layer):
                return True
            return _class_token(layer, declared) is not None if pool == "cls" else bool(layer.map_shape)

        self.layers = list(filter(can_pool, layers))
        if refused := [
            layer.name for layer in layers if not can_pool(layer) and (layer.name in names or not self.layers)
        ]:
            if pool == "cls":
                raise InputError(f"--layer {refused[0]} has no class token. Give --pool mean, max or none.")
            raise InputError(f"--layer {refused[0]} has no positions in the image to pool over. Give --pool none.")
        if not layers:
            raise InputError(f"{anatomy.name} has no layer that gives a map. Name one with --layer.")
        super().__init__(anatomy.network, [layer.tap for layer in self.layers])
        self.pool, self._tokens = pool, [_class_token(layer, declared) for layer in self.layers]

    def read(self, place: int, output: Tensor) -> Tensor:
        if self.pool == "none" and output.ndim > 1:
            return output
        if _is_vector(self.layers[place]):
            return output.reshape(len(output), -1)
        if self.pool == "cls":
            return as_tokens(output, self.taps[place])[:, self._tokens[place]]
        maps = as_map(output, self.taps[place])
        return maps.amax((2, 3)) if self.pool == "max" else maps.float().mean((2, 3))
