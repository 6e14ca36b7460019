"""What a follow-up network is made of, as plain values. No torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cache_tool.errors import one_of
from cache_tool.networks.architecture import UnitShape, chain, take_strides_early
from cache_tool.training.settings import Training
from followup.scrambles import Scramble

if TYPE_CHECKING:
    from torch import nn

KINDS = ("spatial", "pointwise", "linear")


def followup_units(kind: str, channels: int, width: int, strides: int) -> list[UnitShape]:
    one_of("--kind", kind, KINDS)
    if kind == "spatial":
        return chain(channels, [(width, 3, 2 if place < strides else 1) for place in range(max(4, strides))])
    return chain(channels, [(width, 1, 1)] * 4 if kind == "pointwise" else [])


@dataclass(frozen=True)
class Custom:
    """A user's follow-up. ``identity`` changes when its code, its settings or its initial weights do."""

    name: str
    identity: str
    make: "Callable[[int, int], nn.Module] | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Design:
    title: str
    network: str | Custom
    scramble: Scramble
    training: Training
    map_shape: tuple[int, int, int]
    classes: int
    width: int
    strides: int  # How many of its spatial units have one.

    @property
    def stride(self) -> int:
        """It reads one in so many of its input's rows and columns."""
        units = followup_units(self.network, 1, self.width, self.strides) if isinstance(self.network, str) else []
        return take_strides_early(units)[0]
