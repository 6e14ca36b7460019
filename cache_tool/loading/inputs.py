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
from cache_tool.loading.declarations import is_transformers_model
from cache_tool.loading.hugging_face import quiet_transformers
from cache_tool.loading.origin import Settings
from cache_tool.loading.processors import processor_settings
from cache_tool.networks.freezing import probe
from cache_tool.recipe import Preprocessing

PLAIN: Settings = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "preprocessing": None}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PACKAGES = ("torchvision.models", "timm.models", "transformers.models", "open_clip.", "clip.model")
# Parts such as vgg16().features are made of torch's own layers, and show their origin only in their first kernels.
_STEMS = ([(64, 3, 7, 7)], [(64, 3, 11, 11)], [(64, 3, 3, 3), (64, 64, 3, 3)], [(64, 3, 3, 3), (128, 64, 3, 3)])


def library_models(model: nn.Module) -> list[nn.Module]:
    """The whole models of timm, torchvision, transformers and open_clip in a module, outermost first."""
    torchvision = sys.modules.get("torchvision.models")

    def is_whole(module: nn.Module) -> bool:
        exported = any(getattr(torchvision, kind.__name__, None) is kind for kind in type(module).__mro__)
        return exported or "pretrained_cfg" in vars(module) or _is_open_clip(module) or is_transformers_model(module)

    return list(filter(is_whole, model.modules()))


def _is_open_clip(module: nn.Module) -> bool:
    """open_clip keeps the normalisation on its tower. A timm trunk inside has only its architecture's defaults."""
    return all(isinstance(vars(module).get(name), tuple | list) for name in ("image_mean", "image_std"))


def _input_channels(model: nn.Module) -> int:
    return next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 0)


@torch.no_grad()
def takes_grey(model: nn.Module, size: int) -> bool:
    """Whether a model's first convolution has one channel, and the model does not make that from RGB itself."""
    if _input_channels(model) != 1:
        return False
    size = accepted_size(model, size)
    with suppress(Exception):
        model(probe((1, 3, size, size)))
        return False
    return True


def built_size(model: nn.Module) -> int | None:
    """The input size that a model says it was built for, as one with position embeddings does."""
    for module in model.modules():
        for name in ("img_size", "image_size", "input_resolution"):
            value = vars(module).get(name)
            value = value[-1] if isinstance(value, tuple | list) and value else value
            # Blocks deep in a network use these names for the size of their maps.
            if type(value) is int and _input_channels(module) in (1, 3):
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


def timm_settings(model: nn.Module) -> Settings:
    from timm.data import resolve_model_data_config

    config = resolve_model_data_config(model)
    size = built_size(model) or config["input_size"][-1]
    resize, mode = max(size, int(size / config["crop_pct"])), config["crop_mode"]
    steps = Preprocessing(resize, size, config["interpolation"], False, mode == "squash", mode == "border")
    colours = "grey" if _input_channels(model) == 1 else "rgb"
    return {"mean": config["mean"], "std": config["std"], "preprocessing": asdict(steps), "colours": colours}


def _library_settings(model: Any) -> Settings | None:
    """Of a library's whole model. A transformers model has none unless its processor is on this machine."""
    if _is_open_clip(model):
        config, size = getattr(model, "preprocess_cfg", {}), built_size(model) or 224
        mode, interpolation = config.get("resize_mode"), config.get("interpolation", "bicubic")
        steps = Preprocessing(size, size, interpolation, False, mode == "squash", mode == "longest")
        return {"mean": model.image_mean, "std": model.image_std, "preprocessing": asdict(steps)}
    if is_transformers_model(model):
        with quiet_transformers() as library, suppress(OSError, ValueError):
            name = model.name_or_path
            processor = library.AutoImageProcessor.from_pretrained(name, local_files_only=True, trust_remote_code=False)
            settings = processor_settings(processor)
            return settings if settings["colours"] == "rgb" and not settings["needs_fit"] else None
        return None
    if hasattr(model, "pretrained_cfg"):
        return timm_settings(model)
    size = built_size(model) or (299 if type(model).__name__ == "Inception3" else 224)
    return _IMAGENET | {"preprocessing": asdict(Preprocessing(256, 224, "bilinear", False).at_size(size))}


@torch.no_grad()
def _arriving(model: nn.Module, entries: list[nn.Module], image: Tensor) -> tuple[nn.Module, Tensor | None, bool]:
    """The first of the ``entries`` to run, what it gets, and whether that is the image unchanged."""
    calls = []

    def record(layer: nn.Module, given: tuple[Any, ...]) -> None:
        if given and isinstance(given[0], Tensor) and given[0].ndim == 4 and given[0].shape[1] == image.shape[1]:
            calls.append((layer, given[0].clone()))

    with ExitStack() as hooks, suppress(Exception):  # The size may not suit it. What has arrived is enough.
        for layer in entries:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        model(image.clone())
    if not calls:
        return model, None, False
    layer, pixels = calls[0]
    return layer, pixels, pixels.shape == image.shape and pixels.float().allclose(image, atol=2e-3)


def measured_settings(model: nn.Module, size: int, normalisation_stated: bool, colours: str) -> Settings:
    """The input of a user's module, by what reaches the library's model or the first convolution inside it."""
    wholes = library_models(model)
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    if wholes[:1] == [model] and (hasattr(model, "pretrained_cfg") or type(model).__module__.startswith("torchvision")):
        return _library_settings(model) or PLAIN
    inner = [whole for whole in wholes if whole is not model]  # A subclass may normalise in its own forward.
    size = built_size(model) or size
    layer, pixels, unchanged = _arriving(
        model, [*inner, *convolutions], probe((1, 1 if colours == "grey" else 3, size, size))
    )
    owners = [whole for whole in wholes if layer in list(whole.modules())]
    # The innermost knows best, but a tower of open_clip or transformers overrules the trunk that it holds.
    towers = [whole for whole in owners if _is_open_clip(whole) or is_transformers_model(whole)]
    if owners and unchanged and (settings := _library_settings((towers or owners[::-1])[0])):
        return settings
    kernels = [tuple(convolution.weight.shape) for convolution in convolutions]
    parts = any(type(module).__module__.startswith(_PACKAGES) for module in model.modules())
    borrowed = parts or isinstance(model, torch.fx.GraphModule) or any(kernels[: len(stem)] == stem for stem in _STEMS)
    if borrowed and pixels is not None and 0 <= pixels.min() <= pixels.max() <= 1.001 and not normalisation_stated:
        message = (
            "The backbone has parts of a pretrained network's kind, and their input is not normalised. "
            "State what they expect: for ImageNet, --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --size 224. "
            "For RGB in [0, 1], give --mean 0 --std 1."
        )
        if towers or not owners:
            raise InputError(message)
        progress.listener.warn(message)
    return PLAIN
