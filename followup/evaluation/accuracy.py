"""``measure_accuracy``: an evaluation with no workspace."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from cache_tool.errors import InputError, one_of
from cache_tool.images.images import Images
from cache_tool.images.listing import class_name
from cache_tool.models.choices import category_table
from cache_tool.naming import named_sets, set_names
from cache_tool.public import public
from cache_tool.results.result import Result


@public
def measure_accuracy(
    model: Any, images: Any, *, categories: Any = None, labels: Any = None, preprocessed: bool = False
) -> Result:
    """Measure a model's accuracy on one or more sets of labelled images, as ``evaluate`` does, with no workspace.

    Args:
        model: A ``Model``, or anything that ``open_model`` takes.
        images: A folder with one folder for each class, a CSV file, a Dataset, a list, an array or a tensor. Several
            sets are a dictionary of these by name, or a list of folders.
        categories: A CSV file with the columns category and class, or a dictionary of each category's classes. The
            answer is then the category whose classes have the highest mean probability.
        labels: Each image's class, in place of any that it has: one list for every set, or a dictionary of lists.
        preprocessed: Whether arrays are already normalised as the network takes them.

    Returns:
        A ``Result`` with a row for each set. Its ``summary`` also has ``categories`` and ``differences``.

    Example:
        >>> model = cache_tool.open_model(cache_tool.BaseNet(11, 3, 0.125), size=32, classes=["a", "b", "c"])
        >>> images = torch.rand(6, 3, 32, 32)
        >>> result = analysis.measure_accuracy(model, {"light": images, "dark": images / 2}, labels=list("abcabc"))
        >>> result.table["images"].tolist(), result.summary["differences"][0]["paired"]
        (['light', 'dark'], 6)
    """
    from cache_tool.models.loop import run
    from cache_tool.models.opening import as_model
    from followup.evaluation.answers import model_answers, true_classes
    from followup.evaluation.predicting import predicting
    from followup.evaluation.summary import summarise

    table, given, model = category_table(categories), named_sets(images), as_model(model)
    gathered = [model.gather(some, preprocessed) for _, some in given]
    names = set_names(given, [some.name for some in gathered])
    by_set = labels if isinstance(labels, Mapping) else dict.fromkeys(names, labels)
    for name in by_set:
        one_of("--labels: the set", name, names)
    sets = [_labelled(replace(some, name=name), by_set.get(name)) for name, some in zip(names, gathered, strict=True)]
    model = model.deciding([label for some in sets for label in some.labels], table)
    model = model.changed(readout=model.classifier)
    for some in sets:
        true_classes(model.name, model.facts, some, bool(table))  # What cannot be scored is refused before it is run.
    measurer = predicting(model)
    measured = ((run(measurer, some, f"Running {model.name}"), some) for some in sets)
    return summarise([model_answers(model.name, *pair, bool(table)) for pair in measured])


def _labelled(images: Images, labels: Any) -> Images:
    if labels is None:
        return images
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if not isinstance(labels, list | tuple | range) or not all(isinstance(label, str | Integral) for label in labels):
        raise InputError("--labels must be a list or an array, with a name or a whole number for each image.")
    if len(labels) != len(images):
        raise InputError(f"--labels has {len(labels):,} labels, and {images.name} has {len(images):,} images.")
    integers = all(isinstance(label, Integral) for label in labels)
    return replace(images, labels=[class_name(str(label)) for label in labels], integer_labels=integers)
