"""The artifact of ``features``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.reuse import Digests, find_earlier
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import Network

POOLS = ("mean", "max", "cls", "none")


@dataclass(frozen=True)
class Features(Step):
    kind = "features"
    on_device = True

    network: Network
    images: ImageSet
    layers: tuple[str, ...]
    pool: str

    @property
    def title(self) -> str:
        return f"{self.images.name} {self.network.label} {self.pool}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.network.weights, self.images)

    @property
    def spec(self) -> dict[str, Any]:
        return {"input": self.network.spec, "layers": self.layers, "pool": self.pool}

    @property
    def cost(self) -> Cost:
        each = len(self.layers) * (1e6 if self.pool == "none" else 2e3) * (20 if "all" in self.layers else 1)
        return Cost(3 + self.images.count * (self.network.seconds + 3e-3), self.images.count * each)

    def build(self, job: Job) -> Summary:
        from cache_tool.feature_arrays.arrays import write_features

        files = self.images.files(job.workspace)

        def digests(other: Features) -> Digests | None:
            if (other.network.weights.key, other.spec) != (self.network.weights.key, self.spec):
                return None
            theirs = other.images.files(job.workspace)
            return {"": theirs.digests} if theirs.value_range == files.value_range else None

        earlier, labels = find_earlier(job.workspace, self, digests), self.images.labels(job.workspace)
        return write_features(self.network, self.layers, self.pool, files, labels, earlier, job)
