"""``classes``."""

from pathlib import Path
from typing import Unpack

from analysis.methods.classes.steps import GROUP_SIZE, MIN_F1, Sensitivity
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import in_range
from cache_tool.experiments.options import TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.networks.architecture import KERNELS
from cache_tool.public import public


@public
def classes(
    workspace: Workspace,
    dataset: str | Path,
    *,
    min_f1: float = MIN_F1,
    count: int = GROUP_SIZE,
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Rank classes by how much of their F1 global scrambling leaves, by default for all five ERFs.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        min_f1: Only classes whose F1 before scrambling is above this are ranked.
        count: The most classes in each of the two groups.

    Returns:
        The folder of tables and figures, with a row for each source and class.

    Example:
        >>> ranking = analysis.classes(workspace, "animals", erf=11, min_f1=0.5)
        >>> sorted(ranking.table["class"])
        ['eyeglasses', 'horse', 'zebra']
    """
    in_range("--min-f1", min_f1, 0, 1, whole=False)
    in_range("--count", count, 1, 100)
    request = Request.of(workspace, dataset, list(KERNELS), TrainingOptions, **options)
    return request.build([Sensitivity(request.trials, float(min_f1), count)])[0]
