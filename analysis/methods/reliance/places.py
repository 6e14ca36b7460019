"""The places at which a network is scrambled, and whether a scramble there can tell anything."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from cache_tool.models.heads import Logits
from cache_tool.models.layers import Seen, embeds_positions, is_before_positions
from cache_tool.models.token_order import token_order
from torch import Tensor, nn
from torch.nn.functional import interpolate

from analysis.methods.reliance.resuming import calls_until, resume, run_changed, run_keeping
from analysis.methods.reliance.tiles import tile_positions
from cache_tool.errors import InputError
from cache_tool.models.outputs import Cut, Tap, as_map
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.positions import permute

ROUNDING = 2e-5  # Of the logits. Adding the same numbers in another order changes them by a tenth of this.
NO_EFFECT = "cannot matter"
NO_CUT = "no cut"
NO_MAP = "no map"
EXPLANATIONS = {
    NO_EFFECT: "the rest of the network cannot see the order of the positions, so a scramble changes nothing",
    NO_CUT: "part of the signal passes the layer by, so a scramble would only misalign two branches",
    NO_MAP: "the output has no positions that can be placed in the image",
}


class Place(NamedTuple):
    name: str
    tap: Tap
    side: int
    verdict: str = ""  # Why it is not scrambled.
    order: Sequence[int] = ()  # The token of each position, if they do not come row by row.
    resumable: bool = True
    like_pixels: bool = False  # Whether each position is one patch, so that moving either gives the same.


def usual_layers(layers: Sequence[Seen], model: nn.Module) -> list[Seen]:
    """The last layer of each size of map. In a transformer, the patch embedding too, and the first layer after it."""
    if embeds_positions(model) and (before := [one for one in layers if is_before_positions(one.name)]):
        after = layers[layers.index(before[0]) + 1 :]
        blocks = [one for one in after if one.name.rpartition(".")[2].isdecimal()] or after
        sizes = usual_layers(after, nn.Identity())
        return [before[0], *(sizes if len(sizes) > 1 else blocks[:1])]
    stages = (one for one in layers if not re.search("downsample|transition", one.name))  # These begin the next size.
    last = [list(own)[-1] for _, own in groupby(stages, lambda one: one.map_shape[1])]
    return last[-4:]


def move(output: Tensor, positions: Tensor, order: Sequence[int], model: nn.Module) -> Tensor:
    """A copy of a layer's output, in its own layout, with its positions permuted. Class tokens stay."""
    moved = output.clone()
    tokens = moved[:, list(order)] if order else moved
    maps = as_map(tokens, model)
    assert maps is not None
    maps.copy_(permute(maps, positions))
    if order:
        moved[:, list(order)] = tokens
    return moved


@torch.no_grad()
def examine(network: Normalised, layer: Seen, size: int) -> Place:
    """By experiment, on two unlike images."""
    if not layer.map_shape:
        return Place(layer.name, layer.tap, 0, NO_MAP)
    whole, tap, side = Logits(network), layer.tap, layer.map_shape[1]
    images = torch.cat([interpolate(probe((1, 3, n, n)), size, mode="bilinear") for n in (5, 23)])
    calls = calls_until(whole, tap, images)
    logits, kept = run_keeping(whole, images, set(calls))

    def same(first: Tensor, second: Tensor) -> bool:
        return bool((first - second).norm() <= ROUNDING * second.norm())

    if not same(run_changed(whole, images, tap, lambda output: output.flip(0)), logits.flip(0)):
        return Place(layer.name, tap, side, NO_CUT)
    positions = probe((2, side * side)).argsort(1)
    shuffle = partial(move, positions=positions, order=(), model=network.model)
    if same(shuffled := run_changed(whole, images, tap, shuffle), logits):
        return Place(layer.name, tap, side, NO_EFFECT)
    resumable = False
    with suppress(Exception):  # A module may keep a state, which skipping it would leave unset.
        resumable = same(resume(whole, images, tap, shuffle, calls, kept), shuffled)
    patches = torch.from_numpy(tile_positions(positions.numpy(), size, side))
    if size % side == 0 and is_before_positions(layer.name) and same(whole(permute(images, patches)), shuffled):
        return Place(layer.name, tap, side, "", (), resumable, True)
    try:
        order = token_order(Cut(network, [tap], [()]), size, side) if len(layer.shape) == 2 else []
    except InputError:
        return Place(layer.name, tap, side, NO_MAP)
    return Place(layer.name, tap, side, "", order, resumable)
