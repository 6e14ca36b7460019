"""The names that users give to networks and to sets of images, and default names that tell those apart."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cache_tool.errors import InputError
from cache_tool.images.listing import is_image

Named = list[tuple[str, Any]]  # A name is empty where the user has given none.


def _split(value: Any) -> tuple[str, Any]:
    if not isinstance(value, str) or "=" not in value:
        return "", value
    if any(os.path.exists(os.path.expanduser(path)) for path in (value, value.partition(":")[2])):
        return "", value
    name, _, rest = value.partition("=")
    if not name.strip() or not rest:
        raise InputError(f"{value!r:.200} is neither a path nor NAME=VALUE.")
    return name.strip(), rest


def with_names(values: Mapping[Any, Any] | Sequence[Any]) -> Named:
    """The items of a dictionary, or of a list in which text may be NAME=VALUE, unless such a path exists."""
    if isinstance(values, Mapping):
        return [(str(name), value) for name, value in values.items()]
    return list(map(_split, values))


def path_names(path: str | os.PathLike[str], suffix: bool = True) -> list[str]:
    """Ever longer names for a path: its last part, its last two, and so on."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    names = ["/".join(whole.parts[-count:]) for count in range(1, len(whole.parts))]
    return names if suffix else [name.removesuffix(whole.suffix) for name in names] + names


def file_name(table: Any) -> str:
    """What a printed command calls a table: the name of its file, or FILE if Python gave its content."""
    return "" if table is None else Path(table).name if isinstance(table, str | os.PathLike) else "FILE"


def told_apart(given: Sequence[str], defaults: Sequence[Sequence[str]]) -> list[str]:
    """Each thing's given name, or else the first of its defaults that no other has. The last resort is a number."""
    if twice := [name for name, count in Counter(given).items() if name and count > 1]:
        raise InputError(f"The name {twice[0]!r:.200} is given twice.")
    choices = [[name] if name else list(options) for name, options in zip(given, defaults, strict=True)]
    names = [options[0] for options in choices]
    for level in range(1, max(map(len, choices), default=0)):
        longer = [options[min(level, len(options) - 1)] for options in choices]
        names = [
            new if names.count(name) > 1 and longer.count(new) < names.count(name) else name
            for name, new in zip(names, longer, strict=True)
        ]
    shared = [row for row, name in enumerate(names) if names.count(name) > 1 and not given[row]]
    for row in shared:
        names[row] += f" #{row + 1}"
    return names


def named_sets(images: Any) -> Named:
    """The sets of images in a dictionary, or in a list of folders and tables. Anything else is one set."""
    values = images if isinstance(images, list | tuple) else [images]
    paths = bool(values) and all(isinstance(value, str | os.PathLike) for value in values)
    if isinstance(images, Mapping):
        if not images:
            raise InputError("The dictionary of images is empty.")
        return with_names(images)
    if paths and (len(values) == 1 or not any(is_image(os.fspath(value)) for value in values)):
        return with_names(list(dict.fromkeys(values)))
    return [("", images)]


def set_names(sets: Named, defaults: Sequence[str]) -> list[str]:
    """The names of those sets. Two folders of one name get those of the folders above them."""
    longer = [path_names(images) if isinstance(images, str | os.PathLike) else [] for _, images in sets]
    return told_apart([name for name, _ in sets], [[name, *more] for name, more in zip(defaults, longer, strict=True)])
