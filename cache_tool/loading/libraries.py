"""Making a pretrained network from its library or from stored files, with the input that its weights expect."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn

from cache_tool.errors import CachetoolError, InputError, NoCodeError, blaming, one_of
from cache_tool.loading import hugging_face
from cache_tool.loading.checkpoints import fit_classifiers, load_checkpoint
from cache_tool.loading.declarations import declared_by
from cache_tool.loading.inputs import PLAIN, library_models, timm_settings
from cache_tool.loading.origin import Origin, Settings
from cache_tool.networks.normalised import Normalised
from cache_tool.networks.weights import clone, load_state, seeded, serialise
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import WEIGHTS, write_whole

_CLASSIFIER = "classifier.safetensors"
_TRANSFORMING = ("googlenet", "inception_v3")  # With their published weights, these normalise their input again.


@contextmanager
def _downloading(origin: Origin) -> Iterator[None]:
    try:
        yield
    except CachetoolError:
        raise
    except Exception as error:  # Each library, and each HTTP client under it, has its own kinds.
        advice = f"\nWithout a network, give {'hf:FOLDER' if origin.library == 'hf' else '--weights'}."
        raise CachetoolError(
            f"The weights of {origin.library}:{origin.name} could not be had: {error}{advice * (not origin.identity)}"
        ) from error


def _torchvision_weights(name: str) -> tuple[str, Any]:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    one_of("The torchvision model", architecture, models.list_models(models))
    choices = models.get_model_weights(architecture).__members__
    one_of(f"The weights of {architecture}", tag.upper() or "DEFAULT", list(choices))
    return architecture, choices[tag.upper() or "DEFAULT"]


def require_known_transform(origin: Origin) -> None:
    """Refuse a checkpoint that may have been trained with ``transform_input`` or without. No file records that."""
    if origin.library == "torchvision" and origin.name in _TRANSFORMING and origin.file:
        published = Path(_torchvision_weights(origin.name)[1].url).stem.rpartition("-")[2]  # The start of its hash.
        if not origin.identity.startswith(published):
            raise InputError(
                f"--weights {origin.file} does not say whether it was trained with transform_input. If it was, as "
                f"when tuned from the published weights, give --backbone torchvision:{origin.name}.DEFAULT. "
                f"If not, give --backbone torchvision.models:{origin.name}."
            )


def _torchvision_model(origin: Origin, download: bool) -> nn.Module:
    from torchvision.models import get_model

    architecture, weights = _torchvision_weights(origin.name)
    options: dict[str, Any] = {}
    if architecture in _TRANSFORMING:
        options = {"transform_input": True, "init_weights": False}
    elif architecture.startswith("vit_"):  # Its position embeddings are for one size, which differs by weights.
        options = {"image_size": origin.pixels.size or weights.meta["min_size"][0]}
    with blaming(f"{origin.name} cannot be made for --size {origin.pixels.size}"):
        model = get_model(architecture, **options)
    if download:
        with _downloading(origin):
            state = get_model(architecture, weights=weights).state_dict()
        with blaming(f"The weights of {origin.name} do not fit --size {origin.pixels.size}"):
            load_state(model, state, strict=False)
    return model


def _timm_model(origin: Origin, download: bool, stored: Path | None) -> nn.Module:
    import timm
    from timm.models._hub import load_model_config_from_path

    (name, revision), options = origin.repository, dict[str, Any]()
    if not origin.in_folder:
        one_of("The timm model", name.partition(".")[0], timm.list_models())
    with _downloading(origin):
        if origin.in_folder:
            config, name = load_model_config_from_path(stored or Path(name))[0], f"local-dir:{stored or name}"
        else:
            config = vars(timm.get_pretrained_cfg(name, allow_unregistered=False))
        if origin.pixels.size and config.get("fixed_input_size"):
            options["img_size"] = origin.pixels.size
        if revision and (origin.file or not config.get("hf_hub_id")):
            raise InputError(f"The weights of timm:{name} do not come from the hub, so they have no @{revision}.")
        if revision:
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{config['hf_hub_id']}@{revision}", "url": ""}
        return timm.create_model(name, pretrained=download, **options)


def _timm_commit(origin: Origin, config: dict[str, Any]) -> str:
    """The commit that timm has just fetched, if it used the hub."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = (config.get("hf_hub_id") or "").partition("@")
    if repository and not origin.identity:
        for name in ("model.safetensors", "open_clip_model.safetensors", config.get("hf_hub_filename")):
            if name and isinstance(file := try_to_load_from_cache(repository, name, revision=revision or None), str):
                return Path(file).parent.name
    return ""


