"""Comparing RDMs: Pearson, Spearman and linear CKA, on any resample of the images."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from analysis.methods.rsa import METHODS
from cache_tool.errors import InputError, one_of
from cache_tool.results import intervals

RESAMPLES = 300


def as_stack(rdms: Any) -> np.ndarray:
    """One RDM or several, checked, as (k, n, n) floats."""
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
    drawn = (intervals.resamples(count, 1, rng)[0] for _ in range(resamples))
    return (counts for counts in drawn if np.count_nonzero(counts) > 2)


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
    stack = as_stack(subjects)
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
