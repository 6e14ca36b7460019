"""How long each way of feeding maps to follow-ups would take. The plan and the job both choose by this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cache_tool.artifacts.step import Route
from cache_tool.sources.source import Source
from cache_tool.system.hardware import Processor

# The choice needs these only roughly: on a CPU, a paper-size map is read some 25 times as fast as it is recomputed.
DECOMPRESSING = 2.5e-9  # Seconds on one core for each value.
CROPPING = 2e-9  # The same for each pixel value of an image that is run again.
LOADING = 3  # Seconds on one core to load a source and check its precision.
LEAST_RESIDENT = 0.1  # A smaller share saves too little for the memory that it takes.
LONG_ROW = 16_000  # Values. Shorter chunks take longer to find than to decompress.


class Demand(NamedTuple):
    """How many maps one follow-up reads, and which of their positions."""

    maps: int
    share: float = 1.0  # Of each map's positions.
    pattern: str = ""  # Networks with equal patterns read the same positions. Empty for a regular grid.
    work: float = 0.0  # Its own seconds on one core.


@dataclass(frozen=True)
class MapRoute(Route):
    resident: float = 0.0  # The share of the cache that is held in memory.
    on_gpu: bool = False


def chunked_by_row(shape: Sequence[int]) -> bool:
    """Whether each row of a map is compressed apart, so that a reader can skip rows."""
    return shape[0] * shape[2] >= LONG_ROW


def cached_routes(
    shape: Sequence[int], maps: int, bits: int, demands: Sequence[Demand], processor: Processor
) -> list[MapRoute]:
    """Estimate the ways of reading a cache of so many ``maps``, for networks that read it together."""
    per_map = math.prod(shape) * DECOMPRESSING / processor.cores
    skips = chunked_by_row(shape) and not any(demand.pattern for demand in demands)
    streaming = max(d.maps for d in demands) * per_map * (max(d.share for d in demands) ** 0.5 if skips else 1)
    work = sum(demand.work for demand in demands)
    hidden = 0 if processor.device == "cpu" else work / processor.speed  # The host reads while a GPU trains.
    size = maps * (math.prod(shape) * math.ceil(bits / 8) + 8 * shape[0])
    on_gpu = size < 0.6 * processor.gpu_memory
    share = 1.0 if on_gpu else min(1.0, processor.memory / size)
    routes = [MapRoute("streamed", max(0, streaming - hidden), True)]
    if share >= LEAST_RESIDENT:
        seconds = share * maps * per_map + max(0, (1 - share) * streaming - hidden)
        routes.append(MapRoute("resident" if share == 1 else "partly resident", seconds, True, share, on_gpu))
    return routes


def recomputed_route(source: Source, bits: int, demands: Sequence[Demand], processor: Processor) -> MapRoute:
    shares = {demand.pattern: demand.share for demand in sorted(demands, key=lambda demand: demand.share)}
    share = 1 if bits < 8 else 1 - math.prod(1 - read for read in shares.values())
    per_map = source.load_of(share).inference + CROPPING * 3 * source.preprocessing.size**2
    work = LOADING + max(demand.maps for demand in demands) * per_map
    return MapRoute("recomputed", work / processor.speed, False)
