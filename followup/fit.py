"""Whether a follow-up has fitted its training images. No torch or numpy."""

from collections.abc import Iterable
from typing import Any, Protocol

from cache_tool.errors import some_of

FITTED = 0.9  # The balanced accuracy on its own training images from which a follow-up counts as fitted.
UNFITTED = "†"  # Marks the others in tables.


class Trained(Protocol):
    """A trained follow-up, stored or in memory."""

    @property
    def summary(self) -> dict[str, Any]: ...


def fitted(followup: Trained) -> bool:
    return followup.summary.get("train_accuracy", 1) >= FITTED


def fit_columns(followup: Trained) -> dict[str, Any]:
    return {"train_accuracy": followup.summary.get("train_accuracy"), "fitted": fitted(followup)}


def fit_notes(followups: Iterable[tuple[str, Trained]]) -> list[str]:
    """A sentence that names the follow-ups that have not fitted, if there are any."""
    scores: dict[str, list[float]] = {}
    for name, followup in followups:
        if not fitted(followup):
            scores.setdefault(name, []).append(followup.summary["train_accuracy"])
    if not scores:
        return []
    named = [f"{name} ({int(100 * min(accuracies))}%)" for name, accuracies in scores.items()]
    listing = some_of(named, 8)
    return [
        f"{UNFITTED} Not fitted, with under {FITTED:.0%} of their training images right: {listing}. Either their "
        "input holds too little information, or they need more --epochs or another --learning-rate, which may change "
        "a comparison."
    ]
