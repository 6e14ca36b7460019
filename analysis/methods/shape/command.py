"""``shape``."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from analysis.methods.reliance.changes import GRIDS, Grids, choose_changes
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.catalogue import SHAPE_STIMULI, SHAPE_TESTS
from cache_tool.data.image_sets import open_images
from cache_tool.errors import InputError
from cache_tool.experiments.opening import build_for, open_networks
from cache_tool.experiments.options import Names, NetworkOptions, listed
from cache_tool.public import public
from cache_tool.system.files import checksum


def _checkout(workspace: Workspace, stimuli: str | Path | None) -> Path:
    if stimuli is None:
        from cache_tool.data.downloads import unpack_download

        return unpack_download(workspace, SHAPE_STIMULI)
    root = Path(stimuli).expanduser().resolve()
    root = root.parent if root.name == "stimuli" and not (root / "stimuli").exists() else root
    if absent := [name for pair in SHAPE_TESTS.values() for name in pair if not (root / name).is_dir()]:
        raise InputError(f"--stimuli {stimuli} must be a checkout of rgeirhos/texture-vs-shape, and lacks {absent[0]}.")
    return root


@public
def shape(
    workspace: Workspace,
    *,
    stimuli: str | Path | None = None,
    layer: Names | None = None,
    grid: Grids = GRIDS,
    repeats: int = 1,
    permutation_seed: int = 0,
    **options: Unpack[NetworkOptions],
) -> Artifact:
    """Test ImageNet classifiers for shape bias, on edges and on silhouettes, beside ten people.

    Args:
        stimuli: A checkout of rgeirhos/texture-vs-shape. Without it, the stimuli are downloaded once.
        layer: Also measures the bias with the pixels, and each of these layers, scrambled.
        grid: The sizes G of the G x G grids whose tiles are then shuffled.
        repeats: The shuffles of each image.
        permutation_seed: Seeds those.

    Returns:
        The folder of tables and figures, with a row for each source and test. The people are the source humans.

    Example:
        >>> analysis.shape(workspace, backbone="timm:resnet18.a1_in1k").table  # doctest: +SKIP
    """
    from analysis.methods.shape.steps import ShapeTests

    grids, layers = choose_changes(layer, grid, None, repeats, permutation_seed).grids, tuple(map(str, listed(layer)))
    # The published figures show networks the whole image, with no crop.
    networks = tuple(
        replace(one, preprocessing=replace(one.preprocessing, resize=one.preprocessing.size))
        for one in open_networks(workspace, options)
    )
    root = _checkout(workspace, stimuli)
    images = tuple(open_images(workspace, root / folder) for folder, _ in SHAPE_TESTS.values())
    trials = tuple(
        tuple((str(file), checksum(file)) for file in sorted((root / folder).glob("[!.]*subject-*.csv")))
        for _, folder in SHAPE_TESTS.values()
    )
    if min(map(len, trials)) < 2:
        raise InputError(f"{root / 'raw-data'} lacks the people's trials, whose files have subject- in their names.")
    scrambles = (layers, grids, repeats, permutation_seed) if layers else ((), (), 1, 0)
    return build_for(workspace, networks, ShapeTests(networks, *scrambles, images, trials), options)
