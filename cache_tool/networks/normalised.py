"""The form in which every whole network is run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Declared:
    """What a network's library, checkpoint or training says of it. The rest is measured."""

    classifier: bool | None = None  # Whether its output scores trained classes. None if nothing says.
    class_names: tuple[str, ...] = ()  # Of its outputs, in order.
    multi_label: bool = False  # Whether each class has a sigmoid of its own.
    class_token: bool | None = None  # Whether the first of its tokens is a class token.
    unloaded: tuple[str, ...] = ()  # The prefixes of the parts that have no trained weights.
    layers: tuple[str, ...] = ()  # Those to list, in place of its stages and blocks.
    # From prompts to the (prompts, D) weights and (prompts,) biases that turn a unit embedding into their logits.
    encode_text: Callable[[Sequence[str]], tuple[Tensor, Tensor]] | None = None


NOTHING_DECLARED = Declared()


class Normalised(nn.Module):
    """A network behind its own normalisation, so that it takes RGB in [0, 1] like every source.

    ``colours`` is what the network takes: "rgb", "bgr" or "grey". The mean and std are always in the order of RGB.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, model: nn.Module, mean: Sequence[float] = (0,), std: Sequence[float] = (1,),
        declared: Declared = NOTHING_DECLARED, colours: str = "rgb",
    ) -> None:  # fmt: skip
        super().__init__()
        self.model, self.declared, self.colours = model, declared, colours
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Any:
        images = (images - self.mean) / self.std
        if self.colours == "grey":  # Pillow's weights. They add up to 1, so the order of the two steps is free.
            images = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        return self.model(images.flip(1) if self.colours == "bgr" else images)

    def to_pixels(self, normalised: Tensor) -> Tensor:
        """The RGB for which ``forward`` would give the network this input."""
        return (normalised.flip(1) if self.colours == "bgr" else normalised) * self.std + self.mean
