"""Trained bases, back from the workspace."""

from pathlib import Path

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.records import from_record
from cache_tool.images.transform import Transform
from cache_tool.networks.base import BaseNet
from cache_tool.networks.weights import load_weights, seeded
from cache_tool.system.files import WEIGHTS


def load_base(path: str | Path | Artifact, *, dense: bool = False) -> BaseNet:
    """Load a trained base.

    Args:
        path: What ``train`` returned, or its folder.
        dense: As for ``BaseNet``.

    Returns:
        The ``BaseNet`` in eval mode. Its ``transform`` makes its input from a file or a PIL image.

    Example:
        >>> base = cache_tool.load_base(cache_tool.train(workspace, "animals", erf=11))
        >>> base(base.transform("picture.jpg")[None]).shape
        torch.Size([1, 3])
    """
    artifact = Artifact.open(path, "bases")
    with seeded():
        network = BaseNet(**artifact.summary["network"], dense=dense)
    load_weights(network, artifact.file(WEIGHTS))
    step = from_record(artifact.manifest["step"])
    network.transform = Transform(step.preprocessing, tuple(step.dataset.value_range))
    return network.eval()
