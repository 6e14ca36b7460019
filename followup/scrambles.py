"""The names of scrambles, and what they mean on a map of a given shape."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache_tool.errors import InputError, one_of
from cache_tool.system.files import fingerprint

FAMILIES = ("none", "global", "random", "local", "tiles", "file")


@dataclass(frozen=True)
class Scramble:
    """``local`` shuffles positions inside each tile; ``tiles`` shuffles whole tiles; ``file`` is given.

    ``random`` is the orderless control: the positions that a network reads, in a new order for every image.
    """

    family: str = "none"
    size: int = 0
    indices: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        one_of("The scramble", self.family, FAMILIES)

    def __str__(self) -> str:
        if self.family == "file":
            return f"file:{fingerprint(self.indices)[:8]}"
        return f"{self.family}:{self.size}" if self.size else self.family

    @classmethod
    def parse(cls, name: Any, shape: tuple[int, ...]) -> "Scramble":
        """Names that mean the same on this map, such as ``local:1`` and ``none``, give equal scrambles."""
        height, width = shape
        if is_indices(name):
            return cls("file", indices=_checked(name, "The scramble", height, width))
        text = str(name).strip().lower()
        if text.endswith(".npy"):
            return cls("file", indices=_read_permutation(Path(name).expanduser(), height, width))
        match = re.fullmatch(r"none|global|random|local|(local|tiles):([1-9]\d{0,5})", text)
        if not match:
            raise InputError(
                f"--scramble {text[:80]} is not known. Use none, global, random, local:K, tiles:K or FILE.npy."
            )
        family, size = match[1] or text, int(match[2] or 2)
        if family == "tiles" and (height % size or width % size):
            fitting = ", ".join(map(str, tile_sizes(shape)))
            raise InputError(f"--scramble {name}: tiles must divide the {height}x{width} map. These do: {fitting}.")
        if family == "none" or (family, size) == ("local", 1) or (family == "tiles" and size == height == width):
            return cls()
        if family == "random":
            return cls(family)
        if family == "global" or (family, size) == ("tiles", 1) or (family == "local" and size >= max(shape)):
            return cls("global")
        return cls(family, size)


INTACT, ORDERLESS = Scramble(), Scramble("random")


def tile_sizes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in range(1, min(shape) + 1) if not any(side % size for side in shape)]


def curve_points(shape: tuple[int, ...]) -> list[tuple[str, int]]:
    """The family and tile size of each point of the scramble-size curve."""
    side = max(shape)
    powers = [2**power for power in range(side.bit_length()) if 2**power < side]
    return [("local", size) for size in (*powers, side)] + [("tiles", size) for size in tile_sizes(shape)]


def _read_permutation(path: Path, height: int, width: int) -> tuple[int, ...]:
    import numpy as np

    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a .npy array: {error}") from None
    return _checked(array, str(path), height, width)


def is_indices(scramble: Any) -> bool:
    """Whether it is a permutation itself, and not a name or a list of names."""
    if isinstance(scramble, list | tuple):
        return bool(scramble) and not any(isinstance(item, str | Path) for item in scramble)
    return getattr(scramble, "ndim", 0) > 0


def _checked(indices: Any, name: str, height: int, width: int) -> tuple[int, ...]:
    import numpy as np

    array, count = np.asarray(indices), height * width
    problem = f"{name} is not a permutation of the {count} positions of the {height}x{width} map"
    if array.shape not in ((count,), (height, width), (1, count), (count, 1)):
        raise InputError(f"{problem}: its shape is {array.shape}.")
    values = np.array(array).ravel()
    if values.dtype.kind not in "iuf" or (values != np.round(values)).any():
        raise InputError(f"{problem}: it must hold whole numbers.")
    if values.min() < 0 or values.max() >= count:
        raise InputError(f"{problem}: its values run from {values.min():g} to {values.max():g}, not 0 to {count - 1}.")
    if (uses := np.bincount(values.astype(int), minlength=count)).max() > 1:
        raise InputError(f"{problem}: {uses.argmax()} appears {uses.max()} times, and {uses.argmin()} never.")
    return tuple(values.astype(int).tolist())
