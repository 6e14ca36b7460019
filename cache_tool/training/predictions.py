"""Each test image's predicted class, kept so that later statistics need no network."""

from pathlib import Path
from typing import Protocol

import numpy as np

PREDICTIONS = "predictions.npz"
UNEVEN = 1.5  # The largest class over the smallest.


class CheckedFolder(Protocol):
    """A folder, such as an artifact's, that checks a file before it gives its path."""

    def file(self, name: str, /) -> Path: ...


def save_predictions(folder: Path, predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Store (repeats, images) predictions, and return their accuracies."""
    np.savez_compressed(folder / PREDICTIONS, predicted=predicted.astype(np.int32), labels=labels)
    return accuracies(predicted, labels)


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row of (rows, images) predictions, the mean of the classes' own accuracies."""
    counts = np.bincount(labels)
    return np.array([(np.bincount(labels, row == labels)[counts > 0] / counts[counts > 0]).mean() for row in predicted])


def accuracies(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The accuracy and, where classes are uneven, the balanced accuracy."""
    counts, scores = np.unique(labels, return_counts=True)[1], {"accuracy": float(np.mean(predicted == labels))}
    if counts.max() > UNEVEN * counts.min():
        scores["balanced_accuracy"] = float(balanced_accuracy(predicted, labels).mean())
    return scores


def load_predictions(folder: CheckedFolder) -> tuple[np.ndarray, np.ndarray]:
    with np.load(folder.file(PREDICTIONS)) as arrays:
        return arrays["predicted"], arrays["labels"]
