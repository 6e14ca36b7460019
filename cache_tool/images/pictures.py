"""One image to upright RGB pixels, as a viewer would show it."""

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cache_tool.images import depth
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import digest
from cache_tool.system.process import process_wide

MAX_PIXELS = 250_000_000
LONGEST = 16  # Times its shorter side. Resizing all of a longer image could take gigabytes.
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
def lenient() -> Iterator[None]:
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


@lenient()
def decode(content: bytes, preprocessing: Preprocessing, value_range: Sequence[float] = ()) -> np.ndarray:
    """A file's image as (resize, resize, 3) uint8. ``value_range`` is black and white in a deep image."""
    opened = _open(content, preprocessing.resize if preprocessing.square_first else None)
    return np.asarray(_fitted(*_as_shown(*opened, value_range), preprocessing).convert("RGB"))


@lenient()
def square(image: Image.Image | np.ndarray, preprocessing: Preprocessing, value_range: Sequence[float]) -> np.ndarray:
    """The same for a PIL image or an (H, W, C) array. Floats that 8 bits cannot hold exactly stay floats."""
    if isinstance(image, np.ndarray):
        levels = image if image.dtype == np.uint8 else np.rint(255 * image).astype(np.uint8)
        if image is not levels and np.abs(255 * image - levels).max() > 1e-3:
            image = image[..., :3] * image[..., 3:] + 1 - image[..., 3:] if image.shape[2] == 4 else image
            planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
            fitted = np.dstack([np.array(_fitted(plane, plane.size, preprocessing)) for plane in planes]).clip(0, 1)
            return fitted.repeat(3 // fitted.shape[2], 2)
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    return np.asarray(_fitted(*_shown(image, value_range), preprocessing).convert("RGB"))


@lenient()
def decode_unreduced(path: str, preprocessing: Preprocessing) -> np.ndarray | None:
    """What ``decode`` gives for a lossless copy of a JPEG that it reduces as it reads. None for any other file."""
    if not preprocessing.square_first:
        return None
    with Image.open(path, formats=_formats) as image:
        reduced = image.format in ("JPEG", "MPO") and min(image.size) >= 2 * preprocessing.resize
        return square(image, preprocessing, ()) if reduced else None


def _shown(image: Image.Image, value_range: Sequence[float]) -> tuple[Image.Image, tuple[float, float]]:
    return _as_shown(image, image.size, np.asarray(image) if depth.is_deep_grey(image) else None, value_range)


@lenient()
def as_array(image: Image.Image | np.ndarray, value_range: Sequence[float]) -> np.ndarray:
    """An (H, W, C) array that ``square`` treats as it treats the image."""
    pixels: np.ndarray = image if isinstance(image, np.ndarray) else np.asarray(_shown(image, value_range)[0])
    return np.ascontiguousarray(np.atleast_3d(pixels))


def stacked(squares: Sequence[np.ndarray], side: int) -> np.ndarray:
    """One array of them all, which has floats if any of them has."""
    if any(pixels.dtype != np.uint8 for pixels in squares):
        squares = [pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels for pixels in squares]
    return np.stack(squares) if squares else np.empty((0, side, side, 3), np.uint8)


def _fitted(image: Image.Image, size: tuple[float, float], preprocessing: Preprocessing) -> Image.Image:
    """The image as a square of ``resize`` px. ``size`` is its exact one, which for a reduced JPEG is not whole."""
    (width, height), side, short = size, preprocessing.resize, min(size)
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.pad:
        across, down = (max(1, round(length / max(image.size) * side)) for length in image.size)
        padded = Image.new(image.mode, (side, side), _edge_colour(image))
        padded.paste(image.resize((across, down), resample), (round((side - across) / 2), round((side - down) / 2)))
        return padded
    if preprocessing.square_first and preprocessing.squash:
        return image.resize((side, side), resample, (0, 0, width, height))
    if preprocessing.square_first:
        left, top = (width - short) / 2, (height - short) / 2
        return image.resize((side, side), resample, (left, top, left + short, top + short))
    # The pixels of torchvision's Resize and CenterCrop, which is also what timm uses.
    across, down = (side if preprocessing.squash else int(side * length / short) for length in size)
    left, top = (preprocessing.start(length) - preprocessing.margin for length in (across, down))
    if max(across, down) > LONGEST * side:  # Only what the crop keeps is resized.
        x, y = width / across, height / down
        return image.resize((side, side), resample, (x * left, y * top, x * (left + side), y * (top + side)))
    resize = _resize_tensor if preprocessing.transformers else Image.Image.resize
    return resize(image, (across, down), resample).crop((left, top, left + side, top + side))


def _resize_tensor(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
    """It differs from Pillow's in the last bit of some pixels, which moves a late map by over 1%."""
    from torchvision.transforms.v2 import functional

    if image.mode == "F" or resample not in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
        return image.resize(size, resample)
    pixels = functional.resize(functional.pil_to_tensor(image.convert("RGB")), [size[1], size[0]], resample.value)
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def _edge_colour(image: Image.Image) -> Any:
    """The median of the border, so that padding continues a plain background."""
    pixels = np.atleast_3d(np.asarray(image))
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return float(np.median(edge)) if image.mode == "F" else tuple(np.median(edge, 0).astype(int).tolist())


def _blankness(image: Image.Image) -> str:
    """Whether there is nothing to see in the ``centre`` that a crop keeps, and in the ``whole`` of it."""

    def plain(part: Image.Image) -> bool:
        return bool(np.ptp(np.reshape(part.getextrema(), (-1, 2)), axis=1).max() <= 2)

    side = max(1, round(0.875 * min(image.size)))
    left, top = (image.width - side) // 2, (image.height - side) // 2
    centre = plain(image.crop((left, top, left + side, top + side)))
    return "centre " * centre + "whole " * (centre and plain(image))


def problem(error: Exception, content: bytes) -> str:
    """Why a file cannot be read, in words."""
    if isinstance(error, Image.UnidentifiedImageError):
        return "not in a known image format" if content else "the file is empty"
    return str(error)


class Inspection(NamedTuple):
    digest: str  # Of the file.
    picture: str  # Of its pixels, which finds a copy that was saved with other metadata.
    problem: str = ""
    extent: tuple[float, ...] = ()  # Of a deep image's values.
    oddities: str = ""


@lenient()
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
    except UNREADABLE as error:
        return Inspection("", "", problem(error, content))
    return Inspection(digest(content), picture, "", extent, oddities)
