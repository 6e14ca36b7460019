"""``measure_shape``: the shape tests with no workspace."""

from pathlib import Path
from typing import Any

from analysis.methods.reliance.changes import GRIDS, Changes, Grids, choose_changes
from analysis.methods.shape.categories import observer
from analysis.methods.shape.checkout import find_root, trial_files
from cache_tool.data.catalogue import SHAPE_TESTS
from cache_tool.public import listed, public, refuse_options
from cache_tool.results.result import Result


def chosen_scrambles(layer: Any, grid: Grids, repeats: int, seed: int) -> Changes | None:
    """The shuffles that the options ask for. Without a layer there are none."""
    changes = choose_changes(layer, grid, None, repeats, seed)
    if listed(layer):
        return changes
    given = {"grid": changes.grids != GRIDS, "repeats": changes.repeats != 1, "permutation_seed": bool(seed)}
    refuse_options(given, "needs --layer")
    return None


@public
def measure_shape(
    model: Any,
    stimuli: str | Path,
    *,
    layer: Any = None,
    grid: Grids = GRIDS,
    repeats: int = 1,
    permutation_seed: int = 0,
) -> Result:
    """Run the tests of ``shape`` on one model, with no workspace.

    Args:
        model: A ``Model``, or anything that ``open_model`` takes.
        stimuli: A checkout of rgeirhos/texture-vs-shape.
        layer: Also measures the bias with the pixels, and each of these layers, scrambled.
        grid: The sizes G of the G x G grids whose tiles are then shuffled.
        repeats: The shuffles of each image.
        permutation_seed: Seeds the shuffles.

    Returns:
        A ``Result`` with a row for each test, for the model and for the people, who are the source humans.

    Example:
        >>> analysis.measure_shape("hf:facebook/dinov2-small", "texture-vs-shape").table  # doctest: +SKIP
    """
    from analysis.methods.reliance.measuring import measure_changes
    from analysis.methods.shape.summary import Experiment, summarise
    from cache_tool.images.gathering import gather
    from cache_tool.models.loop import run
    from cache_tool.models.opening import as_model
    from followup.evaluation.predicting import predicting

    changes, root = chosen_scrambles(layer, grid, repeats, permutation_seed), find_root(stimuli)
    sets = {test: gather(root / folder) for test, (folder, _) in SHAPE_TESTS.items()}
    trials = trial_files(root, {test: images.paths for test, images in sets.items()})
    tests = [Experiment(test, images, trials[test]) for test, images in sets.items()]
    model = observer(as_model(model))
    scrambling = measure_changes(model, changes, embeddings=model.readout is None) if changes else None
    measurer, doing = predicting(model, embeddings=True), f"Running {model.name}"
    measured = [run(measurer, test.images, doing) for test in tests]
    changed = {model.name: run(scrambling, tests[0].images, doing)} if scrambling else {}
    return summarise(tests, {model.name: measured}, changed)
