"""Comparing a dataset's files with what was last seen, reading only those that changed."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cache_tool import progress
from cache_tool.artifacts.artifact import read_sealed, sealed
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.splitting import make_split
from cache_tool.errors import InputError, some_of
from cache_tool.images.listing import SPLITS, Entry, Listing
from cache_tool.images.table import read_table
from cache_tool.images.trees import read_tree
from cache_tool.system.files import digest, fingerprint, write_json
from cache_tool.system.threads import in_parallel

INDEX = "index.json"
MAX_CLASSES = 30_000


class Seen(NamedTuple):
    stamp: str  # Size and times. Empty if the file was too fresh for its times to show the next change.
    digest: str
    picture: str
    problem: str
    label: str = ""
    side: str = ""
    extent: Sequence[float] = ()  # Of a deep image's values.
    oddities: str | None = None  # None in a scan of version 0.1.0, which looked for neither.
    name: str = ""  # Its path in the index, if that is an earlier one.


@dataclass
class Scan:
    root: str
    signature: str  # Of the listing and the stamps. While it holds, nothing has changed.
    files: dict[str, Seen]
    facts: dict[str, Any]  # The fields of the Dataset step.
    value_range: Sequence[float] | None = None  # None in a scan of version 0.1.0.

    @staticmethod
    def _path(workspace: Workspace, name: str) -> Path:
        return workspace.path / "scans" / f"{fingerprint(name)}.json"

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "Scan | None":
        record = read_sealed(cls._path(workspace, name))
        if record is None:
            return None
        files = {path: Seen(*row) for path, row in record["files"].items()}
        return cls(record["root"], record["signature"], files, record["facts"], record.get("value_range"))

    def save(self, workspace: Workspace, name: str) -> None:
        write_json(self._path(workspace, name), sealed(vars(self)))

    def index(self) -> dict[str, Any]:
        """All that identifies a dataset. Every later array has its rows in this order."""
        used = sorted((seen.name or path, seen) for path, seen in self.files.items() if seen.side)
        classes = sorted({seen.label for _, seen in used})
        number = {name: label for label, name in enumerate(classes)}
        splits: dict[str, dict[str, list[Any]]] = {}
        for side in SPLITS:
            rows = [(path, seen) for path, seen in used if seen.side == side]
            splits[side] = {
                "paths": [path for path, _ in rows],
                "labels": [number[seen.label] for _, seen in rows],
                "digests": [seen.digest for _, seen in rows],
            }
        return {"classes": classes, "splits": splits} | ({"range": list(self.value_range)} if self.value_range else {})


def list_dataset(path: Path, class_level: int | None = None) -> Listing:
    return read_tree(path, class_level) if path.is_dir() else read_table(path)


def stamp_files(listing: Listing) -> list[str | None]:
    """Each entry's stamp, or None for a file that is not there. ctime shows even an edit that restores mtime."""
    now = time.time_ns()
    stamps: list[str | None] = []
    root = str(listing.root)
    for entry in listing.entries:
        try:
            stat = os.stat(f"{root}/{entry.path}")
        except (FileNotFoundError, NotADirectoryError):
            stamps.append(None)
            continue
        tick = 20_000_000 if stat.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        fresh = abs(now - stat.st_ctime_ns) < tick
        stamps.append("" if fresh else f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")
    return stamps


def still_on_disk(root: str, files: dict[str, Seen]) -> set[str]:
    """The digests of the files that still hold what was seen in them. Those whose stamp holds are not read."""
    stamps = stamp_files(Listing(Path(root), entries=[Entry(path, "") for path in files]))

    def is_intact(item: tuple[str, str | None]) -> bool:
        path, stamp = item
        if stamp and stamp == files[path].stamp:
            return True
        return Path(root, path).is_file() and digest(Path(root, path).read_bytes()) == files[path].digest

    intact = in_parallel(is_intact, list(zip(files, stamps, strict=True)))
    return {seen.digest for seen, same in zip(files.values(), intact, strict=True) if same}


def signature(listing: Listing, stamps: Sequence[str | None], skip_unreadable: bool) -> str:
    return "" if "" in stamps else fingerprint([listing.entries, stamps, skip_unreadable])


def _is_complete(path: str, seen: Seen) -> bool:
    """A JPEG is never deep, so it is not read again for that."""
    return seen.oddities is not None or (not seen.problem and path.lower().endswith((".jpg", ".jpeg")))


def inspect_files(listing: Listing, stamps: Sequence[str | None], earlier: Scan | None) -> dict[str, Seen]:
    classes = len({entry.label for entry in listing.entries})
    if classes > MAX_CLASSES:
        raise InputError(f"{listing.root} has {classes:,} classes, and the limit is {MAX_CLASSES:,}.")
    known = earlier.files if earlier else {}
    files, changed = {}, []
    for entry, stamp in zip(listing.entries, stamps, strict=True):
        if stamp is None:
            files[entry.path] = Seen("", "", "", "the file does not exist")
        elif stamp and (seen := known.get(entry.path)) and seen.stamp == stamp and _is_complete(entry.path, seen):
            files[entry.path] = seen._replace(label="", side="", name="")
        else:
            changed.append((entry.path, stamp))
    if changed:
        from cache_tool.images.pictures import inspect

        found = in_parallel(inspect, [f"{listing.root}/{path}" for path, _ in changed])
        with progress.listener.track(f"Checking {len(changed):,} images", len(changed)) as advance:
            for (path, stamp), inspection in zip(changed, found, strict=True):
                files[path] = Seen(stamp, **inspection._asdict())
                advance(1)
    return files


def refuse_unreadable(root: Path, files: dict[str, Seen], option: str) -> None:
    if problems := [f"  {root / path}: {seen.problem}" for path, seen in sorted(files.items()) if seen.problem]:
        advice = "Repair or delete them" + f", or leave them out with {option}" * bool(option)
        raise InputError("\n".join([f"These images cannot be read ({len(problems):,}):", *problems, f"{advice}."]))


def assign_sides(listing: Listing, files: dict[str, Seen], earlier: Scan | None) -> None:
    """Give each readable file its label and side, and refuse a dataset that cannot be trained and tested."""
    entries = [entry for entry in listing.entries if not files[entry.path].problem]
    if len({entry.label for entry in entries}) < 2:
        found = f"only the class {entries[0].label!r}" if entries else "no images in class folders"
        raise InputError(f"{listing.root} has {found}. A dataset needs two classes or more, one folder for each.")
    sides = [entry.split for entry in entries]
    if all(sides):
        _check_groups(listing, entries)
    else:
        before = earlier.files if earlier else {}
        by_content = {key: seen.side for seen in before.values() if seen.side for key in (seen.picture, seen.digest)}
        by_path = {path: seen.side for path, seen in before.items() if earlier and earlier.root == str(listing.root)}
        pictures = [files[entry.path].picture for entry in entries]
        kept = [
            by_content.get(files[e.path].digest) or by_content.get(files[e.path].picture) or by_path.get(e.path, "")
            for e in entries
        ]
        sides = make_split([e.label for e in entries], pictures, [e.group for e in entries], kept)
        _check_groups(listing, [entry._replace(split=side) for entry, side in zip(entries, sides, strict=True)])
    trained = {entry.label for entry, side in zip(entries, sides, strict=True) if side == "train"}
    if untrained := sorted({entry.label for entry in entries} - trained):
        raise InputError(f"In {listing.root}, these classes have test images only: {', '.join(untrained[:20])}.")
    if "test" not in sides:
        raise InputError(f"{listing.root} has too few distinct images or groups to set a test split aside.")
    for entry, side in zip(entries, sides, strict=True):
        files[entry.path] = files[entry.path]._replace(label=entry.label, side=side)


def _check_groups(listing: Listing, entries: list[Entry]) -> None:
    sides = Counter(group for group, _ in {(entry.group, entry.split) for entry in entries if entry.group})
    if both := sorted(group for group, count in sides.items() if count > 1):
        raise InputError(
            f"In {listing.root}, these groups would be in both train and test: {', '.join(both[:20])}. Give each "
            "group one side in the split column, or add the dataset under a new name for a new split."
        )


def shared_pictures(files: dict[str, Seen]) -> list[tuple[str, str]]:
    """Pairs of a training and a test file that show the same picture."""
    trained = {seen.picture: path for path, seen in files.items() if seen.side == "train"}
    return [(trained[s.picture], path) for path, s in files.items() if s.side == "test" and s.picture in trained]


def cautions(files: dict[str, Seen], fit: str) -> list[str]:
    """Sentences on files that are used, but perhaps not as their owner expects."""
    used = {path: seen for path, seen in sorted(files.items()) if seen.side}
    first = {seen.picture: path for path, seen in reversed(used.items())}
    twice = [f"{first[s.picture]} = {path}" for path, s in used.items() if used[first[s.picture]].label != s.label]
    pages, centre, whole = (
        [path for path, seen in used.items() if word in (seen.oddities or "")] for word in ("pages", "centre", "whole")
    )
    found = {
        "Pictures that are in two classes": twice,
        "Files with several pages, of which only the first is used": pages,
        "Images that are blank": whole,
        "Images whose central crop is blank; --fit pad or --fit squash keeps their edges": (
            sorted({*centre} - {*whole}) if fit == "crop" else []
        ),
    }
    return [f"{what} ({len(paths):,}): {some_of(paths)}" for what, paths in found.items() if paths]
