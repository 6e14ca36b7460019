"""Each kind of file as one kind of tree: dictionaries, arrays of numbers or text, and arrays of further trees."""

import json
import pickle
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from analysis.methods.rsa.references.text import read_square

Tree = dict[str, Any]
DESCRIPTORS = "rdm_descriptors"  # Under this key, a tree has a list for each property of the RDMs beside it.
UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError)


def _each(convert: Callable[[Any], Any], cells: np.ndarray) -> np.ndarray:
    """A cell array with each cell converted. One of only text or only numbers becomes a plain array."""
    converted = np.empty(cells.shape, object)
    for place, cell in np.ndenumerate(cells):
        converted[place] = convert(cell)
    if converted.size and all(not isinstance(cell, dict) and not np.ndim(cell) for cell in converted.flat):
        return np.array(converted.tolist())
    return converted


def _numpy(path: Path, count: int) -> Tree:
    stored = np.load(path, mmap_mode="r")
    return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)


def _from_scipy(value: Any) -> Any:
    if hasattr(value, "_fieldnames"):
        return {name: _from_scipy(getattr(value, name)) for name in value._fieldnames}
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    return _each(_from_scipy, array) if array.dtype == object and array.ndim else array


def _from_hdf5(node: Any) -> Any:
    """MATLAB's version 7.3 stores arrays transposed, text as UTF-16, and cells as references."""
    import h5py

    matlab = node.attrs.get("MATLAB_class")
    if isinstance(node, h5py.Group):
        tree = {name: _from_hdf5(child) for name, child in node.items() if not name.startswith("#")}
        tree |= {name: np.asarray(value) for name, value in node.attrs.items() if not name.startswith("MATLAB")}
        if tree and set(tree) == set(map(str, range(len(tree)))):  # rsatoolbox's lists.
            return _each(lambda place: tree[str(place)], np.arange(len(tree)))
        if matlab == b"struct" and not any("MATLAB_class" in child.attrs for child in node.values()):
            cells = {name: child[()].T.squeeze() for name, child in node.items()}
            places = np.arange(next(iter(cells.values())).size).reshape(next(iter(cells.values())).shape)
            return _each(lambda n: {key: _from_hdf5(node.file[cells[key].flat[n]]) for key in cells}, places)
        return tree
    if node.shape is None:
        return np.empty(0)
    if h5py.check_string_dtype(node.dtype):
        return np.array(node.asstr("utf-8")[()], str)
    values = np.asarray(node[()])
    if matlab == b"char":
        rows = np.atleast_2d(values.T)
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in rows]).squeeze()
    values = (values.T if matlab else values).squeeze()
    if not matlab and values.ndim > 1 and node.attrs:  # They may label its axes.
        return {"": values} | {name: np.array(np.asarray(value).tolist()) for name, value in node.attrs.items()}
    return _each(lambda cell: _from_hdf5(node.file[cell]), values) if h5py.check_ref_dtype(node.dtype) else values


def _hdf5(path: Path, count: int) -> Tree:
    if not find_spec("h5py"):
        raise ValueError("it is an HDF5 file, and h5py is not installed. Run `pip install h5py`")
    import h5py

    with h5py.File(path) as file:
        tree = _from_hdf5(file)
    if "pattern_descriptors" not in tree:
        return tree
    patterns = tree["pattern_descriptors"]  # rsatoolbox's RDMs.save
    return {"": tree["dissimilarities"], DESCRIPTORS: tree.get(DESCRIPTORS, {})} | patterns


def _mat(path: Path, count: int) -> Tree:
    from scipy.io.matlab import MatReadError, loadmat

    with path.open("rb") as file:
        start = file.read(520)
    if b"\x89HDF" in (start[:4], start[512:516]):  # Version 7.3, which MATLAB puts behind a header.
        return _hdf5(path, count)
    try:
        variables = loadmat(path, squeeze_me=True, struct_as_record=False)
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(f"it is no MATLAB file: {error}") from None
    return {name: _from_scipy(value) for name, value in variables.items() if not name.startswith("__")}


def _arrangements(value: Any) -> Tree:
    """Meadows nests its tasks under participants, under "tasks", or not at all."""
    if not isinstance(value, dict):
        return {}
    if "rdm" in value and "stimuli" in value:
        return {"": np.array(value["rdm"], float), "stimuli": np.array([item["name"] for item in value["stimuli"]])}
    if isinstance(value.get("tasks"), list):
        return {task["task"]["name"]: tree for task in value["tasks"] if (tree := _arrangements(task))}
    return {f"rdmutv_{name}": tree for name, tasks in value.items() if (tree := _arrangements(tasks))}


def _json(path: Path, count: int) -> Tree:
    return _arrangements(json.loads(path.read_bytes()))


READERS: dict[str, Callable[[Path, int], Tree]] = {
    ".npy": _numpy, ".npz": _numpy, ".mat": _mat, ".h5": _hdf5, ".hdf5": _hdf5, ".json": _json,
    ".csv": read_square, ".tsv": read_square, ".txt": read_square,
}  # fmt: skip
