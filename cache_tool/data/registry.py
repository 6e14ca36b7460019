"""Datasets by name: adding them, and opening them as their files are now."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from cache_tool import progress
from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data import history, scanning
from cache_tool.data.catalogue import BY_HAND, FETCHABLE
from cache_tool.data.config import DataOptions, DatasetEntry, make_entry, mark_workspace, read_entries, write_entry
from cache_tool.data.scanning import Scan, Seen
from cache_tool.data.steps import Dataset
from cache_tool.errors import InputError, one_of
from cache_tool.images.listing import Listing
from cache_tool.public import public
from cache_tool.recipe import Recipe
from cache_tool.system.files import CONFIG, fingerprint, writable
from cache_tool.tables import Record, Table


@public
def add_data(
    workspace: Workspace, name: str, path: str | Path, *, replace: bool = False, **options: Unpack[DataOptions]
) -> Record:
    """Check a dataset's images, split them, and set its recipe.

    Adding a name again keeps the settings that are not given.

    Args:
        name: The name that other commands will take as the dataset.
        path: A folder with one folder for each class, or a CSV file.
        replace: Points an existing name at another place.

    Returns:
        The layout, the split, the recipe, what was skipped and why, and a row for each class.

    Example:
        >>> found = cache_tool.add_data(workspace, "animals", "photos", preset="small")
        >>> [row["class"] for row in found["rows"]], found["train"], found["test"]
        (['eyeglasses', 'horse', 'zebra'], 60, 15)
    """
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise InputError(
            f"The name {name!r} must be up to 64 letters, digits and . _ + -, and start with a letter or digit."
        )
    path = Path(path).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path == workspace.path or (path / CONFIG).exists():
        raise InputError(f"{path} cannot be both a dataset and a workspace. Choose another --workspace.")
    old = read_entries(workspace).get(name)
    if old and old.path.resolve() != path and not replace:
        raise InputError(f"The dataset {name} is at {old.path}. Add --replace to point it at {path}.")
    settings = (old.settings if old else {}) | {key: value for key, value in options.items() if value is not None}
    entry = make_entry(path, settings)
    with workspace.lock(f"scan-{name}", f"the dataset {name}"):
        mark_workspace(workspace)
        listing = scanning.list_dataset(path, entry.class_level)
        if listing.doubt:
            raise InputError(listing.doubt)
        earlier = Scan.load(workspace, name) or (history.recover(workspace, name, listing) if old else None)
        if "preset" not in settings:
            entry = make_entry(path, {"preset": "imagenet" if listing.layout == "ImageNet" else "paper"} | settings)
        scan = _rescan(workspace, name, entry, listing, scanning.stamp_files(listing), earlier, adding=True)
        scan.save(workspace, name)
        write_entry(workspace, name, entry)
    dataset = Dataset(name, **scan.facts)
    (artifact,) = build(workspace, [dataset], quiet=True)
    counts = Counter((seen.label, seen.side) for seen in scan.files.values())
    for file, seen in scan.files.items():
        if seen.problem:
            listing.skipped.setdefault("unreadable", []).append(f"{file} ({seen.problem})")
    found = {
        "name": name,
        "path": str(artifact.path),
        "layout": listing.layout,
        "split": "the dataset's own" if listing.entries[0].split else "made here, 80/20 in each class",
        "train": scan.facts["train"],
        "test": scan.facts["test"],
        "recipe": entry.recipe.settings(),
        "rows": [
            {"class": label, "train": counts[label, "train"], "test": counts[label, "test"]}
            for label in sorted({label for label, side in counts if side})
        ],
        "skipped": listing.skipped,
        "in_both_splits": scanning.shared_pictures(scan.files),
        "notes": [*scanning.cautions(scan.files, entry.recipe.fit), *filter(None, [dataset.remark])],
    }
    return Record(found)


@public
def remove_data(workspace: Workspace, name: str) -> Record:
    """Forget a dataset's name. Its images, its split and its results stay, and apply again if it is added again.

    Args:
        name: A name from `cachetool data list`.

    Returns:
        Its name and path.

    Example:
        >>> _ = cache_tool.add_data(workspace, "spare", "photos")
        >>> cache_tool.remove_data(workspace, "spare")["name"]
        'spare'
    """
    entries = read_entries(workspace)
    one_of("The dataset", name, list(entries))
    with workspace.lock(f"scan-{name}", f"the dataset {name}"):
        write_entry(workspace, name, None)
    return Record(name=name, path=str(entries[name].path))


@public
def list_data(workspace: Workspace) -> Table:
    """Show the datasets and their recipes.

    Args:

    Returns:
        A row for each dataset, with its name, place, size and recipe as they were last seen.

    Example:
        >>> [(row["name"], row["classes"]) for row in cache_tool.list_data(workspace)]
        [('animals', 3)]
    """
    rows = Table()
    for name, entry in read_entries(workspace).items():
        scan = Scan.load(workspace, name)
        counts = {key: scan.facts[key] if scan else None for key in ("classes", "train", "test")}
        rows.append({"name": name, "path": str(entry.path), **counts, "recipe": entry.recipe.settings()})
    return rows


def open_dataset(workspace: Workspace, name: str | Path) -> tuple[Dataset, Recipe]:
    """A dataset as its files are now. ``name`` may also be a path, which is then added."""
    name, entry = _look_up(workspace, str(name))
    with workspace.lock(f"scan-{name}", f"the dataset {name}"):
        listing = scanning.list_dataset(entry.path, entry.class_level) if entry.path.exists() else Listing(entry.path)
        scan = Scan.load(workspace, name) or history.recover(workspace, name, listing)
        stamps = scanning.stamp_files(listing)
        if all(stamp is None for stamp in stamps):
            if scan is None:
                raise InputError(f"{entry.path} has no images. Run `cachetool data add {name} PATH --replace`.")
            progress.listener.warn(f"The images of {name} are gone from {entry.path}. Using what is stored.")
        elif (
            not scan
            or not scan.signature
            or scan.value_range is None
            or scan.signature != scanning.signature(listing, stamps, entry.skip_unreadable)
        ):
            before, scan = scan, _rescan(workspace, name, entry, listing, stamps, scan, adding=False)
            if writable(workspace.path / "scans"):
                scan.save(workspace, name)
            if before and before.facts["content"] != scan.facts["content"]:
                what = "scale of the deep images" if before.value_range is None and scan.value_range else "images"
                progress.listener.warn(f"The {what} of {name} changed, so its earlier results no longer apply.")
    return Dataset(name, **scan.facts), entry.recipe


def _look_up(workspace: Workspace, name: str) -> tuple[str, DatasetEntry]:
    entries = read_entries(workspace)
    if name in entries:
        return name, entries[name]
    path = Path(name).expanduser().resolve()
    if name and path.exists():
        if named := [known for known, entry in entries.items() if entry.path.resolve() == path]:
            return named[0], entries[named[0]]
        name = re.sub(r"\W+", "-", path.name if path.is_dir() else path.stem).strip("-")[:50] or "data"
        name += f"-{fingerprint(str(path))[:4]}" if name in entries else ""
        found = add_data(workspace, name, path)
        skipped = sum(map(len, found["skipped"].values()))
        progress.listener.note(
            f"Added {path} as {name}: {len(found['rows'])} classes, {found['train']:,} training and "
            f"{found['test']:,} test images, {skipped:,} paths skipped."
        )
        for note in found["notes"]:
            progress.listener.warn(note)
        return name, read_entries(workspace)[name]
    command = f"data fetch {name}" if name in FETCHABLE or name in BY_HAND else f"data add {shlex.quote(name)} PATH"
    known = f" It has: {', '.join(entries)}." if entries else ""
    raise InputError(f"{workspace.path} has no dataset {name!r}.{known} Run `cachetool {command}` first.")


def _rescan(
    workspace: Workspace, name: str, entry: DatasetEntry, listing: Listing, stamps: list[str | None],
    earlier: Scan | None, *, adding: bool,
) -> Scan:  # fmt: skip
    from cache_tool.images.depth import value_range

    again = f"cachetool data add {name} {shlex.quote(str(entry.path))}"
    files = scanning.inspect_files(listing, stamps, earlier)
    if earlier and not adding:
        present = {seen.digest for seen in files.values()}
        there = {item.path for item, stamp in zip(listing.entries, stamps, strict=True) if stamp is not None}
        missing = [(path, seen) for path, seen in earlier.files.items() if seen.side and path not in there]
        if gone := [path for path, seen in missing if seen.digest not in present]:
            raise InputError(
                f"Images of {name} are gone ({len(gone):,}, such as {gone[0]}). Restore them, or run `{again}` "
                "to go on without them."
            )
    if not entry.skip_unreadable:
        scanning.refuse_unreadable(listing.root, files, f"`{again} --skip-unreadable`")
    scanning.assign_sides(listing, files, earlier)
    scan = Scan(str(listing.root), scanning.signature(listing, stamps, entry.skip_unreadable), files, {})
    scan.value_range = value_range(seen.extent for seen in files.values() if seen.side)
    history.keep_names(workspace, scan, earlier)
    index = scan.index()
    scan.facts = {
        "content": fingerprint(index),
        "classes": len(index["classes"]),
        **{split: len(columns["paths"]) for split, columns in index["splits"].items()},
        **_measure(listing.root, files, scan.value_range),
        "value_range": scan.value_range,
    }
    return scan


def _measure(root: Path, files: dict[str, Seen], value_range: Sequence[float]) -> dict[str, float]:
    """For the plan's estimates: how well a few decoded images compress, and the mean size of their files."""
    import zlib

    from cache_tool.images.pictures import decode
    from cache_tool.recipe import Preprocessing

    paths = sorted(path for path, seen in files.items() if seen.side)
    contents = [(root / path).read_bytes() for path in paths[:: -(-len(paths) // 12)]]
    pixels = b"".join(decode(content, Preprocessing(128, 128), value_range).tobytes() for content in contents)
    return {
        "density": round(len(zlib.compress(pixels, 1)) / len(pixels), 3),
        "file_bytes": sum(map(len, contents)) // len(contents),
    }
