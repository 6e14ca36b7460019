"""Whether a follow-up has fitted its training images. No torch or numpy."""

from collections.abc import Iterable

from cache_tool.artifacts.artifact import Artifact
from cache_tool.errors import some_of

FITTED = 0.9  # The balanced accuracy on its own training images from which a follow-up counts as fitted.
UNFITTED = "†"  # Marks the others in tables.


def fitted(artifact: Artifact) -> bool:
    return artifact.summary.get("train_accuracy", 1) >= FITTED


def fit_columns(artifact: Artifact) -> dict[str, float | bool]:
    return {"train_accuracy": artifact.summary.get("train_accuracy"), "fitted": fitted(artifact)}


def fit_notes(followups: Iterable[tuple[str, Artifact]]) -> list[str]:
    """A sentence that names the follow-ups that have not fitted, if there are any."""
    scores: dict[str, list[float]] = {}
    for name, artifact in followups:
        if not fitted(artifact):
            scores.setdefault(name, []).append(artifact.summary["train_accuracy"])
    if not scores:
        return []
    named = [f"{name} ({int(100 * min(own))}%)" for name, own in scores.items()]
    listing = some_of(named, 8)
    return [
        f"{UNFITTED} Not fitted, with under {FITTED:.0%} of their training images right: {listing}. Either their "
        "input holds too little information, or they need more --epochs or another --learning-rate, which may change "
        "a comparison."
    ]
