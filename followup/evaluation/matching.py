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
    pairs = {str(first): "" if second is None else str(second) for first, second in pairs.items()}
    sides = ("the network does", filter(None, pairs.values()), ours), ("the images do", pairs, theirs)
    for whose, names, classes in sides:
        if strange := [name for name in names if find_class(name, classes) is None]:
            raise InputError(
                f"--class-map names classes that {whose} not have: {some_of(strange)}. Choose from: {some_of(classes)}."
            )
    renamed = {theirs[find_class(first, theirs) or 0]: second for first, second in pairs.items()}
    labels = {name: find_class(renamed.get(name, name), ours) for name in theirs}
    return {name: label for name, label in labels.items() if label is not None}
