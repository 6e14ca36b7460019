"""The one type for a set of images, wherever they are kept."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cache_tool.errors import CachetoolError, InputError
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import digest
from cache_tool.system.threads import in_parallel

if TYPE_CHECKING:
    import numpy as np

Reader = Callable[[list[Any], Preprocessing, Sequence[float]], "np.ndarray"]


class File(NamedTuple):
    """An image file. With a ``digest``, reading it fails if it is no longer the file that was checked."""

    root: str
    path: str
    digest: str = ""

    def read(self) -> bytes:
        path = Path(self.root, self.path)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise CachetoolError(
                f"{path} is needed and is gone. Restore it; if a dataset has moved, use `cachetool data add --replace`."
            ) from None
        if self.digest and digest(content) != self.digest:
            raise CachetoolError(f"{path} changed while the command ran. Repeat the command.")
        return content


def decode_all(items: list[Any], preprocessing: Preprocessing, value_range: Sequence[float]) -> "np.ndarray":
    """Decode and resize files, PIL images or (H, W, C) arrays, on all cores."""
    import numpy as np

    from cache_tool.images import pictures

    def square(item: Any) -> np.ndarray:
        if not isinstance(item, File):
            return pictures.square(item, preprocessing, value_range)
        content = item.read()
        if item.path.endswith(".npy"):
            return pictures.square(np.load(io.BytesIO(content)), preprocessing, value_range)
        try:
            return pictures.decode(content, preprocessing, value_range)
        except pictures.UNREADABLE as error:
            raise InputError(
                f"{Path(item.root, item.path)} cannot be read: {pictures.problem(error, content)}."
            ) from None

    return pictures.stacked(list(in_parallel(square, items)), preprocessing.resize)


@dataclass(frozen=True)
class Images:
    """Images in one order, with any labels. None is decoded until its pixels are asked for."""

    name: str
    paths: Sequence[str]  # What tables and messages call each image.
    labels: Sequence[str]  # Empty text where an image has none.
    items: Sequence[Any]  # What ``read`` takes for each image.
    value_range: Sequence[float] = ()  # Black and white in those of more than 8 bits.
    read: Reader = decode_all  # It gives squares of ``resize`` px, or else the finished crops.
    integer_labels: bool = False  # Whether the labels were given as numbers, and not as names of folders.

    @classmethod
    def of_files(
        cls, name: str, root: str, paths: Sequence[str], digests: Sequence[str] = (),
        labels: Sequence[str] = (), value_range: Sequence[float] = (),
    ) -> "Images":  # fmt: skip
        empty = [""] * len(paths)
        files = [File(root, path, known) for path, known in zip(paths, digests or empty, strict=True)]
        return cls(name, paths, labels or empty, files, value_range)

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Collection[int]) -> "Images":
        paths, labels, items = ([column[row] for row in rows] for column in (self.paths, self.labels, self.items))
        return replace(self, paths=paths, labels=labels, items=items)

    def pieces(self, size: int) -> "Iterator[tuple[int, Images]]":
        """Runs of so many images, each with its first row."""
        rows = range(len(self))
        return ((start, self.take(rows[start : start + size])) for start in rows[::size])

    def squares(self, preprocessing: Preprocessing, rows: Collection[int] | None = None) -> "np.ndarray":
        """The images before they are cropped: (N, resize, resize, 3) uint8, or float32 in [0, 1] if given so."""
        items = [self.items[row] for row in (range(len(self)) if rows is None else rows)]
        return self.read(items, preprocessing, self.value_range)

    def crops(self, preprocessing: Preprocessing, rows: Collection[int] | None = None) -> "np.ndarray":
        """The images as a network sees them: (N, size, size, 3)."""
        return centre(self.squares(preprocessing, rows), preprocessing)


def centre(pixels: "np.ndarray", preprocessing: Preprocessing) -> "np.ndarray":
    """The centre crops of (..., resize, resize, 3) squares. What has that size already stays as it is."""
    if pixels.shape[-2] == preprocessing.size:
        return pixels
    window = slice(preprocessing.margin, preprocessing.margin + preprocessing.size)
    return pixels[..., window, window, :].copy()
