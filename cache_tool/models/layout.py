"""Measuring how a layer's output lies in the image: which axis has the channels, and where each token belongs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cache_tool.models.taps import Tap, Tapped
from cache_tool.models.tracing import Run
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised

SPOTS = ((0.2, 0.7), (0.7, 0.3), (0.4, 0.45), (0.85, 0.8))  # Down and across. The cell at each is painted over.
ROUNDS = 4  # Each averages in another picture, until a strange order of tokens is clear.


def _cells(side: int) -> np.ndarray:
    return (np.array(SPOTS) * side).astype(int)


class Layouts:
    """The layouts of one network's layers. ``listed`` are its stages and blocks, which are tried together."""

    def __init__(self, network: Normalised, size: int, runs: Sequence[Run], listed: Sequence[Run]) -> None:
        self._network, self._size, self._listed = network, size, listed
        self._sides = sorted({run.shape[1] for run in runs if len(run.shape) == 3 and run.shape[1] == run.shape[2]})
        self._placed: dict[Tap, Tap] = {}
        self._effects: dict[tuple[int, Tap], Tensor] = {}

    def tap(self, run: Run) -> Tap:
        """The run's tap, with its layout. Its ``side`` is 0 if its output cannot be placed in the image."""
        if run.tap not in self._placed:
            placed = run.tap
            if len(run.shape) == 3:
                placed = self._map(run)
            elif len(run.shape) == 2 and run.shape[0] >= 4 and run.shape[1] > 1:
                placed = self._tokens(run)
            self._placed[run.tap] = placed
        return self._placed[run.tap]

    def _before(self, run: Run) -> Run | None:
        """The last listed layer before this one that has as many axes, and as many tokens if it has tokens."""
        earlier = (other for other in self._listed[::-1] if other.origin < run.origin)
        alike = (other for other in earlier if len(other.shape) == len(run.shape))
        return next((other for other in alike if len(run.shape) == 3 or other.shape[0] == run.shape[0]), None)

    def _effect(self, run: Run, side: int) -> Tensor:
        """The squared change of the output when each of the ``SPOTS`` is painted, relative to each token's size."""
        if (side, run.tap) not in self._effects:
            images = probe((1, 3, self._size, self._size)).repeat(1 + len(SPOTS), 1, 1, 1)
            for image, (y, x) in zip(images[1:], _cells(side), strict=True):
                rows, columns = (slice(n * self._size // side, (n + 1) * self._size // side) for n in (y, x))
                image[:, rows, columns] = torch.tensor([1.0, 0.0, 1.0])[:, None, None]
            taps = list({run.tap, *(other.tap for other in self._listed if other.shape[0] == run.shape[0])})
            for tap, output in zip(taps, Tapped(self._network, taps)(images), strict=True):
                squares = (output[1:] - output[0]).float().square()
                tokens = output.ndim == 3
                self._effects[side, tap] = squares.sum(2) / output[0].square().sum(1).add(1e-30) if tokens else squares
        return self._effects[side, run.tap]

    def _map(self, run: Run) -> Tap:
        """The image is square, so two equal axes are its sides. With three, a painted cell shows which they are."""
        first, second, third = run.shape
        if second == 1 or second not in (first, third):
            return run.tap
        last = first == second
        if first == second == third:
            effect, (y, x), spots = self._effect(run, second), _cells(second).T, np.arange(len(SPOTS))
            if_first, if_last = (float(effect.sum(channels)[spots, y, x].sum()) for channels in (1, 3))
            clear, before = max(if_first, if_last) > 2 * min(if_first, if_last), self._before(run)
            last = if_last > if_first if clear else before is not None and self.tap(before).channels_last
        return run.tap._replace(side=second, channels_last=last)

    def _tokens(self, run: Run) -> Tap:
        count = run.shape[0]
        fitting = [side for side in self._sides if 4 <= side * side <= count]
        sides = list(dict.fromkeys([*fitting[-1:], math.isqrt(count)]))
        for side in sides:  # Usually the tokens come row by row, so that a cell's place gives its token's.
            starts = self._effect(run, side).argmax(1).numpy() - _cells(side) @ (side, 1)
            if np.count_nonzero(starts == count - side * side) >= 3:
                return run.tap._replace(side=side)
            if len(set(starts)) == 1 and 0 <= starts[0] < count - side * side:
                return run.tap._replace(side=side, order=tuple(range(starts[0], starts[0] + side * side)))
        before = self._before(run)
        earlier = self.tap(before) if before else run.tap
        inherited = run.tap._replace(side=earlier.side, order=earlier.order)
        if earlier.side and before and (earlier.order or type(before.module) is type(run.module)):
            return inherited  # Blocks mix their tokens more and more, and leave them in their order.
        side = earlier.side or sides[0]
        order = _measured_order(Tapped(self._network, [run.tap]), self._size, side, count)
        if order is None:
            return inherited if before and before.shape == run.shape else run.tap
        return run.tap._replace(side=side, order=order)


def _band_changes(network: Tapped, image: Tensor, side: int, axis: int) -> np.ndarray:
    """(tokens, side): how much each token changes when a row of cells is inverted, or a column."""
    size, images = image.shape[-1], image.repeat(1 + side, 1, 1, 1)
    for band in range(side):
        start, stop = band * size // side, (band + 1) * size // side
        images[1 + band].narrow(axis, start, stop - start).neg_().add_(1)
    tokens = torch.cat([network(some)[0] for some in images.tensor_split(max(1, side // 4))])
    return (tokens[1:] - tokens[0]).square().sum(2).T.double().numpy()


def _centres(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (2, tokens, side) changes, each token's centre (tokens, 2) in cells, and its spread about that."""
    weights = (changes - changes.min(2, keepdims=True)) ** 2 + 1e-60  # Attention spreads a little everywhere.
    weights /= weights.sum(2, keepdims=True)
    bands = np.arange(changes.shape[2])
    centres = weights @ bands
    return centres.T, (weights @ bands**2 - centres**2).sum(0)


def _measured_order(network: Tapped, size: int, side: int, count: int) -> tuple[int, ...] | None:
    """The ``order`` of a layer whose tokens may lie anywhere, as Hiera's do, or None if they have no place."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    cells = np.indices((side, side)).reshape(2, -1).T
    usual, changes = np.arange(count - side * side, count), np.zeros((2, count, side))
    for image in probe((ROUNDS, 1, 3, size, size)):
        changes += [_band_changes(network, image, side, axis) for axis in (1, 2)]
        if not np.isfinite(changes).all():
            return ()  # Running it on images will name the true fault.
        centres, spread = _centres(changes)
        _, best = linear_sum_assignment(cdist(cells, centres, "sqeuclidean") + spread)
        if np.mean(best == usual) > 0.5:
            return ()
        misses = centres[best] - cells  # Overlapping patches move all centres alike.
        if np.mean(np.abs(misses - np.median(misses, 0)).max(1) < 0.4) > 0.99:
            return tuple(best.tolist())
    with np.errstate(all="ignore"):  # Late layers mix their tokens so much that only a trend is left.
        return () if all(np.corrcoef(centres[usual, axis], cells[:, axis])[0, 1] > 0.9 for axis in (0, 1)) else None
