"""cachetool.toml: where each dataset is, and its recipe."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from cache_tool.artifacts.artifact import FORMAT, check_format
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.recipe import Recipe, make_recipe
from cache_tool.system.files import CONFIG, writable, write_whole


class DataOptions(TypedDict, total=False):
    preset: Annotated[str | None, "The recipe: paper (the default), small or imagenet."]
    size: Annotated[int | None, "The side of the crop that networks see."]
    resize: Annotated[int | None, "The side that images are resized to. The default is in proportion to the size."]
    width: Annotated[float | None, "Multiplies every layer's channels."]
    epochs: Annotated[int | None, "Stretches the whole schedule."]
    learning_rate: Annotated[float | None, "The rate before it decays."]
    batch: Annotated[int | None, "The images in one step."]
    flip: Annotated[bool | None, "Whether training flips images. Turn it off if left and right matter to the labels."]
    views: Annotated[int | None, "The cached crops and flips of each training image."]
    bits: Annotated[int | None, "The bits of a cached value: 4 to 8, 16, or 32 for lossless."]
    fit: Annotated[str | None, "How an image becomes square: crop (the default), pad or squash."]
    class_level: Annotated[int | None, "With two levels of folders, which one names the classes: 1 or 2."]
    skip_unreadable: Annotated[bool | None, "Leaves out images that cannot be read."]


@dataclass(frozen=True)
class DatasetEntry:
    path: Path
    recipe: Recipe
    skip_unreadable: bool
    class_level: int | None
    settings: dict[str, Any]  # The keys as written, apart from the path.


def make_entry(path: Path, settings: dict[str, Any]) -> DatasetEntry:
    for key in settings:
        one_of("The key", key, ("path", *DataOptions.__annotations__))
    recipe = dict(settings)
    skip = recipe.pop("skip_unreadable", False)
    one_of("The skip_unreadable setting", skip, (True, False))
    level = recipe.pop("class_level", None)
    in_range("class_level", 1 if level is None else level, 1, 2)
    return DatasetEntry(path, make_recipe(**recipe), skip, level, settings)


def read_entries(workspace: Workspace) -> dict[str, DatasetEntry]:
    file = workspace.path / CONFIG
    if not file.exists():
        return {}
    where = str(file)
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
        in_range("format", document.setdefault("format", FORMAT), 1, 1_000_000)
        check_format(document, file)
        for key in document:
            one_of("The key", key, ("format", "datasets"))
        tables = document.get("datasets", {})
        if not isinstance(tables, dict):
            raise InputError("Each dataset needs a table [datasets.NAME].")
        entries = {}
        for name, table in tables.items():
            where = f"{file}, [datasets.{name}]"
            if not isinstance(table, dict) or not isinstance(table.get("path"), str):
                raise InputError('It needs a line such as path = "/data/images".')
            path = workspace.path / Path(table.pop("path")).expanduser()
            entries[name] = make_entry(path, table)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{where}: {error}") from None
    return entries


def mark_workspace(workspace: Workspace) -> None:
    """Create the file. A folder that has one is never taken for a class."""
    with workspace.lock("config"):
        if not (workspace.path / CONFIG).exists() and writable(workspace.path):
            write_whole(workspace.path / CONFIG, f"format = {FORMAT}\n".encode())


def write_entry(workspace: Workspace, name: str, entry: DatasetEntry | None) -> None:
    """Set one dataset's keys, or with None delete them. The user's comments and the other entries stay as they are."""
    import tomlkit

    file = workspace.path / CONFIG
    with workspace.lock("config"):
        document = tomlkit.parse(file.read_text("utf-8-sig"))
        tables = document.setdefault("datasets", tomlkit.table(is_super_table=True))
        if entry is None:
            tables.pop(name, None)
        else:
            inside = entry.path.is_relative_to(workspace.path)  # Such a dataset moves with the workspace.
            path = entry.path.relative_to(workspace.path) if inside else entry.path
            tables.setdefault(name, {}).update(path=str(path), **entry.settings)
        write_whole(file, tomlkit.dumps(document).encode())
