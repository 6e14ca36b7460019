"""What timm, torchvision and transformers say about a model's output and tokens."""

import re
from typing import Any

from torch import nn

from cache_tool.loading.origin import Origin
from cache_tool.networks.normalised import Declared

_AUXILIARY = re.compile(r"(^|\.)aux", re.I)
_WIDEST_PROJECTION = 4096  # timm's published classifiers have 1,000 classes or over 10,000.


def is_transformers_model(module: nn.Module) -> bool:
    return any(kind.__module__ == "transformers.modeling_utils" for kind in type(module).__mro__)


def classifies(whole: Any) -> bool:
    """Whether a transformers model ends in a head for classes or regression."""
    return any("ForImageClassification" in kind.__name__ for kind in type(whole).__mro__)


def _has_class_token(model: nn.Module) -> bool:
    names = [name.rpartition(".")[2] for name, _ in model.named_parameters()]
    return any(name in ("cls_token", "class_token", "class_embedding") for name in names)


def transformers_declared(whole: Any, unloaded: tuple[str, ...]) -> Declared:
    config = whole.config
    trained = classifies(whole) and config.num_labels > 0 and not any("classifier" in part for part in unloaded)
    # The library itself takes a single output for a regression, unless it is told otherwise.
    problem = trained and (config.problem_type or ("regression" if config.num_labels == 1 else "classes"))
    if problem in (False, "regression"):
        return Declared(False, class_token=_has_class_token(whole), unloaded=unloaded)
    names = tuple(str(config.id2label.get(label, f"LABEL_{label}")) for label in range(config.num_labels))
    names = () if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names
    return Declared(True, names, problem == "multi_label_classification", _has_class_token(whole), unloaded)


def _timm_names(model: Any, published: bool) -> tuple[str, ...]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = model.pretrained_cfg.get("label_names") or ()
    names = [name for _, name in sorted((int(k), v) for k, v in names.items())] if isinstance(names, dict) else names
    if not names and published and model.num_classes > 1000 and (subset := infer_imagenet_subset(model)):
        names = ImageNetInfo(subset).label_names()
    return tuple(map(str, names)) if len(names) == model.num_classes else ()


def _timm_declared(model: Any, trained: bool | None, retrained: bool, unloaded: tuple[str, ...]) -> Declared:
    import timm

    config, outputs = model.pretrained_cfg, getattr(model, "num_classes", None)
    name = ".".join(filter(None, (config.get("architecture"), config.get("tag"))))
    known = name in timm.list_pretrained() or name in timm.list_models()
    published = known and outputs == timm.get_pretrained_cfg_value(name, "num_classes")
    named = bool(config.get("label_names"))
    if outputs == 0 or (published and not named and outputs != 1000 and outputs < _WIDEST_PROJECTION):
        trained = False
    names = _timm_names(model, published) if outputs and trained is not False and not retrained else ()
    return Declared(trained, names, class_token=_has_class_token(model), unloaded=unloaded)


def declared_by(origin: Origin, model: nn.Module, unloaded: tuple[str, ...]) -> Declared:
    """Of a timm or torchvision model, or of the user's module, which may be one of any library."""
    while isinstance(model, nn.DataParallel) or hasattr(model, "_orig_mod"):
        (model,) = model.children()
    if is_transformers_model(model):
        return transformers_declared(model, unloaded)
    headless = any(not _AUXILIARY.search(part) for part in unloaded)
    trained = False if headless else None if origin.library == "own" else True
    if "pretrained_cfg" in vars(model):
        return _timm_declared(model, trained, bool(origin.file) and origin.library != "own", unloaded)
    whole = type(model).__module__.startswith("torchvision.models")
    return Declared(trained, class_token=_has_class_token(model) if whole else None, unloaded=unloaded)
