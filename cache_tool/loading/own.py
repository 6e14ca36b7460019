"""The user's own network as a backbone."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError, blaming
from cache_tool.loading.checkpoints import load_checkpoint
from cache_tool.loading.hashing import layer_outputs, signature
from cache_tool.loading.hooks import drop_observers, private_copy
from cache_tool.loading.inputs import accepted_size, built_size, measured_settings, takes_grey
from cache_tool.loading.origin import Origin, Pixels
from cache_tool.loading.tower import unmask
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.weights import made_on_cpu, seeded
from cache_tool.recipe import Preprocessing


def _factory(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # An installed command does not look in the current folder by itself.
        sys.path.append(os.getcwd())
    with blaming(f"--backbone {name} is not timm:NAME, torchvision:NAME, hf:NAME or an importable MODULE:FACTORY"):
        return getattr(importlib.import_module(module), attribute)


class _Uncompiled(nn.Module):
    """Stands where torch.compile's wrapper stood, so that layers keep their names and hooks see them run."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._orig_mod = model

    def forward(self, *given: Any, **named: Any) -> Any:
        return self._orig_mod(*given, **named)


def _uncompiled(model: nn.Module) -> nn.Module:
    for name, child in list(model.named_children()):
        model.add_module(name, _uncompiled(child))
    if isinstance(model, nn.DataParallel):  # It would send every batch to all the GPUs.
        model.device_ids = []
    return _Uncompiled(model.get_submodule("_orig_mod")) if type(model).__name__ == "OptimizedModule" else model


def make_model(backbone: Any, origin: Origin) -> tuple[nn.Module, tuple[str, ...]]:
    """A copy of the module with the origin's weights, and the classifiers that those leave out."""
    given = _factory(backbone) if isinstance(backbone, str) else backbone

    def copied() -> nn.Module:
        model = given() if callable(given) and not isinstance(given, nn.Module) else given
        if not isinstance(model, nn.Module):
            raise InputError(f"The backbone gives a {type(model).__name__}, not an nn.Module.")
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            raise InputError(
                "The layers of a TorchScript module cannot be read. Give the module that it was made from."
            )
        return private_copy(model)  # A factory too may give a module that the caller keeps.

    with seeded(), torch.no_grad(), blaming("The backbone cannot be made or copied"):
        model = _uncompiled(made_on_cpu(copied)).float().eval()
    unmask(model)
    if not origin.file:
        return model, ()
    # A stored origin that lists a classifier as unloaded was identified with the module's own one in place.
    return model, load_checkpoint(model, Path(origin.file), origin.weights_key, keep=origin.unloaded)


def probe_outputs(model: nn.Module, size: int, colours: str) -> list[Tensor]:
    """A sample of what each layer gives for a fixed image."""
    shape = (1, 1 if colours == "grey" else 3, size, size)
    problem = f"The backbone must take images of shape (N, 3, {size}, {size}), or be given --size"
    with seeded(), torch.no_grad(), blaming(problem):
        return layer_outputs(model, probe(shape))


def examine_module(
    backbone: Any,
    origin: Origin,
    default: Preprocessing,
    identify: Callable[[nn.Module, list[Tensor]], str] = lambda model, outputs: signature(model, outputs).identity,
) -> Origin:
    """Complete ``origin`` with a copy of the user's module, its identity and the input that it takes.

    ``backbone`` is a module, a function that makes one, or the ``module:name`` of either.
    """
    model, unloaded = make_model(backbone, origin)
    stated = origin.pixels
    with seeded():
        colours = "grey" if takes_grey(model, stated.size or built_size(model) or default.size) else "rgb"
        settings = measured_settings(model, stated.size or default.size, bool(stated.mean), colours)
        library = Preprocessing(**settings["preprocessing"]) if settings["preprocessing"] else None
        usual = library.size if library else built_size(model) or default.size
        size = stated.size or accepted_size(Normalised(model, colours=colours), usual)
    mean, std = (tuple(map(float, settings[name])) if library else () for name in ("mean", "std"))
    plain = not library and not stated.size and size == default.size
    pixels = Pixels(stated.mean or mean, stated.std or std, 0 if plain else size, library)
    name = backbone if isinstance(backbone, str) else type(model).__name__
    drop_observers(model, partial(probe_outputs, model, size, colours))
    outputs = probe_outputs(model, size, colours)
    with blaming("The backbone's weights cannot be stored"):
        identity = identify(model, outputs)
    return replace(
        origin, name=name, identity=identity, module=model, pixels=pixels, unloaded=unloaded, colours=colours
    )
