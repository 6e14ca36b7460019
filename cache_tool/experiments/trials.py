"""Sets of trials, and the results that are made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cache_tool.artifacts.step import Step
from cache_tool.cache.steps import Trial
from cache_tool.recipe import Recipe
from cache_tool.sources.source import joined_arguments
from cache_tool.tables import distinct

UNSHIFTED = "These follow-ups were trained by version 0.1.0, on views that were not shifted."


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


def trial_arguments(trials: Sequence[Trial]) -> dict[str, Any]:
    """The options that name these trials. Of the follow-ups' settings, only those that are not the default."""
    seeds = sorted({trial.seed for trial in trials})
    arguments: dict[str, Any] = {"dataset": trials[0].dataset.name}
    arguments |= joined_arguments([own[0].source.arguments for own in by_source(trials).values()])
    arguments |= {"seed": seeds[0]} if len(seeds) == 1 else {"seed": "", "seeds": len(seeds)}
    options = [trial.training.options() for trial in trials]
    for name in dict.fromkeys(name for trial in trials for name in trial.own_options()):
        first, *others = values = distinct(options, name)
        if others and name.endswith("seed"):
            arguments[f"{name}s"] = len(values)
        else:
            arguments[name] = ",".join(map(str, values)) if others else first
    return arguments


@dataclass(frozen=True)
class TrialsResult(Step):
    """A result that compares some trials of one dataset."""

    trials: tuple[Trial, ...]

    @property
    def title(self) -> str:
        return title_of(self.trials)

    @property
    def arguments(self) -> dict[str, Any]:
        return trial_arguments(self.trials)

    @property
    def caution(self) -> str:
        return UNSHIFTED * any(parent.retired for step in self.parents for parent in (step, *step.parents))

    def follows(self, recipe: Recipe) -> bool:
        return all(trial.follows(recipe) for trial in self.trials)
