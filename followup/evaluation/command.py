"""``evaluate``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.errors import InputError, in_range, some_of
from cache_tool.experiments.options import Names, TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.public import public
from cache_tool.system.files import existing_file
from followup.evaluation.matching import match_classes, read_pairs
from followup.evaluation.steps import Evaluation, Predictions
from followup.steps import CONDITIONS, REPEATS, chosen_conditions

USUAL = ("base", "spatial", "test-global")


@public
def evaluate(
    workspace: Workspace,
    dataset: str | Path,
    *,
    on: str | Path,
    conditions: Names | None = None,
    class_map: str | Path | Mapping[str, str] | None = None,
    repeats: int = REPEATS,
    skip_unreadable: bool = False,
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Test a dataset's bases and follow-ups on other images. Nothing is trained on those.

    Args:
        dataset: The dataset that the networks were trained on.
        on: The other images: a folder with one folder for each class, a CSV file, or a dataset's name.
        conditions: Those to test. The default is all whose networks are trained.
        class_map: A CSV file that pairs the images' classes with the dataset's. Python also takes a dictionary.
        repeats: The random scrambles of each test image.
        skip_unreadable: Leaves out images that cannot be read.

    Returns:
        The folder of tables and figures, with a row for each source, seed and condition.

    Example:
        >>> result = followup.evaluate(workspace, "animals", on="sketches", conditions="base,spatial")
        >>> result.table["condition"].tolist(), result.summary["unmatched"]
        (['base', 'spatial'], ['unicorn'])
    """
    in_range("--repeats", repeats, 1, 1000)
    chosen = () if conditions is None else chosen_conditions(conditions)
    request = Request.of(workspace, dataset, [11], TrainingOptions, **options)
    images = open_images(workspace, on, skip_unreadable, request.trials[0].dataset.key)
    theirs, ours = sorted(set(images.labels(workspace)) - {""}), request.class_names()
    file = None if class_map is None or isinstance(class_map, Mapping) else existing_file("--class-map", class_map)
    pairs = read_pairs(file, theirs, ours) if file else class_map if isinstance(class_map, Mapping) else {}
    if not (matches := match_classes(theirs, ours, pairs)):
        has = f"the classes {some_of(theirs)}" if theirs else "no class folders or labels"
        raise InputError(f"--on {on} has {has}, and the networks know {some_of(ours)}. --class-map pairs them.")

    def is_trained(condition: str) -> bool:
        return all(workspace.find(Predictions(one, condition, repeats, images).classifier) for one in request.trials)

    chosen = chosen or tuple(filter(is_trained, CONDITIONS)) or USUAL
    step = Evaluation(request.trials, images, chosen, repeats, tuple(matches.items()), file.name if file else "")
    return request.build([step])[0]
