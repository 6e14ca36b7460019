"""The kinds of picture that rounding treats differently, and a fixed set of pictures of each kind."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

PHOTO, DRAWING, FAINT = 0, 1, 2  # A faint picture, such as a blank one, always runs in float32.
LEAST_CONTRAST = 12  # The standard deviation over the picture, of 255, in its most varied colour.
COUNT = 16
# Sample photos that these libraries install.
_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
)


def picture_kinds(pixels: np.ndarray) -> np.ndarray:
    """The kind of each (H, W, 3) picture, from a thousand of its pixels. A drawing is mostly plain areas."""
    step = max(1, pixels.shape[1] // 32)
    sample = pixels[:, ::step, ::step].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    sample *= 1 if pixels.dtype == np.uint8 else 255
    plain = (np.abs(np.diff(sample.sum(1))) < 1.5).mean((1, 2))
    return np.where(sample.std((2, 3)).max(1) < LEAST_CONTRAST, FAINT, np.where(plain > 0.4, DRAWING, PHOTO))


def _photo(number: int, size: int, rng: np.random.Generator) -> Image.Image:
    """A crop of a photo. Some are grey, blurred, dark, or nearly faint."""
    package, name = _PHOTOS[number % len(_PHOTOS)]
    spec = find_spec(package)
    assert spec and spec.origin
    with Image.open(Path(spec.origin).parent / name) as whole:
        side = min(whole.size) * rng.uniform(0.35, 1)
        left, top = (rng.uniform(0, length - side) for length in whole.size)
        photo = whole.convert("RGB").resize(
            (size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
    contrast = np.asarray(photo).std((0, 1)).max()
    changes = {
        3: lambda: ImageEnhance.Color(photo).enhance(0),
        7: lambda: photo.filter(ImageFilter.GaussianBlur(size / 60)),
        11: lambda: ImageEnhance.Brightness(photo).enhance(0.4),
        13: lambda: ImageEnhance.Contrast(photo).enhance(min(1, 1.5 * LEAST_CONTRAST / contrast)),
    }
    return changes[number]() if number in changes else photo


def _drawing(number: int, size: int, rng: np.random.Generator) -> Image.Image:
    """A sketch, a silhouette or a cut-out photo. Most are black on white."""
    canvas = Image.new("L", (2 * size, 2 * size), 0)
    pen = ImageDraw.Draw(canvas)
    if number % 4 < 2:
        for _ in range(rng.integers(3, 12)):
            stroke = size * (rng.uniform(0.5, 1.5, 2) + rng.normal(0, 0.17, (6, 2)).cumsum(0))
            pen.line(stroke.ravel().tolist(), 255, max(1, round(size * rng.uniform(0.015, 0.04))), "curve")
    else:
        angles = np.sort(rng.uniform(0, 2 * np.pi, 14))
        corners = size * (1 + rng.uniform(0.3, 0.9, (14, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1))
        pen.polygon(corners.ravel().tolist(), 255)
    paper, ink = {5: ("black", "white"), 10: ("black", "white"), 14: ("grey", "black")}.get(number, ("white", "black"))
    figure = _photo(number, size, rng) if number % 8 == 7 else Image.new("RGB", (size, size), ink)
    return Image.composite(figure, Image.new("RGB", (size, size), paper), canvas.reduce(2))


def probe_pictures(kind: int, size: int) -> np.ndarray:
    """The fixed (COUNT, size, size, 3) uint8 pictures on which a network's precision for that kind is chosen."""
    rng = np.random.default_rng(kind)
    draw = _photo if kind == PHOTO else _drawing
    return np.stack([np.array(draw(number, size, rng)) for number in range(COUNT)])
