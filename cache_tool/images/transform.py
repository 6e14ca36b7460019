"""A loaded network's preprocessing, for images of the user's own."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from cache_tool.images.gathering import gather_one
from cache_tool.networks.devices import to_images
from cache_tool.recipe import Preprocessing


@dataclass(frozen=True)
class Transform:
    """From a file's path or a PIL image to (3, size, size) RGB in [0, 1], as the test images were prepared."""

    preprocessing: Preprocessing
    value_range: tuple[float, ...] = ()

    def __call__(self, image: str | Path | Image.Image) -> Tensor:
        images = replace(gather_one([image]), value_range=self.value_range)
        return to_images(images.crops(self.preprocessing), torch.device("cpu"))[0]
