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
_PRODUCTS = ("linear", "conv1d", "conv2d", "matmul", "mm", "bmm", "addmm", "einsum", "cdist", "cosine_similarity")


class LayerRun(NamedTuple):
    """One run of one module, whose output has something for each image."""

    module: nn.Module
    tap: Tap  # It does not say yet whether the output is a map.
    shape: tuple[int, ...]  # Of one image's output.
    origin: int  # The first run that gave this very tensor. A stage and its last block have the same.
    varies: bool  # Whether it differs from one image to another.
    weighted: int  # The convolutions and linear layers that have run by its end.
    macs: float  # Their multiply-adds for one image.
    values: float  # And the size of their outputs.
    given: Tensor | None  # Its input and output, if the module has weights and gives a vector.
    made: Tensor | None


class Trace(NamedTuple):
    runs: list[LayerRun]  # In the order in which they end.
    outputs: dict[Path, Tensor]  # Those that have something for each image, in the order in which they are made.
    sigmoids: list[Tensor]  # What each sigmoid of a vector gave.
    product: Tensor | None  # The vector that the last matrix product gave, unless a map was made after it.
    paired: bool  # Whether the network mishandles a batch of one image, as one with ``squeeze()`` does.


class _Functions(TorchFunctionMode):
    """Watches what hooks cannot see, because no module does it."""

    def __init__(self) -> None:
        super().__init__()
        self.sigmoids: list[Tensor] = []
        self.product: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        made, name = function(*given, **named or {}), getattr(function, "__name__", "").strip("_")
        if not isinstance(made, Tensor) or made.shape[:1] != (IMAGES,):
            return made
        if not is_vector(made):
            self.product = None
        elif name in _PRODUCTS:
            self.product = made.clone()
        elif name in ("sigmoid", "special_expit"):
            self.sigmoids.append(made.clone())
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


def _unlike_images(size: int) -> Tensor:
    """Noise of different colours and contrasts, so that the statistics of the batch are those of none of them."""
    contrasts, colours = torch.tensor([0.3, 1.0, 0.5]), torch.tensor([[0.4, 0.4, 0.4], [0, 0, 0], [1.0, 0.5, 0]])
    return colours.view(IMAGES, 3, 1, 1).lerp(probe((IMAGES, 3, size, size)), contrasts.view(IMAGES, 1, 1, 1))


def trace(network: Normalised, size: int, name: str) -> Trace:
    """Run a network once, and record each module's output."""
    images, runs = _unlike_images(size), list[LayerRun]()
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
            runs.append(
                LayerRun(
                    module, tap, tuple(output.shape[1:]), origin, not output[0].equal(output[1]), *totals, *tensors
                )
            )

    with ExitStack() as stack, blaming(f"{name} fails on images of {size} px. If it takes another size, give --size"):
        for layer, module in network.model.named_modules():
            stack.enter_context(module.register_forward_hook(partial(record, layer)))
        functions = stack.enter_context(_Functions())
        returned = sorted(tensors_in(network(images)), key=lambda pair: origins.get(pair[1], (-1,)))
    outputs = {path: made for path, made in returned if made.shape[:1] == (IMAGES,) and made.is_floating_point()}
    return Trace(runs, outputs, functions.sigmoids, functions.product, _is_paired(network, images, outputs, name))


def _is_paired(network: Normalised, images: Tensor, outputs: dict[Path, Tensor], name: str) -> bool:
    """Whether it needs two images or more. One whose output is random, or depends on its batch, is refused."""

    def repeats(rows: list[int], expected: dict[Path, Tensor], tolerance: float) -> dict[Path, Tensor] | None:
        with suppress(Exception):
            again = dict(tensors_in(network(images[rows])))
            pairs = [(again[path], expected[path][rows]) for path in outputs]
            # What is not finite passes here, and is named when it happens to an image.
            if all(new.shape == old.shape and not torch.dist(new, old) > tolerance * old.norm() for new, old in pairs):
                return again
        return None

    for rows in ([0], [0, 0]):
        if (again := repeats(rows, outputs, 2e-4)) is not None and repeats(rows, again, 1e-5) is not None:
            return len(rows) > 1
    if repeats(list(range(IMAGES)), outputs, 1e-5) is None:
        raise InputError(f"The output of {name} is random in eval mode, so no result of it could be repeated.")
    raise InputError(
        f"The output of {name} for an image depends on the other images in its batch, as with a BatchNorm that has "
        "no running statistics, so no result of it could be repeated."
    )
