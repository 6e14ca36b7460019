"""``train`` and ``extract``. Each builds what it lacks, and returns at once if nothing is lacking."""

from pathlib import Path
from typing import Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError
from cache_tool.request import Options, Request


def train(workspace: Workspace, dataset: str | Path, **options: Unpack[Options]) -> Artifact:
    """Train a base."""
    if options.get("backbone") is not None:
        raise InputError("A backbone is trained already. Use `extract`, `followup` or `ablate` with it.")
    return Request.of(workspace, dataset, [11], **options).build_each(lambda trial: trial.source)


def extract(workspace: Workspace, dataset: str | Path, **options: Unpack[Options]) -> Artifact:
    """Cache a source's feature maps."""
    return Request.of(workspace, dataset, [11], **options).build_each(lambda trial: trial.cache)
