"""Telling whether a user's module is the one that earlier results came from."""

import io
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from cache_tool.artifacts.workspace import Workspace
from cache_tool.loading.hashing import settings, signature
from cache_tool.system.files import fingerprint, shared_like, writable, write_whole

TOLERANCE = 2e-5  # Above the rounding that differs between machines and thread counts.


def identify(workspace: Workspace, module: nn.Module, outputs: list[Tensor]) -> str:
    """A hash of a module's weights, settings, code and ``outputs`` on a fixed probe.

    The outputs catch an edit to a function or a constant outside the module's classes. Their last bits vary
    between machines, so outputs that match ones seen before take on those ones' hash.
    """
    static, values = current = signature(module, outputs)
    folder = workspace.path / ".probes" / static
    for file in sorted(folder.glob("[!.]*.npy")):
        seen = np.load(file)
        if seen.shape == values.shape and np.linalg.norm(seen - values) <= TOLERANCE * np.linalg.norm(seen):
            return file.stem
    identity = current.identity
    content = io.BytesIO()
    np.save(content, values)
    _remember(workspace, folder / f"{identity}.npy", content.getvalue())
    return identity


def _remember(workspace: Workspace, file: Path, content: bytes) -> None:
    if writable(file):
        with shared_like(workspace.path):
            write_whole(file, content)


def tell_apart(workspace: Workspace, identity: str, module: nn.Module) -> str:
    """The first module that had this identity keeps it. One that differs only in its ``settings`` gets another."""
    file, own = workspace.path / ".probes" / f"{identity}.settings", settings(module)
    with workspace.lock(f"probe-{identity}"):
        if not file.exists():
            _remember(workspace, file, own.encode())
            return identity
    return identity if file.read_bytes() == own.encode() else fingerprint([identity, own])


def remembered_identity(workspace: Workspace, module: nn.Module, outputs: list[Tensor]) -> str:
    """The identity that a backbone has in this workspace."""
    return tell_apart(workspace, identify(workspace, module, outputs), module)
