"""Representational dissimilarity matrices, from Gram matrices of blocks of features."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from cache_tool.errors import InputError, one_of
from cache_tool.system import hardware
from cache_tool.system.process import process_wide
from cache_tool.system.threads import prefetch

METRICS = ("correlation", "cosine", "euclidean")
BLOCK = 4096  # Features a product. float32 sums this many to well under 1e-5, and a block stays in cache.
READ_BYTES = 256_000_000  # Read at a time from an array that is not in memory.
GPU_BLOCK_VALUES = 50_000_000  # With its float64 copies, a block of so many takes 1 GB.
MAX_ROWS = 30_000
BRIEF = 20_000_000  # Multiply-adds. Fewer are done before a second thread has paid for its start.


def rdm(
    x: Any,
    metric: str = "correlation",
    *,
    device: str | None = None,
    names: Sequence[str] | None = None,
    layer: str = "",
) -> np.ndarray:
    """The distances between all pairs of rows. They agree with scipy's to 1e-5.

    Args:
        x: An (n, ...) numpy, torch, zarr or dask array of up to 30,000 rows. It is read once, in pieces, so it may
            be larger than memory.
        metric: correlation, cosine or euclidean.
        device: Where to compute. The default is where ``x`` is.
        names: What to call the rows, in the error about one that is constant or not finite.
        layer: What to call the array in that error.

    Returns:
        The (n, n) float64 distances.

    Example:
        >>> analysis.rdm([[0, 0], [3, 4]], "euclidean").tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    one_of("The metric", metric, METRICS)
    x = x if hasattr(x, "shape") else np.asarray(x)
    if len(x.shape) < 2 or not math.prod(x.shape) or x.shape[0] > MAX_ROWS:
        raise InputError(f"rdm needs an array of shape (n, ...) with 1 to {MAX_ROWS:,} rows, not {tuple(x.shape)}.")
    if "complex" in str(x.dtype) or getattr(x.dtype, "kind", "f") not in "biuf":
        raise InputError(f"rdm needs real numbers, not {x.dtype}.")
    device = device or (str(x.device) if _is_tensor(x) else "cpu")
    count, features = x.shape[0], math.prod(x.shape[1:])
    xp = __import__("torch") if _fits_gpu(device, count) else np
    gram = xp.zeros((count, count), dtype=xp.float64, device="cpu" if xp is np else device)
    means, sizes = [], []
    # With few rows, centring costs as much as multiplying, and BLAS cannot share it out. Whole blocks can be.
    threads = hardware.cores() if xp is np and count <= 1500 and features > 4 * BLOCK else 0
    product_of = partial(_shifted_product if metric == "euclidean" else _centred_product, xp=xp)
    one_thread: Any = _one_blas_thread if threads or count**2 * features < BRIEF else nullcontext
    with one_thread(), np.errstate(all="ignore"):
        for product, mean, size in prefetch(product_of, _blocks(x, xp, device), threads):
            gram += product
            means.append(mean)
            sizes.append(size)
    gram, centres = (np.asarray(a if xp is np else a.cpu()) for a in (gram, xp.stack(means, 1)))

    def refuse(bad: np.ndarray, why: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            where = (f"Image {names[row]}" if names is not None else f"Row {row}") + (f" in {layer}" if layer else "")
            others = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
            raise InputError(f"{where}{others} {why}, so it has no {metric} distance.")

    refuse(~np.isfinite(centres).all(1), "has values that are not finite")
    refuse(~np.isfinite(gram.diagonal()), "has values too large to square")
    if metric == "euclidean":
        distances = np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0))
    else:
        # Each block was centred on its own mean. The scatter of those means is the rest of the sum.
        if metric == "correlation":
            centres = centres - centres[:, :1]
            centres -= (centres * sizes).sum(1, keepdims=True) / features
        centres *= np.sqrt(sizes)
        with one_thread():  # Once woken, BLAS threads spin for a while, and would slow the next call.
            gram += centres @ centres.T
        refuse(gram.diagonal() <= 0, "is constant" if metric == "correlation" else "is all zeros")
        norms = np.sqrt(gram.diagonal())
        gram /= np.outer(norms, norms)
        distances = np.clip(np.subtract(1, gram, out=gram), 0, 2, out=gram)
    np.fill_diagonal(distances, 0)
    return distances


