"""A network's weights: seeding them, and keeping them in a file."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from cache_tool.system.files import WEIGHTS, write_whole


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """For constructing a network. The caller's random numbers go on afterwards as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def made_on_cpu(factory: Callable[[], Any], seed: int = 0) -> Any:
    """What a user's function makes under a seed, moved to the CPU if it is a module."""
    with seeded(seed):
        made = factory()
    if isinstance(made, nn.Module) and any(parameter.is_cuda for parameter in made.parameters()):
        with torch.random.fork_rng(devices=[torch.device("cuda")]), seeded(seed):  # It may draw its weights there.
            torch.cuda.manual_seed(seed)
            made = factory()
    return made.cpu() if isinstance(made, nn.Module) else made


def serialise(tensors: dict[str, Tensor]) -> bytes:
    return save(
        {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    )


def save_weights(network: nn.Module, folder: Path) -> None:
    write_whole(folder / WEIGHTS, serialise(network.state_dict()))


def load_state(network: nn.Module, tensors: dict[str, Tensor], *, strict: bool = True) -> None:
    """Some layers, such as MNASNet's, refuse tensors that come without the versions that a state dict carries."""
    state: Any = OrderedDict(tensors)
    state._metadata = getattr(network.state_dict(), "_metadata", None)
    network.load_state_dict(state, strict=strict)


def load_weights(network: nn.Module, file: Path) -> None:
    load_state(network, load_file(file))


def clone(network: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """A deep copy, also of a network that holds computed tensors, as weight_norm does. ``memo`` is deepcopy's."""
    held = [value for layer in network.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
    memo = {} if memo is None else memo
    memo |= {id(value): value.detach().clone() for value in held if not value.is_leaf}
    return copy.deepcopy(network, memo)
