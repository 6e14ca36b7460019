"""Statistics on each image's predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cache_tool.tables import Row

RESAMPLES = 2000


def bootstrap(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """95% intervals of the means of (quantities, seeds, images) values: (quantities, 2).

    Images are resampled, alike for all quantities. A few seeds are too few to resample, so they get Student's
    interval. The two widths add as squares, as in the method of variance estimates recovery (MOVER).
    """
    _, seeds, images = values.shape
    rng = np.random.default_rng(seed)
    by_image, by_seed = values.mean(1), values.mean(2)
    mean, resampled = by_image.mean(1, keepdims=True), []
    for _ in range(RESAMPLES // 100):
        weights = np.stack([np.bincount(rng.integers(images, size=images), minlength=images) for _ in range(100)])
        resampled.append(by_image.astype(np.float32) @ weights.T.astype(np.float32) / images)
    squares = (np.quantile(np.concatenate(resampled, 1), [0.025, 0.975], axis=1).T - mean) ** 2
    if seeds > 1:
        # What one seed does to one image is in both widths, and is counted with the seeds.
        noise = (values - by_seed[:, :, None]).var(1, ddof=1).mean(1) / seeds
        of_images = squares * np.clip(1 - noise / np.maximum(by_image.var(1), 1e-12), 0, 1)[:, None]
        of_seeds = stdtrit(seeds - 1, 0.975) ** 2 * by_seed.var(1, ddof=1)[:, None] / seeds
        squares = np.maximum(squares, of_images + of_seeds)  # A few seeds may agree by luck.
    return mean + np.sqrt(squares) * [-1, 1]


def independent_runs(values: Sequence[np.ndarray], seeds: Sequence[int]) -> np.ndarray:
    """Follow-ups on one base are not independent, so with several ``seeds`` of the base, each counts once."""
    stacked, bases = np.array(values, float), np.unique(seeds)
    return stacked if len(bases) == 1 else np.array([stacked[np.equal(seeds, base)].mean(0) for base in bases])


def describe_runs(keys: Sequence[Row], values: Sequence[Any], name: str) -> list[Row]:
    """Mean, spread over seeds and interval of each (seeds, images) array of accuracies or of their differences."""
    if not keys:
        return []
    stacked = np.array(values, float)
    intervals = bootstrap(stacked).clip(0 if name == "accuracy" else -1, 1)
    return [
        key | {name: float(seeds.mean()), "sd": float(seeds.std(ddof=1)) if len(seeds) > 1 else None}
        | {"low": float(low), "high": float(high), "seeds": len(seeds)}
        for key, seeds, (low, high) in zip(keys, stacked.mean(2), intervals, strict=True)
    ]  # fmt: skip


def interval_caption(rows: Sequence[Row]) -> str:
    if any(row["seeds"] > 1 for row in rows):
        return "Bars are 95% intervals over test images and seeds."
    return "Bars are 95% intervals over test images. With one seed, they leave out the variation between trainings."


def learned_nothing(predicted: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the same answers, dealt out at random, could well be as right class by class (p > 0.01)."""
    rng, weights = np.random.default_rng(0), 1 / np.bincount(labels)[labels]
    lucky = [weights[rng.permutation(predicted) == labels].sum() for _ in range(500)]
    return bool(np.mean(np.array(lucky) >= weights[predicted == labels].sum() - 1e-9) > 0.01)


def f1_scores(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each class's F1, averaged over the rows of (repeats, images) predictions. It is 0 where undefined."""
    scores = []
    for row in np.atleast_2d(predicted):
        hits = np.bincount(labels[row == labels], minlength=classes)
        claims = np.bincount(row, minlength=classes) + np.bincount(labels, minlength=classes)
        scores.append(2 * hits / np.maximum(claims, 1))
    return np.mean(scores, 0)
