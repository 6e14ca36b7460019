"""Matching the classes of other images to those that a network was trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cache_tool.errors import InputError, some_of
from cache_tool.images.listing import find_class
from cache_tool.tables import readings


def read_pairs(path: Path, theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
    """A table's pairs of (the images' class, the network's). Lines above the first known class are its heading."""
    lines = max(readings(path), key=lambda lines: sum(sum(map(bool, cells)) > 1 for _, cells in lines))
    margin = min((next(n for n, cell in enumerate(cells) if cell) for _, cells in lines), default=0)
    rows = [(line, [*cells[margin:], ""][:2]) for line, cells in lines]
    known = [find_class(a, theirs) is not None or find_class(b, ours) is not None for _, (a, b) in rows]
    if not any(known):
        raise InputError(f"--class-map {path} must have the images' classes first, and the network's second.")
    pairs: dict[str, str] = {}
    for line, (first, second) in rows[known.index(True) :]:
        if pairs.setdefault(first, second) != second:
            raise InputError(f"--class-map {path}, line {line}: {first!r} is given two classes.")
    return pairs


def match_classes(theirs: Sequence[str], ours: Sequence[str], pairs: Mapping[str, str]) -> dict[str, int]:
    """The label for each of their classes that has one. A pair with an empty second name leaves its class out."""
    if strange := [name for name in pairs.values() if name and find_class(name, ours) is None]:
        raise InputError(f"--class-map names classes that the network does not have: {some_of(strange)}.")
    given = {theirs[place]: own for name, own in pairs.items() if (place := find_class(name, theirs)) is not None}
    found = {name: find_class(given.get(name, name), ours) for name in theirs}
    return {name: label for name, label in found.items() if label is not None}
