"""The user's own network as a backbone."""

import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.identity import model_identity
from cache_tool.backbones.pretrained import Pixels, Pretrained
from cache_tool.errors import InputError, blaming
from cache_tool.loading.checkpoints import load_checkpoint
from cache_tool.loading.inputs import accepted_size, built_size, measured_settings
from cache_tool.networks.weights import clone, made_on_cpu, seeded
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


def make_model(backbone: Any, step: Pretrained) -> tuple[nn.Module, tuple[str, ...]]:
    """A copy of the module with the step's weights, and the classifiers that those leave out."""
    given = _factory(backbone) if isinstance(backbone, str) else backbone
    with seeded(), torch.no_grad(), blaming("The backbone cannot be made or copied"):
        model = clone(given) if isinstance(given, nn.Module) else made_on_cpu(given) if callable(given) else given
        if not isinstance(model, nn.Module):
            raise InputError(f"The backbone {backbone!r} gives a {type(model).__name__}, not an nn.Module.")
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            raise InputError(
                "The layers of a TorchScript module cannot be read. Give the module that it was made from."
            )
        model = _uncompiled(model).cpu().float().eval()
    return model, load_checkpoint(model, Path(step.file), step.weights_key) if step.file else ()


def own_model(workspace: Workspace, backbone: Any, step: Pretrained, default: Preprocessing) -> Pretrained:
    """``backbone`` is a module, a function that makes one, or the ``module:name`` of either.

    ``step`` has the user's weights and pixels, and is returned complete.
    """
    model, unloaded = make_model(backbone, step)
    stated = step.pixels
    with seeded():
        found = measured_settings(model, stated.size or default.size, bool(stated.mean))
    library = Preprocessing(**found["preprocessing"]) if found["preprocessing"] else None
    with seeded():
        size = stated.size or accepted_size(model, library.size if library else built_size(model) or default.size)
    mean, std = (tuple(map(float, found[name])) if library else () for name in ("mean", "std"))
    plain = not library and not stated.size and size == default.size
    pixels = Pixels(stated.mean or mean, stated.std or std, 0 if plain else size, library)
    name = backbone if isinstance(backbone, str) else type(model).__name__
    identity = model_identity(workspace, model, size)
    return replace(step, name=name, identity=identity, module=model, pixels=pixels, unloaded=unloaded)
