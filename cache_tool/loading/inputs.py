"""Which pixels a network must get: its library's preprocessing, the user's, or plain RGB."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool import progress
from cache_tool.errors import InputError
from cache_tool.networks.freezing import probe
from cache_tool.recipe import Preprocessing

Settings = dict[str, Any]  # mean, std, and a preprocessing that is None where the dataset's applies.
PLAIN: Settings = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "preprocessing": None}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# Parts such as vgg16().features are made of torch's own layers, and show their origin only in their first kernels.
_STEMS = ([(64, 3, 7, 7)], [(64, 3, 11, 11)], [(64, 3, 3, 3), (64, 64, 3, 3)], [(64, 3, 3, 3), (128, 64, 3, 3)])


def _is_library_model(module: nn.Module) -> bool:
    models = sys.modules.get("torchvision.models")
    exported = any(getattr(models, kind.__name__, None) is kind for kind in type(module).__mro__)
    return exported or "pretrained_cfg" in vars(module)


def built_size(model: nn.Module) -> int | None:
    """The input size that a model says it was built for, as one with position embeddings does."""
    for module in model.modules():
        for name in ("img_size", "image_size", "input_resolution"):
            value = vars(module).get(name)
            value = value[-1] if isinstance(value, tuple | list) and value else value
            # Blocks deep in a network use these names for the size of their maps.
            takes_pixels = next((c.in_channels for c in module.modules() if isinstance(c, nn.Conv2d)), 0) == 3
            if type(value) is int and takes_pixels:
                return value
    return None


@torch.no_grad()
def accepted_size(model: nn.Module, size: int) -> int:
    """``size``, unless the model fails on it and takes just one of the usual sizes."""

    def takes(side: int) -> bool:
        with suppress(Exception):
            model(probe((1, 3, side, side)))
            return True
        return False

    if takes(size):
        return size
    sizes = list(islice(filter(takes, sorted({*range(16, 520, 16), *range(28, 520, 14), 227, 299})), 2))
    return sizes[0] if len(sizes) == 1 else size


def library_settings(model: nn.Module) -> Settings:
    """Of a whole timm or torchvision model."""
    if hasattr(model, "pretrained_cfg"):
        from timm.data import resolve_model_data_config

        config = resolve_model_data_config(model)
        size = built_size(model) or config["input_size"][-1]
        resize = max(size, int(size / config["crop_pct"]))
        steps = Preprocessing(resize, size, config["interpolation"], False, config["crop_mode"] == "squash")
        return {"mean": config["mean"], "std": config["std"], "preprocessing": asdict(steps)}
    size = built_size(model) or (299 if type(model).__name__ == "Inception3" else 224)
    return _IMAGENET | {"preprocessing": asdict(Preprocessing(256, 224, "bilinear", False).at_size(size))}


@torch.no_grad()
def _arriving(model: nn.Module, entries: list[nn.Module], size: int) -> tuple[nn.Module, Tensor, bool] | None:
    """The first of the ``entries`` to run, what it gets, and whether that is the image unchanged."""
    image, calls = probe((1, 3, size, size)), []

    def record(layer: nn.Module, given: tuple[Any, ...]) -> None:
        if given and isinstance(given[0], Tensor) and given[0].ndim == 4 and given[0].shape[1] == 3:
            calls.append((layer, given[0].clone()))

    with ExitStack() as hooks, suppress(Exception):  # The size may not suit it. What has arrived is enough.
        for layer in entries:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        model(image.clone())
    if not calls:
        return None
    layer, pixels = calls[0]
    return layer, pixels, pixels.shape == image.shape and pixels.float().allclose(image, atol=2e-3)


def measured_settings(model: nn.Module, size: int, normalisation_stated: bool) -> Settings:
    """For a user's module, by what reaches the library's model or the first convolution inside it."""
    wholes = [module for module in model.modules() if _is_library_model(module)]
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    if wholes[:1] == [model] and (hasattr(model, "pretrained_cfg") or type(model).__module__.startswith("torchvision")):
        return library_settings(model)
    inner = [whole for whole in wholes if whole is not model]  # A subclass may normalise in its own forward.
    layer, pixels, unchanged = _arriving(model, [*inner, *convolutions], built_size(model) or size) or (
        model,
        None,
        False,
    )
    owner = next((whole for whole in reversed(wholes) if layer in list(whole.modules())), None)
    if owner is not None and unchanged:
        return library_settings(owner)
    kernels = [tuple(convolution.weight.shape) for convolution in convolutions]
    parts = any(type(module).__module__.startswith(("torchvision.models", "timm.models")) for module in model.modules())
    borrowed = parts or isinstance(model, torch.fx.GraphModule) or any(kernels[: len(stem)] == stem for stem in _STEMS)
    if borrowed and pixels is not None and 0 <= pixels.min() <= pixels.max() <= 1.001 and not normalisation_stated:
        problem = "The backbone has parts of a pretrained network's kind, and their input is not normalised."
        advice = (
            "State what they expect: for ImageNet, --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --size 224. "
            "For RGB in [0, 1], give --mean 0 --std 1."
        )
        if owner is None:
            raise InputError(f"{problem} {advice}")
        progress.listener.warn(f"{problem} {advice}")
    return PLAIN
