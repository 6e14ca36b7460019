"""Sets of trials, and the results that are made from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from cache_tool.artifacts.step import Step
from cache_tool.cache.steps import Trial


def by_source(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """Each source's trials, one for each seed."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.source.label, []).append(trial)
    return groups


def title_of(trials: Sequence[Trial]) -> str:
    seeds = sorted({trial.seed for trial in trials})
    seeded = f"seed{seeds[0]}" if len(seeds) == 1 else f"{len(seeds)} seeds"
    labels = ",".join(sources := by_source(trials))
    return f"{trials[0].dataset.name} {labels if len(labels) < 50 else f'{len(sources)} sources'} {seeded}"


def without_controls(trials: Sequence[Trial]) -> tuple[Trial, ...]:
    """Beside other sources, a wide base is only a control for their accuracy, and gets no follow-ups."""
    return tuple(trial for trial in trials if not trial.source.is_control) or tuple(trials)


def widest(trials: Sequence[Trial]) -> str:
    """The source that others are compared with: the one that sees most, ERF227 in the paper."""
    return max(trials, key=lambda trial: trial.source.field).source.label


@dataclass(frozen=True)
class TrialsResult(Step):
    """A result that compares some trials of one dataset."""

    trials: tuple[Trial, ...]

    @property
    def title(self) -> str:
        return title_of(self.trials)
