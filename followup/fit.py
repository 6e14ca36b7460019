"""Whether a follow-up's training had levelled off when it ended. No torch or numpy."""

from collections.abc import Iterable
from statistics import fmean

from cache_tool.errors import some_of
from cache_tool.tables import Rows

# On sketches, the loss of follow-ups of 15 epochs fell by up to 3% at the end. With 3 epochs it fell by 7% to 14%,
# and they scored 2 to 8 points less.
LEVEL = 0.05
UNFITTED = "†"  # Marks in tables the follow-ups that had not levelled off.


def levelled_off(curve: Rows) -> bool:
    """Whether the loss in the last fifth of the epochs is below the fifth before by under 5% of the first epoch's."""
    losses = [point["loss"] for point in curve]
    fifth = max(1, len(losses) // 5)
    return len(losses) > 1 and fmean(losses[-2 * fifth : -fifth]) - fmean(losses[-fifth:]) <= LEVEL * losses[0]


def fit_notes(unfitted: Iterable[str]) -> list[str]:
    """A sentence that names the follow-ups that had not levelled off, if there are any."""
    if names := list(dict.fromkeys(unfitted)):
        return [f"{UNFITTED} Not fitted: {some_of(names, 8)}. The loss had not levelled off, so try more --epochs."]
    return []
