"""``evaluate``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.data.steps import ImageSet
from cache_tool.errors import InputError, in_range, some_of
from cache_tool.experiments.opening import build_for, open_classifiers, refuse_training_options
from cache_tool.experiments.options import Names, ReadoutOptions, TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.models.choices import category_table, text_classes
from cache_tool.naming import file_name, named_sets, set_names
from cache_tool.public import public, refuse_options
from cache_tool.system.files import existing_file
from followup.evaluation.matching import match_classes, read_pairs
from followup.evaluation.steps import Evaluation, NetworkEvaluation, classifier_of
from followup.steps import CONDITIONS, REPEATS, chosen_conditions, condition_step, refuse_unused_settings

USUAL = ("base", "spatial", "test-global")


class EvaluationOptions(TrainingOptions, ReadoutOptions, total=False):
    pass


@public
def evaluate(
    workspace: Workspace,
    dataset: str | Path | None = None,
    *,
    on: str | Path | Sequence[Any] | Mapping[str, Any],
    categories: str | Path | Mapping[str, Any] | None = None,
    conditions: Names | None = None,
    class_map: str | Path | Mapping[str, str] | None = None,
    repeats: int = REPEATS,
    skip_unreadable: bool = False,
    **options: Unpack[EvaluationOptions],
) -> Artifact:
    """Measure accuracy on sets of labelled images: of any backbone, or of a dataset's bases and follow-ups.

    Args:
        dataset: The dataset that the networks were trained on. Without one, each backbone is tested as it is.
        on: The sets of images, each a folder with one folder for each class, a CSV file, or a dataset's name.
            NAME=IMAGES names one, and Python also takes a dictionary. Nothing is trained on them.
        categories: With no dataset, a CSV file with the columns category and class. The answer is then the category
            whose classes have the highest mean probability. Python also takes a dictionary.
        conditions: The dataset's conditions to test. The default is all whose networks are trained.
        class_map: A CSV file that pairs the images' classes with the dataset's. Python also takes a dictionary.
        repeats: The random scrambles of each test image.
        skip_unreadable: Leaves out images that cannot be read.

    Returns:
        The folder of tables and figures, with a row for each source and set of images, and any seed and condition.

    Example:
        >>> result = followup.evaluate(workspace, "animals", on="sketches", conditions="base,spatial")
        >>> result.table["condition"].tolist(), result.summary["unmatched"]
        (['base', 'spatial'], ['unicorn'])
    """
    in_range("--repeats", repeats, 1, 1000)
    if dataset is None:
        if options.get("backbone") is None:
            raise InputError("Give --backbone for a pretrained network, or --dataset for its bases and follow-ups.")
        of_datasets = {"conditions": conditions, "class_map": class_map, "repeats": repeats != REPEATS}
        refuse_training_options({**options, **of_datasets}, "--dataset")
        table, networks = category_table(categories), open_classifiers(workspace, options)
        sets = _open_sets(workspace, on, skip_unreadable)
        labels = text_classes([label for images in sets.values() for label in images.labels(workspace)], None)
        step = NetworkEvaluation(
            networks, tuple(sets.values()), tuple(sets), tuple(table.items()), labels, file_name(categories)
        )
        return build_for(workspace, networks, step, options)

    reason = "is for a --backbone with no --dataset. A dataset's networks have its classes"
    refuse_options({**options, "categories": categories}, reason, ["categories", *ReadoutOptions.__annotations__])
    chosen = () if conditions is None else chosen_conditions(conditions)
    request = Request.of(workspace, dataset, [11], TrainingOptions, **options)
    sets = _open_sets(workspace, on, skip_unreadable, request.trials[0].dataset.key)
    matches = _matches(request, sets, class_map)

    def is_trained(condition: str) -> bool:
        return all(workspace.find(classifier_of(condition_step(trial, condition))) for trial in request.trials)

    chosen = chosen or tuple(filter(is_trained, CONDITIONS)) or USUAL
    evaluation = Evaluation(
        request.trials,
        tuple(sets.values()),
        tuple(sets),
        chosen,
        repeats,
        tuple(matches.items()),
        file_name(class_map),
    )
    refuse_unused_settings(options, evaluation.parents)
    if not any(name.startswith("test-") for name in chosen):
        refuse_options({"repeats": repeats != REPEATS}, "needs a test- condition")
    return request.build([evaluation])[0]


def _open_sets(workspace: Workspace, on: Any, skip_unreadable: bool, trained_on: str = "") -> dict[str, ImageSet]:
    given = named_sets(on)
    opened = [open_images(workspace, images, skip_unreadable, trained_on, "--on") for _, images in given]
    names = set_names(given, [images.name for images in opened])
    for name, images in zip(names, opened, strict=True):
        if not any(images.labels(workspace)):
            raise InputError(f"--on {name} has no class folders or labels, so it can have no accuracy.")
    return dict(zip(names, opened, strict=True))


def _matches(request: Request, sets: Mapping[str, ImageSet], class_map: Any) -> dict[str, int]:
    """The dataset's label for each of the images' classes that has one. Every set must have such a class."""
    labels = {name: sorted(set(images.labels(request.workspace)) - {""}) for name, images in sets.items()}
    theirs, ours = sorted(set[str]().union(*labels.values())), request.class_names()
    if class_map is not None and not isinstance(class_map, Mapping):
        class_map = read_pairs(existing_file("--class-map", class_map), theirs, ours)
    matches = match_classes(theirs, ours, class_map or {})
    for name, classes in labels.items():
        if not matches.keys() & classes:
            raise InputError(
                f"--on {name} has the classes {some_of(classes)}, and the networks know {some_of(ours)}. "
                "--class-map pairs them."
            )
    return matches
