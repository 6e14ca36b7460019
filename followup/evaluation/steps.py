"""The artifacts of ``evaluate``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import Network, NetworksResult
from cache_tool.experiments.per_image import PerImage
from cache_tool.experiments.trials import TrialsResult, without_controls
from cache_tool.sources.source import Source
from followup.evaluation.training_pictures import PICTURES, TrainingPictures
from followup.scrambles import INTACT, Scramble
from followup.steps import ScrambleTest, condition_step, fit_notes_of, followup_of

if TYPE_CHECKING:
    from cache_tool.models.loop import Measurer
    from followup.evaluation.answers import Answers


def classifier_of(scored: Step) -> Any:
    """The trained step behind a condition's: a follow-up, or the base."""
    return followup_of(scored) or scored


def _test_of(scored: Step) -> tuple[Scramble, int, int]:
    """A condition's scramble of the test maps, with its repeats and seed."""
    if isinstance(scored, ScrambleTest):
        return scored.scramble, scored.repeats, scored.seed
    return INTACT, 1, followup.options.get("permutation_seed", 0) if (followup := followup_of(scored)) else 0


@dataclass(frozen=True)
class Predictions(PerImage):
    """A whole network's class for each image."""

    kind = "predictions"

    def _open(self, job: Job) -> "Measurer":
        from followup.evaluation.answers import true_classes
        from followup.evaluation.predicting import predicting

        model, images = self.network.open(job), self.images.open(job.workspace)
        model = model.changed(readout=model.classifier)
        true_classes(model.name, model.facts, images, bool(self.network.categories))  # Refused before it is run.
        return predicting(model)


@dataclass(frozen=True)
class ConditionPredictions(PerImage):
    """Each image's classes under the conditions of one source, which is run once for all of them."""

    kind = "predictions"

    conditions: tuple[str, ...]
    scored: tuple[Step, ...]  # For each, the step that has its predictions for the dataset's own test split.

    @property
    def parents(self) -> Sequence[Step]:
        return (*super().parents, *map(classifier_of, self.scored))

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"conditions": self.conditions, "scored": [step.key for step in self.scored]}

    @property
    def cost(self) -> Cost:
        heads = sum(2 * head.load.inference * _test_of(step)[1] for step in self.scored if (head := followup_of(step)))
        return Cost(super().cost.work + self.images.count * heads, 100 * self.images.count)

    def _open(self, job: Job) -> "Measurer":
        from cache_tool.models.model import Model
        from cache_tool.networks.normalised import Normalised
        from followup.evaluation.predicting import predicting_from_maps
        from followup.permutations import Retest

        heads = {
            name: (classifier_of(step).head(job.parent(classifier_of(step))), Retest(*_test_of(step)))
            for name, step in zip(self.conditions, self.scored, strict=True)
        }
        network, source = self.network, self.network.weights
        assert isinstance(source, Source) and network.trained_on
        features, scale = Normalised(source.features(job.parent(source))).eval(), tuple(network.trained_on.value_range)
        model = Model(network.label, features, network.preprocessing, device=job.device, value_range=scale)
        return predicting_from_maps(model, heads)


@dataclass(frozen=True)
class NetworkEvaluation(NetworksResult):
    """The accuracy of whole networks on some sets of images."""

    kind = "evaluations"

    images: tuple[ImageSet, ...]
    names: tuple[str, ...]  # Of those sets, in tables.
    categories: tuple[tuple[str, tuple[str | int, ...]], ...]
    labels: tuple[str, ...]  # Those that a text read-out chooses among.
    table: str = ""  # The name of the file that the categories came from.

    @property
    def title(self) -> str:
        return f"{super().title} on {_title(self.names)}"

    @cached_property
    def predictions(self) -> list[Predictions]:
        networks = [network.deciding(self.labels, dict(self.categories)) for network in self.networks]
        return [Predictions(network, images) for network in networks for images in _renamed(self)]

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.images, *self.predictions)

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"images": self.names, "grouped": bool(self.categories)}

    def compute(self, job: Job) -> Summary:
        from followup.evaluation.answers import model_answers
        from followup.evaluation.summary import summarise

        workspace, grouped = job.workspace, bool(self.categories)
        answers = [
            model_answers(step.network.label, step.measured(workspace), step.images.open(workspace), grouped)
            for step in self.predictions
        ]
        return summarise(answers).save(job.folder)


@dataclass(frozen=True)
class Evaluation(TrialsResult):
    """The accuracy of a dataset's bases and follow-ups on some sets of images."""

    kind = "evaluations"
    revision = 2

    images: tuple[ImageSet, ...]
    names: tuple[str, ...]  # Of those sets, in tables.
    conditions: tuple[str, ...]
    repeats: int
    matches: tuple[tuple[str, int], ...]  # The images' classes, each with its label in the dataset.
    table: str = ""  # The name of the file that they came from.

    @property
    def title(self) -> str:
        return f"{super().title} on {_title(self.names)}"

    @cached_property
    def predictions(self) -> list[tuple[Trial, ConditionPredictions]]:
        steps = []
        for trial in self.trials:
            names = self.conditions if trial in without_controls(self.trials) else ("base",)
            scored = tuple(condition_step(trial, name, self.repeats) for name in names)
            network = Network(trial.source, trial.source.preprocessing, 2 * trial.source.load.inference, trial.dataset)
            steps += [(trial, ConditionPredictions(network, images, names, scored)) for images in _renamed(self)]
        return steps

    @property
    def parents(self) -> Sequence[Step]:
        steps = (
            step for trial, some in self.predictions for step in (some, TrainingPictures(trial.images), *some.scored)
        )
        return (self.trials[0].dataset, *self.images, *{step.id: step for step in steps}.values())

    @property
    def spec(self) -> dict[str, Any]:
        return {"matches": self.matches, "images": self.names}

    def _answers(self, trial: Trial, step: ConditionPredictions, job: Job) -> "Iterator[Answers]":
        import numpy as np

        from cache_tool.models.measured import picture_notes
        from cache_tool.training.predictions import load_predictions
        from followup.evaluation.answers import Answers, unmatched_notes

        measured, images, matches = step.measured(job.workspace), step.images.open(job.workspace), dict(self.matches)
        classes = job.parent(trial.dataset).read_json(INDEX)["classes"]
        truth = np.array([matches.get(label, -1) for label in images.labels])
        seen = np.isin(measured.pictures, np.load(job.parent(TrainingPictures(trial.images)).file(PICTURES)))
        notes = unmatched_notes("the networks'", list(images.labels), matches) + picture_notes(
            images, measured.pictures
        )
        for name, scored in zip(step.conditions, step.scored, strict=True):
            about = {"source": trial.source.label, "seed": trial.seed, "condition": name}
            predicted, original = measured.arrays[name][:].T.astype(int), load_predictions(job.parent(scored))
            yield Answers(about, images, classes, predicted, truth, notes, "", original, seen)

    def compute(self, job: Job) -> Summary:
        from followup.evaluation.summary import summarise

        answers = [run for trial, step in self.predictions for run in self._answers(trial, step, job)]
        return summarise(answers, fit_notes_of(self.parents, job.workspace)).save(job.folder)


def _renamed(step: Evaluation | NetworkEvaluation) -> list[ImageSet]:
    return [replace(images, name=name) for images, name in zip(step.images, step.names, strict=True)]


def _title(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} sets"
