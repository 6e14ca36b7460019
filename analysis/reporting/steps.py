"""What a report makes for itself: each dataset's answer, and its learning curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from analysis.methods.classes.steps import Sensitivity
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.experiments.trials import without_controls
from cache_tool.system.files import CURVE
from cache_tool.tables import read_numbers
from followup.ablation.steps import Ablation


@dataclass(frozen=True)
class Curves(Step):
    """It names its networks by folder and weights, not as parents: a report never trains anything."""

    kind = "curves"
    dataset: str
    networks: tuple[tuple[str, str, str, str], ...]  # Folder, weights, source and the kind of network.

    @property
    def title(self) -> str:
        return self.dataset

    @property
    def spec(self) -> dict[str, Any]:
        return {"networks": self.networks}

    def compute(self, job: Job) -> Summary:
        from cache_tool.results.learning import LearningCurve, compare_learning

        curves = []
        for folder, _, source, kind in self.networks:
            network = Artifact.open(job.workspace.path / folder)
            points = read_numbers(network.file(CURVE))
            curves.append(LearningCurve(network.manifest["title"], source, kind, points, network.summary["accuracy"]))
        return compare_learning(curves).save(job.folder)


@dataclass(frozen=True)
class Answer(Step):
    """What opens the report for one dataset."""

    kind = "answers"

    ablation: Ablation
    ranking: Sensitivity | None

    @property
    def title(self) -> str:
        return self.ablation.trials[0].dataset.name

    @property
    def parents(self) -> Sequence[Step]:
        return (self.ablation, self.ranking) if self.ranking else (self.ablation,)

    def compute(self, job: Job) -> Summary:
        from analysis.reporting.answer import state_answer

        trial = min(without_controls(self.ablation.trials), key=lambda trial: trial.source.field)
        source, dataset, example = trial.source, trial.dataset, None
        if source.runnable and all(map(job.workspace.find, (trial.images, source, *source.parents))):
            import torch

            from cache_tool.networks.devices import to_images

            pixels = trial.test_crops(job.workspace)([0])
            with torch.no_grad():
                maps = source.features(job.parent(source))(to_images(pixels, torch.device("cpu")))
            example = pixels[0], maps[0].numpy()
        ablation = job.parent(self.ablation).summary
        ranking = job.parent(self.ranking).summary if self.ranking else None
        answer = state_answer(
            ablation, ranking, source.label, source.caveat, dataset.test, 1 / dataset.classes, example
        )
        return answer.save(job.folder)
