"""The user's own network as a backbone."""

import copy
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.checkpoints import load_checkpoint
from cache_tool.backbones.models import input_settings
from cache_tool.backbones.steps import Pretrained
from cache_tool.errors import InputError
from cache_tool.networks.freezing import probe
from cache_tool.networks.identity import identify
from cache_tool.networks.weights import seeded


def _factory(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # An installed command does not look in the current folder by itself.
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"--backbone {name} is not timm:NAME, torchvision:NAME or an importable MODULE:FACTORY: {error}"
        ) from None


def own_model(workspace: Workspace, backbone: Any, weights: Path | None, size: int) -> Pretrained:
    """``backbone`` is a module, a function that makes one, or the ``module:name`` of either."""
    given = _factory(backbone) if isinstance(backbone, str) else backbone
    with seeded(), torch.no_grad():
        model = copy.deepcopy(given) if isinstance(given, nn.Module) or not callable(given) else given()
        if not isinstance(model, nn.Module):
            raise InputError(f"The backbone {backbone!r} gives a {type(model).__name__}, not an nn.Module.")
        model = model.cpu().float().eval()
        if weights:
            load_checkpoint(model, weights)
        outputs: list[Tensor] = []

        def keep(layer: nn.Module, given: Any, made: Any) -> None:
            if isinstance(made, Tensor):
                outputs.append(made.flatten()[:: made.numel() // 256 | 1].clone())

        hooks = [layer.register_forward_hook(keep) for layer in model.modules()]
        size = (input_settings(model)["preprocessing"] or {"size": size})["size"]
        try:
            model(probe((1, 3, size, size)))
        except RuntimeError as error:
            raise InputError(f"The backbone must take images of shape (N, 3, {size}, {size}): {error}") from error
        for hook in hooks:
            hook.remove()
    name = backbone if isinstance(backbone, str) else type(model).__name__
    return Pretrained("own", name, identify(workspace, model, outputs), str(weights or ""), model)
