"""One forward pass on fixed images, with a record of every module that runs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from cache_tool.errors import InputError, blaming
from cache_tool.models.taps import Tap, main_tensor
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised

IMAGES = 3
Path = tuple[str | int, ...]  # The keys and places that lead to one tensor in what a network returns.


class Run(NamedTuple):
    """One run of one module, whose output has something for each image."""

    module: nn.Module
    tap: Tap  # It does not say yet whether the output is a map.
    shape: tuple[int, ...]  # Of one image's output.
    origin: int  # The first run that gave this very tensor. A stage and its last block have the same.
    weighted: int  # The convolutions and linear layers that have run by its end.
    macs: float  # Their multiply-adds for one image.
    values: float  # And the size of their outputs.
    given: Tensor | None  # Its input and output, if the module has weights and gives a vector.
    made: Tensor | None


class Trace(NamedTuple):
    runs: list[Run]  # In the order in which they end.
    outputs: dict[Path, Tensor]
    sigmoids: list[Tensor]  # What each sigmoid of a vector gave.
    paired: bool  # Whether the network mishandles a batch of one image, as one with ``squeeze()`` does.


class _Sigmoids(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        made = function(*given, **named or {})
        if getattr(function, "__name__", "") in ("sigmoid", "sigmoid_") and is_vector(made):
            self.outputs.append(made)
        return made


def is_vector(output: Tensor) -> bool:
    """Whether it has one number or one row of them for each image, such as (N, C) or (N, C, 1, 1)."""
    return output.ndim > 0 and len(output) == IMAGES and sum(length > 1 for length in output.shape[1:]) <= 1


def tensors_in(output: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(output, Tensor):
        yield path, output
    elif isinstance(output, Mapping | tuple | list):
        keys = output if isinstance(output, Mapping) else getattr(output, "_fields", range(len(output)))
        for key, inner in zip(keys, output.values() if isinstance(output, Mapping) else output, strict=True):
            yield from tensors_in(inner, (*path, key))


def trace(network: Normalised, size: int, name: str) -> Trace:
    """Refuses a network whose output for an image is random, or depends on the other images of its batch."""
    images, runs = probe((IMAGES, 3, size, size)), list[Run]()
    steps, load, origins = Counter[nn.Module](), Counter[str](), WeakIdKeyDictionary()

    def record(layer: str, module: nn.Module, given: Any, made: Any) -> None:
        steps[module] += 1
        if (output := main_tensor(made)) is None or not output.ndim:
            return
        if isinstance(module, nn.Conv2d | nn.Linear):
            values = output.numel() // IMAGES
            load.update(weighted=1, macs=values * module.weight[0].numel(), values=values)
        if origins.get(output, (0, -1))[1] != output._version:
            origins[output] = (len(runs), output._version)
        origin, tap = origins[output][0], Tap(layer, steps[module], output.ndim == 3 and len(output) != IMAGES)
        output = output.transpose(0, 1) if tap.sequence_first else output
        if len(output) == IMAGES:
            kept = hasattr(module, "weight") and is_vector(output)
            tensors = (main_tensor(given), output.clone()) if kept else (None, None)
            totals = load["weighted"], load["macs"], load["values"]
            runs.append(Run(module, tap, tuple(output.shape[1:]), origin, *totals, *tensors))

    with ExitStack() as stack, blaming(f"{name} fails on images of {size} px. If it takes another size, give --size"):
        for layer, module in network.model.named_modules():
            stack.enter_context(module.register_forward_hook(partial(record, layer)))
        sigmoids = stack.enter_context(_Sigmoids())
        outputs = dict(tensors_in(network(images)))
    outputs = {path: output for path, output in outputs.items() if output.ndim and output.is_floating_point()}
    paired = not _repeats(network, images[:1], outputs)
    if paired and not _repeats(network, images[:2], outputs):
        random = not _repeats(network, images, outputs)
        cause = "is random in eval mode" if random else "depends on the other images in its batch"
        raise InputError(f"The output of {name} {cause}, so no result of it could be repeated.")
    return Trace(runs, outputs, sigmoids.outputs, paired)


def _repeats(network: Normalised, images: Tensor, outputs: dict[Path, Tensor]) -> bool:
    """Whether the first few images, by themselves, give what they gave before. One that is not finite does."""
    with suppress(Exception):
        again = dict(tensors_in(network(images)))
        pairs = [(again[path], output[: len(images)]) for path, output in outputs.items() if len(output) == IMAGES]
        return all(new.shape == old.shape and not torch.dist(new, old) > 2e-3 * old.norm() for new, old in pairs)
    return False
