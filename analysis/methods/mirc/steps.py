"""The artifacts of the MIRC analysis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle
from typing import Any

from analysis.methods.evidence.steps import ImageResult
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.cache.steps import Trial
from cache_tool.data.scanning import INDEX
from cache_tool.experiments.networks import Network
from cache_tool.experiments.trials import TrialsResult, by_source
from cache_tool.images.images import Images
from cache_tool.system.files import write_json
from followup.steps import condition_step, fit_notes_of

MODELS = ("base", "spatial", "scrambled")
MAX_BOXES = 2000  # For one image, where all of its leaves are wanted.
MIN_PROBABILITY = 0.2  # Among 1,000 classes, one that wins with a few percent means nothing.
CLUSTER_IMAGES = 60
TYPICAL_BOXES = 60  # For one image's deepest level. Sketches take about 35, and textures 50 to 400.
IMAGES_PER_PART = 128
LEVELS_FILE = "levels.json"


def network_of(trial: Trial, model: str) -> Network:
    """A trial's source under one of the ``MODELS``."""
    return Network.of(trial, condition_step(trial, model))


def _work(trial: Trial, boxes: float) -> float:
    return 0.5 + boxes * (trial.source.load.inference + 8e-9 * trial.source.preprocessing.size**2)


@dataclass(frozen=True)
class Depths(Step):
    """One model's deepest MIRC level on each image of a seeded sample of the test split, in parts that resume."""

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
        return (self.trial.images, self.trial.source, condition_step(self.trial, self.model))

    @property
    def inputs(self) -> Sequence[Step]:
        return (*self.parents, self.trial.dataset)

    @property
    def spec(self) -> dict[str, Any]:
        return {"images": self.images}

    @property
    def cost(self) -> Cost:
        return Cost(_work(self.trial, TYPICAL_BOXES * self.images), 300 * self.images)

    def _search(self, images: Images, job: Job) -> Summary:
        from analysis.methods.mirc.sampling import deepest_levels
        from analysis.methods.mirc.search import Searcher

        searcher = job.once(self.id, lambda: Searcher(network_of(self.trial, self.model).open(job)))
        return {"rows": deepest_levels(searcher, images)}

    def build(self, job: Job) -> Summary:
        from analysis.methods.mirc.sampling import sample_order

        test = self.trial.images.open(job.workspace)
        order = sample_order(test)[: self.images]
        parts = {str(start): partial(self._search, piece) for start, piece in test.take(order).pieces(IMAGES_PER_PART)}
        levels = (row for part in job.spread(f"MIRCs of {self.title}", parts) for row in part["rows"])
        rows = [{"row": row} | level for level, row in zip(levels, order, strict=True)]
        write_json(job.folder / LEVELS_FILE, rows)
        ((fallback, _),) = Counter(row["blank"] for row in rows).most_common(1)
        return {"fallback": fallback, "boxes": sum(row["boxes"] for row in rows)}


@dataclass(frozen=True)
class Clusters(Step):
    """K-means on the pooled features of one class's MIRCs."""

    kind = "clusters"
    revision = 2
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
        return (self.trial.images, *network_of(self.trial, "base").parents)

    @property
    def spec(self) -> dict[str, Any]:
        return {"label": self.label, "max_boxes": self.max_boxes}

    @property
    def cost(self) -> Cost:
        images = min(CLUSTER_IMAGES, self.trial.dataset.test / self.trial.dataset.classes)
        return Cost(4 + _work(self.trial, min(self.max_boxes, 3 * TYPICAL_BOXES) * images))

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.sampling import cluster_class
        from analysis.methods.mirc.search import Searcher

        searcher, test = Searcher(network_of(self.trial, "base").open(job)), self.trial.images.open(job.workspace)
        return cluster_class(searcher, test, self.label, CLUSTER_IMAGES, self.max_boxes)


def cluster_steps(trials: Sequence[Trial], label: int, name: str, max_boxes: int) -> tuple[Clusters, ...]:
    """One for the first seed of each source."""
    return tuple(Clusters(seeds[0], label, name, max_boxes) for seeds in by_source(trials).values())


@dataclass(frozen=True)
class Mircs(TrialsResult):
    """Histograms of the deepest levels, and galleries for the first seed of each source and model."""

    kind = "mircs"
    revision = 3
    on_device = True
    models: tuple[str, ...]
    max_boxes: int
    images: int
    clusters: tuple[Clusters, ...] = ()

    @cached_property
    def depths(self) -> list[Depths]:
        return [Depths(trial, model, self.images) for trial in self.trials for model in self.models]

    @property
    def shown(self) -> list[tuple[Trial, str]]:
        return [(seeds[0], model) for seeds in by_source(self.trials).values() for model in self.models]

    @property
    def parents(self) -> Sequence[Step]:
        networks = (step for trial, model in self.shown for step in (trial.images, *network_of(trial, model).parents))
        return (*networks, *self.depths, *self.clusters)

    @property
    def spec(self) -> dict[str, Any]:
        return {"shown": [[trial.source.label, model] for trial, model in self.shown], "max_boxes": self.max_boxes}

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(_work(trial, self.max_boxes / 2) for trial, _ in self.shown), 3e6)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.summary import cluster_exhibit, searched_notes, summarise

        first, workspace, searches = self.trials[0], job.workspace, []
        test, classes = first.images.open(workspace), job.parent(first.dataset).read_json(INDEX)["classes"]
        for step, depths in zip(self.depths, map(job.parent, self.depths), strict=True):
            levels = {row["row"]: row["level"] for row in depths.read_json(LEVELS_FILE)}
            rows = [{"image": test.paths[n], "row": n, "class": test.labels[n], "level": levels[n]} for n in levels]
            about = {"source": step.trial.source.label, "seed": step.trial.seed, "model": step.model}
            searches.append((about, classes[depths.summary["fallback"]], rows))
        shown = ((model, network_of(t, model).open(job), t.images.open(workspace)) for t, model in self.shown)
        clusters = [
            cluster_exhibit(job.parent(step).summary, images.open(workspace), images.preprocessing, step.key[:6])
            for step in self.clusters
            for images in [step.trial.images]
        ]
        cautions = searched_notes(test.take(sorted(levels)), first.source.preprocessing)
        cautions += fit_notes_of((parent for step in self.depths for parent in step.parents), workspace)
        return summarise(searches, shown, self.max_boxes, clusters, cautions).save(job.folder)


@dataclass(frozen=True)
class ImageMircs(ImageResult):
    """Each network's MIRCs in one image."""

    kind = "explanations"

    max_boxes: int
    min_probability: float | None = None  # Without one, the paper's rule holds.
    models: tuple[str, ...] = ()  # With a dataset, ``networks`` has each source under each of these.

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"max_boxes": self.max_boxes, "floor": self.min_probability, "models": self.models}

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(0.5 + self.max_boxes / 4 * network.seconds for network in self.networks))

    def compute(self, job: Job) -> Summary:
        from analysis.methods.mirc.findings import explain

        models = zip(cycle(self.models or [""]), (network.open(job) for network in self.networks))
        image, cautions = self.image.open(job.workspace), fit_notes_of(self.parents, job.workspace)
        return explain(models, image, self.class_, self.max_boxes, self.min_probability or 0, cautions).save(job.folder)
