"""The artifacts of ``shape``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.methods.reliance.changed import Changed
from analysis.methods.reliance.changes import Changes
from analysis.methods.shape.categories import CATEGORIES, observer
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.data.catalogue import SHAPE_TESTS
from cache_tool.data.steps import ImageSet
from cache_tool.errors import CachetoolError
from cache_tool.experiments.networks import NetworksResult
from cache_tool.experiments.per_image import PerImage
from cache_tool.system.files import checksum

if TYPE_CHECKING:
    from cache_tool.models.loop import Measurer
    from cache_tool.models.model import Model


@dataclass(frozen=True)
class ShapePredictions(PerImage):
    """Each image's embedding and, if the network can name them, its category."""

    kind = "predictions"

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"task": "shape"}

    def measurer(self, model: "Model") -> "Measurer":
        from followup.evaluation.predicting import predicting

        return predicting(observer(model), embeddings=True)


@dataclass(frozen=True)
class ShapeChanged(Changed):
    """Each image's category under each scramble, or its embedding if the network names no categories."""

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"task": "shape"}

    def measurer(self, model: "Model") -> "Measurer":
        from analysis.methods.reliance.measuring import measure_changes

        model = observer(model)
        return measure_changes(model, self.changes, embeddings=model.readout is None)


@dataclass(frozen=True)
class ShapeTests(NetworksResult):
    kind = "shape"
    revision = 2

    images: tuple[ImageSet, ...]  # For each test.
    trials: tuple[tuple[tuple[str, str], ...], ...]  # For each test, each person's file and its checksum.
    changes: Changes | None = None
    stimuli: str = ""  # The name of the user's own checkout. Only the report's command needs it.

    @cached_property
    def measurements(self) -> dict[str, list[PerImage]]:
        """For each network, a step for each test, and then any for the scrambled cue-conflict images."""
        steps = dict[str, list[PerImage]]()
        for network in (network.deciding(CATEGORIES) for network in self.networks):
            steps[network.label] = [ShapePredictions(network, images) for images in self.images]
            steps[network.label] += [ShapeChanged(network, self.images[0], self.changes)] if self.changes else []
        return steps

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.images, *(step for steps in self.measurements.values() for step in steps))

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"trials": [[digest for _, digest in test] for test in self.trials]}

    def compute(self, job: Job) -> Summary:
        from analysis.methods.shape.summary import Experiment, summarise

        if edited := [file for test in self.trials for file, digest in test if checksum(Path(file)) != digest]:
            raise CachetoolError(f"{edited[0]} changed while the command ran. Repeat the command.")
        tests = [
            Experiment(name, images.open(job.workspace), [Path(file) for file, _ in people])
            for name, images, people in zip(SHAPE_TESTS, self.images, self.trials, strict=True)
        ]
        measured = {name: [step.measured(job.workspace) for step in steps] for name, steps in self.measurements.items()}
        changed = {name: by_test.pop() for name, by_test in measured.items() if self.changes}
        return summarise(tests, measured, changed).save(job.folder)