def _create(origin: Origin, download: bool, stored: Path | None = None) -> nn.Module:
    if origin.library == "own" and origin.module is None:
        raise NoCodeError(f"{origin.name} is your own module, and a workspace stores no code. Pass it as the backbone.")
    with seeded():
        if origin.module is not None:
            return clone(origin.module)
        return (
            _timm_model(origin, download, stored) if origin.library == "timm" else _torchvision_model(origin, download)
        )


def _library_settings(origin: Origin, model: Any) -> Settings:
    if origin.library == "torchvision":
        transform = _torchvision_weights(origin.name)[1].transforms()
        steps = Preprocessing(transform.resize_size[0], transform.crop_size[0], transform.interpolation.value, False)
        return {"mean": transform.mean, "std": transform.std, "preprocessing": asdict(steps)}
    if origin.library == "timm":
        return timm_settings(model) | {"commit": _timm_commit(origin, model.pretrained_cfg)}
    return PLAIN | {"colours": origin.colours, "unloaded": origin.unloaded}


def fetch(origin: Origin) -> tuple[nn.Module, Settings]:
    """The library's model with its weights, which may be downloaded, and its settings under the user's."""
    if origin.library == "hf":
        with _downloading(origin):
            model, settings = hugging_face.fetch(origin)
    else:
        checkpoint = Path(origin.file) if origin.file and origin.library != "own" else None
        origin.require_unchanged()
        model = _create(origin, download=not checkpoint)
        unloaded = load_checkpoint(model, checkpoint, origin.weights_key) if checkpoint else ()
        settings = {"unloaded": unloaded} | _library_settings(origin, model)
    stated = {name: value for name, value in asdict(origin.pixels).items() if value and name != "size"}
    packages = {"torch", "torchvision", {"hf": "transformers", "timm": "timm"}.get(origin.library, "torch")}
    settings |= stated | {"versions": {package: version(package) for package in sorted(packages)}}
    if settings.get("colours") == "grey" and max(len(set(settings[name])) for name in ("mean", "std")) > 1:
        raise InputError(f"{origin.label} takes one channel, so it needs one number for each of --mean and --std.")
    return model, settings


def store(origin: Origin, folder: Path) -> Settings:
    """Write all that ``restore`` needs, so that it downloads nothing."""
    model, settings = fetch(origin)
    if origin.library == "hf":
        with _downloading(origin):
            hugging_face.store(origin, model, folder)
        return settings
    state = model.state_dict()
    if origin.file and origin.library != "own":
        # A classifier of another size goes apart, so that WEIGHTS has the bytes that older results record as theirs.
        usual = _create(origin, download=False).state_dict()
        if resized := {name: tensor for name, tensor in state.items() if tensor.shape != usual[name].shape}:
            write_whole(folder / _CLASSIFIER, serialise(resized))
            state.update({name: usual[name] for name in resized})
            settings["resized"] = True
    write_whole(folder / WEIGHTS, serialise(state))
    if origin.in_folder:
        shutil.copyfile(Path(origin.name, "config.json"), folder / "config.json")
    return settings


def restore(origin: Origin, settings: Settings, file: Callable[[str], Path]) -> nn.Module:
    """The model that ``fetch`` gave, from what ``store`` wrote. ``file`` gives the path of a file's name."""
    if origin.library == "hf":
        return hugging_face.restore(file)
    folder = file("config.json").parent if origin.in_folder else None
    model, state = _create(origin, download=False, stored=folder), load_file(file(WEIGHTS))
    if settings.get("resized"):
        state |= load_file(file(_CLASSIFIER))
        fit_classifiers(model, state)
    load_state(model, state)
    return model


def assemble(origin: Origin, model: nn.Module, settings: Settings, stored: Path | None = None) -> Normalised:
    """A fetched or restored model behind its normalisation, with what its library declares."""
    unloaded = tuple(settings.get("unloaded", ()))
    if origin.library == "hf":
        pinned = replace(origin, commit=settings.get("commit", ""))
        model, declared = hugging_face.image_side(pinned, model, unloaded, stored)
    else:
        declared = declared_by(origin, model, library_models(model), unloaded)
    return Normalised(model, settings["mean"], settings["std"], declared, settings.get("colours", "rgb")).eval()
