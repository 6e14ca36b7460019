"""A dataset given as a CSV file of path, label, and optional split and group."""

import os
import re
from pathlib import Path

from cache_tool.csv_rows import Rows, readings
from cache_tool.data.listing import Entry, Listing, class_name, held_out, role
from cache_tool.errors import InputError, one_of

# For each column, the headings that name it, best first.
_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "groupid", "subject", "subjectid", "video", "videoid"),
}


def _table(path: Path) -> tuple[dict[str, int], Rows]:
    """The columns' places, and the rows from the header on. Anything above the header is a title."""
    for rows in readings(path):
        for index, (line, cells) in enumerate(rows[:100]):
            words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            found = {name: [h for h in headings if h in words] for name, headings in _HEADINGS.items()}
            if found["path"] and found["label"]:
                if twice := [names[0] for names in found.values() if names and words.count(names[0]) > 1]:
                    raise InputError(f"{path}, line {line}: two columns are called {twice[0]!r}. Rename one.")
                return {name: words.index(names[0]) for name, names in found.items() if names}, rows[index:]
    raise InputError(f"{path} needs a header row with the columns path and label, and optionally split and group.")


def read_table(path: Path) -> Listing:
    columns, ((_, header), *rows) = _table(path)
    listing = Listing(path.parent, "CSV")
    entries: dict[str, tuple[int, Entry]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Put quotes around text that has a separator.")
        row = {name: cells[place] if place < len(cells) else "" for name, place in columns.items()}
        if empty := [name for name in ("path", "label") if not row[name]]:
            raise InputError(f"{where} has no {empty[0]}.")
        if row.get("split") and role(row["split"]) is None:
            one_of(f"{where}: the split", row["split"], ("train", "val", "test"))
        for name in ("label", "group"):
            value = row[name] = class_name(row.get(name, ""))
            if (first := spellings.setdefault((name, _loosely(value)), value)) != value:
                raise InputError(f"{where}: the {name} {value!r} is also spelled {first!r}. Use one spelling.")
        file = os.path.normpath(os.path.join(listing.root, os.path.expanduser(row["path"].replace("\\", "/"))))
        entry = Entry(listing.relative(file), row["label"], role(row.get("split", "")) or "", row["group"])
        earlier, same = entries.setdefault(entry.path, (line, entry))
        if same != entry:
            raise InputError(f"{where} and line {earlier} say different things about {entry.path}.")
        if earlier != line:
            listing.skip(file, "listed twice, and used once")
    splits = {entry.split for _, entry in entries.values()}
    if "" in splits and len(splits) > 1:
        line = next(line for line, entry in entries.values() if not entry.split)
        raise InputError(f"{path}, line {line} has no split, and other rows have one. Fill in all of them or none.")
    test = held_out(splits)
    for _, entry in entries.values():
        if test is None:
            listing.entries.append(entry._replace(split=""))
        elif entry.split in ("train", test):
            listing.entries.append(entry._replace(split="test" if entry.split == test else "train"))
        else:
            listing.skip(listing.root / entry.path, "a validation row, and the test rows are the test split")
    return listing


def _loosely(value: str) -> str:
    """Spellings that are probably one value. Single letters keep their case, as in datasets of characters."""
    value = re.sub(r"^(\d+)\.0+$", r"\1", " ".join(value.split()))
    return value if len(value) == 1 else value.casefold()
