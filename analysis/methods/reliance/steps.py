"""The artifacts of ``reliance``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import Network, NetworksResult

GRIDS = (2, 7, 14)
Layers = tuple[str, ...] | None  # None for the usual ones.


@dataclass(frozen=True)
class Decisions(Step):
    """One network's decision on each image: intact, and under each scramble."""

    kind = "decisions"
    on_device = True

    network: Network
    images: ImageSet
    layers: Layers = ()
    grids: tuple[int, ...] = ()
    repeats: int = 1
    seed: int = 0
    categories: tuple[tuple[int, ...], ...] = ()

    @property
    def title(self) -> str:
        return f"{self.network.label} {self.images.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.network.weights, self.images)

    @property
    def spec(self) -> dict[str, Any]:
        scrambles = [self.layers, self.grids, self.repeats, self.seed]
        return {"input": self.network.spec, "scrambles": scrambles, "categories": self.categories}

    @property
    def cost(self) -> Cost:
        passes = 1 + self.repeats * len(self.grids) * (1 + (3 if self.layers is None else len(self.layers)) / 2)
        return Cost(5 + self.images.count * (passes * self.network.seconds + 3e-3), 1e5)

    def build(self, job: Job) -> Summary:
        from analysis.methods.reliance.deciding import Scrambling, decide

        work = Scrambling(self.network, self.layers, self.grids, self.repeats, self.seed, self.categories)
        return decide(work, self.images.files(job.workspace), job)


@dataclass(frozen=True)
class Scrambled(NetworksResult):
    """A result for which networks are scrambled inside."""

    layers: Layers
    grids: tuple[int, ...]
    repeats: int
    seed: int

    def decisions(self, images: ImageSet, categories: tuple[tuple[int, ...], ...] = ()) -> list[Decisions]:
        return [
            Decisions(network, images, self.layers, self.grids, self.repeats, self.seed, categories)
            for network in self.networks
        ]

    @property
    def cost(self) -> Cost:
        return Cost(3, 5e5)


@dataclass(frozen=True)
class Reliance(Scrambled):
    kind = "reliance"

    images: ImageSet

    @property
    def title(self) -> str:
        return f"{super().title} {self.images.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.images, *self.decisions(self.images))

    def compute(self, job: Job) -> Summary:
        from analysis.methods.reliance.summary import summarise

        images, *decided = map(job.parent, self.parents)
        by_source = {network.label: one for network, one in zip(self.networks, decided, strict=True)}
        return summarise(by_source, images.read_json(INDEX), self.images.name, self.grids, self.seed, job.folder)
