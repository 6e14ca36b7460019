"""What the loop gives, and how it knows a picture again. No torch, so that stored measurements are quick to use."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cache_tool.errors import some_of
from cache_tool.images.images import Images


class Measured(NamedTuple):
    """What a measurer gave for some images, in memory or in a store that is indexed like an array."""

    arrays: Mapping[str, Any]  # float32, with a row for each image.
    pictures: np.ndarray
    facts: Mapping[str, Any]


def picture_ids(pixels: np.ndarray) -> np.ndarray:
    """A number for each (H, W, 3) picture that depends on its pixels alone. That of a blank picture is negative."""
    levels = pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    ids = np.array([int.from_bytes(hashlib.sha256(picture.tobytes()).digest()[:7]) + 1 for picture in levels], np.int64)
    plain = np.ptp(levels[:, ::8, ::8], axis=(1, 2)).max(1, initial=0) <= 2
    plain[plain] = np.ptp(levels[plain], axis=(1, 2)).max(1, initial=0) <= 2
    return np.where(plain, -ids, ids)


def picture_notes(images: Images, pictures: np.ndarray) -> list[str]:
    """Sentences that name the pictures that reach a model blank, and different files that reach it the same."""
    first, notes = dict[int, str](), []
    subject = "Images" if images.name in ("images", "the image") else f"Images of {images.name}"
    pairs = dict.fromkeys(zip(pictures.tolist(), images.paths, strict=True))
    if blank := [path for picture, path in pairs if picture < 0]:
        notes.append(
            f"{subject} that reach the network blank ({len(blank):,}): {some_of(blank)}. "
            "Transparent areas become white, and --fit pad keeps what a crop would lose."
        )
    if same := [f"{first[p]} = {path}" for p, path in pairs if p > 0 and first.setdefault(p, path) != path]:
        notes.append(f"{subject} that are identical to others ({len(same):,}): {some_of(same)}.")
    return notes
