"""The artifacts of the MIRC analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import NetworksResult
from cache_tool.experiments.trials import TrialsResult, by_source
from cache_tool.images.images import Images as Files
from followup.steps import condition_step, fit_notes_of

if TYPE_CHECKING:
    from analysis.methods.mirc.levels import Model

MODELS = ("base", "spatial", "scrambled")
MAX_BOXES = 2000  # For one image, where all of its leaves are wanted.
CLUSTER_IMAGES = 60
TYPICAL_BOXES = 60  # For one image's deepest level. Sketches take about 35, and textures 50 to 400.


def network_steps(trial: Trial, model: str) -> tuple[Any, Any]:
    """A model's source, and the step whose ``head`` classifies that source's maps."""
    return trial.source, condition_step(trial, model)


def load_model(trial: Trial, model: str, job: Job, device: Any) -> "Model":
    from analysis.methods.mirc.levels import Model

    source, classifier = network_steps(trial, model)
    parts = source.features(job.parent(source)), classifier.head(job.parent(classifier))
    return Model(*parts, source.preprocessing.size, device)


def _work(trial: Trial, boxes: float) -> float:
    return 0.5 + boxes * (trial.source.load.inference + 8e-9 * trial.source.preprocessing.size**2)


@dataclass(frozen=True)
class Depths(Step):
    """One model's deepest MIRC level on each image of a seeded sample of the test split."""

    kind = "depths"
    on_device = True
    trial: Trial
    model: str
    images: int

    @property
    def title(self) -> str:
        return f"{self.trial.title} {self.model}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trial.images, *network_steps(self.trial, self.model))

    @property
    def spec(self) -> dict[str, Any]:
        return {"images": self.images}

    @property
    def cost(self) -> Cost:
        return Cost(_work(self.trial, TYPICAL_BOXES * self.images), 300 * self.images)

    def build(self, job: Job) -> Summary:
        from analysis.methods.mirc.levels import deepest_levels

        images, load = job.parent(self.trial.images).path, partial(load_model, self.trial, self.model)
        return deepest_levels(self.title, load, images, self.trial.source.preprocessing, self.images, job)


@dataclass(frozen=True)
class Clusters(Step):
    """K-means on the pooled features of one class's MIRCs."""

    kind = "clusters"
    on_device = True
    trial: Trial
    label: int
    name: str
    max_boxes: int

    @property
    def title(self) -> str:
        return f"{self.trial.title} {self.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trial.dataset, self.trial.images, *network_steps(self.trial, "base"))

    @property
    def spec(self) -> dict[str, Any]:
        return {"label": self.label, "max_boxes": self.max_boxes}

    @property
    def cost(self) -> Cost:
        images = min(CLUSTER_IMAGES, self.trial.dataset.test / self.trial.dataset.classes)
        return Cost(4 + _work(self.trial, min(self.max_boxes, 3 * TYPICAL_BOXES) * images))

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.clustering import cluster_class

        trial = self.trial
        test = job.parent(trial.dataset).read_json(INDEX)["splits"]["test"]
        return cluster_class(
            trial.source.label, partial(load_model, trial, "base"), test, trial.test_crops(job.workspace),
            (self.label, self.name), CLUSTER_IMAGES, self.max_boxes, self.key[:6], job,
        )  # fmt: skip


def cluster_steps(trials: Sequence[Trial], label: int, name: str, max_boxes: int) -> tuple[Clusters, ...]:
    """One for the first seed of each source."""
    return tuple(Clusters(own[0], label, name, max_boxes) for own in by_source(trials).values())


@dataclass(frozen=True)
class _Pictured(TrialsResult):
    """A result with a gallery, which shows the first seed of each source and model."""

    models: tuple[str, ...]
    max_boxes: int

    @property
    def shown(self) -> list[tuple[Trial, str]]:
        return [(trials[0], model) for trials in by_source(self.trials).values() for model in self.models]

    @property
    def parents(self) -> Sequence[Step]:
        return (self.trials[0].dataset, *(step for pair in self.shown for step in network_steps(*pair)))

    @property
    def spec(self) -> dict[str, Any]:
        return {"shown": [[trial.source.label, model] for trial, model in self.shown], "max_boxes": self.max_boxes}


@dataclass(frozen=True)
class Mircs(_Pictured):
    kind = "mircs"
    revision = 2
    on_device = True
    images: int
    clusters: tuple[Clusters, ...] = ()

    @cached_property
    def depths(self) -> list[Depths]:
        return [Depths(trial, model, self.images) for trial in self.trials for model in self.models]

    @property
    def parents(self) -> Sequence[Step]:
        return (*super().parents, *self.depths, *self.clusters, *(trial.images for trial, _ in self.shown))

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(_work(trial, self.max_boxes / 2) for trial, _ in self.shown), 3e6)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.summary import Searched, Shown, summarise

        searched = [Searched(one.trial.source.label, one.trial.seed, one.model, job.parent(one)) for one in self.depths]
        shown = [
            Shown(trial.source.label, model, partial(load_model, trial, model), trial.test_crops(job.workspace))
            for trial, model in self.shown
        ]
        index, clusterings = job.parent(self.trials[0].dataset).read_json(INDEX), list(map(job.parent, self.clusters))
        cautions = fit_notes_of((parent for depths in self.depths for parent in depths.parents), job.workspace)
        return summarise(searched, shown, clusterings, index, self.max_boxes, cautions, job)


@dataclass(frozen=True)
class Explanation(_Pictured):
    """The MIRCs of one picture of the user's, for a given class or else for each model's own prediction."""

    kind = "explanations"
    revision = 2
    on_device = True
    file: str
    digest: str
    label: int | None
    class_: str = ""  # That label's name.

    @property
    def title(self) -> str:
        return f"{self.trials[0].dataset.name} {Path(self.file).name}"

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"name": Path(self.file).name, "digest": self.digest, "label": self.label}

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(_work(trial, self.max_boxes / 4) for trial, _ in self.shown))

    def compute(self, job: Job) -> Summary:
        from cache_tool.data.centres import file_crops

        from analysis.methods.mirc.summary import Shown, explain
        from cache_tool.images.depth import value_range
        from cache_tool.images.pictures import inspect

        dataset, shown = self.trials[0].dataset, []
        files = Files("", [self.file], [self.digest], dataset.value_range or value_range([inspect(self.file).extent]))
        for trial, model in self.shown:
            crops = partial(file_crops, files, preprocessing=trial.source.preprocessing)
            shown.append(Shown(trial.source.label, model, partial(load_model, trial, model), crops))
        names, cautions = job.parent(dataset).read_json(INDEX)["classes"], fit_notes_of(self.parents, job.workspace)
        subjects = [(one, names, self.label) for one in shown]
        return explain(subjects, Path(self.file).name, self.max_boxes, cautions, job)


@dataclass(frozen=True)
class NetworkMircs(NetworksResult):
    """The same under the networks' own heads."""

    kind = Explanation.kind
    on_device = True

    image: ImageSet
    class_: str | None
    max_boxes: int

    @property
    def title(self) -> str:
        return f"{super().title} {self.image.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.image, *(network.weights for network in self.networks))

    @property
    def spec(self) -> dict[str, Any]:
        return {"inputs": [one.spec for one in self.networks], "class": self.class_, "max_boxes": self.max_boxes}

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(self.max_boxes / 4 * network.seconds for network in self.networks))

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.summary import explain, whole_network

        files = self.image.files(job.workspace)
        subjects = [whole_network(network, files, self.class_, job) for network in self.networks]
        return explain(subjects, self.image.name, self.max_boxes, [], job)
