"""A trial (one source, one dataset, one seed) and the cache of its maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step, Summary
from cache_tool.data.steps import Dataset, Images
from cache_tool.recipe import Recipe
from cache_tool.sources import Source


@dataclass(frozen=True)
class Trial:
    dataset: Dataset
    recipe: Recipe
    source: Source
    seed: int

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.source.label} seed{self.seed}"

    @cached_property
    def images(self) -> Images:
        return Images(self.dataset, self.source.preprocessing)

    @cached_property
    def cache(self) -> "Cache":
        return Cache(self.dataset, self.source, self.recipe.views, self.recipe.bits, self.recipe.schedule.flip)


@dataclass(frozen=True)
class Cache(Step):
    kind = "caches"
    droppable = True
    dataset: Dataset
    source: Source
    views: int
    bits: int
    flip: bool

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.source.title.removeprefix(self.dataset.name + ' ')}"

    @property
    def images(self) -> Images:
        return Images(self.dataset, self.source.preprocessing)

    @property
    def parents(self) -> Sequence[Step]:
        return (self.dataset, self.images, self.source)

    @property
    def spec(self) -> dict[str, Any]:
        return {"views": self.views, "bits": self.bits, "flip": self.flip}

    @property
    def maps(self) -> int:
        return self.views * self.dataset.train + self.dataset.test

    @property
    def cost(self) -> Cost:
        values = math.prod(self.source.map_shape)
        size = bytes_per_map(self.source.map_shape, self.bits, self.source.density(self.dataset))
        return Cost(3 + self.maps * (self.source.load.inference + 5e-9 * values), self.maps * size)

    def build(self, job: Job) -> Summary:
        from cache_tool.cache.extraction import extract_maps

        return extract_maps(self, job)


def bytes_per_map(shape: Sequence[int], bits: int, density: float) -> float:
    """An estimate of a map's size on disk. Images that compress well give maps that do."""
    return math.prod(shape) * bits / 8 * (0.3 + 0.4 * density) + 6 * shape[0]
