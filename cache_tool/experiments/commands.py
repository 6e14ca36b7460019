"""``train`` and ``extract``. Each builds what it lacks, and returns at once if nothing is lacking."""

from pathlib import Path
from typing import Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.experiments.options import BaseOptions, Options
from cache_tool.experiments.request import Request
from cache_tool.public import public


@public
def train(workspace: Workspace, dataset: str | Path, **options: Unpack[BaseOptions]) -> Artifact:
    """Train a base, by default ERF11.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.

    Returns:
        The base, with its ``accuracy`` and ``path``. Several ERFs or seeds give ``Artifacts``.

    Example:
        >>> base = cache_tool.train(workspace, "animals", erf=11)
        >>> base.rows[0]["source"], base.accuracy > 0.5
        ('erf11', True)
    """
    return Request.of(workspace, dataset, [11], **options).build_each(lambda trial: trial.source)


@public
def extract(workspace: Workspace, dataset: str | Path, **options: Unpack[Options]) -> Artifact:
    """Cache the feature maps of a base or of a backbone's layers.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.

    Returns:
        The cache, for ``open_cache``. Several sources or seeds give ``Artifacts``.

    Example:
        >>> cache = cache_tool.extract(workspace, "animals", erf=11)
        >>> cache.summary["precision"]["error"] < 0.01
        True
    """
    return Request.of(workspace, dataset, [11], **options).build_each(lambda trial: trial.cache)
