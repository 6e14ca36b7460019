"""The artifact that ranks classes by their sensitivity to scrambling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step, Summary
from cache_tool.cache.steps import Trial
from cache_tool.request import by_source, title_of
from followup.steps import REPEATS, condition_step

MIN_F1 = 0.75
GROUP_SIZE = 20
GROUPS = ("sensitive", "insensitive")


@dataclass(frozen=True)
class Sensitivity(Step):
    kind = "classes"
    trials: tuple[Trial, ...]
    min_f1: float = MIN_F1
    count: int = GROUP_SIZE
    repeats: int = REPEATS

    @property
    def title(self) -> str:
        return title_of(self.trials)

    @cached_property
    def scored(self) -> list[list[Step]]:
        """For each trial, what holds the predictions of its base, and of its follow-up before and after."""
        return [
            [condition_step(t, name, self.repeats) for name in ("base", "spatial", "test-global")] for t in self.trials
        ]

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trials[0].dataset, self.trials[0].images, *(step for steps in self.scored for step in steps))

    @property
    def spec(self) -> dict[str, Any]:
        return {"min_f1": self.min_f1, "count": self.count, "sources": list(by_source(self.trials))}

    @property
    def cost(self) -> Cost:
        return Cost(1 + len(by_source(self.trials)), 1e6)

    def compute(self, job: Job) -> Summary:
        from analysis.sensitivity.ranking import summarise

        return summarise(self, job)
