"""The artifacts of ``evaluate``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.trials import TrialsResult, without_controls
from followup.scrambles import INTACT, Scramble
from followup.steps import ScrambleTest, condition_step, fit_notes_of


@dataclass(frozen=True)
class Predictions(Step):
    """One condition's predicted classes for some images."""

    kind = "predictions"
    on_device = spreads = True

    trial: Trial
    condition: str
    repeats: int
    images: ImageSet

    @cached_property
    def original(self) -> Any:
        """The step that has the predictions for the dataset's own test split."""
        return condition_step(self.trial, self.condition, self.repeats)

    @property
    def classifier(self) -> Any:
        return self.original.followup if isinstance(self.original, ScrambleTest) else self.original

    @property
    def test(self) -> tuple[Scramble, int, int]:
        """The scramble of the test maps, with its repeats and seed."""
        scored = self.original
        return (scored.scramble, scored.repeats, scored.seed) if isinstance(scored, ScrambleTest) else (INTACT, 1, 0)

    @property
    def title(self) -> str:
        return f"{self.trial.title} {self.condition} on {self.images.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.images, self.trial.source, self.classifier)

    @property
    def spec(self) -> dict[str, Any]:
        return {"test": [str(self.test[0]), *self.test[1:]]}

    @property
    def group(self) -> str:
        return f"{self.kind} {self.trial.source.key} {self.images.key}"

    @property
    def cost(self) -> Cost:
        forward = 2 + self.images.count * (2 * self.trial.source.load.inference + 3e-3)
        head = 0 if self.classifier is self.trial.source else 2 * self.classifier.load.inference
        return Cost(forward + self.images.count * self.test[1] * head, 10 * self.images.count, forward)

    @classmethod
    def build_together(cls, steps: Sequence["Predictions"], jobs: Sequence[Job]) -> list[Summary]:
        from followup.evaluation.predicting import predict_images
        from followup.scoring import Retest

        workspace = jobs[0].workspace
        heads = [(partial(step.classifier.head, workspace.get(step.classifier)), Retest(*step.test)) for step in steps]
        return predict_images(steps[0].trial.source, heads, steps[0].images.files(workspace), jobs)


@dataclass(frozen=True)
class Evaluation(TrialsResult):
    kind = "evaluations"

    images: ImageSet
    conditions: tuple[str, ...]
    repeats: int
    matches: tuple[tuple[str, int], ...]  # The images' classes, each with its label in the dataset.
    table: str = ""  # The name of the file that they came from.

    @property
    def title(self) -> str:
        return f"{super().title} on {self.images.name}"

    @cached_property
    def cells(self) -> list[Predictions]:
        full = without_controls(self.trials)
        wanted = [(trial, name) for trial in self.trials for name in (self.conditions if trial in full else ["base"])]
        return [Predictions(trial, name, self.repeats, self.images) for trial, name in wanted]

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trials[0].dataset, self.images, *self.cells, *(cell.original for cell in self.cells))

    @property
    def spec(self) -> dict[str, Any]:
        return {"matches": self.matches, "conditions": [cell.condition for cell in self.cells]}

    @property
    def cost(self) -> Cost:
        return Cost(3, 5e5)

    def compute(self, job: Job) -> Summary:
        from followup.evaluation.summary import Cell, summarise

        cells = [
            Cell(cell.trial.source.label, cell.trial.seed, cell.condition, job.parent(cell), job.parent(cell.original))
            for cell in self.cells
        ]
        index, images = (job.parent(step).read_json(INDEX) for step in (self.trials[0].dataset, self.images))
        cautions = fit_notes_of(self.parents, job.workspace)
        return summarise(cells, index, images, self.images.name, dict(self.matches), cautions, job.folder)
