"""Telling whether a user's module is the one that earlier results came from."""

import hashlib
import inspect
import io
import types
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cache_tool.artifacts.workspace import Workspace
from cache_tool.files import fingerprint, write_whole
from cache_tool.networks.weights import serialise

TOLERANCE = 2e-5  # Above the rounding that differs between machines and thread counts.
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


def identify(workspace: Workspace, module: nn.Module, outputs: list[Tensor]) -> str:
    """A hash of a module's weights, settings, code and ``outputs`` on a fixed probe.

    The outputs catch an edit to a function or a constant outside the module's classes. Their last bits vary
    between machines, so outputs that match ones seen before take on those ones' hash.
    """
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
    values = values[:: 1 + len(values) // 50_000 | 1]
    folder = workspace.path / ".probes" / static
    for file in sorted(folder.glob("*.npy")):
        seen = np.load(file)
        if seen.shape == values.shape and np.linalg.norm(seen - values) <= TOLERANCE * np.linalg.norm(seen):
            return file.stem
    identity = fingerprint([static, hashlib.sha256(values.tobytes()).hexdigest()])
    content = io.BytesIO()
    np.save(content, values)
    write_whole(folder / f"{identity}.npy", content.getvalue())
    return identity
