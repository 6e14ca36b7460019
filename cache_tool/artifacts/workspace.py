"""The workspace: one folder that holds every artifact, found by kind and key."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cache_tool import progress
from cache_tool.artifacts.artifact import MANIFEST, SCRATCH, Artifact, Keyed, read_sealed, unused
from cache_tool.artifacts.records import KINDS
from cache_tool.artifacts.user_files import keep, peoples_files
from cache_tool.errors import CachetoolError, InputError, some_of
from cache_tool.system.files import checksum, shared_like, write_whole
from cache_tool.system.locks import locked

KEPT = "kept"
REPLACES = f"{SCRATCH}/replaces"  # A draft with this file is to take the place of a damaged artifact.
_FOLDER = re.compile(r"(?!\.)\S*-[0-9a-f]{16}")  # Neither macOS's ._ files nor "Copy of ..." folders.


def id_of(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name[-16:]}"


def name_of(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"


def _readable(title: str) -> str:
    return re.sub(r"[^\w.]+", "-", title).strip("-.").encode()[:200].decode(errors="ignore")


def _original(folders: list[Path]) -> Path:
    """Of folders that end in one key, the one that cachetool named. The others are people's copies."""
    if len(folders) == 1:
        return folders[0]
    titles = [_readable(found["title"]) for folder in folders if (found := read_sealed(folder / MANIFEST))]
    return min(folders, key=lambda folder: (folder.name[:-17] not in titles, len(folder.name)))


class Workspace:
    """The folder that holds your datasets' settings and every result. It is made when something is first stored.

    Args:
        path: The folder. The default is ``$CACHETOOL_WORKSPACE``, or else ``./cachetool-workspace``.

    Example:
        >>> cache_tool.Workspace("elsewhere").path.name
        'elsewhere'
    """

    def __init__(self, path: str | Path | None = None) -> None:
        chosen = path or os.environ.get("CACHETOOL_WORKSPACE") or "cachetool-workspace"
        self.path = Path(chosen).expanduser().resolve()
        if self.path.is_file():
            raise InputError(f"--workspace must be a folder, and {self.path} is a file.")

    @classmethod
    def holding(cls, artifact: Artifact) -> "Workspace":
        return cls(artifact.path.parent.parent)

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def folders(self, kind: str, key: str = "") -> list[Path]:
        parent, by_key = self.path / kind, dict[str, list[Path]]()
        for name in os.listdir(parent) if parent.is_dir() else ():
            if name.endswith(key) and _FOLDER.fullmatch(name) and (parent / name).is_dir():
                by_key.setdefault(name[-16:], []).append(parent / name)
        return sorted(map(_original, by_key.values()))

    def all_folders(self) -> Iterator[Path]:
        for kind in KINDS:
            yield from self.folders(kind)

    def locate(self, artifact_id: str) -> Path | None:
        return next(iter(self.folders(*artifact_id.split("/"))), None)

    def find(self, step: Keyed) -> Artifact | None:
        """The step's artifact, unless it is missing, stale, or waiting for its replacement."""
        folder = self.locate(step.id)
        if folder is None or (self.draft(step.id) / REPLACES).exists():
            return None
        artifact = Artifact.open(folder)
        return None if self.is_stale(artifact) else artifact

    def get(self, step: Keyed) -> Artifact:
        artifact = self.find(step)
        if artifact is None:
            raise CachetoolError(
                f"{self.path / step.kind} lacks {step.title}, or it is stale. Repeat the command that made it."
            )
        return artifact

    def is_stale(self, artifact: Artifact) -> bool:
        """Whether a network that the artifact came from has since been trained again, to other weights."""
        return any(self.weights(owner) not in (None, had) for owner, had in artifact.manifest["lineage"].items())

    def weights(self, artifact_id: str) -> str | None:
        """The hash of the newest weights that a network has had."""
        if (folder := self.locate(artifact_id)) and (manifest := read_sealed(folder / MANIFEST)):
            return manifest["weights"]
        last = self._private("weights", artifact_id)
        return last.read_text() if last.exists() else None

    def remember_weights(self, artifact_id: str, weights: str) -> None:
        """Keep the newest hash, so that removing a retrained network revives nothing stale."""
        write_whole(self._private("weights", artifact_id), weights.encode())

    def _private(self, folder: str, name: str) -> Path:
        return self.path / f".{folder}" / name.replace("/", "-")

    def disk_of(self, kind: str) -> Path:
        """The workspace, or the kind's own folder if that leads to another disk. No rename can cross disks."""
        folder = self.path / kind
        if folder.is_symlink() and not folder.exists():
            raise CachetoolError(f"{folder} is a link to {folder.readlink()}, which is gone. Make that folder again.")
        return folder if folder.is_symlink() or folder.is_mount() else self.path

    def draft(self, artifact_id: str) -> Path:
        """Where an artifact is built, and resumed from."""
        return self.disk_of(artifact_id.partition("/")[0]) / ".building" / artifact_id.replace("/", "-")

    def drafts(self) -> list[Path]:
        homes = [self.path, *(self.path / kind for kind in KINDS)]
        return sorted(folder for home in homes for folder in home.glob(".building/[!.]*-*"))

    def destination(self, step: Keyed) -> Path:
        return self.path / step.kind / f"{_readable(step.title)}-{step.key}"

    @contextmanager
    def lock(self, name: str, title: str = "", *, wait: bool = True) -> Iterator[None]:
        """For changing something. What is made meanwhile is open to all who may write to the workspace."""
        waiting = f"Waiting for another process, which is working on {title}." if title else ""
        with shared_like(self.path), locked(self._private("locks", name), waiting, "" if wait else title):
            yield

    def kept(self, folder: Path) -> list[Path]:
        """Where ``discard`` has put files from this folder."""
        return sorted((self.path / KEPT).glob(f"{folder.parent.name}-*-{folder.name[-16:]}*"))

    def discard(
        self, folder: Path, *, precious: Collection[str] = (), replacement: Mapping[str, str] | None = None
    ) -> Path | None:
        """Delete an artifact. It leaves in one rename, so no reader ever finds half of it.

        People's files and the ``precious`` ones are first put into a folder, which is returned. ``replacement``
        has the checksums of the artifact that takes its place, whose files need no keeping.
        """
        trash = self.disk_of(folder.parent.name) / ".trash" / secrets.token_hex(8)
        with shared_like(self.path), unused(folder):
            trash.parent.mkdir(exist_ok=True)
            names = peoples_files(folder, replacement)
            for name in sorted({*precious} - {*names}):
                if (folder / name).is_file() and checksum(folder / name) != (replacement or {}).get(name):
                    names.append(name)
            kept = keep(folder, names, self.path / KEPT) if names else None
            folder.rename(trash)
        if kept:
            progress.listener.warn(f"These files of {name_of(folder)} are kept in {kept}: {some_of(names)}.")
        # With whatever a killed process left. The folder itself stays, as another process may be about to use it.
        for discarded in trash.parent.iterdir():
            shutil.rmtree(discarded, ignore_errors=True)
        return kept


def open_current(path: str | os.PathLike[str], kind: str, command: str) -> Artifact:
    """An artifact that a user names, unless it is stale. ``command`` is the one that makes it."""
    artifact = Artifact.open(path, kind)
    if Workspace.holding(artifact).is_stale(artifact):
        raise CachetoolError(f"{artifact.path} is stale: its base was trained again. Repeat `cachetool {command}`.")
    return artifact
