"""Checking what a user says of a model's pooling and read-out, and reading the files that name classes. No torch."""

import json
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cache_tool.errors import InputError, one_of
from cache_tool.images.listing import class_name, loosely
from cache_tool.images.table import find_columns, whole_number
from cache_tool.system.files import existing_file
from cache_tool.tables import readings

POOLS = ("mean", "max", "cls", "none")
READOUTS = ("head", "text", "prototypes", "linear")
PROMPT = "a photo of a {}."
Categories = dict[str, tuple[str | int, ...]]  # Each one's classes, by name, WordNet ID or number.
_HEADINGS = {"category": ("category", "categories"), "class": ("class", "classes", "classname", "classid", "wnid")}
_TITLES = ("class", "classes", "name", "names", "label", "labels", "class name", "class_name")


def choose_readout(
    readout: str | None, has_text: bool, has_examples: bool, prompt: str | None, has_classes: bool
) -> str:
    """The kind of read-out that the options ask for. It is empty for the network's own head, if that has one."""
    kind = readout or ("prototypes" if has_examples else "text" if has_text or prompt else "")
    one_of("--readout", kind or "head", READOUTS)
    if has_examples != (kind in ("prototypes", "linear")):
        raise InputError("--readout prototypes and --readout linear need labelled --examples, and no other takes any.")
    if has_examples and has_classes:
        raise InputError("--classes does not go with --examples, whose labels name the classes.")
    if kind == "text" and not has_text:
        raise InputError("--readout text and --prompt need an hf: model that has a text tower, such as SigLIP or CLIP.")
    if prompt is not None and (kind != "text" or not isinstance(prompt, str) or "{}" not in prompt):
        raise InputError(f'--prompt is for --readout text, and needs {{}} in the place of the class, as in "{PROMPT}"')
    return kind


def class_list(classes: Any) -> tuple[str, ...]:
    """The names of a network's outputs, from a list or from a file."""
    if classes is None:
        return ()
    if isinstance(classes, str | os.PathLike):
        classes = _read_classes(existing_file("--classes", Path(classes)))
    if isinstance(classes, Mapping):
        classes = _by_number(list(classes.items()), "--classes")
    if (not isinstance(classes, Sequence) and not hasattr(classes, "tolist")) or len(classes) < 2:
        raise InputError("--classes must be a file or a list, with the names of two classes or more.")
    # Keras' index of ImageNet has a WordNet ID and a word for each output.
    return tuple(class_name(" ".join(map(str, name)) if isinstance(name, list) else str(name)) for name in classes)


def _by_number(pairs: Sequence[Sequence[Any]], where: str) -> list[str]:
    """From pairs of a number and a name, in either order. The numbers count from 0 or from 1."""
    for numbers, names in (list(zip(*pairs, strict=True))[::step] for step in (1, -1) if pairs):
        counted = [int(number) if str(number).isdecimal() else -1 for number in numbers]
        if sorted(counted) in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
            return [name for _, name in sorted(zip(counted, names, strict=True))]
    raise InputError(f"{where} must have one name on each line, or a name beside each number from 0 or from 1 on.")


def _read_classes(path: Path) -> Any:
    """A JSON list or dictionary, one name on each line, or a table in which a column counts the outputs."""
    if path.suffix.lower() == ".json":
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"--classes {path} is not JSON: {error}") from None
    tables = [[cells for _, cells in rows if not _is_remark(cells)] for rows in readings(path)]
    for table in tables:
        start = next((row for row, cells in enumerate(table) if any(map(_is_number, cells))), len(table))
        header, rows = table[start - 1] if start else [], table[start:]
        columns = {place: cells for place, cells in enumerate(zip_longest(*rows, fillvalue="")) if any(cells)}
        counters = [place for place, cells in columns.items() if all(map(_is_number, cells))]
        if len(rows) > 1 and counters and max(len(columns), sum(map(bool, header))) > 1:
            numbers = columns.pop(counters[0])
            titled = [columns[place] for place in columns if "".join(header[place : place + 1]).casefold() in _TITLES]
            if len(candidates := titled or list(columns.values())) != 1 or not all(candidates[0]):
                raise InputError(f"--classes {path} needs one name beside each number, or one column headed name.")
            return _by_number(list(zip(map(whole_number, numbers), candidates[0], strict=True)), f"--classes {path}")
    names = [", ".join(filter(None, cells)).strip(";|") for cells in tables[0]]
    headers = [row for row, name in enumerate(names[:5]) if name.casefold() in _TITLES]
    return names[headers[0] + 1 :] if headers else names


def _is_number(cell: str) -> bool:
    return whole_number(cell).isdecimal()


def _is_remark(cells: Sequence[str]) -> bool:
    return cells[0].startswith(("```", "# "))


def _read_categories(path: Path) -> dict[str, list[str]]:
    columns, ((_, header), *rows) = find_columns(path, _HEADINGS, ("category", "class"))
    categories, spellings = dict[str, list[str]](), dict[str, str]()
    for line, cells in (row for row in rows if row[1] != header and not _is_remark(row[1])):
        category, name = (class_name([*cells, *[""] * len(header)][columns[column]]) for column in _HEADINGS)
        if not category or not name:
            raise InputError(f"--categories {path}, line {line} needs both a category and a class.")
        first = spellings.setdefault(loosely(unicodedata.normalize("NFKC", category)).rstrip("."), category)
        if first != category:
            raise InputError(
                f"--categories {path}, line {line}: {category!r} is also spelled {first!r}. Use one spelling."
            )
        categories.setdefault(category, []).append(whole_number(name))
    return categories


def category_table(categories: Any) -> Categories:
    """Categories from a dictionary, or from a CSV file with the columns ``category`` and ``class``."""
    if categories is None:
        return {}
    if isinstance(categories, str | os.PathLike):
        categories = _read_categories(existing_file("--categories", Path(categories)))
    if not isinstance(categories, Mapping) or len(categories) < 2:
        raise InputError("--categories must be a CSV file or a dictionary, with two categories or more.")
    table = {}
    for category, members in categories.items():
        members = list(members) if hasattr(members, "__iter__") and not isinstance(members, str) else [members]
        if not members:
            raise InputError(f"--categories: {category!r} has no class.")
        table[class_name(str(category))] = tuple(m.__index__() if hasattr(m, "__index__") else str(m) for m in members)
    return table


def text_classes(labels: Iterable[str], categories: Categories | None) -> tuple[str, ...]:
    """What a text read-out chooses among: the categories, or else labels that are words. Without any, it is empty."""
    if categories:
        return tuple(categories)
    names = sorted(set(labels) - {""})
    return tuple(names) if len(names) > 1 and not any(map(str.isdecimal, names)) else ()
