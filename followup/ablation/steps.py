"""The artifact of an ablation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.experiments.trials import TrialsResult, without_controls
from followup.design import Custom
from followup.scrambles import curve_points
from followup.steps import CONDITIONS, REPEATS, FollowUp, condition_step, fit_notes_of, fitted, followup_of, tested


@dataclass(frozen=True)
class Ablation(TrialsResult):
    kind = "ablations"
    revision = 2
    conditions: tuple[str, ...] = CONDITIONS
    repeats: int = REPEATS
    curve: bool = True
    network: str | Custom = "spatial"

    @cached_property
    def cells(self) -> list[tuple[Trial, str, Step]]:
        full = without_controls(self.trials)
        wanted = [(trial, name) for trial in self.trials for name in (self.conditions if trial in full else ["base"])]
        return [(trial, name, condition_step(trial, name, self.repeats, self.network)) for trial, name in wanted]

    @cached_property
    def points(self) -> list[tuple[Trial, str, int, Step]]:
        """The scramble-size curve."""
        return [
            (trial, family, size, tested(FollowUp(trial, self.network), f"{family}:{size}", self.repeats))
            for trial in (without_controls(self.trials) if self.curve else ())
            for family, size in curve_points(trial.source.map_shape[1:])
        ]

    @property
    def parents(self) -> Sequence[Step]:
        steps = [cell[-1] for cell in self.cells] + [point[-1] for point in self.points]
        return (self.trials[0].dataset, *steps)

    @property
    def spec(self) -> dict[str, Any]:
        cells = [[trial.source.label, trial.seed, name] for trial, name, _ in self.cells]
        return {"cells": cells, "curve": self.curve}

    @property
    def cost(self) -> Cost:
        return Cost(2 + 0.05 * len(self.cells))

    def compute(self, job: Job) -> Summary:
        from cache_tool.training.predictions import load_predictions
        from followup.ablation.conditions import ConditionRun, TileRun, compare_conditions
        from followup.ablation.figures import SourceFacts

        runs, tiles, sources = [], [], {}
        for trial, name, step in self.cells:
            source, followup = trial.source, followup_of(step)
            predicted, labels = load_predictions(job.parent(step))
            fit = {}
            if followup:
                trained = job.parent(followup)
                fit = {"train_accuracy": trained.summary.get("train_accuracy"), "fitted": fitted(trained)}
            runs.append(ConditionRun(source.label, trial.seed, trial.training.seed, name, predicted, fit))
            sources[source.label] = SourceFacts(source.is_control, source.parameters, source.caveat)
        for trial, family, size, step in self.points:
            pixels = size * trial.source.preprocessing.size / trial.source.map_shape[1]
            tiles.append(TileRun(trial.source.label, family, size, pixels, load_predictions(job.parent(step))[0]))
        index = job.parent(self.trials[0].dataset).read_json(INDEX)
        paths, cautions = index["splits"]["test"]["paths"], fit_notes_of(self.parents, job.workspace)
        return compare_conditions(runs, tiles, labels, paths, index["classes"], sources, cautions).save(job.folder)


@dataclass(frozen=True)
class DatasetComparison(Step):
    """The ablations of several datasets in shared panels."""

    kind = "comparisons"

    ablations: tuple[Ablation, ...]

    @property
    def dataset_key(self) -> str:
        return ""  # It has several.

    @property
    def names(self) -> list[str]:
        return [one.trials[0].dataset.name for one in self.ablations]

    @property
    def title(self) -> str:
        return ",".join(self.names)

    @property
    def parents(self) -> Sequence[Step]:
        return self.ablations

    @property
    def spec(self) -> dict[str, Any]:
        return {"names": self.names}

    def compute(self, job: Job) -> Summary:
        from followup.ablation.datasets import compare_datasets

        ablations = {name: job.parent(one).summary for name, one in zip(self.names, self.ablations, strict=True)}
        chances = [1 / one.trials[0].dataset.classes for one in self.ablations]
        return compare_datasets(ablations, chances).save(job.folder)
