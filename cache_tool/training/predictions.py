"""Each test image's predicted class, kept so that later statistics need no network."""

from pathlib import Path

import numpy as np

from cache_tool.artifacts.artifact import Artifact, Summary

PREDICTIONS = "predictions.npz"
UNEVEN = 1.5  # The largest class over the smallest.


def save_predictions(folder: Path, predicted: np.ndarray, labels: np.ndarray) -> Summary:
    """``predicted`` is (repeats, images)."""
    np.savez_compressed(folder / PREDICTIONS, predicted=predicted.astype(np.int32), labels=labels)
    return accuracies(predicted, labels)


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row of (rows, images) predictions, the mean of the classes' own accuracies."""
    counts = np.bincount(labels)
    return np.array([(np.bincount(labels, row == labels)[counts > 0] / counts[counts > 0]).mean() for row in predicted])


def accuracies(predicted: np.ndarray, labels: np.ndarray) -> Summary:
    """The accuracy and, where classes are uneven, the balanced accuracy."""
    counts, scores = np.unique(labels, return_counts=True)[1], {"accuracy": float(np.mean(predicted == labels))}
    if counts.max() > UNEVEN * counts.min():
        scores["balanced_accuracy"] = float(balanced_accuracy(predicted, labels).mean())
    return scores


def load_predictions(artifact: Artifact) -> tuple[np.ndarray, np.ndarray]:
    with np.load(artifact.file(PREDICTIONS)) as arrays:
        return arrays["predicted"], arrays["labels"]
