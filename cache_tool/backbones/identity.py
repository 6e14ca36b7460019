"""Telling whether a user's module is the one that earlier results came from."""

import io
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.loading.hashing import settings, signature
from cache_tool.system.files import fingerprint, shared_like, writable, write_whole

TOLERANCE = 2e-5  # Above the rounding that differs between machines and thread counts.


def agree(seen: np.ndarray, values: np.ndarray, first: int | None = None) -> bool:
    """Whether two runs gave the same outputs, or the same ``first`` ones, but for rounding."""
    if seen.shape != values.shape:
        return False
    return bool(np.linalg.norm((seen - values)[:first]) <= TOLERANCE * np.linalg.norm(seen[:first]))


def identify(workspace: Workspace, module: nn.Module, outputs: list[Tensor]) -> str:
    """A hash of a module's weights, settings, code and ``outputs`` on a fixed probe.

    The outputs catch an edit to a function or a constant outside the module's classes. Their last bits vary
    between machines, so outputs that match ones seen before take on those ones' hash.
    """
    static, values = current = signature(module, outputs)
    folder = workspace.path / ".probes" / static
    for file in sorted(folder.glob("[!.]*.npy")):
        if agree(np.load(file), values):
            return file.stem
    identity = current.identity
    content = io.BytesIO()
    np.save(content, values)
    _remember(workspace, folder / f"{identity}.npy", content.getvalue())
    return identity


def computes_as_recorded(
    artifact: Artifact, identity: str, module: nn.Module, outputs: list[Tensor], unused: Sequence[Tensor] = ()
) -> bool:
    """Whether a module's ``outputs`` are those that ``identify`` recorded for the one behind an artifact.

    Its code and names do not count. Nor do the ``unused`` outputs, which were recorded after the others.
    """
    probes, current = Workspace.holding(artifact).path / ".probes", signature(module, [*outputs, *unused])
    counted, described = sum(map(Tensor.numel, outputs)), settings(module)
    first = len(current.values) * counted // (counted + sum(map(Tensor.numel, unused)))

    def is_its(name: str) -> bool:
        return identity in (name, fingerprint([name, described]))

    files = list(probes.glob("*/[!.]*.npy"))
    # Once a setting is renamed, a follow-up's record could be any that is older than it and is no backbone's.
    created = datetime.fromisoformat(artifact.manifest["created"]).timestamp()
    older = [f for f in files if f.stat().st_mtime <= created and not (probes / f"{f.stem}.settings").exists()]
    records = [file for file in files if is_its(file.stem)] or older
    agreeing = [agree(np.load(file), current.values, first) for file in records]
    return is_its(current.identity) or (bool(records) and all(agreeing))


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
