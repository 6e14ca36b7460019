"""Choosing the images of an RSA, and their order."""

import re
from typing import Any

import numpy as np

from cache_tool.images.images import Images
from cache_tool.tables import Row, Rows


def natural(name: str) -> list[Any]:
    """A sort key under which img2 comes before img10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def own_stimuli(images: Images, listed: bool) -> Rows:
    """The name, class and row of each image. Those that were ``listed`` from a folder come in their natural order."""
    rows: list[Row] = [
        {"image": path, "class": label, "row": row}
        for row, (path, label) in enumerate(zip(images.paths, images.labels, strict=True))
    ]
    return sorted(rows, key=lambda row: natural(row["image"])) if listed else rows


def sample_stimuli(
    index: dict[str, Any], count: int, per_class: int, ranking: dict[str, Any] | None
) -> tuple[Rows, dict[str, Any]]:
    """Rows for some test images of ``count`` classes, or of a ranking's two groups, and a summary of the classes."""
    test, group, notes = index["splits"]["test"], {}, []
    labels = np.array(test["labels"])
    if ranking:
        (groups,) = ranking["groups"].values()
        group, notes = ({label: name for name, members in groups.items() for label in members}, ranking["notes"])
        classes = list(group) if all(groups.values()) else []
    else:
        classes = sorted(np.random.default_rng(0).permutation(np.unique(labels))[:count].tolist())
    drawn = {label: np.random.default_rng([0, label]).permutation(np.flatnonzero(labels == label)) for label in classes}
    rows = [
        {"image": test["paths"][row], "class": index["classes"][label], "row": row}
        | ({"group": group[label]} if group else {})
        for label in classes
        for row in sorted(drawn[label][:per_class].tolist())
    ]
    return rows, {"classes": len(classes), "notes": notes}
