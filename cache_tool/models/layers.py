"""Measuring a backbone's layers: the map's shape, the receptive field and the cost of getting there."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError, blaming, one_of
from cache_tool.loading.checkpoints import is_inside
from cache_tool.loading.origin import ALL
from cache_tool.models.outputs import Tap, as_map, main_tensor
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised

_POSITION_WORDS = ("pos_emb", "position_emb", "positional_emb", "rope")


def _stages(module: nn.Module, whole: int, prefix: str = "") -> Iterator[str]:
    """The layers worth listing: stages and their blocks, but not the insides of blocks."""
    for name, child in module.named_children():
        container = isinstance(child, nn.Sequential | nn.ModuleList) or hasattr(child, "blocks")
        container |= any("patch_embed" in inner for inner, _ in child.named_children())
        if container or len(list(child.modules())) > max(16, whole / 3):
            yield from _stages(child, whole, f"{prefix}{name}.")
        yield prefix + name


def listed_layers(network: Normalised) -> list[str]:
    return getattr(network.model, "listed_layers", None) or list(_stages(network.model, len(list(network.modules()))))


def is_before_positions(layer: str) -> bool:
    """Whether a transformer adds its position embeddings after this layer."""
    return "patch_embed" in layer or layer.startswith("conv_proj")


def embeds_positions(model: nn.Module) -> bool:
    return any(word in name for name in [*model.state_dict(), *dict(model.named_modules())] for word in _POSITION_WORDS)


def _extent(maps: Tensor, images: Tensor) -> int:
    """The side of the patch of pixels on which the map's central position has a gradient."""
    centre = maps[:, :, maps.shape[2] // 2, maps.shape[3] // 2]
    if not centre.requires_grad:
        return images.shape[-1]
    try:
        (gradient,) = torch.autograd.grad(centre, images, probe(tuple(centre.shape)) - 0.5, retain_graph=True)
    except RuntimeError:  # Some networks have no gradient, for their in-place or custom operations.
        return images.shape[-1]
    touched = gradient.ne(0).any(1).any(0).nonzero()
    return int((touched.amax(0) - touched.amin(0)).max()) + 1 if len(touched) else 1


def _measure(network: Normalised, names: list[str], size: int) -> list[dict[str, Any]]:
    """A name may end in ``@STEP``. Of a layer that runs several times, the default is the last step."""
    model = network.model.requires_grad_(False)
    images = probe((3, 3, size, size)).requires_grad_()
    embeds = embeds_positions(model)
    load, calls, rows = Counter[str](), Counter[str](), {}

    def count(layer: Any, given: Any, made: Tensor) -> None:
        values = made.numel() // len(images)
        load.update(macs=values * layer.weight[0].numel(), values=values)

    def record(name: str, layer: nn.Module, given: Any, made: Any) -> None:
        calls[name] += 1
        output = main_tensor(made)
        if output is None or output.ndim < 3 or int(name.partition("@")[2] or 0) not in (0, calls[name]):
            return
        sequence_first = output.ndim == 3 and len(output) != len(images)
        output = output.transpose(0, 1) if sequence_first else output
        if len(output) == len(images) and (maps := as_map(output, model)) is not None:
            early = is_before_positions(name)
            rows[name] = (
                {"shape": list(maps.shape[1:]), "receptive_field": _extent(maps, images)}
                | {key: load[key] for key in ("macs", "values")}
                | {"embeds_position": embeds and not early, "step": calls[name]}
                | {"tokens": output.ndim == 3, "sequence_first": sequence_first}
            )

    with ExitStack() as hooks, torch.enable_grad(), blaming(f"The backbone fails on images of {size} px"):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        for name in names:
            hooks.enter_context(
                model.get_submodule(name.partition("@")[0]).register_forward_hook(partial(record, name))
            )
        network(images)
    return [{"layer": name, **row} for name, row in rows.items()]


def measure_stages(network: Normalised, size: int) -> list[dict[str, Any]]:
    return _measure(network, listed_layers(network), size)


def check_name(network: Normalised, given: str, unloaded: tuple[str, ...]) -> tuple[str, int]:
    """The layer and its step, from ``LAYER`` or ``LAYER@STEP``. Without a step, that is 0."""
    layer, marked, step = given.partition("@")
    if not layer or layer not in dict(network.model.named_modules()):
        one_of("--layer", layer, listed_layers(network))
    if marked and not re.fullmatch(r"[1-9][0-9]{0,5}", step):
        raise InputError(f"--layer {given}: what follows @ must be a step, counted from 1.")
    if is_inside(layer, unloaded):
        raise InputError(f"--layer {layer} is in the classifier, and the weights have nothing that fits that.")
    return layer, int(step or 0)


def measure_layers(network: Normalised, names: list[str], size: int, unloaded: tuple[str, ...]) -> list[dict[str, Any]]:
    for name in names:
        check_name(network, name, unloaded)
    rows = {row.pop("layer"): row for row in _measure(network, names, size)}
    if flat := [name for name in names if name not in rows]:
        raise InputError(
            f"--layer {flat[0]} gives no feature map{', or has no such step' * ('@' in flat[0])}. "
            "`cachetool layers` lists those that can be cached."
        )
    return [rows[name] for name in names]


class Seen(NamedTuple):
    """One layer, as a forward pass has shown it."""

    name: str
    tap: Tap
    shape: tuple[int, ...]  # Of one image's output.
    map_shape: tuple[int, ...]  # Its channels, height and width, or nothing if it is no map.


@torch.no_grad()
def find_layers(network: Normalised, names: Sequence[str], size: int, unloaded: tuple[str, ...]) -> list[Seen]:
    """The named layers in the order in which they run. ``all`` stands for those that ``measure_stages`` lists."""
    wanted = {name: check_name(network, name, unloaded) for name in names if name != ALL}
    wanted |= {name: (name, 0) for name in listed_layers(network) if ALL in names and not is_inside(name, unloaded)}
    images, calls, found = probe((3, 3, size, size)), Counter[str](), dict[str, Seen]()

    def record(name: str, layer: nn.Module, given: Any, made: Any) -> None:
        calls[name] += 1
        if (output := main_tensor(made)) is not None and output.ndim and wanted[name][1] in (0, calls[name]):
            tap = Tap(wanted[name][0], calls[name], output.ndim == 3 and len(output) != len(images))
            output = output.transpose(0, 1) if tap.sequence_first else output
            if len(output) == len(images):
                maps = as_map(output, network.model)
                found[name] = Seen(name, tap, tuple(output.shape[1:]), () if maps is None else tuple(maps.shape[1:]))

    with ExitStack() as hooks, blaming(f"The backbone fails on images of {size} px"):
        for name, (layer, _) in wanted.items():
            hooks.enter_context(network.model.get_submodule(layer).register_forward_hook(partial(record, name)))
        network(images)
    if silent := [name for name in names if name not in (*found, ALL)]:
        raise InputError(f"--layer {silent[0]} does not run, or gives no output for each image.")
    return [seen for seen in found.values() if seen.map_shape or seen.name in names]
