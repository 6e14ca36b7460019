"""Test images as networks see them, for analyses and figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cache_tool.data.decoding import decoded
from cache_tool.images.listing import Files
from cache_tool.recipe import Preprocessing
from cache_tool.system.store import ArrayReader


def centre(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The centre crops of decoded (..., resize, resize, 3) images."""
    window = slice(preprocessing.margin, preprocessing.margin + preprocessing.size)
    return pixels[..., window, window, :].copy()


def centre_crops(images: Path, rows: Sequence[int], preprocessing: Preprocessing) -> np.ndarray:
    """(rows, size, size, 3) uint8."""
    return centre(ArrayReader(images, "test/pixels")[np.array(rows, np.int64)], preprocessing)


def file_crops(files: Files, rows: Sequence[int], preprocessing: Preprocessing) -> np.ndarray:
    """The same for some of the files."""
    return centre(decoded(files.take(rows), preprocessing), preprocessing)
