"""Each test image's predicted class, kept so that later statistics need no network."""

from pathlib import Path

import numpy as np

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.step import Summary

PREDICTIONS = "predictions.npz"


def save_predictions(folder: Path, predicted: np.ndarray, labels: np.ndarray) -> Summary:
    """``predicted`` is (repeats, images)."""
    np.savez_compressed(folder / PREDICTIONS, predicted=predicted.astype(np.int32), labels=labels)
    return {"accuracy": float(np.mean(predicted == labels))}


def load_predictions(artifact: Artifact) -> tuple[np.ndarray, np.ndarray]:
    with np.load(artifact.file(PREDICTIONS)) as arrays:
        return arrays["predicted"], arrays["labels"]
