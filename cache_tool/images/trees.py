"""Folder trees as people download and arrange them."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cache_tool.errors import InputError, some_of
from cache_tool.images.listing import (
    Entry,
    Listing,
    class_name,
    dangling_links,
    has_images,
    held_out,
    is_image,
    loose_files,
    role,
    subfolders,
    walk,
)

_RENDERING = "tx_000000000000"  # Sketchy's five other renderings show the same sketches.
_SKETCH = re.compile(r"(n\d+_\d+)-\d+\.\w+")
_KNOWN_PATHS = (
    ("Animals_with_Attributes2", "JPEGImages"),
    ("256x256", "sketch", _RENDERING),
    ("ILSVRC", "Data", "CLS-LOC"),
)


def read_tree(root: Path, class_level: int | None = None) -> Listing:
    listing = Listing(root, class_level=class_level)
    folder = _unwrap(listing, root)
    folders = _with_images(listing, folder)
    if _is_split(folders):
        _read_splits(listing, folders)
    elif folders and all(_is_split_class(child) for child in folders):
        _read_split_classes(listing, folders)
    else:
        _read_classes(listing, folders, "")
    if listing.entries and all(_SKETCH.fullmatch(entry.path.rpartition("/")[2]) for entry in listing.entries):
        _group_sketches(listing, folder)
    return listing


def _unwrap(listing: Listing, folder: Path) -> Path:
    """Go down through the wrappers of archives, to the folder that holds the classes or splits."""
    while True:
        for known in _KNOWN_PATHS:
            for start in range(len(known)):
                inner = folder.joinpath(*known[start:])
                if inner.is_dir() and subfolders(inner):
                    for other in subfolders(inner.parent):
                        if other != inner:
                            listing.skip(other, f"the images are in {inner.name}")
                    return inner
        folders = [child for child in subfolders(folder) if has_images(child)]
        if len(folders) != 1 or not any(map(has_images, subfolders(folders[0]))):
            return folder
        _with_images(listing, folder)
        folder = folders[0]


def _with_images(listing: Listing, folder: Path) -> list[Path]:
    for file in filter(is_image, loose_files(folder)):
        listing.skip(file, "in no class folder")
    for link in dangling_links(folder):
        listing.skip(link, "a link whose target is gone")
    folders = []
    for child in subfolders(folder):
        if has_images(child):
            folders.append(child)
        else:
            listing.skip(child, "no images inside")
    return folders


def _is_split(folders: list[Path]) -> bool:
    """Whether these are splits. A class may be called train too, but it has no test folder beside it."""
    roles = [role(folder.name) for folder in folders]
    nested = [len(subfolders(folder)) for folder, name in zip(folders, roles, strict=True) if name == "train"]
    if nested and held_out(roles):
        return all(roles) or any(nested)
    if max(nested, default=0) > 1:
        train = folders[roles.index("train")]
        raise InputError(f"{train} may be a class or the training split. Give its own path, or use a CSV file.")
    return False


def _is_split_class(folder: Path) -> bool:
    roles = [role(child.name) for child in subfolders(folder)]
    return bool(roles) and all(roles) and not any(map(is_image, loose_files(folder)))


def _add(listing: Listing, files: Iterable[str], label: str, split: str) -> None:
    for file in files:
        if is_image(file):
            listing.entries.append(Entry(listing.relative(file), label, split))
        else:
            listing.skip(file, "not an image" if os.path.exists(file) else "a link whose target is gone")


def _read_classes(listing: Listing, folders: list[Path], split: str) -> None:
    if listing.class_level == 2:
        folders = [inner for folder in folders for inner in _with_images(listing, folder)]
    elif listing.class_level is None and (shared := _shared_inside(folders)):
        listing.doubt = (
            f"In {folders[0].parent}, the classes may be {some_of([folder.name for folder in folders], 3)}, or the "
            f"folders inside those, {some_of(shared, 3)}. Give --class-level 1 for the first, or 2 for the second. "
            "If the outer folders are splits, name them train and test."
        )
    for folder in folders:
        _add(listing, walk(folder), class_name(folder.name), split)


def _shared_inside(folders: list[Path]) -> list[str]:
    """The names of the folders inside these, if most of them recur, as classes do inside domains."""
    counts = Counter(class_name(inner.name) for folder in folders for inner in subfolders(folder))
    shared = sorted(name for name, count in counts.items() if count > max(1, len(folders) / 2))
    return shared if len(shared) > 1 and 2 * sum(counts[name] for name in shared) >= counts.total() else []


def _read_split_classes(listing: Listing, classes: list[Path]) -> None:
    listing.layout = "splits inside each class"
    test = held_out({role(child.name) for folder in classes for child in subfolders(folder)})
    for folder in classes:
        for child in subfolders(folder):
            if role(child.name) in ("train", test):
                split = "" if test is None else "train" if role(child.name) == "train" else "test"
                _add(listing, walk(child), class_name(folder.name), split)
            else:
                listing.skip(child, "the test folder is the test split")


def _read_splits(listing: Listing, folders: list[Path]) -> None:
    listing.layout = "folder per class, with splits"
    by_role: dict[str | None, Path] = {}
    for folder in folders:
        if role(folder.name) is None:
            listing.skip(folder, "beside the splits, and not one of them")
        elif (first := by_role.setdefault(role(folder.name), folder)) != folder:
            raise InputError(f"{first} and {folder} both look like the same split. Move one out, or use a CSV file.")
    classes = _with_images(listing, _unwrap(listing, by_role["train"]))
    if not classes:
        raise InputError(f"{by_role['train']} has no class folders. Add one for each class, or use a CSV file.")
    names = {class_name(folder.name) for folder in classes}
    if all(re.fullmatch(r"n\d{8}", name) for name in names) and len(names) == 1000:
        listing.layout = "ImageNet"
    for candidate in [by_role[name] for name in ("test", "val") if name in by_role]:
        if listing.entries:
            listing.skip(candidate, "the test folder is the test split")
        else:
            _read_test(listing, candidate, names)
    _read_classes(listing, classes, "train" if listing.entries else "")


def _read_test(listing: Listing, folder: Path, classes: set[str]) -> None:
    if labels := _flat_labels(listing, folder):
        for file in filter(is_image, walk(folder)):
            if Path(file).stem not in labels:
                raise InputError(f"{file} has no row in the file that labels {folder}.")
            _add(listing, [file], labels[Path(file).stem], "test")
        return
    inner = folder
    while len(children := subfolders(inner)) == 1 and class_name(children[0].name) not in classes:
        inner = children[0]
    if children:
        _read_classes(listing, _with_images(listing, inner), "test")
    elif Path(next(filter(is_image, walk(folder)))).name.startswith("ILSVRC2012_val_"):
        raise InputError(
            f"{folder} has ImageNet's validation images without labels. Put Kaggle's LOC_val_solution.csv beside "
            "ILSVRC/, or let torchvision.datasets.ImageNet unpack the official archives into class folders."
        )
    else:
        listing.skip(folder, "its images have no labels")


def _nearby(folder: Path, name: str) -> Path | None:
    return next((above / name for above in (folder, *folder.parents)[:6] if (above / name).is_file()), None)


def _flat_labels(listing: Listing, folder: Path) -> dict[str, str]:
    """Labels by file stem, for the flat validation folders of Tiny-ImageNet and of Kaggle's ImageNet."""
    if role(folder.name) != "val":
        return {}
    table = folder / "val_annotations.txt"
    if table.is_file() and (folder / "images").is_dir():
        rows = csv.reader(table.read_text("utf-8-sig").splitlines(), delimiter="\t")
    elif not subfolders(folder) and (solution := _nearby(folder, "LOC_val_solution.csv")):
        listing.layout = "ImageNet"
        rows = csv.reader(solution.read_text("utf-8-sig").splitlines())
    else:
        return {}
    return {Path(row[0]).stem: row[1].split()[0] for row in rows if len(row) > 1 and row[1].strip()}


def _group_sketches(listing: Listing, folder: Path) -> None:
    """Sketchy's sketches of one photo stay together, on the side that its list of test photos gives."""
    listing.layout = "Sketchy"
    table = _nearby(folder, "info/testset.txt")
    test = {Path(line).stem for line in table.read_text("utf-8-sig").split()} if table else None
    for index, entry in enumerate(listing.entries):
        photo = Path(entry.path).stem.rpartition("-")[0]
        if entry.split:
            continue
        split = "" if test is None else "test" if photo in test else "train"
        listing.entries[index] = entry._replace(group=photo, split=split)
