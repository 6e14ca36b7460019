"""Test images as networks see them, for analyses and figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cache_tool.recipe import Preprocessing
from cache_tool.store import ArrayReader


def centre(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The centre crops of decoded (..., resize, resize, 3) images."""
    window = slice(preprocessing.margin, preprocessing.margin + preprocessing.size)
    return pixels[..., window, window, :].copy()


def centre_crops(images: Path, rows: Sequence[int], preprocessing: Preprocessing) -> np.ndarray:
    """(rows, size, size, 3) uint8."""
    return centre(ArrayReader(images, "test/pixels")[np.array(rows, np.int64)], preprocessing)
