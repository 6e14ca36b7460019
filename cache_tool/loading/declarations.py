"""What timm, torchvision and transformers say about a model's output and tokens."""

import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.loading.origin import Origin
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Declared, Normalised
from cache_tool.networks.weights import seeded
from cache_tool.recipe import PRESETS

_AUXILIARY = re.compile(r"(^|\.)aux", re.I)
_WIDEST_PROJECTION = 4096  # timm's published classifiers have 1,000 classes or over 10,000.


def is_transformers_model(module: nn.Module) -> bool:
    return any(kind.__module__ == "transformers.modeling_utils" for kind in type(module).__mro__)


def classifies(whole: Any) -> bool:
    """Whether a transformers model ends in a head for classes or regression."""
    return any("ForImageClassification" in kind.__name__ for kind in type(whole).__mro__)


def has_trained_head(whole: Any, unloaded: tuple[str, ...]) -> bool:
    """Whether a transformers model has logits that come from its weights, and are no regression."""
    if not classifies(whole) or any("classifier" in part for part in unloaded):
        return False
    return whole.config.num_labels > 0 and whole.config.problem_type != "regression"


def has_class_token(model: nn.Module) -> bool:
    names = [name.rpartition(".")[2] for name, _ in model.named_parameters()]
    return any(name.startswith(("cls_token", "class_token", "class_embedding")) for name in names)


def _published_outputs(architecture: str, config: Mapping[str, Any]) -> int | None:
    """How many outputs timm's own weights of that architecture and tag have."""
    import timm

    with suppress(RuntimeError):  # The tag is not one of timm's.
        name = ".".join(filter(None, (architecture, config.get("tag"))))
        return getattr(timm.get_pretrained_cfg(name), "num_classes", None)
    return None


def _is_projection(architecture: str, config: Mapping[str, Any], outputs: int) -> bool:
    """Whether a timm model's head is the projection of a CLIP or its kin into the space that it shares with text."""
    unnamed = outputs != 1000 and outputs < _WIDEST_PROJECTION and not config.get("label_names")
    return unnamed and outputs == _published_outputs(architecture, config)


def transformers_declared(whole: Any, unloaded: tuple[str, ...]) -> Declared:
    config = whole.config
    declared = Declared(False, class_token=has_class_token(whole), unloaded=unloaded)
    if not has_trained_head(whole, unloaded):
        return declared
    if hasattr(config, "pretrained_cfg") and _is_projection(
        config.architecture, config.pretrained_cfg, config.num_labels
    ):
        return declared
    names = tuple(str((config.id2label or {}).get(label, f"LABEL_{label}")) for label in range(config.num_labels))
    names = () if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names
    multi_label = config.problem_type == "multi_label_classification"
    return replace(declared, classifier=True, class_names=names, multi_label=multi_label)


def _timm_names(model: Any) -> tuple[str, ...]:
    """Its ``label_names``, or the WordNet IDs of the larger ImageNet that its published weights have."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    config = model.pretrained_cfg
    names = config.get("label_names") or ()
    if isinstance(names, dict):
        names = [names.get(label, names.get(str(label), label)) for label in range(model.num_classes)]
    published = model.num_classes == _published_outputs(config.get("architecture", ""), config)
    if not names and published and model.num_classes > 1000 and (subset := infer_imagenet_subset(model)):
        names = ImageNetInfo(subset).label_names()
    return tuple(map(str, names)) if len(names) == model.num_classes else ()


def _library_declared(origin: Origin, model: Any, unloaded: tuple[str, ...]) -> Declared:
    """Of a library's whole model, as if nothing were around it."""
    if is_transformers_model(model):
        return transformers_declared(model, unloaded)
    declared = Declared(None if origin.library == "own" else True, class_token=has_class_token(model))
    if "pretrained_cfg" not in vars(model) or not hasattr(model, "num_classes"):
        return declared
    config, outputs = model.pretrained_cfg, model.num_classes
    if not outputs or _is_projection(config.get("architecture", ""), config, outputs):
        return replace(declared, classifier=False)
    retrained = origin.file and origin.library != "own"
    return declared if retrained else replace(declared, class_names=_timm_names(model))


@torch.no_grad()
def _wrapper_declared(origin: Origin, wrapper: nn.Module, inner: nn.Module, declared: Declared) -> Declared:
    """What is declared of a model holds for its wrapper's output only if that is the model's very output."""
    size = origin.pixels.size or (origin.pixels.preprocessing or PRESETS["paper"].preprocessing).size
    made: list[Any] = []
    with ExitStack() as stack, seeded(), suppress(Exception):  # Whoever runs it next reports a failure.
        stack.enter_context(inner.register_forward_hook(lambda layer, given, output: made.append(output)))
        output = Normalised(wrapper, colours=origin.colours)(probe((1, 3, size, size)))
        if output is made[-1] or (isinstance(output, Tensor) and output is getattr(made[-1], "logits", None)):
            return declared
        if isinstance(made[-1], Mapping) and any(output is value for value in made[-1].values()):
            return Declared(False, class_token=declared.class_token)
    return Declared(class_token=declared.class_token)


def declared_by(origin: Origin, model: nn.Module, wholes: list[nn.Module], unloaded: tuple[str, ...]) -> Declared:
    """Of a timm or torchvision model, or of the user's module. ``wholes`` are the libraries' models in it."""
    declared = _library_declared(origin, wholes[0], unloaded) if wholes else Declared()
    if wholes and not set(wholes) <= set(wholes[0].modules()):  # It has several, side by side.
        declared = Declared()
    elif wholes and wholes[0] is not model and declared != Declared(class_token=declared.class_token):
        declared = _wrapper_declared(origin, model, wholes[0], declared)
    if any(not _AUXILIARY.search(part) for part in unloaded):
        declared = Declared(False, class_token=declared.class_token)
    return replace(declared, unloaded=unloaded)
