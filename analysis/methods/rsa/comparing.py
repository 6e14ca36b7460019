"""Comparing RDMs: Pearson, Spearman and linear CKA, with bootstrap intervals over images."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from analysis.methods.rsa import METHODS
from cache_tool.errors import InputError, in_range, one_of

RESAMPLES = 300


class Comparison(NamedTuple):
    """Numbers for one RDM, and arrays for a stack of them."""

    score: Any
    low: Any
    high: Any


def _stack(rdms: Any) -> np.ndarray:
    stack = np.asarray(rdms, np.float64)
    stack = stack[None] if stack.ndim == 2 else stack
    if stack.ndim != 3 or stack.shape[1] != stack.shape[2] or stack.shape[1] < 3 or not np.isfinite(stack).all():
        raise InputError(
            f"RDMs must be finite and of shape (n, n) or (k, n, n) with n of 3 or more, not {np.shape(rdms)}."
        )
    return stack


class Vectors:
    """RDMs as unit vectors whose dot product is the method's score, for any resample of the images.

    A resample is a count for each image, so nothing is gathered and Spearman's ranks are sorted only once.
    """

    def __init__(self, stack: np.ndarray, method: str) -> None:
        one_of("The method", method, METHODS)
        self._stack, self._method = stack, method
        self._first, self._second = np.triu_indices(stack.shape[1], 1)
        self._values = np.ascontiguousarray(stack[:, self._first, self._second])
        if method == "spearman":
            self._values = np.stack([np.unique(row, return_inverse=True)[1] for row in self._values])

    def raw(self, counts: np.ndarray) -> np.ndarray:
        drawn = np.flatnonzero(counts)
        if self._method == "cka":  # A distance is read as squared Euclidean, which 1 - r is for z-scores.
            share = counts[drawn] / counts.sum()
            stack = self._stack[:, drawn[:, None], drawn]
            stack -= (stack @ share)[:, :, None]
            stack -= (share @ stack)[:, None, :]
            return (stack * np.sqrt(np.outer(share, share))).reshape(len(stack), -1)
        weights = (counts[self._first] * counts[self._second]).astype(np.float64)
        pairs = np.flatnonzero(weights)
        values, weights = self._values.take(pairs, 1), weights[pairs]
        if self._method == "spearman":
            ties = (np.bincount(row, weights) for row in values)
            values = np.stack([(tie.cumsum() - tie / 2)[row] for tie, row in zip(ties, values, strict=True)])
        values -= values[:, :1].copy()
        values -= (values @ weights / weights.sum())[:, None]
        return np.multiply(values, np.sqrt(weights), out=values)

    def unit(self, counts: np.ndarray) -> np.ndarray:
        vectors = self.raw(counts)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.divide(vectors, np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None], out=vectors)


def resampled(count: int, resamples: int, seed: int = 0) -> Iterator[np.ndarray]:
    """How often each image is in each bootstrap resample. Those with under three images are left out."""
    rng = np.random.default_rng(seed)
    drawn = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(resamples))
    return (counts for counts in drawn if np.count_nonzero(counts) > 2)


def compare(
    rdms: Any, reference: Any, method: str = "pearson", *, resamples: int = RESAMPLES, seed: int = 0
) -> Comparison:
    """Score RDMs against a reference.

    Args:
        rdms: One (n, n) RDM, or a stack of them.
        reference: One RDM, or a stack of subjects, whose scores are averaged.
        method: pearson, spearman or cka.
        resamples: Of the images, for the 95% interval, which is centred on the score. 0 skips it.
        seed: Decides the resamples.

    Returns:
        The score and the ends of its interval: three numbers, or three arrays for a stack.

    Example:
        >>> distances = analysis.rdm(np.random.default_rng(0).normal(size=(20, 30)))
        >>> score, low, high = analysis.compare(distances, distances**2, "spearman")
        >>> round(score, 6)
        1.0
    """
    in_range("resamples", resamples, 0, 100_000)
    models, subjects = _stack(rdms), _stack(reference)
    count = models.shape[1]
    if subjects.shape[1] != count:
        raise InputError(f"The RDMs have {count} images, and the reference has {subjects.shape[1]}.")
    ours, theirs = Vectors(models, method), Vectors(subjects, method)

    def scores(counts: np.ndarray) -> np.ndarray:
        return ours.unit(counts) @ theirs.unit(counts).mean(0)

    low = high = score = scores(np.ones(count, int))
    if not np.isfinite(score).all():
        raise InputError("An RDM has the same value for every pair, so it cannot be compared.")
    if draws := list(map(scores, resampled(count, resamples, seed))):
        lower, middle, upper = np.nanquantile(draws, [0.025, 0.5, 0.975], axis=0)
        low, high = np.clip([score + lower - middle, score + upper - middle], -1, 1)
    return Comparison(*(values if np.ndim(rdms) == 3 else float(values[0]) for values in (score, low, high)))


def noise_ceiling(subjects: Any, method: str = "pearson") -> tuple[float, float]:
    """The range in which a true model's score lies.

    Args:
        subjects: A (subjects, n, n) stack of RDMs.
        method: pearson, spearman or cka.

    Returns:
        The subjects' mean match to the mean of the others, and to the mean of all.

    Example:
        >>> subjects = [analysis.rdm(one) for one in np.random.default_rng(0).normal(size=(4, 20, 30))]
        >>> lower, upper = analysis.noise_ceiling(subjects)
        >>> lower < 0.2 < upper
        True
    """
    stack = _stack(subjects)
    if len(stack) < 2:
        raise InputError("A noise ceiling needs the RDMs of two subjects or more.")
    vectors, everyone = Vectors(stack, method), np.ones(stack.shape[1], int)
    units = vectors.unit(everyone)

    def against(pooled: np.ndarray) -> float:
        if method == "spearman":  # A mean of ranks is not itself a ranking.
            from scipy.stats import rankdata

            pooled = rankdata(pooled.round(12), axis=1) - (pooled.shape[1] + 1) / 2
        return float(np.mean((units * pooled).sum(1) / np.linalg.norm(pooled, axis=1)))

    pooled = vectors.raw(everyone) if method == "spearman" else units
    return against(pooled.sum(0) - pooled), against(pooled.sum(0, keepdims=True))
