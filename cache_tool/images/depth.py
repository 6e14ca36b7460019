"""Images of more than 8 bits: their values, and the one scale that brings a dataset of them to 8."""

import io
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

FILLED = 0.8  # Values that reach this share of their format's range are taken to use all of it.
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has more than 8 bits."""
    return is_deep_grey(image) or _low_byte_tiles(image) is not None


def _low_byte_tiles(image: Image.Image) -> list[Any] | None:
    """Pillow keeps the high bytes of 16-bit colour. Told that the byte order is the other, it keeps the low ones."""
    tiles = []
    for tile in getattr(image, "tile", ()):
        layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        if not (isinstance(layout, str) and layout.startswith(("RGB;16", "RGBA;16")) and layout[-1] in _OTHER_BYTE):
            return None
        other = layout[:-1] + _OTHER_BYTE[layout[-1]]
        tiles.append(tile._replace(args=(other, *rest) if isinstance(tile.args, tuple) else other))
    return tiles or None


def deep_values(image: Image.Image, content: bytes) -> np.ndarray:
    """The grey or RGB values of the loaded image that ``content`` holds."""
    if image.mode not in ("RGB", "RGBA"):
        values = np.asarray(image)
        unsigned = image.mode == "I" and getattr(image, "tag_v2", {}).get(339, (1 if image.format == "TIFF" else 2,))
        return values.view(np.uint32) if unsigned == (1,) else values  # Pillow calls all 32-bit integers signed.
    low: Any = Image.open(io.BytesIO(content))
    low.tile = _low_byte_tiles(low)
    return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low))[..., :3]


def extent(values: np.ndarray) -> tuple[float, float, float]:
    """The least and the greatest value, and the top of the format's usual range."""
    if not np.isfinite(values).all():
        raise ValueError("some of its values are not finite")
    return float(values.min()), float(values.max()), 1.0 if values.dtype.kind == "f" else 65535.0


def value_range(extents: Iterable[Sequence[float]]) -> tuple[float, ...]:
    """The values that become black and white in all the images. It is empty where the formats' own range fits."""
    if not (deep := list(filter(None, extents))):
        return ()
    lows, highs, tops = zip(*deep, strict=True)
    low, high = min(lows), max(highs)
    if low >= 0 and all(greatest <= top for _, greatest, top in deep) and high >= FILLED * max(tops):
        return ()
    return () if low == high == 0 else (low if low < 0 or high > low > high / 2 else 0.0, high)


def eight_bits(values: np.ndarray, scale: Sequence[float]) -> Image.Image:
    low, high = scale or (0, 1.0 if values.dtype.kind == "f" else 65535)
    scaled = (values - np.float64(low) if low else values) * np.float32(255 / ((high - low) or 1))
    return Image.fromarray(np.rint(scaled.clip(0, 255)).astype(np.uint8))
