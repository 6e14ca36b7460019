"""Reading layers' outputs in one forward pass, as they are or as maps."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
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


class Tap(NamedTuple):
    """Where to read a network, and how what is read there lies in the image."""

    layer: str
    step: int = 1  # Which of the layer's runs, counted from 1.
    sequence_first: bool = False  # Whether its output has the images second.
    side: int = 0  # Of its square map. It is 0 if the output is no map.
    channels_last: bool = False
    order: tuple[int, ...] = ()  # Each position's token, unless those are the last tokens, row by row.
    tokens_last: bool = False  # Whether its tokens come as (N, C, T).


@cache  # Copying them to a GPU for every batch would make it wait.
def _indices(order: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(order, device=device)


def as_tokens(output: Tensor, tap: Tap) -> Tensor:
    """A layer's tokens as (N, T, C)."""
    return output.mT if tap.tokens_last else output


def as_map(output: Tensor, tap: Tap) -> Tensor:
    """A layer's output as (N, C, H, W), without any class or register tokens."""
    if output.ndim == 3:
        output = as_tokens(output, tap)
        tokens = output[:, _indices(tap.order, output.device)] if tap.order else output[:, -(tap.side**2) :]
        return tokens.unflatten(1, (tap.side, tap.side)).permute(0, 3, 1, 2)
    return output.permute(0, 3, 1, 2) if tap.channels_last else output


def with_map(output: Tensor, tap: Tap, maps: Tensor) -> Tensor:
    """A copy of a layer's output, in its own layout, whose ``as_map`` is ``maps``."""
    changed = output.clone()
    if tap.order:
        as_tokens(changed, tap)[:, _indices(tap.order, output.device)] = maps.flatten(2).mT
    else:
        as_map(changed, tap).copy_(maps)
    return changed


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

    def forward(self, images: Tensor) -> Any:
        kept, runs = dict[int, Tensor](), [0] * len(self.taps)

        def keep(place: int, layer: nn.Module, given: Any, made: Any) -> None:
            runs[place] += 1
            if runs[place] == self.taps[place].step and (output := main_tensor(made)) is not None:
                kept[place] = self.read(place, output.transpose(0, 1) if self.taps[place].sequence_first else output)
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


class Cuts(Tapped):
    """Images to a tuple of several layers' maps. An output that is no map becomes a vector."""

    def read(self, place: int, output: Tensor) -> Tensor:
        return as_map(output, self.taps[place]) if self.taps[place].side else output.reshape(len(output), -1)


class Cut(Cuts):
    """Images to one layer's map."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images)[0]
