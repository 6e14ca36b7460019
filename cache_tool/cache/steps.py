"""A trial (one source, one dataset, one seed) and the cache of its maps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.routes import LOADING, Demand, MapRoute, cached_routes, recomputed_route
from cache_tool.data.reuse import Digests, find_earlier
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import Dataset, DecodedImages
from cache_tool.recipe import Recipe
from cache_tool.sources.source import Source
from cache_tool.system.hardware import Processor
from cache_tool.training.settings import OPTIMIZERS, Training, followup_training


@dataclass(frozen=True)
class Trial:
    dataset: Dataset
    recipe: Recipe
    source: Source
    seed: int
    followups: Training

    @property
    def training(self) -> Training:
        """The settings of its follow-ups."""
        return self.followups

    def own_options(self) -> dict[str, Any]:
        """Those of the follow-ups' settings that are not the default."""
        usual = followup_training(self.recipe.schedule, self.dataset.train, self.seed).options()
        given = self.followups.options()
        if given["optimizer"] != "sgd":  # It has defaults of its own.
            usual |= dict(zip(("learning_rate", "weight_decay"), OPTIMIZERS[given["optimizer"]], strict=True))
        return {name: value for name, value in given.items() if value != usual[name]}

    def test_crops(self, workspace: Workspace) -> Callable[[Sequence[int]], Any]:
        """A function from rows of the test split to (rows, size, size, 3) uint8, as the source sees them."""
        return partial(self.images.open(workspace).crops, self.source.preprocessing)

    def follows(self, recipe: Recipe) -> bool:
        return self.recipe == recipe

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.source.label} seed{self.seed}"

    @cached_property
    def images(self) -> DecodedImages:
        return DecodedImages(self.dataset, self.source.preprocessing)

    @cached_property
    def cache(self) -> "Cache":
        recipe = self.recipe
        return Cache(self.dataset, self.source, recipe.views, recipe.bits, recipe.schedule.flip)


@dataclass(frozen=True)
class Cache(Step):
    kind = "caches"
    optional = on_device = spreads = True
    dataset: Dataset
    source: Source
    views: int
    bits: int
    flip: bool

    @property
    def title(self) -> str:
        return f"{self.dataset.name} {self.source.title.removeprefix(self.dataset.name + ' ')}"

    @property
    def images(self) -> DecodedImages:
        return DecodedImages(self.dataset, self.source.preprocessing)

    @property
    def parents(self) -> Sequence[Step]:
        return (self.dataset, self.images, self.source)

    @property
    def spec(self) -> dict[str, Any]:
        return {"views": self.views, "bits": self.bits, "flip": self.flip, "spread": True}

    @property
    def maps(self) -> int:
        return self.views * self.dataset.train + self.dataset.test

    @property
    def cost(self) -> Cost:
        values = math.prod(self.source.map_shape)
        size = bytes_per_map(self.source.map_shape, self.bits, self.source.density(self.dataset))
        forward = LOADING + self.maps * self.source.load.inference
        return Cost(forward + self.maps * 5e-9 * values, self.maps * size, forward)

    def routes(self, workspace: Workspace, demands: Sequence[Demand], processor: Processor) -> list[MapRoute]:
        found = workspace.find(self)
        bits = found.summary["precision"]["bits"] if found else self.bits
        routes = cached_routes(self.source.map_shape, self.maps, bits, demands, processor)
        if found is None or (self.source.runnable and all(map(workspace.find, self.parents))):
            routes.append(recomputed_route(self.source, self.bits, demands, processor))
        return sorted(routes, key=lambda route: route.seconds)

    @property
    def group(self) -> str:
        return f"{self.kind} {self.source.shared_pass} {self.images.key} {self.spec}"

    def follows(self, recipe: Recipe) -> bool:
        made = (self.views, self.bits, self.flip)
        return made == (recipe.views, recipe.bits, recipe.schedule.flip) and self.source.follows(recipe)

    def _digests(self, workspace: Workspace, other: "Cache") -> Digests | None:
        alike = (other.source.key, other.spec) == (self.source.key, self.spec) and self.images.decodes_like(
            other.images
        )
        return other.dataset.digests(workspace) if alike else None

    @classmethod
    def build_together(cls, steps: Sequence["Cache"], jobs: Sequence[Job]) -> list[Summary]:
        from cache_tool.cache.extraction import Extraction, Target, extract_maps

        first, workspace = steps[0], jobs[0].workspace
        targets = [
            Target(step.source, job, find_earlier(workspace, step, partial(step._digests, workspace)))
            for step, job in zip(steps, jobs, strict=True)
        ]
        title = first.title + f" and {len(steps) - 1} more layers" * (len(steps) > 1)
        work = Extraction(title, workspace.get(first.images).path, first.views, first.bits, first.flip, first.maps)
        return extract_maps(work, targets, workspace.get(first.dataset).read_json(INDEX))


def bytes_per_map(shape: Sequence[int], bits: int, density: float) -> float:
    """An estimate of a map's size on disk. Images that compress well give maps that do."""
    return math.prod(shape) * bits / 8 * (0.3 + 0.4 * density) + 6 * shape[0]
