"""Hashes of a user's module: its weights, settings, code and outputs."""

import argparse
import hashlib
import inspect
import types
from contextlib import ExitStack
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.networks.weights import serialise
from cache_tool.system.files import fingerprint

_LIBRARIES = ("torch", "torchvision", "timm", "builtins")


def _instructions(code: types.CodeType) -> list[Any]:
    constants = [
        _instructions(value) if isinstance(value, types.CodeType) else sorted(map(repr, value))
        if isinstance(value, frozenset) else repr(value)
        for value in code.co_consts
    ]  # fmt: skip
    return [code.co_code.hex(), code.co_names, constants]


def _code(kind: type) -> list[Any]:
    """The methods of a class as they are loaded, which in a notebook or after an edit is not what a file says."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]
    return [_instructions(f.__code__) for base in own for f in vars(base).values() if inspect.isfunction(f)]


class Signature(NamedTuple):
    """What tells one module from another."""

    static: str  # A hash of its weights, plain settings and code.
    values: np.ndarray  # A sample of its outputs, which shows an edit to a function or constant outside its classes.

    @property
    def identity(self) -> str:
        return fingerprint([self.static, hashlib.sha256(self.values.tobytes()).hexdigest()])


def signature(module: nn.Module, outputs: list[Tensor]) -> Signature:
    layers = [
        [
            name,
            type(layer).__name__,
            {k: v for k, v in vars(layer).items() if type(v) in (int, float, str, bool) and k != "training"},
        ]
        for name, layer in module.named_modules()
    ]
    code = sorted(fingerprint(_code(kind)) for kind in {type(layer) for layer in module.modules()})
    trainable = [parameter.requires_grad for parameter in module.parameters()]
    static = fingerprint([hashlib.sha256(serialise(module.state_dict())).hexdigest(), layers, code, trainable])
    values = torch.cat([output.float().flatten() for output in outputs]).cpu().numpy()
    return Signature(static, values[:: 1 + len(values) // 50_000 | 1])


def layer_outputs(module: nn.Module, example: Tensor, *, inputs: bool = False) -> list[Tensor]:
    """A sample of what each layer gives, and with ``inputs`` of what it gets. A head of zeros hides neither."""
    kept: list[Tensor] = []

    def keep(layer: nn.Module, given: Any, made: Any) -> None:
        for value in (*(given if inputs else ()), made):
            if isinstance(value, Tensor):
                kept.append(value.detach().flatten()[:: value.numel() // 256 | 1].clone())

    with ExitStack() as hooks:
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_hook(keep))
        module(example)
    return kept


def _described(value: Any, depth: int = 8) -> Any:
    """A setting of any kind, without addresses in memory."""
    if isinstance(value, Tensor | np.ndarray):
        return hashlib.sha256(torch.as_tensor(value).detach().cpu().double().numpy().tobytes()).hexdigest()
    if value is None or isinstance(value, int | float | str | bytes | slice | range | Enum | np.generic | torch.dtype):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if depth and isinstance(value, dict | list | tuple):
        return [_described(item, depth - 1) for item in (value.items() if isinstance(value, dict) else value)]
    if depth and (is_dataclass(value) or isinstance(value, types.SimpleNamespace | argparse.Namespace)):
        return _described(getattr(value, "__dict__", {}), depth - 1)
    return _instructions(value.__code__) if inspect.isfunction(value) else getattr(value, "__name__", "")


def settings(module: nn.Module) -> str:
    """A hash of the settings that are not plain numbers or text, such as a stride."""
    own = {*vars(nn.Module()), "weight", "bias"}  # weight_norm and pruning compute the last two at every call.
    return fingerprint(
        [_described({k: v for k, v in vars(layer).items() if k not in own}) for layer in module.modules()]
    )
