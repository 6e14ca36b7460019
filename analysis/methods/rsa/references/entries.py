"""Finding every RDM in a file's tree, with the lists that give its order and the labels that say whose it is."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from analysis.methods.rsa.references.containers import DESCRIPTORS, Tree
from analysis.methods.rsa.references.naming import (
    SESSION_LIST,
    SUBJECT_LIST,
    Owner,
    as_texts,
    is_text,
    naming_labels,
    owners_in,
)

Columns = dict[str, np.ndarray]


class StoredRdm(NamedTuple):
    """One RDM as a file has it."""

    values: Any  # Square, or its upper triangle.
    lists: dict[str, list[str]]  # Those that have an item for each stimulus.
    owner: Owner
    called: str  # The file and the variables that it is in.


def _stack(values: Any, count: int) -> np.ndarray | None:
    """(..., count, count) or (..., pairs), if these are RDMs."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return None
    values, square, pairs = values.squeeze(), (count, count), math.comb(count, 2)
    if values.ndim > 2 and values.shape[:2] == square:  # MATLAB's habit is subjects last.
        first = values.shape[-2:] == square and not np.nan_to_num(values.diagonal(0, -2, -1)).any()
        values = values if first else np.moveaxis(values, (0, 1), (-2, -1))
    if values.shape[-2:] == square or values.shape[-1:] == (pairs,):
        return values
    return np.moveaxis(values, 0, -1) if values.shape[:1] == (pairs,) else None


def _holds_rdms(value: Any, count: int) -> bool:
    if isinstance(value, dict) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(_holds_rdms(inner, count) for inner in (value.values() if isinstance(value, dict) else value.flat))
    return _stack(value, count) is not None


def _columns(tree: Tree) -> Columns:
    """A tree's plain arrays. An array of records gives an array for each field."""
    columns: Columns = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            columns |= {f"{key}.{name}": column for name, column in _columns(value).items()}
        elif isinstance(value, np.ndarray) and value.dtype.kind in "SUiuf":
            columns[key] = value.squeeze()
        elif isinstance(value, np.ndarray) and value.dtype == object and value.size:
            records = [cell if isinstance(cell, dict) else {"": cell} for cell in value.flat]
            for field in records[0]:
                cells: list[Any] = [record.get(field) for record in records]
                if all(isinstance(cell, np.ndarray) and cell.shape == np.shape(cells[0]) for cell in cells):
                    columns |= _columns({f"{key}.{field}".strip("."): np.array(cells)})
    return columns


def _partners(columns: Columns, key: str, keys: list[str]) -> Columns:
    """The columns that may belong to the RDMs called ``key``: stimuli_anna goes with rdmutv_anna, not rdmutv_ben."""

    def shared(column: str, rdm: str) -> int:
        return len(set(re.split(r"[_.]", column.casefold())) & set(re.split(r"[_.]", rdm.casefold())))

    return {name: columns[name] for name in columns if shared(name, key) == max(shared(name, rdm) for rdm in keys)}


def _lists(columns: Columns, count: int, place: int, among: int) -> dict[str, list[str]]:
    """The lists of stimuli for the RDM at that place among so many: common to all, or its own line of a table."""
    lists = {}
    for key, values in columns.items():
        values = values.T if values.shape == (count, among) != (among, count) else values
        values = values[place] if values.shape == (among, count) else values
        if values.shape == (count,) and not _of_owners(key) and (is_text(values) or (values == values.round()).all()):
            lists[key] = as_texts(values)
    return lists


def _of_owners(key: str) -> bool:
    """Whether a list's name says that it has subjects or sessions."""
    return bool(SUBJECT_LIST.search(key) or SESSION_LIST.search(key))


