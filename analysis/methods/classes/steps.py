"""The artifact that ranks classes by their sensitivity to scrambling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.scanning import INDEX
from cache_tool.experiments.trials import TrialsResult, by_source, widest
from followup.steps import REPEATS, condition_step, fit_notes_of

MIN_F1 = 0.75
GROUP_SIZE = 20


@dataclass(frozen=True)
class Sensitivity(TrialsResult):
    kind = "classes"
    revision = 2
    min_f1: float = MIN_F1
    count: int = GROUP_SIZE
    repeats: int = REPEATS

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
        from analysis.methods.classes.ranking import rank_classes
        from cache_tool.training.predictions import load_predictions

        predicted: dict[str, list[Any]] = {}
        for trial, steps in zip(self.trials, self.scored, strict=True):
            predicted.setdefault(trial.source.label, []).append([load_predictions(job.parent(s))[0] for s in steps])
        index, crops = job.parent(self.trials[0].dataset).read_json(INDEX), self.trials[0].test_crops(job.workspace)
        return rank_classes(
            predicted, index["splits"]["test"]["labels"], index["classes"], crops,
            widest(self.trials), self.min_f1, self.count, fit_notes_of(self.parents, job.workspace),
        ).save(job.folder)  # fmt: skip
