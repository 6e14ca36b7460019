"""The units of each kind of follow-up. No torch."""

from cache_tool.errors import one_of
from cache_tool.networks.architecture import UnitShape, chain

KINDS = ("spatial", "pointwise", "linear")


def followup_units(kind: str, channels: int, width: int, strides: int) -> list[UnitShape]:
    one_of("--kind", kind, KINDS)
    if kind == "spatial":
        return chain(channels, [(width, 3, 2 if place < strides else 1) for place in range(max(4, strides))])
    return chain(channels, [(width, 1, 1)] * 4 if kind == "pointwise" else [])
