"""The base as a source, and what training a network costs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.steps import Dataset, DecodedImages
from cache_tool.errors import CachetoolError
from cache_tool.networks import architecture
from cache_tool.networks.architecture import Load
from cache_tool.recipe import Recipe, Schedule
from cache_tool.sources.source import Source
from cache_tool.training.settings import Training

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Base(Source):
    kind = "bases"
    on_device = True
    dataset: Dataset
    erf: int
    width: float
    schedule: Schedule
    seed: int
    wide: bool = False

    @property
    def label(self) -> str:
        return f"erf{self.erf}" + "-wide" * self.wide

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.label} seed{self.seed}"

    @property
    def images(self) -> DecodedImages:
        return DecodedImages(self.dataset, self.preprocessing)

    @property
    def parents(self) -> Sequence[Step]:
        return (self.images,)

    @property
    def spec(self) -> dict[str, Any]:
        network = {"erf": self.erf, "width": self.width, "size": self.preprocessing.size}
        return network | asdict(self.schedule) | {"seed": self.seed}

    @property
    def map_shape(self) -> tuple[int, int, int]:
        side = architecture.reduced(self.preprocessing.size, architecture.BASE_STRIDE)
        return architecture.scaled(1024, self.width), side, side

    @property
    def field(self) -> int:
        return self.erf

    @property
    def load(self) -> Load:
        return self.load_of(1.0)

    def load_of(self, share: float) -> Load:
        return architecture.base_load(self.erf, self.width, self.preprocessing.size, share)

    @property
    def stride(self) -> int:
        return architecture.BASE_STRIDE

    @property
    def has_head(self) -> bool:
        return True

    @property
    def is_control(self) -> bool:
        return self.wide

    @property
    def parameters(self) -> int:
        return architecture.base_parameters(self.erf, self.width, self.dataset.classes)

    def follows(self, recipe: Recipe) -> bool:
        made = (self.schedule, self.preprocessing, recipe.width if self.wide else self.width)
        return made == (recipe.schedule, recipe.preprocessing, recipe.width)

    @property
    def cost(self) -> Cost:
        work = training_work(self.load, self.dataset, self.schedule, self.density(self.dataset))
        return Cost(work, 4 * self.parameters)

    def followup_shape(self, width: float) -> tuple[int, int]:
        return self.map_shape[0], 2

    def features(self, artifact: Artifact) -> "nn.Module":
        from cache_tool.sources.loading import load_base

        return load_base(artifact).trunk

    def stages(self, artifact: Artifact) -> "dict[str, nn.Module]":
        from cache_tool.sources.loading import load_base

        trunk = load_base(artifact, dense=True).trunk
        return {"unit1": trunk[:2]} | {f"unit{place}": trunk[place] for place in range(2, len(trunk))}

    def head(self, artifact: Artifact) -> "nn.Module":
        from cache_tool.sources.loading import load_base

        return load_base(artifact).head

    def compute(self, job: Job) -> Summary:
        from cache_tool.networks.base import BaseNet
        from cache_tool.networks.devices import computing
        from cache_tool.networks.weights import seeded
        from cache_tool.training.feeds import ImageFeed
        from cache_tool.training.learner import Learner
        from cache_tool.training.loop import fit

        settings: dict[str, Any] = {"erf": self.erf, "classes": self.dataset.classes, "width": self.width}
        with seeded(self.seed):
            network = BaseNet(**settings)
        with computing(job.device, gradients=True) as device:
            feed = ImageFeed(job.parent(self.images).path, self.preprocessing, self.schedule.flip, device)
            training = Training(self.schedule, self.seed)
            learner = Learner(self.title, network, network.forward_distinct, training, job.scratch)
            (summary,) = fit([learner], feed, self.seed, device)
        if isinstance(summary, CachetoolError):
            raise CachetoolError(f"{summary} Lower the rate with `cachetool data add NAME PATH --learning-rate X`.")
        learner.save(job.folder, feed.labels["test"])
        return summary | {"network": settings}


def images_scored(dataset: Dataset, schedule: Schedule) -> int:
    """The forward passes that a training makes for its learning curve and its final score."""
    curve = min(256, dataset.train // 16) + min(512, dataset.test)
    return schedule.epochs * curve + min(2048, dataset.train) + dataset.test


def training_work(load: Load, dataset: Dataset, schedule: Schedule, density: float = 1) -> float:
    """Seconds on one core to train and score a network. Give the ``density`` if it skips repeated vectors."""
    share = min(1, 0.3 + 2 * density)
    scored = images_scored(dataset, schedule)
    overhead = 8e-3 / schedule.batch  # Python's share of a step.
    trained = schedule.epochs * dataset.train
    return 2 + trained * (share * load.training + overhead) + 2 * share * scored * load.inference