def _fits_gpu(device: str, rows: int) -> bool:
    """MPS has no float64. A card holds a block, the sum of the products and the last two of them."""
    if device.startswith("cuda") and rows > 10_000:
        return 20 * GPU_BLOCK_VALUES + 24 * rows**2 < hardware.gpu_memory()
    return device != "cpu" and not device.startswith("mps")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@process_wide
def _one_blas_thread() -> Iterator[None]:
    with _blas().limit(limits=1):
        yield


@np.errstate(all="ignore")
def _shifted_product(block: Any, xp: Any) -> tuple[Any, Any, int]:
    """For Euclidean distances, which no common shift changes. Near pairs cancel, so this needs float64."""
    block = xp.asarray(block, dtype=xp.float64)
    shifted = block - block[:1]
    return shifted @ shifted.T, block.mean(1), block.shape[1]


@np.errstate(all="ignore")
def _centred_product(block: Any, xp: Any) -> tuple[Any, Any, int]:
    """The Gram matrix of a block whose rows are centred, the rows' means, and their length."""
    exact = block.dtype.itemsize > 2 and block.dtype != xp.float32
    source = xp.asarray(block, dtype=xp.float64 if exact else xp.float32)
    # A value of the row itself is removed first. That is exact under any offset, and leaves a constant row 0.
    first = source[:, :1]
    for dtype in (xp.float32 if xp is np else xp.float64, xp.float64):  # A GPU's float32 product may be TF32.
        centred = xp.asarray((source if dtype == xp.float32 else xp.asarray(source, dtype=dtype)) - first, dtype=dtype)
        mean = (centred @ xp.ones_like(centred[0])) / centred.shape[1]
        centred -= mean[:, None]
        product = centred @ centred.T
        squares = product.diagonal()
        doubtful = ~((squares > 1e-25) & (squares < 1e30))  # float32 has under- or overflowed, or the row is flat.
        if not doubtful.any() or (source[doubtful] == first[doubtful]).all():
            break
    return product, xp.asarray(first[:, 0], dtype=xp.float64) + mean, block.shape[1]


def _is_tensor(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def _blocks(x: Any, xp: Any, device: str) -> Iterator[Any]:
    width = BLOCK if xp is np else min(16 * BLOCK, GPU_BLOCK_VALUES // x.shape[0])
    for piece in _pieces(x):
        for start in range(0, piece.shape[1], width):
            block = piece[:, start : start + width]
            if _is_tensor(block):
                block = block.float() if block.is_floating_point() and block.itemsize < 4 else block
                yield block.cpu().numpy() if xp is np else block.to(device)
            else:
                yield block if xp is np else xp.tensor(block, device=device)


def _pieces(x: Any, fixed: tuple[slice, ...] = ()) -> Iterator[Any]:
    """(n, some features) arrays in memory, which between them hold every feature once."""
    if _is_tensor(x) or isinstance(x, np.ndarray):
        x = x.detach() if _is_tensor(x) else x
        strides = x.stride() if _is_tensor(x) else x.strides
        order = [0, *sorted(range(1, x.ndim), key=lambda axis: -strides[axis])]  # So that no reshape copies.
        yield (x.permute(order) if _is_tensor(x) else x.transpose(order)).reshape(len(x), -1)
        return
    axis = len(fixed) + 1
    slice_bytes = x.shape[0] * math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize
    step = max(1, READ_BYTES // slice_bytes)
    for start in range(0, x.shape[axis], step):
        chosen = (*fixed, slice(start, start + step))
        if slice_bytes > READ_BYTES:
            yield from _pieces(x, chosen)
        else:
            yield np.asarray(x[(slice(None), *chosen)]).reshape(x.shape[0], -1)