def _axis_labels(columns: Columns, shape: tuple[int, ...], count: int, subjects: str) -> Columns:
    """The lists that run along an axis of an array of RDMs, each spread to the array's shape."""
    labels = {}
    for key, values in columns.items():
        of_stimuli = count in values.shape and (is_text(values) or values.ndim > 1) and not _of_owners(key)
        fits = set(values.shape) & {*shape, math.prod(shape)}
        if of_stimuli or not fits or (len(np.unique(values)) < 2 and not _of_owners(key)):
            continue
        axes = [axis for axis, length in enumerate(shape) if values.shape == (length,)]
        if values.shape == shape:
            labels[key] = values
        elif len(axes) == 1 or (axes and _of_owners(key)):
            labels[key] = values[np.indices(shape)[axes[-1 if SESSION_LIST.search(key) else 0]]]
        elif subjects not in ("all", "none"):
            raise ValueError(
                f"its {key} fit no one axis of its {' x '.join(map(str, shape))} RDMs. Give --subjects all if every "
                "RDM is a subject, or --subjects none to score each by itself."
            )
    return labels


def _labels(stack: np.ndarray, key: str, shape: tuple[int, ...], beside: Columns, subjects: str) -> Columns:
    """What tells the RDMs of an array apart: the lists beside it, and the fields of its own records."""
    fields = {name: values for name, values in _columns({"": stack}).items() if shape and stack.dtype == object}
    fields = {
        name: values.reshape(shape)
        for name, values in fields.items()
        if values.shape == (stack.size,) and (name == "name" or len(np.unique(values)) > 1)
    }
    if fields and len(shape) == 1 and SUBJECT_LIST.search(key) and not any(map(SUBJECT_LIST.search, fields)):
        fields["subject"] = fields.pop("name", np.arange(1, stack.size + 1))
    if len(shape) == 1 and SESSION_LIST.search(key):
        fields[key] = np.arange(1, shape[0] + 1)
    labels = naming_labels(beside | fields)
    numbered = [name for name, values in labels.items() if not is_text(values) and not _of_owners(name)]
    if numbered and subjects == "auto":
        raise ValueError(
            f"its {numbered[0]} has a number for each RDM along an axis, which may or may not be subjects. Give "
            "--subjects all if every RDM is a subject, or --subjects unnamed to make a reference of each number."
        )
    return labels


def entries(tree: Tree, count: int, subjects: str, outer: StoredRdm, further: Columns) -> Iterator[StoredRdm]:
    """Every RDM of so many stimuli. ``outer`` and the lists in ``further`` come from further out in the file."""
    holders = [key for key, value in tree.items() if key != DESCRIPTORS and _holds_rdms(value, count)]
    columns = _columns({key: value for key, value in tree.items() if key not in (*holders, DESCRIPTORS)})
    for key in holders:
        near, owner = _partners(columns, key, holders), outer.owner.named(key)
        owner = owner if len(holders) > 1 else owner._replace(reference=outer.owner.reference)
        stack = _stack(tree[key], count)
        if stack is None:
            shape = (stack := np.squeeze(tree[key])).shape
        else:
            shape = stack.shape[: -2 if stack.shape[-2:] == (count, count) else -1]
        beside = _axis_labels(further | near, shape, count, subjects)
        if DESCRIPTORS in tree:
            described = _columns(tree[DESCRIPTORS]).items()
            labels = naming_labels({n: values for n, values in described if n != "index" and values.shape == shape})
        else:
            labels = _labels(stack, key, shape, beside, subjects)
        unused = {name: values for name, values in (further | near).items() if name not in beside}
        for flat, (place, member) in enumerate(zip(np.ndindex(shape), owners_in(shape, labels, owner), strict=True)):
            lists = _lists(near, count, place[0], shape[0]) if len(shape) > 1 else {}
            lists |= _lists(near, count, flat, math.prod(shape))
            if not any(len(set(names)) == count for names in lists.values()):  # The nearest order counts.
                lists = outer.lists | lists
            entry = StoredRdm(cell := stack[place], lists, member, f"{outer.called} {key}")
            if stack.dtype == object:
                yield from entries(cell if isinstance(cell, dict) else {"": cell}, count, subjects, entry, unused)
            else:
                yield entry
