"""Finding the images of a table that gives only their names, as competitions' label files do."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from cache_tool.errors import InputError, some_of
from cache_tool.images.listing import Entry, class_name, is_image, loose_files, role, subfolders

DEEPEST = 3  # Folders below the table's that are searched.


def _images(folder: Path, depth: int) -> Iterator[str]:
    yield from filter(is_image, loose_files(folder))
    for inner in subfolders(folder) if depth else ():
        if os.access(inner, os.R_OK):
            yield from _images(inner, depth - 1)


def _as_on_disk(root: Path, path: str) -> str:
    """A name with accents has two spellings, and a copy between systems can change which the disk has."""
    if path.isascii():
        return path
    forms = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next((form for form in forms if (root / form).exists()), path)


def locate(table: Path, entries: Sequence[Entry]) -> list[Entry]:
    """The entries as they are if any names a file. Or else with the folders and extensions that they leave out."""
    root = table.parent
    entries = [entry._replace(path=_as_on_disk(root, entry.path)) for entry in entries]
    if any(entry.path.startswith("..") or (root / entry.path).is_file() for entry in entries):
        return entries
    by_name: dict[str, dict[str, str]] = {class_name(entry.path): {} for entry in entries}  # Files by their folder.
    for file in _images(root, DEEPEST):
        path = Path(file).relative_to(root)
        for depth in range(len(path.parts)):
            name = class_name("/".join(path.parts[depth:]))
            for given in (name, name.rpartition(".")[0]):
                if given in by_name:
                    by_name[given]["/".join(path.parts[:depth]) + f"/*{path.suffix}"] = path.as_posix()
    complete = set.intersection(*map(set, by_name.values())) if by_name else set()
    return [_choose(table, entry, by_name[class_name(entry.path)], complete) for entry in entries]


def _choose(table: Path, entry: Entry, files: dict[str, str], complete: set[str]) -> Entry:
    """Of several files of one name, the one in the folder of its class, or of its split, or that has every row."""
    places, split = list(files), entry.split or role(table.stem)
    for fits in (
        lambda place: entry.label in class_name(place).split("/"),
        lambda place: split and split in map(role, place.split("/")),
        lambda place: place in complete,
    ):
        places = list(filter(fits, places)) or places
    if len(places) > 1:
        choices = some_of(sorted(files[place] for place in places))
        raise InputError(f"In {table}, {entry.path} may be any of {choices}. Write the whole path in its column.")
    return entry._replace(path=files[places[0]]) if places else entry
