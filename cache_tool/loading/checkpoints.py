"""Loading a user's checkpoint into a model, without running code from it."""

import argparse
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cache_tool.errors import InputError, one_of, some_of
from cache_tool.networks.weights import load_state

_MAKERS: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
# Plain data that training scripts save beside their weights. numpy 1 kept its two functions in another module.
_HARMLESS: list[Any] = [
    argparse.Namespace, PosixPath, defaultdict, torch.torch_version.TorchVersion, np.dtype, np.ndarray,
    *_MAKERS, *((maker, f"numpy.core.multiarray.{maker.__name__}") for maker in _MAKERS),
    *(type(np.dtype(code)) for code in "efdbhilqBHILQ?U"),
]  # fmt: skip
_USUAL = ("state_dict.", "model.", "model_state_dict.", "")
_WRAPPERS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_HEAD = r"(fc\d*|fc_norm|classifier|heads?|head_dist|last_linear|linear|logits)"
_RENAMED = (  # torchvision's published files for DenseNet and ViT have older names than its models.
    (r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),
    (r"(encoder_layer_\d+\.mlp)\.linear_1\.", r"\1.0."),
    (r"(encoder_layer_\d+\.mlp)\.linear_2\.", r"\1.3."),
)


def _read(path: Path) -> Any:
    path.open("rb").close()  # The libraries would report a denied permission as something else.
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, ValueError, TypeError):
        raise InputError(
            f"--weights {path} is damaged, or holds objects that only running its code could restore. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE) or as safetensors."
        ) from None


def _tensors(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield prefix[:-1], value
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(inner, f"{prefix}{key}.")


def _plain(key: str) -> str:
    """A tensor's name without the wrappers around any part of its network."""
    key = ".".join(part for part in key.split(".") if part not in _WRAPPERS)
    for old, new in _RENAMED:
        key = re.sub(old, new, key)
    return key


def _heads(model: nn.Module, names: list[str]) -> tuple[str, ...]:
    """The prefixes of the classifiers: the closing layers that are named like one or are linear, and auxiliary ones."""
    heads = [found[0] for name in names if (found := re.match(r"(.*\.)?aux[^.]*\.", name, re.I))]
    linear = {_plain(f"{name}.") for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    for name in reversed(names):
        owner, named = name.rpartition(".")[0] + ".", re.match(rf"([^.\d]+\.)*?{_HEAD}\.", name)
        if not named and not (owner in linear and names[-1].startswith(owner)):
            break
        heads.append(named[0] if named else owner)
    return tuple(dict.fromkeys(heads))


def _choose(path: Path, saved: dict[str, Tensor], trunk: list[str], key: str) -> str:
    """The prefix under which the file has the network."""
    prefixes = {own[: -len(name)] for own in saved for name in trunk[:20] if f".{own}".endswith(f".{name}")} or {""}
    matches = {prefix: sum(prefix + name in saved for name in trunk) for prefix in prefixes}
    best = sorted(prefix for prefix in prefixes if matches[prefix] == max(matches.values()))
    if key:
        named = [prefix for prefix in best if f".{_plain(key.strip('.'))}." in f".{prefix}"]
        one_of("--weights-key", key, [key] if named else [prefix[:-1] for prefix in best])
        best = [prefix for prefix in named if prefix[:-1] == key] or named
    usual = [prefix for prefix in best if prefix in _USUAL]
    best = usual if len(usual) == 1 else best
    complete = matches[best[0]] == len(trunk)
    if complete and any(not saved[other + name].equal(saved[best[0] + name]) for other in best[1:] for name in trunk):
        names = some_of([prefix[:-1] for prefix in best])
        raise InputError(
            f"--weights {path} holds the network several times, with different weights, under {names}. "
            "Choose one with --weights-key."
        )
    return best[0]


def fit_classifiers(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give a layer the number of outputs that ``state`` has for it, where nothing else differs."""
    for name, layer in model.named_modules():
        weight = state.get(f"{name}.weight")
        if isinstance(layer, nn.Linear | nn.Conv2d) and weight is not None and "weight" in layer._parameters:
            before, outputs = len(layer.weight), len(weight) if weight.ndim else 0
            if outputs not in (0, before) and weight.shape[1:] == layer.weight.shape[1:]:
                layer.weight = nn.Parameter(torch.zeros(weight.shape))
                layer.bias = None if layer.bias is None else nn.Parameter(torch.zeros(outputs))
                setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", outputs)
                for owner in model.modules():
                    if vars(owner).get("num_classes") == before:
                        vars(owner)["num_classes"] = outputs


def load_checkpoint(model: nn.Module, path: Path, key: str = "", keep: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Load the network that ``key`` names, or the only one. Its classifier may be another, or absent.

    A classifier takes the file's number of classes, unless its prefix is in ``keep``. Returns the prefixes of the
    classifiers that the file has no weights for.
    """
    saved = {_plain(name): tensor for name, tensor in _tensors(_read(path))}
    own = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    names = {_plain(name): name for name in own}
    heads = _heads(model, list(names))
    trunk = [name for name in names if not name.startswith(heads)] or list(names)
    prefix = _choose(path, saved, trunk, key)
    state = {name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)}
    if missing := [name for name in trunk if name not in state]:
        raise InputError(f"--weights {path} lacks keys of this backbone: {some_of(missing)}.")
    for head in set(heads) - set(keep):
        parts = [name for name in names if name.startswith(head)]
        closing = parts[-1].rpartition(".")[0] + "."
        same_parts = set(parts) == {name for name in state if name.startswith(head) and "num_batches" not in name}
        if same_parts and all(state[n].shape == own[names[n]].shape for n in parts if not n.startswith(closing)):
            fit_classifiers(model, {names[name]: state[name] for name in parts})
    own = model.state_dict()
    fitting = {name for name in names if name in state and state[name].shape == own[names[name]].shape}
    # A deeper network of the same family has every key of a shallower one, and more inside the same stages.
    stages = {name.partition(".")[0] for name in trunk}
    extra = [name for name in state if name not in names and name.partition(".")[0] in stages]
    extra = [name for name in extra if not name.startswith(heads) and "num_batches" not in name]
    if unfit := extra + [name for name in trunk if name not in fitting]:
        raise InputError(f"--weights {path} is for another architecture. These keys do not fit: {some_of(unfit)}.")
    load_state(model, {names[name]: state[name] for name in fitting}, strict=False)
    return tuple(head for head in heads if any(name.startswith(head) and name not in fitting for name in names))


def is_inside(layer: str, prefixes: tuple[str, ...]) -> bool:
    """Whether a layer is one of the parts that ``load_checkpoint`` returned, or inside one."""
    return _plain(f"{layer}.").startswith(prefixes)
