"""From a follow-up's design to its network, its permutation and its learner. None of it needs a workspace."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.cache.quantising import Coded
from cache_tool.errors import InputError, NoCodeError
from cache_tool.networks.devices import send
from cache_tool.networks.weights import clone, made_on_cpu, seeded
from cache_tool.training.feeds import Draw
from cache_tool.training.learner import Learner
from followup.design import Design
from followup.networks import FollowUpNet, Permute, Shuffle
from followup.permutations import draw, shuffle_within
from followup.scrambles import INTACT, ORDERLESS

PIECE = 1 << 20  # Values that a CPU dequantises at a time, so that their float32 form stays in its cache.


@dataclass(frozen=True)
class Maps:
    """A batch of maps, still coded, at only the positions that some network reads."""

    draw: Draw
    vectors: Tensor  # (maps, kept positions, channels)
    slots: Tensor  # Where each position of the map is among those.
    coding: tuple[Tensor, ...] = ()  # Scale and offset.

    def take(self, positions: Tensor) -> Tensor:
        """Channels-last (N, C, h, w) maps. ``positions`` is (h, w), or (N, h, w) to treat each map apart."""
        count, kept, channels = self.vectors.shape
        places = self.slots[positions] + kept * torch.arange(count, device=positions.device)[:, None, None]
        kind, vectors = places.device.type, self.vectors.reshape(-1, channels)
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        values = vectors.new_empty((*places.shape, channels), dtype=dtype)
        step = max(1, PIECE // values[0].numel()) if kind == "cpu" else count
        for some in (slice(start, start + step) for start in range(0, count, step)):
            target = values[some].flatten(1, 2)
            taken = vectors.index_select(0, places[some].flatten()).view_as(target)
            target.copy_(Coded(taken, *(part[some] for part in self.coding)).values() if self.coding else taken)
        return values.permute(0, 3, 1, 2)


def network_maker(network: Any) -> Callable[[int, int], nn.Module]:
    """The user's ``network=`` as a function of (channels, classes). A module is copied, and never trained itself."""
    if not callable(network):
        raise InputError(f"network= must be an nn.Module or make one from (channels, classes), not {network!r:.80}.")
    return partial(_copy, network) if isinstance(network, nn.Module) else network


def _copy(network: nn.Module, channels: int, classes: int) -> nn.Module:
    return clone(network).cpu()


def new_network(design: Design) -> nn.Module:
    channels, classes = design.map_shape[0], design.classes
    with seeded(design.training.seed):
        if isinstance(design.network, str):
            return FollowUpNet(channels, classes, design.network, width=design.width, strides=design.strides)
        if design.network.make is None:
            raise NoCodeError(f"{design.title} is your own module. Pass it as network= from Python.")
    return made_on_cpu(partial(design.network.make, channels, classes), design.training.seed)


def fixed_permutation(design: Design) -> np.ndarray:
    """The permutation that a follow-up trains under. An orderless one shuffles anew what the identity reads."""
    rng = np.random.default_rng(design.training.permutation_seed)
    return draw(INTACT if design.scramble == ORDERLESS else design.scramble, design.map_shape[1:], rng, 1)[0]


def behind_scramble(design: Design, network: nn.Module, permutation: np.ndarray) -> nn.Module:
    """The eval-mode classifier of whole, unscrambled maps."""
    permute: nn.Module = nn.Identity()
    if design.scramble == ORDERLESS:
        permute = Shuffle(design.stride, design.training.permutation_seed)
    elif design.scramble != INTACT:
        permute = Permute(permutation)
    return nn.Sequential(OrderedDict(permute=permute, network=network)).eval()


def reader(design: Design, network: nn.Module) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[Tensor], Tensor]]:
    """Which of (..., positions) a network reads, as a grid, and the network's function of just those."""
    shape, stride = design.map_shape[1:], design.stride

    def grid(permutations: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(permutations.reshape(*permutations.shape[:-1], *shape)[..., ::stride, ::stride])

    if isinstance(design.network, str) and isinstance(network, FollowUpNet):
        return grid, network.forward_thinned
    return grid, network


def new_learner(design: Design, device: torch.device, scratch: Path | None = None) -> tuple[Learner, np.ndarray]:
    """An untrained follow-up as a learner of ``Maps``, and the flat positions that it reads."""
    network, training, permutation = new_network(design), design.training, fixed_permutation(design)
    grid, forward = reader(design, network)
    read = grid(permutation)
    positions = send(read, device)

    def in_fixed_order(maps: Maps) -> Tensor:
        return forward(maps.take(positions))

    def in_no_order(maps: Maps) -> Tensor:
        rows, seed = maps.draw.rows, maps.draw.seed
        rng = np.random.default_rng([training.permutation_seed, len(seed), *seed, rows[0]])
        return forward(maps.take(send(grid(shuffle_within(read, len(permutation), rng, len(rows))), device)))

    logits = in_no_order if design.scramble == ORDERLESS else in_fixed_order
    return Learner(design.title, network, logits, training, scratch), read.ravel()
