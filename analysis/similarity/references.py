"""Reading the user's RDMs (brain or behaviour), and putting them in the order of the stimuli."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cache_tool.data.listing import class_name, is_image
from cache_tool.errors import InputError
from cache_tool.tables import Lines, readings

Found = tuple[np.ndarray, list[list[str]]]  # The numbers, and each list of text that may name their images.


def read_reference(path: Path, stimuli: Sequence[str], own_folder: bool = True) -> np.ndarray:
    """(subjects, n, n), in the order of ``stimuli``."""
    readers = {".npy": _npy, ".mat": _mat, ".h5": _hdf5, ".hdf5": _hdf5, ".csv": _csv, ".tsv": _csv, ".txt": _csv}
    if path.suffix.lower() not in readers:
        raise InputError(f"--reference {path} must be one of: {', '.join(readers)}.")
    try:
        values, labels = readers[path.suffix.lower()](path, len(stimuli))
        rdms = _checked(_squared(values, len(stimuli)))
        order = _order(labels, stimuli, own_folder)
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(f"--reference {path}: {error}") from None
    return rdms[:, order[:, None], order]


def _npy(path: Path, count: int) -> Found:
    return np.lib.format.open_memmap(path, mode="r"), []


def _texts(values: Any) -> list[str]:
    return [(value.decode() if isinstance(value, bytes) else str(value)).strip() for value in values]


def _pick(variables: dict[str, Any], count: int) -> Found:
    """The one variable whose size fits, and the lists of text."""
    arrays = {name: np.asarray(value) for name, value in variables.items()}
    labels = [_texts(array.flat) for array in arrays.values() if array.dtype.kind in "OSU" and array.size == count]
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "iuf"}
    fitting = [name for name, a in numeric.items() if a.shape.count(count) > 1 or math.comb(count, 2) in a.shape]
    if len(fitting) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in numeric.items()) or "no numbers"
        raise ValueError(f"it must hold one variable with RDMs of the {count} stimuli, and it has: {shapes}.")
    return numeric[fitting[0]], labels


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # A struct for each subject.
        yield from ((f"{name}.{key}", [one[key] for one in value]) for key in value[0] if np.ndim(value[0][key]))
    elif isinstance(value, dict):
        for key in (key for key in value if not key.startswith("__")):
            yield from _fields(value[key], f"{name}.{key}".lstrip("."))
    elif isinstance(value, np.ndarray) and value.dtype == object and value.size and np.ndim(value.flat[0]):
        yield name, np.stack(list(value.flat))  # A cell for each subject.
    else:
        yield name, value


def _mat(path: Path, count: int) -> Found:
    import h5py
    from scipy.io.matlab import MatReadError, loadmat

    if not h5py.is_hdf5(path):
        try:
            return _pick(dict(_fields(loadmat(path, simplify_cells=True))), count)
        except MatReadError as error:
            raise ValueError(error) from None
    variables = {}
    with h5py.File(path) as file:  # Version 7.3, in which a cell of text is references to UTF-16 arrays.

        def visit(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and not name.startswith("#"):
                values = node[()].T.squeeze()
                if values.dtype == object:
                    cells = [file[cell] for cell in values.flat]
                    is_text = all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells)
                    values = [cell[()].tobytes().decode("utf-16-le") if is_text else cell[()] for cell in cells]
                variables[name] = values

        file.visititems(visit)
    return _pick(variables, count)


def _hdf5(path: Path, count: int) -> Found:
    import h5py

    with h5py.File(path) as file:
        if "dissimilarities" not in file:
            raise ValueError("it has no dataset called dissimilarities, as rsatoolbox's RDMs.save writes.")
        descriptors = file["pattern_descriptors"]
        labels = [_texts(values) for values in descriptors.attrs.values()]
        for node in descriptors.values():
            if isinstance(node, h5py.Group):
                items = {key: value[()] for key, value in node.items()} | dict(node.attrs)
                labels.append(_texts(items[str(place)] for place in range(len(items))))
            elif node.dtype.kind in "OS":
                labels.append(_texts(node[()]))
        return file["dissimilarities"][()], labels


def _number(cell: str) -> float | None:
    """A cell's value: NaN if it is empty, and None if it is text."""
    try:
        return math.nan if cell.lower() in ("", "na", "n/a") else float(cell.replace(",", "."))
    except ValueError:
        return None


