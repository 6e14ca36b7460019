"""What a dataset's folder or table says: its images, their labels, and any split or groups."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cache_tool.system.files import CONFIG, as_text

SPLITS = ("train", "test")
# HEIC is here although it cannot be read, so that such photos are reported and never passed over.
EXTENSIONS = frozenset((
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "pbm", "pnm", "jp2",
    "avif", "heic", "heif",
))  # fmt: skip
_CLUTTER = frozenset(("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"))
_ROLES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val", "evaluation": "val",
    "holdout": "test", "heldout": "test",
}  # fmt: skip


class Entry(NamedTuple):
    path: str  # Relative to the listing's root, with forward slashes.
    label: str
    split: str = ""  # "train", "test", or empty where the split is ours to make.
    group: str = ""


@dataclass
class Listing:
    root: Path
    layout: str = "folder per class"
    entries: list[Entry] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)  # Paths, by the reason.
    class_level: int | None = None  # Which of two levels of folders names the classes, if the user has said.
    doubt: str = ""  # Why that cannot be told from the tree.

    def skip(self, path: str | Path, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(self.relative(str(path)))

    def relative(self, path: str) -> str:
        prefix = os.path.join(self.root, "")
        return path[len(prefix) :] if path.startswith(prefix) else os.path.relpath(path, self.root)


def class_name(text: str) -> str:
    """macOS stores accents decomposed; both spellings name one class."""
    return unicodedata.normalize("NFC", as_text(text))


def role(name: str) -> str | None:
    """train, val or test, for names such as ``Train``, ``valid``, ``seg_test`` and ``TrainSet``."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = (re.sub("(?<=.)(sets?|data|dataset|images?|imgs?|split)$", "", word) for word in words)
    roles = {_ROLES[stem] for stem in stems if stem in _ROLES}
    return roles.pop() if len(roles) == 1 else None


def held_out(roles: Iterable[str | None]) -> str | None:
    """The test split is the one called test, or else the validation split."""
    return next((name for name in ("test", "val") if name in roles), None)


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]
    return sorted(shown, key=lambda entry: entry.name)


def is_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in EXTENSIONS


def _is_data(entry: os.DirEntry[str]) -> bool:
    """A folder, but no workspace, and no link back to a folder above it."""
    if not entry.is_dir() or os.path.exists(os.path.join(entry.path, CONFIG)):
        return False
    if not entry.is_symlink():
        return True
    target = os.path.realpath(entry.path)
    return not any(above.resolve().is_relative_to(target) for above in Path(entry.path).parents)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _visible(folder) if _is_data(entry)]


def loose_files(folder: Path) -> list[str]:
    return [entry.path for entry in _visible(folder) if not entry.is_dir()]


def dangling_links(folder: Path) -> list[str]:
    return [entry.path for entry in _visible(folder) if entry.is_symlink() and not os.path.exists(entry.path)]


def walk(folder: str | Path) -> Iterator[str]:
    """Every visible file under a folder."""
    for entry in _visible(folder):
        if not entry.is_dir():
            yield entry.path
        elif _is_data(entry):
            yield from walk(entry.path)


def has_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def loosely(name: str) -> str:
    return re.sub(r"[\s_+-]+", " ", class_name(name).casefold()).strip()


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """The class of that name, or else the only one that differs just in letter case or in what joins its words."""
    if class_name(name) in classes:
        return classes.index(class_name(name))
    alike = [label for label, other in enumerate(classes) if loosely(other) == loosely(name)]
    return alike[0] if len(alike) == 1 else None
