"""The changes that ``reliance`` makes to images and layers, as the user has chosen them. No torch."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cache_tool.errors import InputError, in_range
from cache_tool.public import listed, refuse_options

PIXELS, EVERY_BLOCK = "pixels", "all"
SHUFFLE, ATTENTION = "shuffle", "attention"
GRIDS = (2, 7, 14)
MOST_SHUFFLES = 200  # Of one image at one layer: its repeats times its grids.
MOST_CHANGES = 50
Grids = int | str | Sequence[int]


@dataclass(frozen=True)
class OwnChange:
    """A caller's function from a batch of images or maps to another of the same shape."""

    name: str
    function: Callable[[Any], Any]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Changes:
    layers: tuple[str, ...] | None = None  # None for some that span the network's depth.
    grids: tuple[int, ...] = GRIDS
    changes: tuple[str | OwnChange, ...] = (SHUFFLE,)
    repeats: int = 1
    seed: int = 0


def _named(change: Any) -> str | OwnChange:
    if callable(change):
        return OwnChange(getattr(change, "__name__", type(change).__name__).strip("<>"), change)
    text = change.lower().replace("gray", "grey") if isinstance(change, str) else f"of type {type(change).__name__}"
    if not (match := re.fullmatch(r"shuffle|mirror|grey|blur:(\d*\.?\d+)|attention:(\d{1,6})", text)):
        raise InputError(
            f"--change {text:.60} is not known. Use shuffle, mirror, grey, blur:SIGMA or attention:RADIUS."
        )
    if match[1]:
        in_range("The sigma of --change blur", float(match[1]), 0.1, 200, whole=False)
    return f"blur:{float(match[1]):g}" if match[1] else f"{ATTENTION}:{int(match[2])}" if match[2] else text


def _changes(change: Any) -> tuple[str | OwnChange, ...]:
    if isinstance(change, Mapping):  # The caller's names for their functions.
        changes = [OwnChange(str(name), how) if callable(how) else _named(how) for name, how in change.items()]
    else:
        changes = [_named(how) for how in listed(change) or [SHUFFLE]]
    changes = list(dict.fromkeys(changes))
    in_range("The number of changes in --change", len(changes), 1, MOST_CHANGES)
    if len(set(map(str, changes))) < len(changes):
        raise InputError("Two of the changes have the same name. Give --change a dictionary that names each.")
    return tuple(changes)


def _grids(grid: Grids | None) -> tuple[int, ...]:
    grids = set()
    for size in listed(GRIDS if grid is None else grid) or [""]:
        with suppress(ValueError):
            size = int(size) if isinstance(size, str) else size
        in_range("--grid", size, 1, 1024)
        grids.add(size)
    return tuple(sorted(grids - {1}))


def choose_changes(layer: Any, grid: Grids | None, change: Any, repeats: int | None, seed: int | None) -> Changes:
    """Check the options. None stands for each one's default."""
    repeats, seed = 1 if repeats is None else repeats, seed or 0
    in_range("--repeats", repeats, 1, MOST_SHUFFLES)
    in_range("--permutation-seed", seed, 0, 2**31 - 1)
    layers, grids, changes = tuple(dict.fromkeys(map(str, listed(layer)))) or None, _grids(grid), _changes(change)
    if repeats * len(grids) > MOST_SHUFFLES:
        raise InputError(
            f"--repeats and --grid give {repeats * len(grids):,} shuffles of an image at each layer, and the limit is "
            f"{MOST_SHUFFLES}. More images narrow an interval sooner than more repeats do."
        )
    if SHUFFLE not in changes:
        given = {"grid": grids != GRIDS, "repeats": repeats != 1, "permutation_seed": bool(seed)}
        refuse_options(given, "needs --change shuffle")
        if set(layers or ()) - {PIXELS} and not any(map(acts_inside, changes)):
            raise InputError("--layer needs --change shuffle or attention:R. The other changes act at the pixels.")
    return Changes(layers, grids if SHUFFLE in changes else (), changes, repeats, seed)


def acts_inside(change: str | OwnChange) -> bool:
    """Whether a change can be made at a layer, and not only at the pixels."""
    return isinstance(change, OwnChange) or change.startswith((SHUFFLE, ATTENTION))


def saved_tiles(changes: Changes, pictures: Any) -> dict[str, Any]:
    """For each grid that is not too large, the (repeats, images, tiles) orders that these pictures were given."""
    import numpy as np

    from followup.permutations import tile_orders

    seeds, repeats = np.abs(pictures).tolist(), range(changes.repeats)
    return {
        f"tiles {grid}": np.array(
            [tile_orders(seeds, grid, n, changes.seed) for n in repeats], np.min_scalar_type(grid**2)
        )
        for grid in changes.grids
        if grid**2 * changes.repeats * len(seeds) * len(changes.grids) < 5e7
    }
