"""Choosing the most and least sensitive classes on some test images, and testing them on the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csc_array
from scipy.special import ndtr
from scipy.stats import false_discovery_control, wilcoxon

from followup.statistics import f1_scores

GROUPS = ("sensitive", "insensitive")
FEWEST_PAIRS = 6  # With fewer, no two-sided p-value can fall below 0.05.


def choosing_half(labels: np.ndarray) -> np.ndarray:
    """A mask of half of each class's images. These choose the groups, and the others test them."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[labels[order].argsort(kind="stable")]
    chosen = np.zeros(len(labels), bool)
    chosen[order] = (np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])) % 2 == 0
    return chosen


def f1_terms(first: np.ndarray, second: np.ndarray, labels: np.ndarray, classes: int) -> tuple[csc_array, csc_array]:
    """(images, classes): to first order, each image's part in a class's F1 under ``first`` less that under ``second``.

    Both are (rows, images) predictions. Also returns each term's variance if neither is better, for a single row.
    """
    images, shape = np.arange(len(labels)), (len(labels), classes)
    claims = [
        coo_array((np.full(own.size, 1 / len(own)), (np.tile(images, len(own)), own.ravel())), shape).tocsr()
        for own in (first, second)
    ]
    more = (claims[0] - claims[1]).tocoo()
    f1 = (f1_scores(first, labels, classes) + f1_scores(second, labels, classes))[more.col] / 2
    sizes = np.maximum(np.bincount(labels, minlength=classes), 1)[more.col]
    weights, places = np.where(labels[more.row] == more.col, 2 - f1, -f1) / (2 * sizes), (more.row, more.col)
    return csc_array((more.data * weights, places), shape), csc_array((abs(more.data) * weights**2, places), shape)


def extreme_groups(
    before: np.ndarray, after: np.ndarray, p_values: np.ndarray, min_f1: float, count: int
) -> dict[str, list[int]]:
    """The most and least sensitive of the classes that were reliable before, each from its extreme inwards.

    A sensitive class's drop is also significant, at a false discovery rate of 5% among all classes.
    """
    ranked = sorted(np.flatnonzero(before > min_f1).tolist(), key=lambda label: after[label] / before[label])
    size = min(count, len(ranked) // 2)
    clear = false_discovery_control(p_values) < 0.05
    sensitive = [label for label in ranked[: len(ranked) // 2] if clear[label]]
    return {"sensitive": sensitive[:size], "insensitive": ranked[::-1][:size]}


def choose_groups(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, classes: int, min_f1: float, count: int
) -> dict[str, list[int]]:
    """The groups, from the choosing half of (rows, images) predictions on intact and on scrambled maps."""
    half = choosing_half(labels)
    before, after, labels = before[:, half], after[:, half], labels[half]
    scores = f1_scores(before, labels, classes), f1_scores(after, labels, classes)
    terms, variances = f1_terms(before, after, labels, classes)
    return extreme_groups(*scores, ndtr(-terms.sum(0) / np.sqrt(variances.sum(0) + 1e-18)), min_f1, count)


def held_out_f1(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    others = ~choosing_half(labels)
    return f1_scores(predicted[:, others], labels[others], classes)


def group_test(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, classes: int, group: Sequence[int]
) -> dict[str, Any]:
    """Whether two networks' F1 differs in a group, on the images that did not choose it. It is two-sided.

    Wilcoxon's test takes classes to be independent, but one class's miss is another's false alarm. So the
    difference must also hold over images, and ``p`` is the larger of the two p-values.
    """
    differences = (held_out_f1(first, labels, classes) - held_out_f1(second, labels, classes))[list(group)]
    result = {"classes": len(group), "median_difference": float(np.median(differences)) if group else None}
    if np.count_nonzero(differences) < FEWEST_PAIRS:  # Classes that do not differ carry no rank.
        return result | {"p_classes": None, "p_images": None, "p": None, "result": "not testable"}
    others = ~choosing_half(labels)
    terms = f1_terms(first[:, others], second[:, others], labels[others], classes)[0][:, list(group)].sum(1)
    z = terms.sum() / np.sqrt(terms @ terms + 1e-18)
    both = {"p_classes": float(wilcoxon(differences).pvalue), "p_images": float(2 * ndtr(-abs(z)))}
    p = max(both.values())
    return result | both | {"p": p, "result": "significant" if p < 0.05 else "not significant"}
