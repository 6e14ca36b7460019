"""A loaded network's preprocessing, for images of the user's own."""

import io
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from cache_tool.data.centres import centre
from cache_tool.images.pictures import decode
from cache_tool.recipe import Preprocessing


@dataclass(frozen=True)
class Transform:
    """From a file's path or a PIL image to (3, size, size) RGB in [0, 1], as the test images were prepared."""

    preprocessing: Preprocessing
    value_range: tuple[float, ...] = ()

    def __call__(self, image: str | Path | Image.Image) -> Tensor:
        if isinstance(image, Image.Image):  # Through a lossless file, so that one decoder serves both.
            content, plain = io.BytesIO(), image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
            upright = Image.Exif()
            upright[0x0112] = image.getexif().get(0x0112, 1)
            image.save(content, "PNG" if plain else "TIFF", exif=upright, **{"compress_level": 0} if plain else {})
        data = content.getvalue() if isinstance(image, Image.Image) else Path(image).read_bytes()
        pixels = centre(decode(data, self.preprocessing, self.value_range), self.preprocessing)
        return torch.from_numpy(pixels).permute(2, 0, 1) / 255
