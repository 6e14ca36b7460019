"""Making a pretrained network, with the preprocessing that its weights expect."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.errors import CachetoolError, blaming, one_of
from cache_tool.loading import hugging_face
from cache_tool.loading.checkpoints import load_checkpoint
from cache_tool.loading.inputs import PLAIN, Settings, library_settings
from cache_tool.loading.origin import Origin
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.weights import clone, load_state, load_weights, save_weights, seeded
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import WEIGHTS


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    one_of("The torchvision model", architecture, models.list_models(models))
    choices = models.get_model_weights(architecture).__members__
    one_of(f"The weights of {architecture}", tag.upper() or "DEFAULT", list(choices))
    return architecture, choices[tag.upper() or "DEFAULT"]


def _create(origin: Origin, download: bool) -> nn.Module:
    if origin.library == "own":
        if origin.module is None:
            raise CachetoolError(
                f"{origin.name} is your own module, and a workspace stores no code. Pass it as the backbone."
            )
        return clone(origin.module)
    if origin.library == "torchvision":
        from torchvision.models import get_model

        architecture, weights = _torchvision_weights(origin.name)
        # These two only take their published form, input transform included, when weights are asked for.
        options: dict[str, Any] = {}
        if architecture in ("googlenet", "inception_v3"):
            options = {"transform_input": True, "init_weights": False}
        elif architecture.startswith("vit_"):  # Its position embeddings are for one size, which differs by weights.
            options = {"image_size": origin.size or weights.meta["min_size"][0]}
        model = get_model(architecture, **options)
        if download:
            state = _downloading(origin, lambda: get_model(architecture, weights=weights).state_dict())
            with blaming(f"The weights of {origin.name} do not fit --size {origin.size}"):
                load_state(model, state, strict=False)
        return model
    import timm

    one_of("The timm model", origin.name.partition(".")[0], timm.list_models())
    fixed = origin.size and getattr(timm.get_pretrained_cfg(origin.name), "fixed_input_size", False)
    sized: dict[str, Any] = {"img_size": origin.size} if fixed else {}
    return _downloading(origin, lambda: timm.create_model(origin.name, pretrained=download, **sized))


def _downloading(origin: Origin, action: Any) -> Any:
    try:
        return action()
    except CachetoolError:
        raise
    except Exception as error:  # Each library, and each HTTP client under it, has its own kinds.
        raise CachetoolError(
            f"The weights of {origin.library}:{origin.name} could not be had: {error}\n"
            + ("Without a network, give hf:FOLDER." if origin.library == "hf" else "Without a network, give --weights.")
        ) from error


def _settings(origin: Origin, model: nn.Module) -> Settings:
    if origin.library == "torchvision":
        found = _torchvision_weights(origin.name)[1].transforms()
        steps = Preprocessing(found.resize_size[0], found.crop_size[0], found.interpolation.value, False)
        return {"mean": found.mean, "std": found.std, "preprocessing": asdict(steps)}
    return PLAIN if origin.library == "own" else library_settings(model)


def store_model(origin: Origin, folder: Path, checkpoint: Path | None, weights_key: str) -> Summary:
    """Returns the library's mean, std and preprocessing, and the classifiers that the checkpoint leaves out."""
    if origin.library == "hf":
        return _downloading(origin, lambda: hugging_face.store(origin.name, folder))
    with seeded():
        model = _create(origin, download=not checkpoint)
    unloaded = load_checkpoint(model, checkpoint, weights_key) if checkpoint else ()
    save_weights(model, folder)
    return _settings(origin, model) | {"unloaded": unloaded}


def load_model(origin: Origin, artifact: Artifact) -> Normalised:
    with seeded():
        if origin.library == "hf":
            model = hugging_face.load(artifact)
        else:
            model = _create(origin, download=False)
            load_weights(model, artifact.file(WEIGHTS))
    return Normalised(model, artifact.summary["mean"], artifact.summary["std"]).eval()
