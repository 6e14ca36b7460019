"""``mirc``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from analysis.methods.evidence.command import ImageOptions
from analysis.methods.mirc.steps import MAX_BOXES, MIN_PROBABILITY, MODELS, ImageMircs, Mircs, cluster_steps, network_of
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_image
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.experiments.opening import build_for, open_classifiers, refuse_training_options
from cache_tool.experiments.options import ReadoutOptions, TrainingOptions, listed
from cache_tool.experiments.request import Request
from cache_tool.public import public, refuse_options
from followup.steps import refuse_unused_settings


@public
def mirc(
    workspace: Workspace,
    dataset: str | Path | None = None,
    *,
    models: str | Sequence[str] = MODELS,
    fraction: float | None = None,
    limit: int | None = None,
    class_: str | None = None,
    image: Any = None,
    max_boxes: int = MAX_BOXES,
    min_probability: float | None = None,
    **options: Unpack[ImageOptions],
) -> Artifact:
    """Find the smallest patches that are still recognised, by default for ERF11 and ERF227.

    With a backbone and an image, and no dataset, it uses the network's own head, or another read-out.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        models: Which of base, spatial and scrambled to search.
        fraction: Searches this share of the test images.
        limit: Searches at most so many test images.
        class_: The class whose MIRCs are clustered, or that the image is explained as.
        image: Explains this one picture, by default as its predicted class. Python also takes an array or PIL image.
        max_boxes: The most crops of one image that galleries and clusters try.
        min_probability: With no dataset, a crop is recognised only from this probability on. The default is 0.2.

    Returns:
        The folder of tables and figures, with a row for each source, seed and model.

    Example:
        >>> result = analysis.mirc(workspace, "animals", erf=11, models="base", image="picture.jpg", max_boxes=50)
        >>> 0 <= result.rows[0]["level"] <= 10
        True
    """
    for name in listed(models) or [""]:
        one_of("The model", name, MODELS)
    chosen = tuple(name for name in MODELS if name in listed(models))
    in_range("--fraction", 1 if fraction is None else fraction, 1e-6, 1, whole=False)
    in_range("--limit", 1 if limit is None else limit, 1, 10**8)
    in_range("--max-boxes", max_boxes, 50, 10**7)
    sampling, name = {"limit": limit, "fraction": fraction}, None if class_ is None else str(class_)
    if dataset is None:
        if image is None or not listed(options.get("backbone")):
            raise InputError("Give --dataset, or else --backbone and --image to use a whole network.")
        refuse_training_options({**options, **sampling, "models": chosen != MODELS}, "--dataset")
        floor = MIN_PROBABILITY if min_probability is None else min_probability
        in_range("--min-probability", floor, 0, 1, whole=False)
        networks = open_classifiers(workspace, options)
        step = ImageMircs(networks, open_image(workspace, image, "--image"), name, max_boxes, float(floor))
        return build_for(workspace, networks, step, options)
    reason = "is for a whole network's --image, and does not go with --dataset"
    refuse_options(options, reason, ReadoutOptions.__annotations__)
    refuse_options({"min_probability": min_probability}, reason)
    request = Request.of(workspace, dataset, [11, 227], TrainingOptions, **options)
    networks = tuple(network_of(trial, model) for trial in request.trials for model in chosen)
    refuse_unused_settings(options, [network.classifier for network in networks])
    label = None if name is None else request.class_label(name)
    if image is not None:
        refuse_options(sampling | {"seeds": options.get("seeds")}, "does not go with --image")
        picture = open_image(workspace, image, "--image")
        return request.build([ImageMircs(networks, picture, name, max_boxes, models=chosen)])[0]
    total = request.trials[0].dataset.test
    count = min(limit or total, max(1, round((fraction or 1) * total)))
    clusters = () if label is None else cluster_steps(request.trials, label, str(name), max_boxes)
    return request.build([Mircs(request.trials, chosen, max_boxes, count, clusters)])[0]
