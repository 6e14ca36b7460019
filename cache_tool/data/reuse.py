"""Taking the rows of unchanged images from an earlier artifact, so that only new images cost any work."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.manifests import current_step
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import CachetoolError

if TYPE_CHECKING:
    import numpy as np

Digests = dict[str, Sequence[str]]  # Of the images, for each split.


class Earlier(NamedTuple):
    artifact: Artifact
    rows: dict[str, list[int]]  # For each split and image, its row there, or -1.


def find_earlier(workspace: Workspace, step: Step, digests: Callable[[Any], Digests | None]) -> Earlier | None:
    """The artifact that has most of a step's images. ``digests`` gives those of a step that treats images alike."""
    wanted, candidates = digests(step) or {}, []
    for folder in workspace.folders(step.kind):
        with suppress(CachetoolError, OSError):
            artifact = Artifact.open(folder)
            other = current_step(artifact)
            if other and other.id != step.id and not workspace.is_stale(artifact) and (had := digests(other)):
                places = {split: {digest: row for row, digest in enumerate(own)} for split, own in had.items()}
                rows = {split: [places[split].get(digest, -1) for digest in own] for split, own in wanted.items()}
                shared = sum(row >= 0 for own in rows.values() for row in own)
                if shared:
                    candidates.append((shared, Earlier(artifact, rows)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


class Reuse(NamedTuple):
    """What one part of the work can take over."""

    folder: Path | None
    rows: list[int]

    @classmethod
    def of(cls, earlier: Earlier | None, split: str, start: int, count: int) -> "Reuse":
        return (
            cls(earlier.artifact.path, earlier.rows[split][start : start + count])
            if earlier
            else cls(None, [-1] * count)
        )

    def read(self, names: Sequence[str], span: slice) -> "tuple[np.ndarray, list[np.ndarray]]":
        """Which images of the span are new, and each named array's rows for the span, where the others are right.

        If the earlier artifact is damaged or has gone, all are new and there are no arrays.
        """
        import numpy as np

        from cache_tool.system.store import ArrayReader

        rows = np.array(self.rows[span])
        if self.folder and (rows >= 0).any():
            with suppress(CachetoolError, FileNotFoundError):
                return rows < 0, [
                    ArrayReader(self.folder, name)[np.where(rows < 0, rows.max(), rows)] for name in names
                ]
        return np.ones(len(rows), bool), []


def merged(old: "Sequence[np.ndarray]", new: "np.ndarray", made: "Sequence[np.ndarray]") -> "Sequence[np.ndarray]":
    """The arrays of ``Reuse.read``, with what was ``made`` for the images that the mask ``new`` picks."""
    if new.all():
        return made
    for whole, some in zip(old, made, strict=False):
        whole[new] = some
    return old
