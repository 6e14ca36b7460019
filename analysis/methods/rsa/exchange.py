"""Writing RDMs with their labels: as Zarr, and in rsatoolbox's HDF5 layout."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cache_tool.system import store

Labels = Mapping[str, Sequence[str]]


def write_rdms(path: Path, rdms: np.ndarray, labels: Labels, images: Sequence[str]) -> None:
    """A Zarr group with ``rdms`` (rdm, image, other_image), ``image``, and an array for each of ``labels``."""
    store.create_group(path, metric="correlation")
    store.write_array(path / "rdms", rdms.astype(np.float32), ["rdm", "image", "other_image"])
    store.write_strings(path / "image", images, "image")
    for name, values in labels.items():
        store.write_strings(path / name, values, "rdm")


def export_rsatoolbox(path: Path, rdms: np.ndarray, labels: Labels, images: Labels) -> list[str]:
    """Returns a note if it cannot be written."""
    if not find_spec("h5py"):
        return [f"{path.name} was not written, because h5py is not installed. rdms.zarr has the same RDMs."]
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs["dissimilarity_measure"] = "correlation"
        file["dissimilarities"] = rdms[:, *np.triu_indices(rdms.shape[1], 1)]
        file.create_group("descriptors")
        for name, descriptors in (("rdm_descriptors", labels), ("pattern_descriptors", images)):
            for key, values in descriptors.items():
                # rsatoolbox decodes string datasets as ASCII. Numbered attributes may hold any text.
                file.create_group(f"{name}/{key}").attrs.update({str(n): value for n, value in enumerate(values)})
    return []