def _csv(path: Path, count: int) -> Found:
    """A square table, with or without names along its top and its left. Lines above it are a title."""

    def numbers(rows: Lines) -> int:
        return sum(bool(cell) and _number(cell) is not None for _, cells in rows for cell in cells)

    rows = max(readings(path, "\t;,| "), key=lambda rows: (numbers(rows), -sum(len(cells) for _, cells in rows)))
    table = [cells for _, cells in rows if len(cells) > 2 and not (cells[0].startswith("#") and not any(cells[1:]))]
    while len(table) > count and sum(map(bool, table[0])) <= 1:
        table.pop(0)
    used = [
        column
        for column in range(max(map(len, table), default=0))
        if any(c[column:][:1] not in ([], [""]) for c in table)
    ]
    table = [(cells + [""] * len(used))[used[0] : max(used[-1] + 1, used[0] + count)] for cells in table]
    if len(table) - count not in (0, 1) or len(table[0]) - count not in (0, 1):
        size = f"{len(table)} rows and {len(table[0]) if table else 0} columns"
        raise ValueError(f"it has {size}, and there are {count} stimuli. It must be one square table.")
    top = table.pop(0) if len(table) > count else []
    left = [cells.pop(0) for cells in table] if len(table[0]) > count else []
    top = top[:-1] if len(top) > count and not top[-1] else top[-count:]  # R leaves out the corner cell.
    values = [[_number(cell) for cell in cells] for cells in table]
    for row, cells in zip(values, table, strict=True):
        if None in row:
            raise ValueError(
                f"{cells[row.index(None)]!r} is not a number. The table must have {count} rows and columns of them."
            )
    matrix = np.array(values, float)
    if top and left:
        across, down = ([name.casefold() for name in names] for names in (top, left))
        if sorted(across) != sorted(down):
            raise ValueError("its rows and its columns have different names.")
        matrix = matrix[:, [across.index(name) for name in down]]
    names = left or top
    return matrix, [] if names in ([], [str(place) for place in range(count)]) else [names]  # pandas numbers them.


def _squared(values: np.ndarray, count: int) -> np.ndarray:
    if values.dtype.kind not in "iuf":
        raise ValueError(f"it holds {values.dtype}, not numbers.")
    values, pairs = np.array(values, np.float64).squeeze(), math.comb(count, 2)
    if values.ndim == 3 and values.shape[:2] == (count, count):
        subjects_first = values.shape[2] == count and not np.nan_to_num(values.diagonal(0, 1, 2)).any()
        values = values if subjects_first else np.moveaxis(values, 2, 0)  # MATLAB's habit is subjects last.
    if values.ndim in (2, 3) and values.shape[-2:] == (count, count):
        return values.reshape(-1, count, count)
    if values.ndim in (1, 2) and pairs in values.shape:
        vectors = (values if values.shape[-1] == pairs else values.T).reshape(-1, pairs)
        rdms = np.full((len(vectors), count, count), np.nan)
        rdms[:, *np.triu_indices(count, 1)] = vectors
        return rdms
    raise ValueError(
        f"its shape is {values.shape}, and RDMs of the {count} stimuli are {count}x{count} or {pairs} long."
    )


def _checked(rdms: np.ndarray) -> np.ndarray:
    """Symmetric RDMs with a zero diagonal. One triangle may be left empty, or zero."""
    first, second = np.triu_indices(rdms.shape[1], 1)
    for rdm in rdms:
        halves = [half for half in (rdm[first, second], rdm[second, first]) if np.nan_to_num(half).any()]
        if not halves or not np.isfinite(halves).all():
            raise ValueError("some of its dissimilarities are missing or not finite.")
        tolerance = 1e-4 * np.abs(halves).max()
        if not np.allclose(halves[0], halves[-1], rtol=0, atol=tolerance):
            raise ValueError("it is not symmetric. Average it with its transpose, if that is what you mean.")
        if np.abs(np.nan_to_num(rdm.diagonal())).max() > tolerance:
            raise ValueError("its diagonal is not zero. If it holds similarities, convert them to dissimilarities.")
        rdm[first, second] = rdm[second, first] = halves[0]
        np.fill_diagonal(rdm, 0)
    return rdms


def _forms(name: str) -> list[str]:
    """A name as a path, as that without its extension, and as a bare stem."""
    path = PurePosixPath(class_name(name).replace("\\", "/").casefold())
    bare = path.with_suffix("") if is_image(path.name) and path.suffix else path
    return [str(path), str(bare), bare.name]


def _order(labels: list[list[str]], stimuli: Sequence[str], own_folder: bool) -> np.ndarray:
    """Each stimulus's row in the file."""
    labels = [names for names in labels if len(set(names)) == len(stimuli)] or labels
    if not labels:
        if own_folder and sorted(stimuli) != list(stimuli):
            raise ValueError(
                "it has no image names, and the stimuli sort in two ways (2 before or after 10, or by letter case). "
                "Add names to it, or pad the numbers in the file names with zeros."
            )
        return np.arange(len(stimuli))
    ours = [_forms(name) for name in stimuli]
    for names in labels:
        for form in range(3):
            rows = {_forms(name)[form]: row for row, name in enumerate(names)}
            if len(rows) == len(stimuli) and set(rows) == {forms[form] for forms in ours}:
                return np.array([rows[forms[form]] for forms in ours])
    stems = {forms[2] for forms in ours}
    strange = [name for name in labels[0] if _forms(name)[2] not in stems]
    why = f"{strange[0]!r} is not among them" if strange else "some of them are ambiguous or repeated"
    raise ValueError(f"its image names do not match the stimuli ({', '.join(stimuli[:3])}, ...): {why}.")
