"""Which crops of an image are cached, and how their maps are shifted to stand for the crops between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tool.networks.architecture import BASE_STRIDE
from cache_tool.networks.devices import to_images
from cache_tool.networks.freezing import as_tuple
from cache_tool.recipe import Preprocessing
from cache_tool.sources.source import Source
from cache_tool.training.feeds import Draw, centred, crop

# Steps of the R2 sequence (Roberts, 2018), whose first points, however few, lie evenly in a square.
_STEPS = 1.324717957244746 ** -np.array([1, 2])
MOST_SHIFT_ERROR = 0.1


def view_places(preprocessing: Preprocessing, split: str, digests: Sequence[str], views: int, flip: bool) -> np.ndarray:
    """(image, view, 3): each view's top, left and flip. A test image has its centre crop.

    A training image's places depend on its content alone. Shifts reach only crops that are whole positions
    away, so the views are spread evenly over the pixels of one of a base's positions. All layers of a backbone
    get those views too, so that one forward pass serves them. Every second view is flipped.
    """
    if split == "test":
        return centred(len(digests), preprocessing)[:, None]
    starts = np.frombuffer(bytes.fromhex("".join(digest[:16] for digest in digests)), np.uint8).reshape(-1, 2, 2, 2)
    turn, flipped = np.divmod(np.arange(views), 1 + flip)
    within = ((starts[:, flipped, 0] + 0.5) / 256 + turn[:, None] * _STEPS) % 1
    among = ((starts[:, flipped, 1] + 0.5) / 256 + turn[:, None] * _STEPS[::-1]) % 1
    slack = preprocessing.slack
    pixel = (within * min(BASE_STRIDE, slack + 1)).astype(int)
    position = (among * ((slack - pixel) // BASE_STRIDE + 1)).astype(int)
    return np.dstack([pixel + BASE_STRIDE * position, np.broadcast_to(flipped, pixel.shape[:2])])


def shift_errors(
    network: Callable[[Tensor], Any], pixels: np.ndarray, sources: Sequence[Source], device: torch.device
) -> list[float]:
    """For each of the network's maps, how far a shift by one position is from the map of the shifted crop.

    It is 0 if they are equal, and 1 if shifting does no better than leaving the map where it is. Only the middle
    counts: zero padding disturbs the edges of any map, but vectors that carry their position differ everywhere.
    """
    size, slack = sources[0].preprocessing.size, sources[0].preprocessing.slack

    @cache
    def maps_at(place: int) -> tuple[Tensor, ...]:
        return as_tuple(network(to_images(crop(pixels, np.tile([place, place, 0], (len(pixels), 1)), size), device)))

    def error(place: int, source: Source) -> float:
        if slack < source.stride or min(source.map_shape[1:]) < 4:
            return 1.0
        start, edge = (slack - source.stride) // 2, min(source.map_shape[1:]) // 4
        before, after = (maps_at(corner)[place].float() for corner in (start, start + source.stride))
        middle = (..., slice(edge, -edge), slice(edge, -edge))
        shifted, unmoved = (float((maps - after)[middle].norm()) for maps in (before.roll((-1, -1), (2, 3)), before))
        return shifted / unmoved if unmoved > 0 else 1.0

    return [error(place, source) for place, source in enumerate(sources)]


def shifted_lines(side: int, moves: np.ndarray) -> np.ndarray:
    """For maps that move by so many positions, the row or column that each one comes from: (maps, side).

    The first stays where it is and goes nowhere else, because it sees the zero padding, as in every test map.
    """
    lines = np.clip(np.arange(side) + moves[:, None], min(1, side - 1), side - 1)
    lines[:, 0] = 0
    return lines


class Chosen(NamedTuple):
    views: np.ndarray  # (images,)
    rows: np.ndarray  # (images, height): where in its view's map each row comes from.
    columns: np.ndarray


@dataclass(frozen=True)
class Views:
    """The one place that turns a draw into views and shifts, so that every feed gives the same batches."""

    source: Source
    places: dict[str, np.ndarray]  # Of ``view_places``, by split.
    shift_error: float

    @property
    def shifts(self) -> bool:
        return self.shift_error <= MOST_SHIFT_ERROR

    def choose(self, split: str, draw: Draw) -> Chosen:
        count, places = len(draw.rows), self.places[split]
        rng = np.random.default_rng(draw.seed)
        views = rng.integers(places.shape[1] if draw.seed else 1, size=count)
        moves = np.zeros((count, 2), int)
        if draw.seed and draw.shifted and self.shifts:
            stride, slack = self.source.stride, self.source.preprocessing.slack
            top, left, flipped = places[draw.rows, views].astype(int).T
            corner = np.stack([top, np.where(flipped, slack - left, left)], 1)
            # The crop stays within the recipe's range. Long moves would repeat many edge rows.
            reach = max(1, slack // (2 * stride))
            back, on = (np.minimum(reach, room // stride) for room in (corner, slack - corner))
            moves = rng.integers(-back, on, endpoint=True)
        _, height, width = self.source.map_shape
        return Chosen(views, shifted_lines(height, moves[:, 0]), shifted_lines(width, moves[:, 1]))
