"""Stopping a network at a layer, and reading that layer's output as a grid."""

import math
from typing import Any

from torch import Tensor, nn

from cache_tool.backbones.models import Normalised
from cache_tool.errors import InputError


def as_map(output: Any, images: int, model: nn.Module) -> Tensor | None:
    """(N, C, H, W) from channels-first maps, channels-last maps or patch tokens; None for anything else."""
    output = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(output, Tensor) or output.ndim not in (3, 4) or len(output) != images:
        return None
    if output.ndim == 3:  # Class and register tokens come first.
        tokens = output.shape[1]
        declared = max(0, tokens - getattr(model, "num_prefix_tokens", 0))
        side = math.isqrt(declared if math.isqrt(declared) ** 2 == declared else tokens)
        output = output[:, tokens - side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    else:  # The input is square, so the two equal dimensions are the spatial ones.
        _, first, second, third = output.shape
        says_last = "NHWC" in str(getattr(model, "output_fmt", ""))
        if first == second and (second != third or says_last):
            output = output.permute(0, 3, 1, 2)
    return output if output.shape[2] == output.shape[3] > 1 else None


class _Reached(Exception):
    pass


def _stop(layer: nn.Module, given: Any, made: Any) -> None:
    raise _Reached(made)


class Cut(nn.Module):
    """Images to one layer's map. Nothing after the layer runs, so no in-place ReLU can overwrite it."""

    def __init__(self, network: Normalised, layer: str) -> None:
        super().__init__()
        self.network, self.layer = network, layer

    def forward(self, images: Tensor) -> Tensor:
        try:
            with self.network.model.get_submodule(self.layer).register_forward_hook(_stop):
                self.network(images)
        except _Reached as reached:
            if (maps := as_map(reached.args[0], len(images), self.network.model)) is not None:
                return maps
        raise InputError(f"--layer {self.layer} gives no feature map. `cachetool layers` lists those that do.")
