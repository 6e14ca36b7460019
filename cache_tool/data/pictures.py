"""One image file to upright RGB pixels, as a viewer would show it."""

import io
import struct
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image

from cache_tool.files import digest
from cache_tool.recipe import Preprocessing

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION = 0x0112
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)

Image.init()
_formats = [name for name in FORMATS if name in Image.OPEN]
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Corrupt EXIF, which ImageNet has too.


def _eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    top = 1.0 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its values lie outside 0 to {top}; save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))


def _open(content: bytes, least: int | None) -> tuple[Image.Image, tuple[float, float]]:
    """An upright L or RGB image and its exact size. A JPEG is reduced while it keeps ``least`` px a side."""
    image: Image.Image = Image.open(io.BytesIO(content), formats=_formats)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    reduced = image.draft(None, (least, least)) if least else None
    image.load()
    extent = (reduced[1][2], reduced[1][3]) if reduced else image.size
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except UNREADABLE:
        orientation = 1
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bits(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if orientation in _TURNS:
        return image.transpose(_TURNS[orientation]), image.size[::-1] if orientation > 4 else image.size
    return image, extent


def decode(content: bytes, preprocessing: Preprocessing) -> np.ndarray:
    """The central square as (resize, resize, 3) uint8."""
    side = preprocessing.resize
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    image, (width, height) = _open(content, side if preprocessing.square_first else None)
    short = min(width, height)
    if preprocessing.square_first:
        left, top = (width - short) / 2, (height - short) / 2
        image = image.resize((side, side), resample, (left, top, left + short, top + short))
    else:  # The pixels of torchvision's Resize and CenterCrop, which is also what timm uses.
        across, down = (side if preprocessing.squash else int(side * length / short) for length in (width, height))
        left, top = (round((n - preprocessing.size) / 2) - preprocessing.margin for n in (across, down))
        image = image.resize((across, down), resample).crop((left, top, left + side, top + side))
    return np.asarray(image.convert("RGB"))


class Inspection(NamedTuple):
    digest: str  # Of the file.
    picture: str  # Of its pixels, which finds a copy that was saved with other metadata.
    problem: str = ""


def inspect(path: str) -> Inspection:
    """Read a file to its end, to find out before any training whether it can be used."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        image, _ = _open(content, 64)
    except Image.UnidentifiedImageError:
        return Inspection("", "", "not in a known image format" if content else "the file is empty")
    except UNREADABLE as error:
        return Inspection("", "", getattr(error, "strerror", None) or str(error))
    return Inspection(digest(content), digest(repr(image.size).encode() + image.tobytes()))
