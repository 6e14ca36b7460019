"""Where a pretrained network comes from. No torch."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import nn


class Origin(NamedTuple):
    library: str  # timm, torchvision, or "own" for the user's module.
    name: str
    size: int = 0  # Of its input, if the user has stated that.
    module: "nn.Module | None" = None
