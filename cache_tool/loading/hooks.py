"""Copying a user's module so that its hooks leave the user's lists alone, and dropping those that only watch."""

import copy
import dis
import types
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.networks.weights import clone

_LIBRARIES = ("torch", "torchvision", "timm", "transformers")


def _tables(model: nn.Module) -> list[dict[int, Any]]:
    """Each layer's forward hooks by their keys, where it has any."""
    return [table for layer in model.modules() for table in (layer._forward_pre_hooks, layer._forward_hooks) if table]


def _private(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy. Unlike ``deepcopy``'s, that of a function has its own copies of the data that it names."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, partial):
        keywords = {name: _private(item, memo) for name, item in value.keywords.items()}
        return partial(_private(value.func, memo), *(_private(item, memo) for item in value.args), **keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(_private(value.__func__, memo), _private(value.__self__, memo))
    if isinstance(value, types.FunctionType):
        scope, cells = dict(value.__globals__), tuple(types.CellType() for _ in value.__closure__ or ())
        memo[id(value)] = function = types.FunctionType(value.__code__, scope, value.__name__, None, cells)
        function.__defaults__ = tuple(_private(item, memo) for item in value.__defaults__ or ())
        function.__kwdefaults__ = {name: _private(item, memo) for name, item in (value.__kwdefaults__ or {}).items()}
        for name in scope.keys() & value.__code__.co_names:
            if getattr(scope[name], "__globals__", value.__globals__) is value.__globals__:
                scope[name] = _private(scope[name], memo)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # Its variable has no value.
                cell.cell_contents = _private(original.cell_contents, memo)
        return function
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # Such as a list of activations that have gradients, a Python module or an open file.
        for key in set(list(memo)[known:]) - {id(memo)}:  # Those copies are unfinished.
            del memo[key]
    if isinstance(value, list | dict):
        return memo.setdefault(id(value), copy.copy(value))
    if hasattr(value, "__dict__") and not isinstance(value, types.ModuleType | Tensor):
        with suppress(TypeError):
            memo[id(value)] = copy.copy(value)
            vars(memo[id(value)]).update({name: _private(item, memo) for name, item in vars(value).items()})
    return memo.get(id(value), value)


def _may_return(function: Any) -> bool:
    """Whether a function has a branch that returns something, which a trial need not take."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    steps = list(dis.get_instructions(code)) if code else []
    exits = [(before, step) for before, step in pairwise(steps) if step.opname == "RETURN_VALUE"]
    returns = any(before.opname != "LOAD_CONST" or step.is_jump_target for before, step in exits)
    return returns and any("JUMP_" in step.opname and "_IF_" in step.opname for step in steps)


class _Hook:
    """A user's hook. Each copy of the network gets its own, which refers to that copy."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.acts = function, _may_return(function)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Hook":
        return _Hook(_private(self.function, memo))

    def __call__(self, layer: nn.Module, inputs: tuple[Any, ...], *more: Any) -> Any:
        tensors = [value for value in (*inputs, *more) if isinstance(value, Tensor) and not value.is_inference()]
        versions = [tensor._version for tensor in tensors]
        result = self.function(layer, inputs, *more)
        self.acts |= result is not None or versions != [tensor._version for tensor in tensors]
        return result


def private_copy(module: nn.Module) -> nn.Module:
    """A deep copy, whose hooks write to nothing of the user's."""
    tables = _tables(module)
    memo: dict[int, Any] = {id(table): OrderedDict() for table in tables}
    copied = clone(module, memo)
    for layer in copied.modules():  # These would hear of the gradients that measure a layer's field.
        layer._backward_hooks.clear()
        layer._backward_pre_hooks.clear()
    for table in tables:
        for key, hook in table.items():
            package = (getattr(getattr(hook, "func", hook), "__module__", None) or "").partition(".")[0]
            memo[id(table)][key] = copy.deepcopy(hook, memo) if package in _LIBRARIES else _Hook(_private(hook, memo))
    return copied


@torch.no_grad()
def drop_observers(model: nn.Module, outputs: Callable[[], list[Tensor]]) -> None:
    """Remove from a ``private_copy`` each hook that only watches, and without which ``outputs`` are the same.

    Such a hook would keep every batch's activations in a list that nobody reads.
    """
    hooks = [(table, key) for table in _tables(model) for key, hook in table.items() if isinstance(hook, _Hook)]
    expected = outputs() if hooks else []

    def dropped(some: list[tuple[dict[int, Any], int]]) -> bool:
        kept = [table[key] for table, key in some]
        for table, key in some:
            table[key] = lambda *given: None  # In its place, so that the order of hooks stays.
        same = False
        with suppress(Exception):
            same = all(ours.equal(theirs) for ours, theirs in zip(outputs(), expected, strict=True))
        for (table, key), hook in zip(some, kept, strict=True):
            table[key] = hook
            if same:
                del table[key]
        return same

    silent = [(table, key) for table, key in hooks if not table[key].acts]
    if silent and not dropped(silent):
        for hook in silent:
            dropped([hook])
