"""A dataset given as a CSV file of path, label, and optional split and group."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cache_tool.errors import InputError, one_of
from cache_tool.images.listing import Entry, Listing, class_name, held_out, role
from cache_tool.images.locating import locate
from cache_tool.tables import Lines, readings

# For each column, the headings that name it, best first.
_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "paths", "filepaths", "imagepaths",
             "imgpath", "relativepath", "filenames", "files", "images", "img", "imagename", "imgname", "imagefile",
             "imagefilename", "fname", "imageid", "imgid", "id", "idcode", "name"),
    "label": ("label", "class", "classname", "category", "labels", "classes", "classnames", "categories", "labelname",
              "species", "breed", "diagnosis", "dx", "target", "classid", "classlabel", "labelid", "categoryid"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "groupid", "subject", "subjectid", "video", "videoid"),
}  # fmt: skip


def find_columns(path: Path, known: Mapping[str, Sequence[str]], needed: Sequence[str]) -> tuple[dict[str, int], Lines]:
    """The places of the columns that have ``known`` headings, and the rows from the header on, below any title."""
    headers = []
    for rows in readings(path):
        for index, (_, cells) in enumerate(rows[:100]):
            words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            named = {name: next((h for h in headings if h in words), "") for name, headings in known.items()}
            if all(named[name] for name in needed):
                rank = sum(known[name].index(named[name]) if named[name] else 99 for name in list(known)[:2])
                headers.append((rank, index, rows, words, {name: word for name, word in named.items() if word}))
        if headers:  # A title may have such words too, and then stands above another row that has.
            below = {index - 1: words for _, index, _, words, _ in headers}
            headers = [header for header in headers if below.get(header[1], header[3]) == header[3]]
            _, index, rows, words, named = min(headers, key=lambda header: header[:2])
            if twice := [word for word in named.values() if words.count(word) > 1]:
                raise InputError(f"{path}, line {rows[index][0]}: two columns are called {twice[0]!r}. Rename one.")
            return {name: words.index(word) for name, word in named.items()}, rows[index:]
    optional = " and ".join(name for name in known if name not in needed)
    more = f", and optionally {optional}" * bool(optional)
    raise InputError(f"{path} needs a header row with the columns {' and '.join(needed)}{more}.")


def read_table(path: Path, *, dataset: bool = True) -> Listing:
    """Unless it is a ``dataset``, labels are optional, splits are ignored, and every row counts, repeats too."""
    needed = ("path", "label") if dataset else ("path",)
    columns, ((_, header), *rows) = find_columns(path, _HEADINGS, needed)
    columns = {name: place for name, place in columns.items() if dataset or name in ("path", "label")}
    listing = Listing(path.parent, "CSV")
    listed: list[tuple[int, Entry]] = []
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Put quotes around text that has a separator.")
        row = {name: cells[place] if place < len(cells) else "" for name, place in columns.items()}
        if empty := [name for name in needed if not row[name]]:
            raise InputError(f"{where} has no {empty[0]}.")
        if row.get("split") and role(row["split"]) is None:
            one_of(f"{where}: the split", row["split"], ("train", "val", "test"))
        for name in ("label", "group"):
            value = row[name] = class_name(row.get(name, ""))
            if (first := spellings.setdefault((name, _loosely(value)), value)) != value:
                raise InputError(f"{where}: the {name} {value!r} is also spelled {first!r}. Use one spelling.")
        file = os.path.normpath(
            os.path.join(listing.root, os.path.expanduser(whole_number(row["path"]).replace("\\", "/")))
        )
        listed.append(
            (line, Entry(listing.relative(file), row["label"], role(row.get("split", "")) or "", row["group"]))
        )
    located, entries = locate(path, [entry for _, entry in listed]), dict[str, tuple[int, Entry]]()
    if not dataset:
        return Listing(path.parent, "CSV", located)
    for (line, _), entry in zip(listed, located, strict=True):
        earlier, same = entries.setdefault(entry.path, (line, entry))
        if same != entry:
            raise InputError(f"{path}, line {line} and line {earlier} say different things about {entry.path}.")
        if earlier != line:
            listing.skip(listing.root / entry.path, "listed twice, and used once")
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


def whole_number(value: str) -> str:
    """A spreadsheet may write the number 7 as 7.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", value)


def _loosely(value: str) -> str:
    """Spellings that are probably one value. Single letters keep their case, as in datasets of characters."""
    value = whole_number(" ".join(value.split()))
    return value if len(value) == 1 else value.casefold()
