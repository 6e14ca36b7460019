"""Stopping a network at a layer, and reading that layer's output as a grid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.backbones.models import Normalised
from cache_tool.errors import InputError


def main_tensor(output: Any) -> Tensor | None:
    """A layer's output, or the first of several."""
    while isinstance(output, tuple | list | Mapping) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output if isinstance(output, Tensor) else None


def as_map(output: Tensor, model: nn.Module) -> Tensor | None:
    """(N, C, H, W) from channels-first maps, channels-last maps or (N, tokens, C); None for anything else."""
    if output.ndim == 3:  # Class and register tokens usually come first.
        tokens = output.shape[1]
        declared = max(0, tokens - getattr(model, "num_prefix_tokens", 0))
        side = math.isqrt(declared if math.isqrt(declared) ** 2 == declared else tokens)
        output = output[:, tokens - side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    elif output.ndim == 4:  # The input is square, so the two equal dimensions are the spatial ones.
        _, first, second, third = output.shape
        says_last = "NHWC" in str(getattr(model, "output_fmt", ""))
        if first == second and (second != third or says_last):
            output = output.permute(0, 3, 1, 2)
    return output if output.ndim == 4 and output.shape[2] == output.shape[3] > 1 else None


class _Reached(Exception):
    pass


class Cut(nn.Module):
    """Images to one layer's map. Nothing after the layer runs, so no in-place ReLU can overwrite it.

    ``step`` counts the layer's runs from 1. ``order`` has the token of each position, if they are not in rows.
    """

    order: Tensor

    def __init__(
        self, network: Normalised, layer: str, step: int = 1, sequence_first: bool = False, order: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.network, self.layer, self.step, self.sequence_first = network, layer, step, sequence_first
        self.register_buffer("order", torch.tensor(order, dtype=torch.int64), persistent=False)

    def tokens(self, images: Tensor) -> Tensor:
        """The layer's output with the images first, and otherwise as it is."""
        runs = 0

        def stop(layer: nn.Module, given: Any, made: Any) -> None:
            nonlocal runs
            runs += 1
            if runs == self.step:
                raise _Reached(main_tensor(made))

        try:
            with self.network.model.get_submodule(self.layer).register_forward_hook(stop):
                self.network(images)
        except _Reached as reached:
            return reached.args[0].transpose(0, 1) if self.sequence_first else reached.args[0]
        raise InputError(f"--layer {self.layer} does not run for every image, so it cannot be cached.")

    def forward(self, images: Tensor) -> Tensor:
        output = self.tokens(images)
        maps = as_map(output[:, self.order] if len(self.order) else output, self.network.model)
        if maps is None:
            raise InputError(f"--layer {self.layer} gives no feature map. `cachetool layers` lists those that do.")
        return maps
