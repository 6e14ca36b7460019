"""Putting a file's rows in the order of the stimuli, by whatever it says of its own order."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from cache_tool.images.listing import class_name, is_image

Lists = Mapping[str, Sequence[str]]  # By their names, lists that have an item for each of an RDM's rows.
COUNTED = "row numbers"  # The list that R or pandas writes for a table that has no names.


def r_name(name: str) -> str:
    """R heads the column 01 a.png with X01.a.png. This makes one name of the two."""
    return re.sub(r"^x(?=[\d._])", "", re.sub(r"[^\w]", ".", class_name(name).casefold()))


def _forms(name: str) -> list[str]:
    """A name as a path, as that without its extension, as a bare stem, and each of those as R would have it."""
    path = PurePosixPath(class_name(name).replace("\\", "/").casefold())
    bare = path.with_suffix("") if is_image(path.name) and path.suffix else path
    plain = [str(path), str(bare), bare.name]
    return plain + list(map(r_name, plain))


def _rows(theirs: Sequence[object], ours: Sequence[object]) -> list[int] | None:
    rows = {name: row for row, name in enumerate(theirs)}
    return [rows[name] for name in ours] if len(rows) == len(ours) and set(rows) == set(ours) else None


def _by_name(names: Sequence[str], stimuli: Sequence[str]) -> list[int] | None:
    theirs, ours = (zip(*map(_forms, side), strict=True) for side in (names, stimuli))
    return next(filter(None, map(_rows, theirs, ours)), None)


def _sorted_order(stimuli: Sequence[str], own_folder: bool) -> list[int]:
    if own_folder and sorted(stimuli) != list(stimuli):
        raise ValueError(
            "it has no image names, and the stimuli sort in two ways (2 before or after 10, or by letter case). "
            "Add names to it, or pad the numbers in the file names with zeros."
        )
    return list(range(len(stimuli)))


def _by_number(key: str, names: Sequence[str], stimuli: Sequence[str], own_folder: bool, kind: str) -> list[int] | None:
    """The numbers in the files' names, or else places in their sorted order. rsatoolbox's index is the latter."""
    if not all(name.isdecimal() for name in names):
        return None
    numbers = list(map(int, names))
    ours = [int(digits[-1]) if (digits := re.findall(r"\d+", _forms(name)[2])) else None for name in stimuli]
    if key != "index" and kind != "places" and (rows := _rows(numbers, ours)):
        if key == COUNTED and kind == "auto" and rows != sorted(rows):
            raise ValueError(
                "its headings may be the numbers in the images' names, or may only count its rows, and the two orders "
                "differ. Give --numbers names or --numbers places."
            )
        return rows
    places = _rows([number - min(numbers) for number in numbers], range(len(stimuli)))
    if places and min(numbers) < 2 and (key == "index" or kind != "names"):
        return [places[place] for place in _sorted_order(stimuli, own_folder)]
    return None


def stimulus_rows(lists: Lists, stimuli: Sequence[str], own_folder: bool, numbers: str) -> np.ndarray:
    """Each stimulus's row in the file. Names count before numbers, and those before rsatoolbox's own index."""
    unique = {key: names for key, names in lists.items() if len(set(names)) == len(stimuli)}
    stated = {key: names for key, names in unique.items() if key != "index"} or unique
    texts = [key for key, names in stated.items() if not all(map(str.isdecimal, names))]
    orders = {key: rows for key in texts if (rows := _by_name(stated[key], stimuli))}
    if not orders:
        numbered = {key: _by_number(key, names, stimuli, own_folder, numbers) for key, names in stated.items()}
        # Rows that are merely counted say nothing beside names that do not match.
        orders = {key: rows for key, rows in numbered.items() if rows and (not texts or rows != sorted(rows))}
    if len(set(map(tuple, orders.values()))) > 1:
        raise ValueError(f"{' and '.join(orders)} give the stimuli in different orders. Keep only the right one.")
    if orders:
        return np.array(next(iter(orders.values())))
    stems = {_forms(name)[2] for name in stimuli}
    repeated = [key for key in lists if key not in unique and stems.issuperset(_forms(n)[2] for n in lists[key])]
    if failed := [*texts, *stated, *repeated]:
        strange = [name for name in lists[failed[0]] if _forms(name)[2] not in stems]
        why = f"{strange[0]!r} is not among them" if strange else "some of them are ambiguous or repeated"
        raise ValueError(f"its {failed[0]} do not match the stimuli ({', '.join(stimuli[:3])}, ...): {why}.")
    folders = [PurePosixPath(_forms(name)[0]).parent.name for name in stimuli]
    for key, names in lists.items():
        if sorted(classes := [name.casefold() for name in names]) == sorted(folders) and classes != folders:
            raise ValueError(f"its {key} are the stimuli's folders in another order. Add the images' own names to it.")
    return np.array(_sorted_order(stimuli, own_folder))
