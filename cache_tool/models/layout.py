"""Measuring how a layer's output lies in the image: which axis has the channels, and where each token belongs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cache_tool.models.taps import Tap, Tapped, as_tokens
from cache_tool.models.tracing import LayerRun
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised

SPOTS = ((0.2, 0.7), (0.7, 0.3), (0.4, 0.45), (0.85, 0.8))  # Down and across. The cell at each is painted over.
ROUNDS = 4  # Each averages in another picture, until a strange order of tokens is clear.


def _cells(side: int) -> np.ndarray:
    return (np.array(SPOTS) * side).astype(int)


class _Effect(NamedTuple):
    """A layer's output for one image, and each position's relative change when each of the ``SPOTS`` is painted."""

    output: Tensor
    if_channels_first: Tensor
    if_channels_last: Tensor


class Layouts:
    """The layouts of one network's layers. ``listed`` are its stages and blocks, which are tried together."""

    def __init__(self, network: Normalised, size: int, runs: Sequence[LayerRun], listed: Sequence[LayerRun]) -> None:
        self._network, self._size, self._listed = network, size, listed
        self._sides = sorted({run.shape[1] for run in runs if len(run.shape) == 3 and run.shape[1] == run.shape[2]})
        self._placed: dict[Tap, Tap] = {}
        self._effects: dict[tuple[int, Tap], _Effect] = {}

    def tap(self, run: LayerRun) -> Tap:
        """The run's tap, with its layout. Its ``side`` is 0 if its output cannot be placed in the image."""
        if run.tap not in self._placed:
            placed = run.tap
            if len(run.shape) == 3:
                placed = self._map(run)
            elif len(run.shape) == 2 and max(run.shape) >= 4 and min(run.shape) > 1:
                placed = self._tokens(run)
            self._placed[run.tap] = placed
        return self._placed[run.tap]

    def _before(self, run: LayerRun) -> LayerRun | None:
        """The last listed layer before this one that has as many axes, and as many tokens if it has tokens."""
        earlier = (other for other in self._listed[::-1] if other.origin < run.origin)
        alike = (other for other in earlier if len(other.shape) == len(run.shape))
        return next((other for other in alike if len(run.shape) == 3 or other.shape[0] == run.shape[0]), None)

    def _effect(self, run: LayerRun, side: int) -> _Effect:
        if (side, run.tap) not in self._effects:
            images = probe((1, 3, self._size, self._size)).repeat(1 + len(SPOTS), 1, 1, 1)
            for image, (y, x) in zip(images[1:], _cells(side), strict=True):
                rows, columns = (slice(n * self._size // side, (n + 1) * self._size // side) for n in (y, x))
                image[:, rows, columns] = torch.tensor([1.0, 0.0, 1.0])[:, None, None]
            alike = (other for other in self._listed if len(other.shape) == len(run.shape))
            taps = list(dict.fromkeys([run.tap, *(other.tap for other in alike if other.shape[0] == run.shape[0])]))
            for tap, output in zip(taps, Tapped(self._network, taps)(images), strict=True):
                squares, plain = (output[1:] - output[0]).double().square(), output[0].double()
                changes = (squares.sum(axis) / plain.square().sum(axis - 1).add(1e-200) for axis in (1, plain.ndim))
                self._effects[side, tap] = _Effect(output[0].clone(), *changes)
        return self._effects[side, run.tap]

    def _map(self, run: LayerRun) -> Tap:
        """The image is square, so two equal axes are its sides. With three, a painted cell shows which they are."""
        first, second, third = run.shape
        if second == 1 or second not in (first, third):
            return run.tap
        last = first == second
        if first == second == third:
            (y, x), spots, before = _cells(second).T, np.arange(len(SPOTS)), self._before(run)
            shares = (changes / changes.sum((1, 2), keepdim=True) for changes in self._effect(run, second)[1:])
            if_first, if_last = (float(share[spots, y, x].sum()) for share in shares)
            clear = max(if_first, if_last) > 2 * min(if_first, if_last)
            last = if_last > if_first if clear else before is not None and self.tap(before).channels_last
        return run.tap._replace(side=second, channels_last=last)

    def _possible_sides(self, count: int) -> list[int]:
        """That of the largest map in the network that so many tokens could hold, and that of the largest square."""
        fitting = [side for side in self._sides if 4 <= side * side <= count]
        return list(dict.fromkeys([*fitting[-1:], math.isqrt(count)])) if count >= 4 else []

    def _in_rows(self, run: LayerRun, tokens_last: bool) -> Tap | None:
        """Usually the tokens come row by row, so that a painted cell's place gives that of the token that changes."""
        count = run.shape[tokens_last]
        for side in self._possible_sides(count):
            effect, tap = self._effect(run, side), run.tap._replace(side=side, tokens_last=tokens_last)
            changes = effect.if_channels_first if tokens_last else effect.if_channels_last
            starts = changes.argmax(1).numpy() - _cells(side) @ (side, 1)
            if np.count_nonzero(starts == count - side * side) >= 3:
                return tap
            if len(set(starts)) == 1 and 0 <= starts[0] < count - side * side:
                return tap._replace(order=tuple(range(starts[0], starts[0] + side * side)))
        return None

    def _successors(self, run: LayerRun, before: LayerRun) -> np.ndarray | None:
        """For each token of an earlier layer of the same shape, the one that it has become, if their likeness shows."""
        side, earlier = self._possible_sides(max(4, run.shape[0]))[0], self.tap(before)
        outputs = (as_tokens(self._effect(layer, side).output[None], earlier)[0].double() for layer in (before, run))
        old, new = (normalize((tokens - tokens.mean(0)) / tokens.std(0).add(1e-200), eps=1e-200) for tokens in outputs)
        nearest, unmoved = (old @ new.T).argmax(1).numpy(), np.arange(len(old))
        if np.mean(nearest == unmoved) > 0.5:
            return unmoved
        return nearest if len(set(nearest)) == len(nearest) > 9 else None  # Fewer could pair off by chance.

    def _tokens(self, run: LayerRun) -> Tap:
        """Blocks mix their tokens more and more, so the place of a late one is best told by where it came from."""
        before = self._before(run)
        earlier = self.tap(before) if before else run.tap
        successors = self._successors(run, before) if before and before.shape == run.shape else None
        if earlier.side and successors is not None:
            usual = tuple(range(len(successors) - earlier.side**2, len(successors)))
            moved = tuple(successors[list(earlier.order or usual)].tolist())
            return run.tap._replace(side=earlier.side, order=moved * (moved != usual), tokens_last=earlier.tokens_last)
        if tap := self._in_rows(run, False) or self._in_rows(run, True):
            return tap
        if run.shape[0] < 4 or successors is not None:
            return run.tap
        side = earlier.side or self._possible_sides(run.shape[0])[0]
        if side < 4 and run.shape[0] > side * side + 1:  # Among many tokens, a few would fit so few cells by chance.
            return run.tap
        measured = _measured_order(Tapped(self._network, [run.tap]), self._size, side, run.shape[0])
        return run.tap if measured is None else run.tap._replace(side=side, order=measured)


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
