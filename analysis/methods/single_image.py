"""A model's answer to one whole image, from which ``evidence`` and ``mirc`` both start."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.loop import Measurer, run
from cache_tool.models.measured import picture_notes
from cache_tool.models.model import Model


def has_source(model: Model) -> bool:
    """Whether its network is a source, called ``map``, under a classifier of that map, called ``logits``."""
    return model.network.declared.layers == ("map", "logits")


class Glance(NamedTuple):
    pixels: np.ndarray  # (1, size, size, 3), as the model gets them.
    logits: Tensor  # (classes,)
    label: int  # The class that was asked for, or else the predicted one.
    probability: float  # Of that class.
    predicted: str
    notes: list[str]

    @property
    def picture(self) -> np.ndarray:
        """The (size, size, 3) uint8 pixels, to show."""
        pixels = self.pixels[0]
        return pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)


def glance_at(image: Images, model: Model, classify: Callable[[Tensor], Tensor], class_: str | int | None) -> Glance:
    """Classify one image. ``classify`` gives the model's logits, on its device."""
    readout = model.classifier
    asked = None if class_ is None else readout.classes.output(str(class_))
    measured = run(Measurer(model, ["logits"], lambda batch: (classify(batch.images),)), image)
    if measured.pictures[0] in readout.examples:
        raise InputError(f"{image.name} is among the --examples, to which the read-out was fitted. Use another image.")
    logits = torch.from_numpy(measured.arrays["logits"][0])
    predicted = int(logits.argmax())
    label = predicted if asked is None else asked
    notes = [f"Read-out of {model.name}: {readout}.", *picture_notes(image, measured.pictures)]
    pixels, probability = model.sees(image).crops(model.preprocessing), float(readout.probabilities(logits)[label])
    return Glance(pixels, logits, label, probability, readout.classes[predicted], notes)
