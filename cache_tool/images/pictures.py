"""One image file to upright RGB pixels, as a viewer would show it."""

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from cache_tool.images import depth
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import digest
from cache_tool.system.process import process_wide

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


@process_wide
def _lenient() -> Iterator[None]:
    """Our limit on pixels in place of Pillow's, and no warnings of corrupt EXIF, which ImageNet has too."""
    limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = limit and max(limit, MAX_PIXELS)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _open(content: bytes, least: int | None) -> tuple[Image.Image, tuple[float, float], np.ndarray | None]:
    """The loaded image, its exact size, and its values if it is deep. A JPEG is reduced to no less than ``least``."""
    image = Image.open(io.BytesIO(content), formats=_formats)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    reduced, deep = image.draft(None, (least, least)) if least else None, depth.is_deep(image)
    image.load()
    extent = (reduced[1][2], reduced[1][3]) if reduced else image.size
    return image, extent, depth.deep_values(image, content) if deep else None


def _as_shown(
    image: Image.Image, extent: tuple[float, float], values: np.ndarray | None, value_range: Sequence[float]
) -> tuple[Image.Image, tuple[float, float]]:
    """An upright L or RGB image of 8 bits, and its exact size."""
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except UNREADABLE:
        orientation = 1
    if values is not None and (value_range or values.ndim == 2):  # Over their whole range, colours are 8 bits already.
        scaled = depth.eight_bits(values, value_range)
        image = Image.merge("RGBA", [*scaled.split(), image.getchannel("A")]) if image.mode == "RGBA" else scaled
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if orientation in _TURNS:
        return image.transpose(_TURNS[orientation]), image.size[::-1] if orientation > 4 else image.size
    return image, extent


@_lenient()
def decode(content: bytes, preprocessing: Preprocessing, value_range: Sequence[float] = ()) -> np.ndarray:
    """The image as a square of (resize, resize, 3) uint8. ``value_range`` is black and white in a deep image."""
    side = preprocessing.resize
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    image, (width, height) = _as_shown(*_open(content, side if preprocessing.square_first else None), value_range)
    short = min(width, height)
    if preprocessing.pad:
        image = ImageOps.pad(image, (side, side), resample, _edge_colour(image))
    elif preprocessing.square_first and preprocessing.squash:
        image = image.resize((side, side), resample, (0, 0, width, height))
    elif preprocessing.square_first:
        left, top = (width - short) / 2, (height - short) / 2
        image = image.resize((side, side), resample, (left, top, left + short, top + short))
    else:  # The pixels of torchvision's Resize and CenterCrop, which is also what timm uses.
        across, down = (side if preprocessing.squash else int(side * length / short) for length in (width, height))
        left, top = (preprocessing.start(n) - preprocessing.margin for n in (across, down))
        resize = _resize_tensor if preprocessing.transformers else Image.Image.resize
        image = resize(image, (across, down), resample).crop((left, top, left + side, top + side))
    return np.asarray(image.convert("RGB"))


def _resize_tensor(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
    """It differs from Pillow's in the last bit of some pixels, which moves a late map by over 1%."""
    from torchvision.transforms.v2 import functional

    if resample not in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
        return image.resize(size, resample)
    pixels = functional.resize(functional.pil_to_tensor(image.convert("RGB")), [size[1], size[0]], resample.value)
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def _edge_colour(image: Image.Image) -> tuple[int, ...]:
    """The median of the border, so that padding continues a plain background."""
    pixels = np.atleast_3d(np.asarray(image))
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return tuple(np.median(edge, 0).astype(int).tolist())


def _blankness(image: Image.Image) -> str:
    """Whether there is nothing to see in the ``centre`` that a crop keeps, and in the ``whole`` of it."""

    def plain(part: Image.Image) -> bool:
        return bool(np.ptp(np.reshape(part.getextrema(), (-1, 2)), axis=1).max() <= 2)

    side = max(1, round(0.875 * min(image.size)))
    left, top = (image.width - side) // 2, (image.height - side) // 2
    centre = plain(image.crop((left, top, left + side, top + side)))
    return "centre " * centre + "whole " * (centre and plain(image))


class Inspection(NamedTuple):
    digest: str  # Of the file.
    picture: str  # Of its pixels, which finds a copy that was saved with other metadata.
    problem: str = ""
    extent: tuple[float, ...] = ()  # Of a deep image's values.
    oddities: str = ""


@_lenient()
def inspect(path: str) -> Inspection:
    """Read a file to its end, to find out before any training whether it can be used.

    An error of the system, such as a denied permission, says nothing about the file and is raised.
    """
    try:
        with open(path, "rb") as file:
            content = file.read()
    except (FileNotFoundError, IsADirectoryError) as error:
        return Inspection("", "", str(error.strerror))
    try:
        loaded, size, values = _open(content, 64)
        extent = () if values is None else depth.extent(values)
        image, _ = _as_shown(loaded, size, values, depth.value_range([extent]))
        pixels = image.tobytes() if values is None else values.tobytes()
        picture, oddities = digest(repr(image.size).encode() + pixels), _blankness(image)
        # A phone's JPEG may hold a preview as a second picture.
        oddities += "pages" * (loaded.format != "MPO" and getattr(loaded, "is_animated", False))
    except Image.UnidentifiedImageError:
        return Inspection("", "", "not in a known image format" if content else "the file is empty")
    except UNREADABLE as error:
        return Inspection("", "", str(error))
    return Inspection(digest(content), picture, "", extent, oddities)
