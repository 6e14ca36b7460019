"""Where a pretrained network comes from. No torch."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import nn

ALL = "all"  # As a layer, it stands for those that `cachetool layers` lists.


class Origin(NamedTuple):
    library: str  # timm, torchvision, hf, or "own" for the user's module.
    name: str
    size: int = 0  # Of its input, if the user has stated that.
    module: "nn.Module | None" = None
