"""A network's weights: seeding them, and keeping them in an artifact."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from cache_tool.artifacts.artifact import WEIGHTS, Artifact
from cache_tool.files import write_whole


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """For constructing a network. The caller's random numbers go on afterwards as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def serialise(tensors: dict[str, Tensor]) -> bytes:
    return save(
        {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    )


def save_weights(network: nn.Module, folder: Path) -> None:
    write_whole(folder / WEIGHTS, serialise(network.state_dict()))


def load_weights(network: nn.Module, artifact: Artifact) -> None:
    network.load_state_dict(load_file(artifact.file(WEIGHTS)))
