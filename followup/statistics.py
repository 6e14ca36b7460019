"""Statistics on each image's predictions."""

from collections.abc import Sequence

import numpy as np

from cache_tool.results.intervals import difference, over_seeds, share
from cache_tool.tables import Row


def independent_runs(values: Sequence[np.ndarray], seeds: Sequence[int]) -> np.ndarray:
    """Follow-ups on one base are not independent, so with several ``seeds`` of the base, each counts once."""
    stacked, bases = np.array(values, float), np.unique(seeds)
    return stacked if len(bases) == 1 else np.array([stacked[np.equal(seeds, base)].mean(0) for base in bases])


def describe_runs(runs: np.ndarray, minus: np.ndarray | None = None) -> Row:
    """The ``accuracy`` of (seeds, images) shares of right answers, with its interval and its spread over seeds.

    With ``minus``, which is of the same seeds and images, it is their ``difference``.
    """
    name, least, values, estimate = "accuracy", 0, runs, share(runs.mean(0))
    if minus is not None:
        name, least, values = "difference", -1, runs - minus
        estimate = difference(estimate, share(minus.mean(0)), paired=True)
    by_seed, estimate = values.mean(1), over_seeds(estimate, values).clipped(least, 1)
    spread = {name: float(by_seed.mean()), "sd": float(by_seed.std(ddof=1)) if len(runs) > 1 else None}
    return spread | {"low": float(estimate.low), "high": float(estimate.high), "seeds": len(runs)}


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
