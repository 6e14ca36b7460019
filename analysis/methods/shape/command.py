"""``shape``."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from analysis.methods.reliance.changes import GRIDS, Grids
from analysis.methods.shape.checkout import find_root, trial_files
from analysis.methods.shape.measuring import chosen_scrambles
from analysis.methods.shape.steps import ShapeTests
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.catalogue import SHAPE_STIMULI, SHAPE_TESTS
from cache_tool.data.image_sets import open_images
from cache_tool.data.scanning import INDEX
from cache_tool.experiments.opening import build_for, open_classifiers
from cache_tool.experiments.options import ModelOptions, Names
from cache_tool.public import public
from cache_tool.system.files import checksum


@public
def shape(
    workspace: Workspace,
    *,
    stimuli: str | Path | None = None,
    layer: Names | None = None,
    grid: Grids = GRIDS,
    repeats: int = 1,
    permutation_seed: int = 0,
    **options: Unpack[ModelOptions],
) -> Artifact:
    """Test networks for shape bias, on edges and on silhouettes, beside ten people. Any encoder has a triplet bias.

    Args:
        stimuli: A checkout of rgeirhos/texture-vs-shape. Without it, the stimuli are downloaded once.
        layer: Also measures the bias with the pixels, and each of these layers, scrambled.
        grid: The sizes G of the G x G grids whose tiles are then shuffled.
        repeats: The shuffles of each image.
        permutation_seed: Seeds the shuffles.

    Returns:
        The folder of tables and figures, with a row for each source and test. The people are the source humans.

    Example:
        >>> analysis.shape(workspace, backbone="timm:resnet18.a1_in1k").table  # doctest: +SKIP
    """
    changes, networks = chosen_scrambles(layer, grid, repeats, permutation_seed), open_classifiers(workspace, options)
    if downloaded := stimuli is None:
        from cache_tool.data.downloads import unpack_download

        stimuli = unpack_download(workspace, SHAPE_STIMULI)
    root = find_root(stimuli)
    sets = {test: open_images(workspace, root / folder) for test, (folder, _) in SHAPE_TESTS.items()}
    files = trial_files(root, {test: workspace.get(images).read_json(INDEX)["paths"] for test, images in sets.items()})
    trials = tuple(tuple((str(file), checksum(file)) for file in people) for people in files.values())
    as_shown = [replace(network, preprocessing=network.preprocessing.uncropped) for network in networks]
    step = ShapeTests(networks, tuple(sets.values()), trials, changes, "" if downloaded else root.name)
    return build_for(workspace, as_shown, step, options)
