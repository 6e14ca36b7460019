"""Measuring a backbone's layers: the map's shape, the receptive field and the cost of getting there."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.backbones.checkpoints import is_inside
from cache_tool.backbones.models import Normalised
from cache_tool.backbones.outputs import as_map, main_tensor
from cache_tool.errors import InputError, blaming, one_of
from cache_tool.networks.freezing import probe

_POSITION_WORDS = ("pos_emb", "position_emb", "positional_emb", "rope")


def _stages(module: nn.Module, whole: int, prefix: str = "") -> Iterator[str]:
    """The layers worth listing: stages and their blocks, but not the insides of blocks."""
    for name, child in module.named_children():
        container = isinstance(child, nn.Sequential | nn.ModuleList) or hasattr(child, "blocks")
        if container or len(list(child.modules())) > max(16, whole / 3):
            yield from _stages(child, whole, f"{prefix}{name}.")
        yield prefix + name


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


def _measure(network: Normalised, names: list[str], size: int, step: int = 0) -> list[dict[str, Any]]:
    """Of a layer that runs several times, that ``step``, or else the last."""
    model = network.model.requires_grad_(False)
    images = probe((3, 3, size, size)).requires_grad_()
    embeds = any(
        word in name for name in [*model.state_dict(), *dict(model.named_modules())] for word in _POSITION_WORDS
    )
    load, calls, rows = Counter[str](), Counter[str](), {}

    def count(layer: Any, given: Any, made: Tensor) -> None:
        values = made.numel() // len(images)
        load.update(macs=values * layer.weight[0].numel(), values=values)

    def record(name: str, layer: nn.Module, given: Any, made: Any) -> None:
        calls[name] += 1
        output = main_tensor(made)
        if output is None or output.ndim < 3 or step not in (0, calls[name]):
            return
        sequence_first = output.ndim == 3 and len(output) != len(images)
        output = output.transpose(0, 1) if sequence_first else output
        if len(output) == len(images) and (maps := as_map(output, model)) is not None:
            early = name.startswith(("patch_embed", "conv_proj"))  # Position embeddings are added after these.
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
            hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(record, name)))
        network(images)
    return [{"layer": name, **row} for name, row in rows.items()]


def measure_stages(network: Normalised, size: int) -> list[dict[str, Any]]:
    return _measure(network, list(_stages(network.model, len(list(network.modules())))), size)


def measure_layer(network: Normalised, given: str, size: int, unloaded: tuple[str, ...]) -> dict[str, Any]:
    """``given`` is a layer's name, with ``@STEP`` for one of its runs."""
    layer, marked, step = given.partition("@")
    if not layer or layer not in dict(network.model.named_modules()):
        one_of("--layer", layer, list(_stages(network.model, len(list(network.modules())))))
    if marked and not re.fullmatch(r"[1-9][0-9]{0,5}", step):
        raise InputError(f"--layer {given}: what follows @ must be a step, counted from 1.")
    if is_inside(layer, unloaded):
        raise InputError(f"--layer {layer} is in the classifier, and --weights has nothing that fits that.")
    rows = _measure(network, [layer], size, int(step or 0))
    if not rows:
        raise InputError(
            f"--layer {given} gives no feature map{', or has no such step' * bool(step)}. "
            "`cachetool layers` lists those that can be cached."
        )
    return {key: value for key, value in rows[0].items() if key != "layer"}
