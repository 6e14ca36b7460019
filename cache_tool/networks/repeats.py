"""Not computing the same position twice. Most of a sketch is blank paper.

Layers that look at no neighbours give equal vectors for equal vectors, so they need only the distinct ones.
Pooling and BatchNorm then weigh each by the number of positions that it stands for.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from cache_tool.networks.positions import as_rows

MOST_KEPT = 0.75  # With more of the vectors distinct, as in photographs, finding them costs what it saves.
_LINES = 16  # With a smaller batch and one thread, torch gives float32 1x1 convolutions to a far slower BLAS.


class Repeats(NamedTuple):
    """Which vectors of (N, C, H, W) maps are kept, and which of those stands for each position."""

    kept: Tensor  # Flat positions. Those that stand for several come first.
    places: Tensor  # (N, H, W), into ``kept``.
    counts: Tensor  # For each kept vector, how many positions it stands for.
    repeated: int  # How many counts are above 1.

    def select(self, maps: Tensor) -> Tensor:
        """The kept vectors, laid out as channels-last maps whose height and width mean nothing."""
        rows = _Select.apply(as_rows(maps), self)
        return rows.view(_LINES, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)

    def restore(self, selected: Tensor) -> Tensor:
        """Whole maps again."""
        rows = as_rows(selected).index_select(0, self.places.flatten())
        return rows.view(*self.places.shape, -1).permute(0, 3, 1, 2)

    def pool(self, selected: Tensor) -> Tensor:
        """Each image's mean vector."""
        return _Pool.apply(as_rows(selected), self)

    def normalise(self, selected: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        """What ``norm`` does to the whole maps in training."""
        return _Normalise.apply(selected, norm.weight, norm.bias, norm, self)


def find_repeats(maps: Tensor) -> Repeats | None:
    """The repeats inside each image, if skipping them pays. On a GPU, looking for them would make the step wait.

    Only within an image do equal vectors also have equal gradients.
    """
    if not maps.is_cpu or maps.shape[1] * maps.itemsize % 8:
        return None
    first = _first_equals(as_rows(maps.detach()).contiguous().view(torch.int64), len(maps))
    if first is None:
        return None
    total, others = len(first), np.flatnonzero(first != np.arange(len(first)))
    distinct = total - len(others)
    # Rounded up by an eighth at most, because the convolution library prepares its kernels for each size.
    step = max(_LINES, 1 << max(0, distinct.bit_length() - 4))
    size = step * -(-distinct // step)
    if size > MOST_KEPT * total:
        return None
    spare = others[: size - distinct]
    first[spare] = spare
    counts = np.bincount(first, minlength=total)
    kept = np.concatenate([np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)])
    place = np.empty(total, np.int64)
    place[kept] = np.arange(size)
    places = torch.from_numpy(place[first]).view(len(maps), *maps.shape[2:])
    return Repeats(torch.from_numpy(kept), places, torch.from_numpy(counts[kept]).float(), int((counts > 1).sum()))


def _first_equals(rows: Tensor, images: int) -> np.ndarray | None:
    """For each row of integers, an equal one of its image that stands for it. None if most are distinct."""
    sums = rows.sum(1).numpy().reshape(images, -1)
    order = (sums.argsort(1, kind="stable") + sums.shape[1] * np.arange(images)[:, None]).ravel()
    starts = np.ones(sums.shape, bool)  # In that order, where a run of equal sums begins.
    starts[:, 1:] = np.diff(sums.ravel()[order].reshape(sums.shape)) != 0
    if starts.mean() > MOST_KEPT:
        return None
    first = np.empty(len(rows), np.int64)
    first[order] = order[starts.ravel()][starts.cumsum() - 1]
    for start in range(0, len(rows), 2048):  # Equal sums are no proof. In pieces, the comparison stays in cache.
        some = slice(start, start + 2048)
        differences = rows.index_select(0, torch.from_numpy(first[some])).bitwise_xor_(rows[some]).numpy()
        unequal = start + np.flatnonzero(np.bitwise_or.reduce(differences, 1))
        first[unequal] = unequal
    return first


class _Select(torch.autograd.Function):
    """A kept vector's gradient is the sum of equal ones, so each of its positions gets an equal share."""

    @staticmethod
    def forward(context: Any, rows: Tensor, repeats: Repeats) -> Tensor:
        context.repeats = repeats
        return rows.index_select(0, repeats.kept)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        shares = (gradient / context.repeats.counts[:, None]).to(gradient.dtype)
        return shares.index_select(0, context.repeats.places.flatten()), None


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, repeats: Repeats) -> Tensor:
        images, positions = repeats.places.flatten(1).shape
        owners, heavy = repeats.kept // positions, repeats.repeated
        shares = repeats.counts[:heavy, None] / positions
        context.saved = owners, shares, positions, rows.dtype
        singles = rows[heavy:].split(owners[heavy:].bincount(minlength=images).tolist())
        means = torch.stack([vectors.sum(0) for vectors in singles]).to(torch.promote_types(rows.dtype, torch.float32))
        return means.div_(positions).index_add_(0, owners[:heavy], shares * rows[:heavy])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        owners, shares, positions, dtype = context.saved
        rows = (gradient / positions).to(dtype).index_select(0, owners)
        rows[: len(shares)] = shares * gradient[owners[: len(shares)]]
        return rows, None


class _Normalise(torch.autograd.Function):
    """Weighted BatchNorm: torch's kernels on the kept vectors, corrected for the few that count more than once."""

    @staticmethod
    def forward(
        context: Any, maps: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d, repeats: Repeats
    ) -> Tensor:
        kept, total = len(repeats.kept), repeats.places.numel()
        heavy = as_rows(maps)[: repeats.repeated].to(weight.dtype)
        extra = repeats.counts[: repeats.repeated, None] - 1
        plain_mean, plain_variance = torch.batch_norm_update_stats(maps, weight * 0, weight * 0, 0.0)
        mean = (kept * plain_mean + (extra * heavy).sum(0)) / total
        variance = (kept * (plain_variance + (plain_mean - mean) ** 2) + (extra * (heavy - mean) ** 2).sum(0)) / total
        assert norm.momentum is not None
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum)
        norm.get_buffer("running_var").lerp_(variance * total / (total - 1), norm.momentum)
        norm.get_buffer("num_batches_tracked").add_(1)
        context.save_for_backward(maps, weight, mean, (variance + norm.eps).rsqrt(), heavy)
        context.repeats = repeats
        return batch_norm(maps, mean, variance, weight, bias, eps=norm.eps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, mean, inverse, heavy = context.saved_tensors
        kept, total = len(context.repeats.kept), context.repeats.places.numel()
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        # The kernel gives scale x (gradient - correction / kept), and scale x (gradient - correction / total) is due.
        result, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, maps, weight * (kept / total), None, None, mean, inverse, True, 0.0, [True] * 3
        )
        scale = weight * inverse
        result.addcmul_(gradient, (scale * (1 - kept / total)).to(result.dtype)[:, None, None])
        shares = context.repeats.counts[: len(heavy), None] / total
        correction = shares * (by_bias + (heavy - mean) * inverse * by_weight)
        as_rows(result)[: len(heavy)] = scale * (as_rows(gradient)[: len(heavy)] - correction)
        return result, by_weight, by_bias, None, None
