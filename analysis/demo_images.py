"""The demo's dataset. Three classes differ in texture, and three only in where the same two parts are."""

from pathlib import Path

import numpy as np
from PIL import Image

SIDE, PART = 84, 14
GAP = 12  # Between the parts, and from any 80 px crop's border: more than ERF11 can span.
STARTS, JITTER = (17, 33, 49), 5  # The starts are a spatial follow-up's stride apart, and symmetric under a flip.
TEXTURES = ("texture-stripes", "texture-checks", "texture-dots")
# A left-right flip changes none of these.
ARRANGEMENTS = ("arrangement-disc-above", "arrangement-disc-below", "arrangement-side-by-side")
_ORANGE, _BLUE = (230, 120, 20), (20, 90, 200)


def part_corners(name: str, rng: np.random.Generator) -> np.ndarray:
    """The (top, left) of the disc and of the square.

    A network can tell where a part lies between the positions that it reads, so that is alike in every class.
    """
    starts = np.array([[STARTS[0], STARTS[-1]], [rng.choice(STARTS)] * 2])
    along, across = starts + rng.integers(JITTER, size=(2, 2))
    if name == "arrangement-side-by-side":
        return np.stack([across, rng.permutation(along)], 1)
    return np.stack([along if name == "arrangement-disc-above" else along[::-1], across], 1)


def draw_image(name: str, rng: np.random.Generator) -> np.ndarray:
    image = np.full((SIDE, SIDE, 3), rng.uniform(190, 230))
    y, x = np.mgrid[:SIDE, :SIDE]
    if name in TEXTURES:
        period = rng.uniform(5, 7)
        down, right = (np.sin(2 * np.pi * (axis / period + rng.random())) for axis in (y, x))
        ink = dict(zip(TEXTURES, (down > 0, down * right > 0, down + right > 1.2), strict=True))[name]
        image[ink] = (_ORANGE, _BLUE)[rng.integers(2)]
    else:
        (disc_y, disc_x), (top, left) = part_corners(name, rng)
        image[np.hypot(y - disc_y - (PART - 1) / 2, x - disc_x - (PART - 1) / 2) <= PART / 2] = _ORANGE
        image[top : top + PART, left : left + PART] = _BLUE
    return np.clip(image + rng.normal(0, 3, image.shape), 0, 255).astype(np.uint8)


def draw_dataset(folder: Path, per_class: int = 120) -> Path:
    rng = np.random.default_rng(0)
    for name in (*TEXTURES, *ARRANGEMENTS):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            Image.fromarray(draw_image(name, rng)).save(folder / name / f"{number:03}.png", compress_level=1)
    return folder
