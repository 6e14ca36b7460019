"""Finding every RDM in a file's tree, with the lists that give its order and the words that say whose it is."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from analysis.methods.rsa.references.containers import DESCRIPTORS, Tree
from analysis.methods.rsa.references.naming import (
    NOBODY,
    Whose,
    as_texts,
    choose_tags,
    described_tags,
    is_a_name,
    is_about_members,
    members,
)
from analysis.methods.rsa.references.ordering import Lists


class Entry(NamedTuple):
    values: np.ndarray  # Square, or its upper triangle.
    lists: Lists
    whose: Whose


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


def _columns(tree: Tree) -> dict[str, np.ndarray]:
    """The arrays beside some RDMs. Records, one for each stimulus, give an array for each field."""
    columns: dict[str, np.ndarray] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and key != DESCRIPTORS:
            columns |= {f"{key}.{name}": own for name, own in _columns(value).items()}
        elif isinstance(value, np.ndarray) and value.dtype != object:
            columns |= {key: value.squeeze()}
        elif isinstance(value, np.ndarray) and value.size:
            cells = [cell if isinstance(cell, dict) else {"": cell} for cell in value.flat]
            for name in cells[0]:
                own: list[Any] = [cell.get(name) for cell in cells]
                if all(isinstance(one, np.ndarray) and one.shape == own[0].shape and one.ndim < 2 for one in own):
                    columns[f"{key}.{name}".rstrip(".")] = np.array(own)
    return columns


def _lists(columns: dict[str, np.ndarray], count: int, place: int = 0, among: int = 1) -> Lists:
    """Those for the RDM at that place among so many: common to all, or its own row or column of a table."""
    lists = {}
    for key, values in columns.items():
        values = values.T if values.shape == (count, among) != (among, count) else values
        own = values[place] if values.shape == (among, count) else values
        if own.shape == (count,) and not (among == count and is_about_members(key)) and (texts := as_texts(own)):
            lists[key] = texts
    return lists


def _partners(columns: dict[str, np.ndarray], key: str, keys: list[str]) -> dict[str, np.ndarray]:
    """Without those that share another RDM's name, as stimuli_anna belongs to rdmutv_anna and not to rdmutv_ben."""

    def shared(column: str, rdm: str) -> int:
        return len(set(re.split(r"[_.]", column.casefold())) & set(re.split(r"[_.]", rdm.casefold())))

    return {name: own for name, own in columns.items() if shared(name, key) == max(shared(name, k) for k in keys)}


def _holds(value: Any, count: int) -> bool:
    if isinstance(value, dict):
        return any(_holds(own, count) for own in value.values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(_holds(own, count) for own in value.flat)
    return _stack(value, count) is not None


def _nearest(inner: Lists, outer: Lists) -> Lists:
    """An order that is nearer to an RDM counts in place of those further out."""
    return inner if any(len(set(names)) == len(names) for names in inner.values()) else {**outer, **inner}


def entries(tree: Tree, count: int, lists: Lists, whose: Whose = NOBODY) -> Iterator[Entry]:
    """Every RDM of so many stimuli. ``lists`` and ``whose`` come from further out in the file."""
    holders = [key for key, value in tree.items() if key != DESCRIPTORS and _holds(value, count)]
    columns = _columns({key: value for key, value in tree.items() if key not in holders})
    for key in holders:
        value, near = tree[key], _partners(columns, key, holders)
        own = whose.named(key) if len(holders) > 1 else whose._replace(subject=whose.named(key).subject)
        if isinstance(value, dict):
            yield from entries(value, count, _nearest(_lists(near, count), lists), own)
            continue
        stack: Any = value.squeeze() if value.dtype == object else _stack(value, count)
        shape = stack.shape if value.dtype == object else stack.shape[: -1 - (stack.shape[-2:] == (count, count))]
        tags = (
            described_tags(tree[DESCRIPTORS])
            if DESCRIPTORS in tree
            else choose_tags(near, shape, count)
            if shape
            else {}
        )
        if value.dtype == object:
            fields = {name[1:]: own for name, own in _columns({"": stack}).items() if own.ndim == 1}
            tags |= {name: own for name, own in fields.items() if is_about_members(name) or is_a_name(name)}
        for flat, (place, member) in enumerate(zip(np.ndindex(shape), members(own, key, shape, tags), strict=True)):
            rows = {
                **(_lists(near, count, place[0], shape[0]) if shape else {}),
                **_lists(near, count, flat, math.prod(shape)),
            }
            cell, order = stack[place], _nearest(rows, lists)
            if value.dtype == object:
                yield from entries(cell if isinstance(cell, dict) else {"": cell}, count, order, member)
            else:
                yield Entry(cell, order, member)
