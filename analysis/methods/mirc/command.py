"""``mirc``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from analysis.methods.mirc.steps import MAX_BOXES, MODELS, Explanation, Mircs, NetworkMircs, cluster_steps
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_image
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.experiments.opening import build_for, open_networks, refuse_training_options
from cache_tool.experiments.options import TrainingOptions, listed
from cache_tool.experiments.request import Request
from cache_tool.public import public


@public
def mirc(
    workspace: Workspace,
    dataset: str | Path | None = None,
    *,
    models: str | Sequence[str] = MODELS,
    fraction: float | None = None,
    limit: int | None = None,
    class_: str | None = None,
    image: str | Path | None = None,
    max_boxes: int = MAX_BOXES,
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Find the smallest patches that are still recognised, by default for ERF11 and ERF227.

    With a backbone and an image, and no dataset, it uses the network's own head and classes.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        models: Which of base, spatial and scrambled to search.
        fraction: Searches this share of the test images.
        limit: Searches at most so many test images.
        class_: The class whose MIRCs are clustered, or that the image is explained as.
        image: Explains this one picture. Its class is by default the predicted one.
        max_boxes: The most crops of one image that galleries and clusters try.

    Returns:
        The folder of tables and figures, with a row for each source, seed and model.

    Example:
        >>> found = analysis.mirc(workspace, "animals", erf=11, models="base", image="picture.jpg", max_boxes=50)
        >>> 0 <= found.rows[0]["level"] <= 10
        True
    """
    for name in listed(models) or [""]:
        one_of("The model", name, MODELS)
    chosen = tuple(name for name in MODELS if name in listed(models))
    in_range("--fraction", 1 if fraction is None else fraction, 1e-6, 1, whole=False)
    in_range("--limit", 1 if limit is None else limit, 1, 10**8)
    in_range("--max-boxes", max_boxes, 50, 10**7)
    if dataset is None:
        if not image or not options.get("backbone"):
            raise InputError("Give --dataset, or else --backbone and --image to use a network's own head.")
        refuse_training_options({**options, "limit": limit, "fraction": fraction}, "--dataset")
        networks, name = open_networks(workspace, options), None if class_ is None else str(class_)
        own = NetworkMircs(networks, open_image(workspace, image, "--image"), name, max_boxes)
        return build_for(workspace, networks, own, options)
    request = Request.of(workspace, dataset, [11, 227], TrainingOptions, **options)
    label = None if class_ is None else request.class_label(class_)
    if image:
        root, (path,), (known,), _ = open_image(workspace, image, "--image").files(workspace)
        return request.build(
            [Explanation(request.trials, chosen, max_boxes, str(Path(root, path)), known, label, class_ or "")]
        )[0]
    total = request.trials[0].dataset.test
    count = min(limit or total, max(1, round((fraction or 1) * total)))
    clusters = () if label is None else cluster_steps(request.trials, label, str(class_), max_boxes)
    return request.build([Mircs(request.trials, chosen, max_boxes, count, clusters)])[0]
