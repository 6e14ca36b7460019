"""Reading and writing RDMs with their labels: as Zarr, and in rsatoolbox's HDF5 layout."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cache_tool.system import store
from cache_tool.tables import Rows

Labels = Mapping[str, Sequence[str]]
Layers = dict[tuple[str, str], np.ndarray]  # RDMs by source and layer.


def mean_over_seeds(stored: Sequence[tuple[Sequence[tuple[str, str]], Path]]) -> Layers:
    """Read the RDMs of some folders, given with their sources and layers. Those of the same name are averaged."""
    sums: Layers = {}
    seeds = Counter[tuple[str, str]]()
    for keys, folder in stored:
        rdms = store.ArrayReader(folder, "rdms.zarr/rdms")[...] if keys else ()
        for key, values in zip(keys, rdms, strict=True):
            sums[key] = sums.get(key, 0) + values.astype(np.float64)
            seeds[key] += 1
    return {key: total / seeds[key] for key, total in sums.items()}


def write_rdms(path: Path, rdms: ArrayLike, labels: Labels, images: Sequence[str]) -> None:
    """A Zarr group with ``rdms`` (rdm, image, other_image), ``image``, and an array for each of ``labels``."""
    store.create_group(path, metric="correlation")
    store.write_array(path / "rdms", np.asarray(rdms, np.float32), ["rdm", "image", "other_image"])
    store.write_strings(path / "image", images, "image")
    for name, values in labels.items():
        store.write_strings(path / name, values, "rdm")


def export_layers(folder: Path, layers: Layers, stimuli: Rows) -> list[str]:
    """Write rdms.zarr and, for rsatoolbox, rdms.h5. Returns a note if the latter cannot be written."""
    rdms = np.stack(list(layers.values()))
    labels = {"source": [source for source, _ in layers], "layer": [layer for _, layer in layers]}
    images = {column: [row[column] for row in stimuli] for column in ("image", "class")}
    write_rdms(folder / "rdms.zarr", rdms, labels, images["image"])
    if not find_spec("h5py"):
        return ["rdms.h5 was not written, because h5py is not installed. rdms.zarr has the same RDMs."]
    import h5py

    with h5py.File(folder / "rdms.h5", "w") as file:
        file.attrs["dissimilarity_measure"] = "correlation"
        file["dissimilarities"] = rdms[:, *np.triu_indices(rdms.shape[1], 1)]
        file.create_group("descriptors")
        for name, descriptors in (("rdm_descriptors", labels), ("pattern_descriptors", images)):
            for key, values in descriptors.items():
                # rsatoolbox decodes string datasets as ASCII. Numbered attributes may hold any text.
                file.create_group(f"{name}/{key}").attrs.update({str(n): value for n, value in enumerate(values)})
    return []
