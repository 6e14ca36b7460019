"""Choosing the images of an RSA, and reading their pixels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from analysis.methods.rsa import MAX_STIMULI, STIMULI
from cache_tool.artifacts.artifact import Summary
from cache_tool.errors import InputError
from cache_tool.images.listing import is_image, walk
from cache_tool.system.files import digest, write_json
from cache_tool.system.threads import in_parallel


def natural(name: str) -> list[Any]:
    """A sort key under which img2 comes before img10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def folder_files(folder: Path) -> tuple[tuple[str, str], ...]:
    if not folder.is_dir():
        raise InputError(f"--stimuli {folder} is not a folder.")
    names = sorted((Path(file).relative_to(folder).as_posix() for file in walk(folder) if is_image(file)), key=natural)
    if not 3 <= len(names) <= MAX_STIMULI:
        raise InputError(f"--stimuli {folder} has {len(names):,} images, and RSA takes 3 to {MAX_STIMULI:,}.")
    return tuple(in_parallel(lambda name: (name, digest((folder / name).read_bytes())), names))


def _sample(labels: Any, classes: Sequence[int], per_class: int) -> list[int]:
    import numpy as np

    drawn = (np.random.default_rng([0, label]).permutation(np.flatnonzero(labels == label)) for label in classes)
    return [row for rows in drawn for row in sorted(rows[:per_class].tolist())]


def check_folder(images: str, names: list[str], folder: Path) -> Summary:
    """Record each image's name and class."""
    from cache_tool.images.depth import value_range
    from cache_tool.images.pictures import inspect

    found = list(in_parallel(inspect, [f"{images}/{name}" for name in names]))
    if bad := [f"  {images}/{name}: {seen.problem}" for name, seen in zip(names, found, strict=True) if seen.problem]:
        raise InputError("\n".join(["These stimuli cannot be read:", *bad]))
    write_json(folder / STIMULI, [{"image": name, "class": name.rpartition("/")[0]} for name in names])
    return {"images": len(names), "range": value_range(seen.extent for seen in found)}


def choose(index: dict[str, Any], count: int, per_class: int, ranking: Summary | None, folder: Path) -> Summary:
    """Record the name, class and row of some test images: of so many classes, or of a ranking's two groups."""
    import numpy as np

    test, group, notes = index["splits"]["test"], {}, []
    labels = np.array(test["labels"])
    if ranking:
        (groups,) = ranking["groups"].values()
        group, notes = ({label: name for name, members in groups.items() for label in members}, ranking["notes"])
        classes = list(group) if all(groups.values()) else []
    else:
        classes = sorted(np.random.default_rng(0).permutation(np.unique(labels))[:count].tolist())
    rows = [
        {"image": test["paths"][row], "class": index["classes"][labels[row]], "row": row}
        | ({"group": group[labels[row]]} if group else {})
        for row in _sample(labels, classes, per_class)
    ]
    write_json(folder / STIMULI, rows)
    return {"images": len(rows), "classes": len(classes), "notes": notes}
