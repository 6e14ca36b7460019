"""Making a pretrained network, with the preprocessing that its weights expect."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.step import Summary
from cache_tool.backbones.checkpoints import load_checkpoint
from cache_tool.backbones.steps import Pretrained
from cache_tool.errors import CachetoolError, InputError, one_of
from cache_tool.files import checksum
from cache_tool.networks.weights import load_weights, save_weights, seeded
from cache_tool.recipe import Preprocessing

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Normalised(nn.Module):
    """A network behind its own normalisation, so that it takes RGB in [0, 1] like every source."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Any:
        return self.model((images - self.mean) / self.std)


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    one_of("The torchvision model", architecture, models.list_models(models))
    choices = models.get_model_weights(architecture).__members__
    one_of(f"The weights of {architecture}", tag.upper() or "DEFAULT", list(choices))
    return architecture, choices[tag.upper() or "DEFAULT"]


def _create(step: Pretrained, download: bool) -> nn.Module:
    if step.library == "own":
        if step.module is None:
            raise CachetoolError(
                f"{step.name} is your own module, and a workspace stores no code. Pass it as the backbone."
            )
        return copy.deepcopy(step.module)
    if step.library == "torchvision":
        from torchvision.models import get_model

        architecture, weights = _torchvision_weights(step.name)
        # These two only take their published form, input transform included, when weights are asked for.
        options = (
            {"transform_input": True, "init_weights": False} if architecture in ("googlenet", "inception_v3") else {}
        )
        model = get_model(architecture, **options)
        if download:
            model.load_state_dict(
                _downloading(step, lambda: get_model(architecture, weights=weights).state_dict()), strict=False
            )
        return model
    try:
        import timm
    except ModuleNotFoundError:
        raise CachetoolError('timm is not installed. In the cachetool checkout, run `pip install ".[timm]"`.') from None
    one_of("The timm model", step.name.partition(".")[0], timm.list_models())
    return _downloading(step, lambda: timm.create_model(step.name, pretrained=download))


def _downloading(step: Pretrained, action: Any) -> Any:
    try:
        return action()
    except Exception as error:  # Each library, and each HTTP client under it, has its own kinds.
        raise CachetoolError(
            f"The weights of {step.library}:{step.name} could not be had: {error}\n"
            "Without a network, pass a checkpoint with --weights FILE."
        ) from error


def input_settings(model: nn.Module, torchvision_name: str = "") -> dict[str, Any]:
    """Mean, std and preprocessing. A module from neither library gets RGB in [0, 1] at the dataset's size."""
    if torchvision_name:
        found = _torchvision_weights(torchvision_name)[1].transforms()
        steps = Preprocessing(found.resize_size[0], found.crop_size[0], found.interpolation.value, False)
        return {"mean": found.mean, "std": found.std, "preprocessing": asdict(steps)}
    if hasattr(model, "pretrained_cfg"):
        from timm.data import resolve_model_data_config

        config = resolve_model_data_config(model)
        size = config["input_size"][-1]
        resize = max(size, int(size / config["crop_pct"]))
        steps = Preprocessing(resize, size, config["interpolation"], False, config["crop_mode"] == "squash")
        return {"mean": config["mean"], "std": config["std"], "preprocessing": asdict(steps)}
    if type(model).__module__.startswith("torchvision.models"):
        return _IMAGENET | {"preprocessing": asdict(Preprocessing(256, 224, "bilinear", False))}
    return {"mean": (0.0,) * 3, "std": (1.0,) * 3, "preprocessing": None}


def store_model(step: Pretrained, folder: Path) -> Summary:
    with seeded():
        model = _create(step, download=not step.file)
    if step.file and step.library != "own":
        if checksum(Path(step.file))[:16] != step.identity:
            raise InputError(f"{step.file} has changed. Repeat the command.")
        load_checkpoint(model, Path(step.file))
    save_weights(model, folder)
    return input_settings(model, step.name if step.library == "torchvision" else "")


def load_model(step: Pretrained, artifact: Artifact) -> Normalised:
    with seeded():
        model = _create(step, download=False)
    load_weights(model, artifact)
    return Normalised(model, artifact.summary["mean"], artifact.summary["std"]).eval()
