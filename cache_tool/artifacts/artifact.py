"""A finished artifact: a folder with a manifest and the checksums of its files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

from cache_tool.errors import CachetoolError, InputError, damaged, for_caller
from cache_tool.results.drawings import DRAWINGS
from cache_tool.results.result import EXHIBITS, choose_figure
from cache_tool.system.files import CURVE, checksum, fingerprint
from cache_tool.system.locks import locked, take
from cache_tool.tables import Row, Tabular, read_numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT = 1
MANIFEST = "manifest.json"
CHECKSUMS = "checksums.json"
SCRATCH = ".scratch"
Summary = dict[str, Any]


def is_for_people(name: str) -> bool:
    """Whether a file is a table or a figure. People edit those, so no result is ever computed from one."""
    return name.endswith((".csv", ".svg", ".png")) or name in ("results.json", "rdms.h5")


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format"] > FORMAT:
        raise CachetoolError(
            f"{path} has format {record['format']}, and this cachetool reads formats up to {FORMAT}. "
            "Upgrade cachetool to open it."
        )


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """A record with its format and its own hash, so that a change to any value shows."""
    record = json.loads(json.dumps({"format": FORMAT, **record}))
    return {**record, "seal": fingerprint(record)}


def read_sealed(path: Path) -> dict[str, Any] | None:
    """What ``sealed`` made, or None if the file is missing or has changed."""
    try:
        record = json.loads(path.read_bytes())
        check_format(record, path)
        return record if record.pop("seal") == fingerprint(record) else None
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        return None


class Keyed(Protocol):
    """What a workspace needs to know of a step."""

    kind: ClassVar[str]

    @property
    def title(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def id(self) -> str: ...


@dataclass(frozen=True)
class Artifact(Tabular):
    """One stored result. It works as a path, and carries the command's numbers.

    Args:
        path: Its folder, which holds its tables, figures or weights.
        manifest: How it was made, and from what.

    Example:
        >>> base = cache_tool.train(workspace, "animals", erf=11)
        >>> base.accuracy > 0.5, (base.path / "curve.csv").exists()
        (True, True)
        >>> cache_tool.Artifact.open(base.path).accuracy == base.accuracy
        True
    """

    path: Path
    manifest: dict[str, Any] = field(repr=False)

    @classmethod
    def open(cls, path: str | PathLike[str], kind: str | None = None) -> "Artifact":
        """The artifact in a folder. With ``kind``, one of another kind is refused."""
        folder = Path(path).absolute()
        if not (folder / MANIFEST).exists() and not (folder / CHECKSUMS).exists():
            raise InputError(f"{folder} is not an artifact. `cachetool list` shows those that exist.")
        manifest = read_sealed(folder / MANIFEST)
        if manifest is None:
            raise damaged(folder, f"{MANIFEST} is missing or has changed")
        if kind and manifest["kind"] != kind:
            raise InputError(f"{folder} is of the kind {manifest['kind']!r}, and {kind!r} is needed here.")
        return cls(folder, manifest)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def id(self) -> str:
        return f"{self.manifest['kind']}/{self.manifest['key']}"

    @property
    def summary(self) -> Summary:
        """All of its numbers, as ``--json`` prints them."""
        return self.manifest["summary"]

    @property
    def accuracy(self) -> float | None:
        """The test accuracy from 0 to 1, if it is one scored network."""
        return self.summary.get("accuracy")

    @property
    def rows(self) -> list[Row]:
        """One dictionary for each row."""
        return self.summary.get("rows", [])

    @property
    def notes(self) -> list[str]:
        """What you should know when you read the rows."""
        return list(map(for_caller, self.summary.get("notes", [])))

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the main figure, or the one of that name, and return the matplotlib figure.

        With ``ax`` it is drawn there. A trained network's figure is its learning curve.
        """
        from cache_tool.results import learning, stored

        files = self.checksums["files"]
        if CURVE in files and name in (None, "learning"):
            return learning.by_epoch([("", self.manifest["title"], read_numbers(self.file(CURVE)))]).plot(ax)
        return stored.plot_stored(self._png(name), self.file(DRAWINGS) if DRAWINGS in files else None, ax)

    def _png(self, name: str | None = None) -> Path:
        listings = self.read_json(EXHIBITS) if EXHIBITS in self.checksums["files"] else []
        return self.path / f"{choose_figure(listings, name)}.png"

    def _main_png(self) -> bytes | None:
        try:
            return self._png().read_bytes()
        except (CachetoolError, OSError):
            return None

    def summarised(self, **more: Any) -> "Artifact":
        """The same artifact, with more in its summary than is stored."""
        return replace(self, manifest=self.manifest | {"summary": self.summary | more})

    @cached_property
    def checksums(self) -> dict[str, Any]:
        record = read_sealed(self.path / CHECKSUMS)
        if record is None:
            raise damaged(self.path, f"{CHECKSUMS} is missing or has changed")
        return record

    def fault(self, name: str) -> str | None:
        """What is wrong with one of the artifact's files, if anything."""
        if not (self.path / name).is_file():
            return f"{name} is missing"
        return None if checksum(self.path / name) == self.checksums["files"].get(name) else f"{name} has changed"

    def file(self, name: str) -> Path:
        """The path of a file, after checking its content."""
        if fault := self.fault(name):
            raise damaged(self.path, fault)
        return self.path / name

    def read_json(self, name: str) -> Any:
        return json.loads(self.file(name).read_bytes())

    def hold(self) -> IO[bytes]:
        """Mark the artifact as in use until the returned file is closed."""
        file = (self.path / MANIFEST).open("rb")
        take(file, exclusive=False, wait=True)
        return file


class Artifacts(Artifact):
    """The results of one command for several sources or seeds. Index it, or loop over it, to get each ``Artifact``.

    It has ``rows`` and a ``table``. Its ``path`` and ``accuracy`` raise an error, because each result has its own.

    Args:
        members: The results, in the order of their rows.
        summary: The rows, and any notes.

    Example:
        >>> bases = cache_tool.train(workspace, "animals", erf=11, seeds=2)
        >>> len(bases), bases[1].accuracy == bases.rows[1]["accuracy"]
        (2, True)
    """

    members: list[Artifact]

    def __init__(self, members: Sequence[Artifact], summary: Summary) -> None:
        vars(self).update(members=list(members), manifest={"summary": summary})

    def _refuse(self, name: str) -> NoReturn:
        raise InputError(f"There are {len(self)} results, each with its own {name}. Use result[0].{name} or .table.")

    @property
    def path(self) -> Path:
        self._refuse("path")

    @property
    def accuracy(self) -> float | None:
        self._refuse("accuracy")

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        self._refuse("plot()")

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, place: int) -> Artifact:
        return self.members[place]

    def __repr__(self) -> str:
        return f"Artifacts({self.members!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifacts) and self.members == other.members


def with_rows(artifacts: Sequence[Artifact], rows: Sequence[Row], notes: Sequence[str] = ()) -> Artifact:
    """A command's result, from its artifacts and a row for each."""
    members = [member.summarised(rows=[row], notes=list(notes)) for member, row in zip(artifacts, rows, strict=True)]
    return members[0] if len(members) == 1 else Artifacts(members, {"rows": list(rows), "notes": list(notes)})


@contextmanager
def unused(folder: Path) -> Iterator[None]:
    """Keep readers out of an artifact, or refuse if it has one."""
    with locked(folder / MANIFEST, refuse=str(folder)) if (folder / MANIFEST).is_file() else nullcontext():
        yield
