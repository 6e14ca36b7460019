"""Loading stored weights into a user's module whose layers have been renamed since."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.errors import InputError, some_of


def accept_old_names(module: nn.Module, stored: Mapping[str, Tensor], *, ordered: bool) -> dict[str, str]:
    """Let ``module`` load the ``stored`` tensors, and return the name that each has now.

    Tensors are paired by their shapes. Those of one shape are told apart by their order if ``stored`` is
    ``ordered`` as the module defined them, and otherwise by their values or names.
    """
    free, names = dict(module.state_dict()), {}
    lost = [name for name in stored if name not in free]
    renumbered = any(re.search(r"(^|\.)\d+\.", name) for name in lost)  # Then a name may have passed to another layer.
    for name, tensor in stored.items():
        fits = [other for other in (free if lost else free.keys() & {name}) if free[other].shape == tensor.shape]
        fits = [other for other in fits if other.rpartition(".")[2] == name.rpartition(".")[2]] or fits
        if len(fits) > 1 and not ordered:
            equal = [other for other in fits if torch.equal(free[other].cpu(), tensor)]
            named = [other for other in fits if (other == name if name not in lost else other not in stored)]
            fits = equal[:1] if len(equal) == 1 else fits if renumbered else named
            if len(fits) > 1 and equal != fits:
                raise InputError(f"The stored {name} could be any of {some_of(fits)}. Give that layer its old name.")
        if not fits:
            raise InputError(f"The module has no place for the stored {name}, of shape {tuple(tensor.shape)}.")
        names[name] = fits[0]
        del free[fits[0]]
    if free:
        raise InputError(f"There are no stored weights for the module's {some_of(list(free))}.")
    if lost:
        module.register_load_state_dict_pre_hook(partial(_rename, names))
    return names


def _rename(names: dict[str, str], module: nn.Module, state: dict[str, Tensor], *rest: Any) -> None:
    if state.keys() == names.keys():
        state.update({new: state.pop(old) for old, new in names.items()})


def renamed_layer(layer: str, names: Mapping[str, str]) -> str:
    """The present name of a layer, from those of its tensors, or else of the tensors of a layer around it."""
    parts = layer.split(".")
    for depth in range(len(parts), 0, -1):
        for old, new in names.items():
            if old.split(".")[:depth] == parts[:depth]:
                return ".".join([*new.split(".")[: depth - old.count(".") - 1], *parts[depth:]])
    return layer
