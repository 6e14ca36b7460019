"""The networks as numbers: their units, where strides can be taken early, and what they cost. No torch."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, takewhile

from cache_tool.errors import one_of

# The middle convolution's kernel in each unit of the four blocks (the paper's Table 1).
KERNELS = {
    11: ((3, 3), (1, 1, 1), (1, 1, 1), (1, 1)),
    23: ((3, 5), (3, 1, 1), (1, 1, 1), (1, 1)),
    47: ((3, 5), (3, 3, 5), (1, 1, 1), (1, 1)),
    95: ((3, 5), (3, 3, 5), (3, 3, 3), (1, 1)),
    227: ((5, 5), (5, 5, 5), (5, 5, 5), (5, 5)),
}
_BLOCKS = ((128, 2), (256, 2), (512, 2), (1024, 1))  # Maps and stride.
_STEM = 64
BASE_STRIDE = 8
WHOLE_IMAGE = 0.9  # The share of the image's side from which a receptive field counts as all of it.


@dataclass(frozen=True)
class UnitShape:
    """A bottleneck unit: 1x1, kxk and 1x1 convolutions beside a shortcut."""

    inputs: int
    outputs: int
    kernel: int
    projects: bool
    stride: int  # In the first convolution and the shortcut.
    thinning: int = 1  # A later unit's stride, taken here: in the middle convolution and the shortcut.
    gaps: tuple[int, int] = (1, 1)  # The stride and kernel of the next unit, if it steps over some of the output.

    @property
    def middle(self) -> int:
        return max(1, self.outputs // 4)


def chain(inputs: int, units: list[tuple[int, int, int]]) -> list[UnitShape]:
    """Units from their (outputs, kernel, stride)."""
    shapes = []
    for outputs, kernel, stride in units:
        shapes.append(UnitShape(inputs, outputs, kernel, stride > 1 or inputs != outputs, stride))
        inputs = outputs
    return shapes


def take_strides_early(units: list[UnitShape]) -> tuple[int, list[UnitShape]]:
    """The same function, computed only at the positions that a later unit reads.

    A strided 1x1 convolution ignores most of its input. Its stride can move back through every pointwise
    layer, as far as the last convolution that looks at neighbours. Returns the stride left for the input.
    """
    owed, moved = 1, list[UnitShape]()
    for unit in reversed(units):
        moved.insert(0, replace(unit, stride=1, thinning=owed if unit.kernel > 1 else 1))
        owed = unit.stride * (1 if unit.kernel > 1 else owed)
    for place, (unit, reader) in enumerate(pairwise(moved)):
        if reader.thinning > reader.kernel:  # ERF11's 3x3 at stride 4 reads 9 positions in 16.
            moved[place] = replace(unit, gaps=(reader.thinning, reader.kernel))
            moved[place + 1] = replace(reader, thinning=reader.kernel)
    return owed, moved


def fewest_strides(side: int) -> int:
    """How many of a spatial follow-up's units need a stride, so that its last one sees the whole of such a map."""

    def reach(strides: int) -> int:
        return 1 + sum(2 * 2 ** min(unit + 1, strides) for unit in range(max(4, strides)))

    return next(strides for strides in range(side.bit_length()) if reach(strides) >= side)


def scaled(channels: int, width: float) -> int:
    return max(8, 8 * round(channels * width / 8))


def base_units(erf: int, width: float) -> list[UnitShape]:
    one_of("The ERF", erf, list(KERNELS))
    units = [
        (scaled(maps, width), kernel, stride if place == 0 else 1)
        for (maps, stride), kernels in zip(_BLOCKS, KERNELS[erf], strict=True)
        for place, kernel in enumerate(kernels)
    ]
    return chain(scaled(_STEM, width), units)


def reduced(side: int, stride: int) -> int:
    return -(-side // stride)


def lines_read(side: int, stride: int, kernel: int) -> list[int]:
    """The rows or columns that a padded convolution reads."""
    reach = kernel // 2
    return [n for middle in range(0, side, stride) for n in range(middle - reach, middle + reach + 1) if 0 <= n < side]


@dataclass(frozen=True)
class Load:
    """The multiply-adds and the activations of one image's forward pass."""

    macs: float
    values: float

    def __add__(self, other: "Load") -> "Load":
        return Load(self.macs + other.macs, self.values + other.values)

    # Seconds on one core. The rates were measured on a 2025 x86 server core with native bfloat16.
    @property
    def training(self) -> float:
        return self.macs / 60e9 + self.values * 1.3e-9

    @property
    def inference(self) -> float:
        return self.macs / 110e9 + self.values * 0.4e-9


def units_load(units: list[UnitShape], height: int, width: int) -> Load:
    owed, units = take_strides_early(units)
    height, width = reduced(height, owed), reduced(width, owed)
    load = Load(0, 0)
    for unit in units:
        before = height * width * unit.middle
        height, width = reduced(height, unit.thinning), reduced(width, unit.thinning)
        mixed = height * width * unit.middle
        height, width = (len(lines_read(side, *unit.gaps)) for side in (height, width))
        after = height * width * unit.outputs
        macs = before * unit.inputs + mixed * unit.middle * unit.kernel**2
        macs += after * (unit.middle + unit.projects * unit.inputs)
        load += Load(macs, before + mixed + after * (1 + unit.projects))
    return load


@cache
def base_load(erf: int, width: float, size: int, share: float = 1.0) -> Load:
    """A base's load when that share of its last map's positions is read. The closing 1x1 units skip the others."""
    units, side = base_units(erf, width), reduced(size, BASE_STRIDE)
    stem = reduced(size, 2) ** 2 * units[0].inputs
    closing = [replace(unit, stride=1) for unit in takewhile(lambda unit: unit.kernel == 1, reversed(units))]
    skipped = units_load(closing[::-1], side, side)
    saved = Load((share - 1) * skipped.macs, (share - 1) * skipped.values)
    return Load(27 * stem, stem) + units_load(units, size, size) + saved


def base_parameters(erf: int, width: float, classes: int) -> int:
    units = base_units(erf, width)
    count = (27 + 2) * units[0].inputs + (units[-1].outputs + 1) * classes
    for unit in units:
        count += unit.middle * (unit.inputs + unit.middle * unit.kernel**2 + unit.outputs + 4) + 2 * unit.outputs
        count += unit.projects * (unit.inputs + 2) * unit.outputs
    return count


def matched_width(erf: int, width: float, classes: int) -> float:
    """The width at which a base has as many parameters as ERF227 has at ``width``."""
    goal = base_parameters(227, width, classes)
    widths = (round(width * (1 + step / 100), 4) for step in range(150))
    return min(widths, key=lambda candidate: abs(base_parameters(erf, candidate, classes) - goal))
