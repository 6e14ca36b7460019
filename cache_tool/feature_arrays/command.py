"""``features``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from cache_tool.artifacts.artifact import MANIFEST, Artifact, read_sealed
from cache_tool.artifacts.outputs import write_output
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.errors import InputError, one_of
from cache_tool.experiments.opening import build_for, open_networks
from cache_tool.experiments.options import Names, NetworkOptions, listed
from cache_tool.feature_arrays.steps import Features
from cache_tool.models.choices import POOLS
from cache_tool.public import public
from cache_tool.system.files import writable

if TYPE_CHECKING:
    import numpy as np


class FeatureArrays(Artifact):
    """What ``features`` returns. Index it by a layer's name for that layer's float32 array.

    Args:
        path: Its folder, which is a Zarr group that xarray opens.
        manifest: How it was made, and from what.

    Example:
        >>> found = cache_tool.features(workspace, "stimuli", dataset="animals", erf=11, layer="logits")
        >>> found.paths[:2], found["logits"].shape
        (['00.png', '01.png'], (25, 3))
    """

    @property
    def paths(self) -> list[str]:
        """Each row's file, relative to the images' folder."""
        from cache_tool.system.store import read_strings

        return read_strings(self.path, "paths")

    def __getitem__(self, layer: str) -> "np.ndarray":
        from cache_tool.system.store import ArrayReader

        one_of("The layer", layer, [row["layer"] for row in self.rows])
        return ArrayReader(self.path, layer).whole()


@public
def features(
    workspace: Workspace,
    images: Any,
    *,
    layer: Names,
    pool: str = "mean",
    output: str | Path | None = None,
    replace: bool = False,
    skip_unreadable: bool = False,
    **options: Unpack[NetworkOptions],
) -> FeatureArrays:
    """Turn any images into arrays, from any layers of one network, in one forward pass.

    Args:
        images: A folder, a CSV file or a dataset's name. Python also takes what ``open_model``'s models do.
        layer: The layers by name, or all for those that `cachetool layers` lists.
        pool: Over positions: mean or max, cls for the class token, or none for the output as it is.
        output: A .npz, .csv or .zarr file to write.
        replace: Overwrites an output that was edited, or that cachetool did not write.
        skip_unreadable: Leaves out images that cannot be read.

    Returns:
        The arrays, whose rows are in the order of their ``paths``.

    Example:
        >>> _ = cache_tool.features(workspace, "photos", dataset="animals", layer="unit2,gap", output="photos.npz")
        >>> stored = np.load("photos.npz")
        >>> list(stored), str(stored["paths"][0]), len(stored["gap"])
        (['paths', 'labels', 'unit2', 'gap'], 'eyeglasses/00.png', 75)
    """
    one_of("--pool", pool, POOLS)
    layers, file = tuple(dict.fromkeys(map(str, listed(layer)))), Path(output or "").expanduser().absolute()
    if not layers:
        raise InputError("Give --layer: some names from `cachetool layers`, or all.")
    if output and file.suffix.lower() not in (".npz", ".csv", ".zarr"):
        raise InputError(f"--output {output} must end in .npz, .csv or .zarr.")
    listing = Path(images).expanduser().resolve() if isinstance(images, str | Path) else None
    if output and (file.resolve() == listing or not writable(file)):
        raise InputError(f"--output {output} is the list of images itself, or cannot be written. Give another name.")
    if replace and not output:
        raise InputError("--replace needs --output.")
    chosen = open_images(workspace, images, skip_unreadable)
    network, *others = open_networks(workspace, options)
    if others:
        raise InputError("features takes one network. Run it once for each.")
    artifact = build_for(workspace, [network], Features(network, chosen, layers, pool), options)
    if output:
        _export(workspace, artifact, file, replace)
    return FeatureArrays(artifact.path, artifact.summarised(output=str(file) if output else None).manifest)


def _export(workspace: Workspace, artifact: Artifact, file: Path, replace: bool) -> None:
    def write(path: Path) -> None:
        from cache_tool.feature_arrays.export import export

        export(artifact, path, file.suffix.lower())

    source = [artifact.id, artifact.manifest["created"], file.suffix.lower()]
    manifests = filter(None, (read_sealed(folder / MANIFEST) for folder in workspace.folders(Features.kind)))
    others = ([f"{Features.kind}/{manifest['key']}", manifest["created"]] for manifest in manifests)
    write_output(workspace, file, write, source, replace=replace, other_sources=others)
