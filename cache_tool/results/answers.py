"""Noticing a network that gives nearly every image the same answer."""

from collections.abc import Sequence

import numpy as np

NEARLY_ALL = 0.9
LEAST_IMAGES = 5  # Fewer may well have one class.


def one_answer_note(
    decisions: np.ndarray, truth: np.ndarray, classes: Sequence[str], model: str, images: str
) -> str | None:
    """A sentence if 90% of the (images,) decisions are one class, unless ``truth`` (-1 if unknown) says it is right."""
    if len(decisions) < LEAST_IMAGES:
        return None
    counts = np.bincount(np.asarray(decisions, int))
    answer, part = int(counts.argmax()), counts.max() / len(decisions)
    if part < NEARLY_ALL or np.mean(truth == answer) >= NEARLY_ALL:
        return None
    return (
        f"{model} gives nearly one answer to all of {images} ({classes[answer]}, for {part:.0%}), "
        "so no finding is drawn from it there."
    )
