"""Reading layers' outputs in one forward pass, as they are or as maps."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError
from cache_tool.networks.normalised import Normalised


def main_tensor(output: Any) -> Tensor | None:
    """A layer's output, or the first of several."""
    while isinstance(output, tuple | list | Mapping) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output if isinstance(output, Tensor) else None


def with_main_tensor(output: Any, tensor: Tensor) -> Any:
    """The same output, with another tensor in the place of ``main_tensor``."""
    if isinstance(output, Mapping):
        changed: Any = copy.copy(output)
        changed[next(iter(output))] = with_main_tensor(next(iter(output.values())), tensor)
        return changed
    if isinstance(output, tuple | list):
        parts = [with_main_tensor(output[0], tensor), *output[1:]]
        return getattr(type(output), "_make", type(output))(parts)
    return tensor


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


class Tap(NamedTuple):
    """Where to read a network."""

    layer: str
    step: int = 1  # Which of the layer's runs, counted from 1.
    sequence_first: bool = False  # Whether its output has the images second.


class _Reached(Exception):
    pass


class Tapped(nn.Module):
    """Images to a tuple of several layers' outputs, from one pass that ends at the last of them."""

    def __init__(self, network: Normalised, taps: Sequence[Tap]) -> None:
        super().__init__()
        self.network, self.taps = network, taps

    @property
    def tapped(self) -> list[nn.Module]:
        return [self.network.model.get_submodule(tap.layer) for tap in self.taps]

    def read(self, place: int, output: Tensor) -> Tensor:
        """What is kept of one tap's output."""
        return output

    def outputs(self, images: Tensor, read: Callable[[int, Tensor], Tensor]) -> tuple[Tensor, ...]:
        kept, runs = dict[int, Tensor](), [0] * len(self.taps)

        def keep(place: int, layer: nn.Module, given: Any, made: Any) -> None:
            runs[place] += 1
            if runs[place] == self.taps[place].step and (output := main_tensor(made)) is not None:
                kept[place] = read(place, output.transpose(0, 1) if self.taps[place].sequence_first else output)
                if len(kept) == len(self.taps):
                    raise _Reached
                kept[place] = kept[place].clone()  # An in-place ReLU may follow.

        with ExitStack() as hooks, suppress(_Reached):
            for place, layer in enumerate(self.tapped):
                hooks.enter_context(layer.register_forward_hook(partial(keep, place)))
            self.network(images)
        if absent := [tap.layer for place, tap in enumerate(self.taps) if place not in kept]:
            raise InputError(f"--layer {absent[0]} does not run for every image.")
        return tuple(kept[place] for place in range(len(kept)))

    def forward(self, images: Tensor) -> Any:
        return self.outputs(images, self.read)


class Cuts(Tapped):
    """Each output as a map. An order has the token of each position, or is empty if those come in rows."""

    def __init__(self, network: Normalised, taps: Sequence[Tap], orders: Sequence[Sequence[int]]) -> None:
        super().__init__(network, taps)
        for place, order in enumerate(orders):
            self.register_buffer(f"order{place}", torch.tensor(order, dtype=torch.int64), persistent=False)

    def read(self, place: int, output: Tensor) -> Tensor:
        order = self.get_buffer(f"order{place}")
        maps = as_map(output[:, order] if len(order) else output, self.network.model)
        if maps is None:
            layer = self.taps[place].layer
            raise InputError(f"--layer {layer} gives no feature map. `cachetool layers` lists those that do.")
        return maps


class Cut(Cuts):
    """Images to one layer's map."""

    def tokens(self, images: Tensor) -> Tensor:
        """The layer's output with the images first, and otherwise as it is."""
        return self.outputs(images, lambda _, output: output)[0]

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images)[0]
