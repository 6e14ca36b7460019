"""``measure_reliance``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from analysis.methods.reliance.changes import GRIDS, SHUFFLE, Grids, choose_changes
from analysis.methods.reliance.measuring import measure_changes
from analysis.methods.reliance.summary import summarise
from cache_tool.errors import InputError
from cache_tool.models.choices import category_table
from cache_tool.models.loop import run
from cache_tool.models.opening import as_model
from cache_tool.naming import named_sets, set_names, told_apart, with_names
from cache_tool.public import listed, public
from cache_tool.results.result import Result


@public
def measure_reliance(
    model: Any,
    images: Any,
    *,
    layer: Any = None,
    grid: Grids = GRIDS,
    change: Any = SHUFFLE,
    repeats: int = 1,
    permutation_seed: int = 0,
    categories: Any = None,
    preprocessed: bool = False,
) -> Result:
    """Measure at what depth and scale a model uses the arrangement of an image's parts. It needs no workspace.

    Args:
        model: What ``open_model`` gives or takes, or a dictionary of several under your names.
        images: A folder, a CSV file, a list, an array, a tensor or a Dataset, or a dictionary of several.
        layer: The layers to change, or all. The default spans the network's depth. Pixels always are.
        grid: The sizes G of the G x G grids whose tiles are shuffled.
        change: One or more of shuffle, mirror, grey, blur:SIGMA, attention:RADIUS and your own functions. A function
            changes a batch of images in [0, 1], and the (N, C, H, W) maps of any layers that you name.
        repeats: The shuffles of each image.
        permutation_seed: The seed of the shuffles.
        categories: Each category's classes, as a dictionary or a CSV file. Each answer is then a category.
        preprocessed: Whether the images are floats that are already resized and normalised for the model.

    Returns:
        A row for each model, set, layer and change, and the curves. The first note is the finding in one sentence, and
        ``summary`` also has the ``differences`` and the ``classes``.

    Example:
        >>> model = cache_tool.open_model(cache_tool.BaseNet(11, 3, 0.125), size=32, classes=["a", "b", "c"])
        >>> result = analysis.measure_reliance(model, {"noise": torch.rand(12, 3, 32, 32)}, change="mirror,grey")
        >>> result.table[["images", "change"]].values.tolist()
        [['noise', 'none'], ['noise', 'mirror'], ['noise', 'grey']]
    """
    changes, table = choose_changes(layer, grid, change, repeats, permutation_seed), category_table(categories)
    given, named = named_sets(images), with_names(model if isinstance(model, Mapping) else listed(model))
    if not named:
        raise InputError("Give a model, or a dictionary of one or more.")
    models = [as_model(network) for _, network in named]
    sources = told_apart([name for name, _ in named], [[opened.name] for opened in models])
    sets, measured = {}, {}
    for source, opened in zip(sources, models, strict=True):
        gathered = [opened.gather(values, preprocessed) for _, values in given]
        for name, chosen in zip(set_names(given, [whole.name for whole in gathered]), gathered, strict=True):
            sets[name] = replace(chosen, name=name)
            measurer = measure_changes(opened.changed(name=source).deciding(chosen.labels, table), changes)
            measured[source, name] = run(measurer, sets[name], f"Running {source} on {name}")
    return summarise(sets, measured, changes)
