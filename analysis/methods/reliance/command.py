"""``reliance``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from analysis.methods.reliance.changed import Changed
from analysis.methods.reliance.changes import GRIDS, SHUFFLE, Grids, choose_changes
from analysis.methods.reliance.steps import Reliance
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.data.steps import ImageSet
from cache_tool.data.subsets import sample, without
from cache_tool.errors import InputError, in_range
from cache_tool.experiments.networks import Network
from cache_tool.experiments.opening import build_for, open_classifiers
from cache_tool.experiments.options import ModelOptions, Names
from cache_tool.models.choices import category_table
from cache_tool.naming import file_name, named_sets, set_names
from cache_tool.public import public


def _unseen(
    workspace: Workspace, networks: Sequence[Network], images: ImageSet, name: str
) -> tuple[ImageSet, list[str]]:
    """The images that no base was trained on and no read-out was fitted to, and sentences on any others."""
    seen, remarks = {}, []
    for network in networks:
        if dataset := network.trained_on:
            seen[f"the training images of {dataset.name}"] = dataset.digests(workspace)["train"]
        if network.examples:
            seen["the read-out's examples"] = [file.digest for file in network.examples.open(workspace).items]
    for what, digests in seen.items():
        if (rest := without(workspace, images, set(digests))) is None:
            raise InputError(f"All images of {name} are among {what}, which are never scored. Give other images.")
        if rest.count < images.count:
            remarks.append(f"Images of {name} that are left out as {what}: {images.count - rest.count:,}.")
        images = rest
    return images, remarks


@public
def reliance(
    workspace: Workspace,
    images: str | Path | Sequence[Any] | Mapping[str, Any],
    *,
    layer: Names | None = None,
    grid: Grids = GRIDS,
    change: Names = SHUFFLE,
    repeats: int = 1,
    permutation_seed: int = 0,
    categories: str | Path | Mapping[str, Any] | None = None,
    limit: int | None = None,
    skip_unreadable: bool = False,
    **options: Unpack[ModelOptions],
) -> Artifact:
    """Measure at what depth and scale networks use the arrangement of an image's parts. It trains nothing.

    Args:
        images: One or more folders, CSV files or datasets' names. Labels are not needed. NAME=VALUE names a set, a
            backbone or a checkpoint; in Python, so does a dictionary.
        layer: The layers to change, or all. The default spans the network's depth. Pixels always are.
        grid: The sizes G of the G x G grids whose tiles are shuffled.
        change: shuffle, mirror, grey, blur:SIGMA (in pixels) or attention:RADIUS (in patches).
        repeats: The shuffles of each image.
        permutation_seed: The seed of the shuffles.
        categories: A CSV file with the columns category and class. Each answer is then a category.
        limit: Takes a fixed sample of so many images from each set, with its classes in proportion.
        skip_unreadable: Leaves out images that cannot be read.

    Returns:
        The folder of tables and figures, with a row for each network, set, layer and change. Its first note is the
        finding in one sentence.

    Example:
        >>> found = analysis.reliance(workspace, "animals", dataset="animals", erf=11, layer="unit10", grid=2)
        >>> found.table[["layer", "grid", "note"]].fillna("").values.tolist()
        [['pixels', 1, ''], ['pixels', 2, ''], ['unit10', 2, 'cannot matter']]
    """
    changes, table = choose_changes(layer, grid, change, repeats, permutation_seed), category_table(categories)
    in_range("--limit", 1 if limit is None else limit, 1, 10**9)
    given = named_sets(images)
    networks = tuple({network.label: network for network in open_classifiers(workspace, options)}.values())
    opened = [open_images(workspace, folder, skip_unreadable, networks[0].weights.dataset_key) for _, folder in given]
    names, sets, remarks = set_names(given, [whole.name for whole in opened]), [], []
    for name, whole in zip(names, opened, strict=True):
        unseen, left_out = _unseen(workspace, networks, whole, name)
        sets.append(sample(workspace, unseen, limit) if limit else unseen)
        sampled = f"Of the {unseen.count:,} images of {name}, a sample of {sets[-1].count:,} is used."
        remarks += left_out + [sampled] * (sets[-1].count < unseen.count)
    runs = tuple(  # Under no name of the user's, so that renaming a network runs nothing.
        Changed(replace(network, name="").deciding(whole.labels(workspace), table), chosen, changes)
        for network in networks
        for whole, chosen in zip(opened, sets, strict=True)
    )
    step = Reliance(networks, tuple(sets), tuple(names), changes, runs, tuple(remarks), limit, file_name(categories))
    return build_for(workspace, networks, step, options)
