"""``evidence``."""

from pathlib import Path
from typing import Any, Unpack

from analysis.methods.evidence.steps import Evidence
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_image
from cache_tool.errors import InputError, one_of
from cache_tool.experiments.opening import build_for, open_networks, refuse_training_options
from cache_tool.experiments.options import TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.public import public
from followup.steps import condition_step


@public
def evidence(
    workspace: Workspace,
    image: str | Path,
    *,
    class_: str | None = None,
    dataset: str | Path | None = None,
    condition: str = "base",
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Draw a heat map of where in one image the evidence for a class lies.

    Args:
        image: The picture's file.
        class_: The class, by name or number. The default is the predicted one.
        dataset: The dataset of a trained base or follow-up.
        condition: base for the network's own head, or spatial or scrambled for that follow-up.

    Returns:
        The folder of the figure and of ``evidence.npz``, with a row for each network.

    Example:
        >>> found = analysis.evidence(workspace, "picture.jpg", dataset="animals", erf=11, class_="zebra")
        >>> heat = np.load(found.path / "evidence.npz")["erf11"]
        >>> found.rows[0]["method"], bool(abs(heat.mean() - found.rows[0]["logit"]) < 1e-3)
        ('exact', True)
    """
    one_of("--condition", condition, ("base", "spatial", "scrambled"))
    picture, name = open_image(workspace, image, "The image"), None if class_ is None else str(class_)
    if condition == "base":
        refuse_training_options(options, "--condition spatial or scrambled")
        networks = open_networks(workspace, {**options, "dataset": dataset})
        return build_for(workspace, networks, Evidence(networks, (), picture, name), options)
    if dataset is None or options.get("seeds"):
        raise InputError(f"--condition {condition} needs the --dataset of its follow-up, and one --seed.")
    request = Request.of(workspace, dataset, [11], TrainingOptions, **options)
    if name is not None:
        request.class_label(name)
    followups: Any = tuple(condition_step(trial, condition) for trial in request.trials)
    return request.build([Evidence((), followups, picture, name)])[0]
