"""``evidence``."""

from pathlib import Path
from typing import Any, Unpack

from analysis.methods.evidence.steps import Evidence
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_image
from cache_tool.errors import InputError, one_of
from cache_tool.experiments.networks import Network
from cache_tool.experiments.opening import build_for, open_classifiers, refuse_training_options
from cache_tool.experiments.options import ReadoutOptions, TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.public import public, refuse_options
from followup.steps import condition_step, refuse_unused_settings


class ImageOptions(TrainingOptions, ReadoutOptions, total=False):
    """For a command that runs either whole networks with their read-outs, or follow-ups."""


@public
def evidence(
    workspace: Workspace,
    image: Any,
    *,
    class_: str | None = None,
    dataset: str | Path | None = None,
    condition: str = "base",
    **options: Unpack[ImageOptions],
) -> Artifact:
    """Draw a heat map of where in one image the evidence for a class lies.

    Args:
        image: The picture's file. Python also takes a PIL image, an array or a tensor.
        class_: The class, by name or number. The default is the predicted one.
        dataset: The dataset of a trained base or follow-up.
        condition: base for the whole network, or spatial or scrambled for that follow-up.

    Returns:
        The folder of the figure and of ``evidence.npz``, with a row for each network.

    Example:
        >>> result = analysis.evidence(workspace, "picture.jpg", dataset="animals", erf=11, class_="zebra")
        >>> heat = np.load(result.path / "evidence.npz")["erf11"]
        >>> result.rows[0]["method"], bool(abs(heat.mean() - result.rows[0]["logit"]) < 1e-3)
        ('exact', True)
    """
    one_of("--condition", condition, ("base", "spatial", "scrambled"))
    picture, name = open_image(workspace, image, "The image"), None if class_ is None else str(class_)
    if condition == "base":
        refuse_training_options(options, "--condition spatial or scrambled")
        networks = open_classifiers(workspace, {**options, "dataset": dataset})
        return build_for(workspace, networks, Evidence(networks, picture, name), options)
    if dataset is None or options.get("seeds"):
        raise InputError(f"--condition {condition} needs the --dataset of its follow-up, and one --seed.")
    refuse_options(options, "is for whole networks, and a follow-up has its own head", ReadoutOptions.__annotations__)
    request = Request.of(workspace, dataset, [11], TrainingOptions, **options)
    if name is not None:
        request.class_label(name)
    networks = tuple(
        Network.of(trial, condition_step(trial, condition), f"{trial.source.label} {condition}")
        for trial in request.trials
    )
    refuse_unused_settings(options, [network.classifier for network in networks])
    return request.build([Evidence(networks, picture, name, condition)])[0]
