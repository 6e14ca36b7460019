"""Reading a checkout of rgeirhos/texture-vs-shape, and refusing one that is incomplete."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from analysis.methods.shape.categories import CATEGORIES, CONFLICT
from cache_tool.data.catalogue import SHAPE_TESTS
from cache_tool.errors import InputError, some_of
from cache_tool.images.table import find_columns

PEOPLE, CONFLICT_IMAGES = 10, 1280  # In the published experiment.
_COLUMNS = {"imagename": ("imagename",), "object_response": ("objectresponse",)}
_CURE = "Restore it, or run `cachetool data fetch shape-stimuli`."


def find_root(stimuli: Any) -> Path:
    """The checkout's top folder, from that or from its folder of stimuli."""
    if not isinstance(stimuli, str | os.PathLike):
        raise InputError(f"--stimuli must be the folder of a checkout, not a {type(stimuli).__name__}.")
    root = Path(stimuli).expanduser().resolve()
    root = root.parent if root.name == "stimuli" and not (root / "stimuli").exists() else root
    if absent := [name for pair in SHAPE_TESTS.values() for name in pair if not (root / name).is_dir()]:
        raise InputError(f"--stimuli {stimuli} must be a checkout of rgeirhos/texture-vs-shape, and lacks {absent[0]}.")
    return root


def cue_pictures(path: str) -> tuple[str, str]:
    """The pictures that gave an image its shape and its texture: cat1 and bird2 for cat1-bird2.png."""
    pictures = PurePath(path).stem.split("-")
    if len(pictures) > 2 or not all(picture.rstrip("0123456789") in CATEGORIES for picture in pictures):
        raise InputError(f"{path} is among the stimuli, and is not named after the 16 categories.")
    return pictures[0], pictures[-1]


def category_of(picture: str) -> int:
    return CATEGORIES.index(picture.rstrip("0123456789"))


def read_answers(file: Path, paths: Sequence[str]) -> list[int]:
    """One person's category for each image, or -1 where they gave none. The trials and the images must be the same."""
    columns, (_, *rows) = find_columns(file, _COLUMNS, list(_COLUMNS))
    name, response = (columns[column] for column in _COLUMNS)
    given = {cells[name].rpartition("_")[2]: cells[response] for _, cells in rows if len(cells) > max(name, response)}
    names = [path.rpartition("/")[2] for path in paths]
    if absent := sorted(given.keys() - set(names)):
        raise InputError(f"The checkout is incomplete: it lacks {some_of(absent)}, which {file} lists. {_CURE}")
    if unanswered := [name for name in names if not given.get(name)]:
        raise InputError(f"The checkout is incomplete: {file} has no trial of {some_of(unanswered)}. {_CURE}")
    return [CATEGORIES.index(given[name]) if given[name] in CATEGORIES else -1 for name in names]


def trial_files(root: Path, paths: Mapping[str, Sequence[str]]) -> dict[str, list[Path]]:
    """For each test, each person's trials, once they are checked against its images' ``paths``.

    People are numbered from 1, and each number is in every test. The published stimuli need all of theirs.
    """
    files = {test: sorted((root / trials).glob("[!.]*subject-[0-9]*.csv")) for test, (_, trials) in SHAPE_TESTS.items()}
    people = {test: [int(re.findall(r"subject-(\d+)", file.name)[0]) for file in files[test]] for test in files}
    least = PEOPLE if len(paths[CONFLICT]) == CONFLICT_IMAGES else 2
    last = max(least, *(max(numbers, default=0) for numbers in people.values()))
    for test, numbers in people.items():
        folder = root / SHAPE_TESTS[test][1]
        if absent := next((number for number in range(1, last + 1) if number not in numbers), None):
            raise InputError(f"The checkout is incomplete: {folder} lacks the trials of subject-{absent:02}. {_CURE}")
        if len(set(numbers)) < len(numbers):
            raise InputError(f"{folder} has several files for subject-{max(numbers, key=numbers.count):02}. Keep one.")
        for path in paths[test]:
            cue_pictures(path)
        for file in files[test]:
            read_answers(file, paths[test])
    return files
