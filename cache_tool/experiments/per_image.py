"""The artifacts that hold something for each image, from one network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.reuse import Digests, find_earlier
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import Network

if TYPE_CHECKING:
    from cache_tool.models.loop import Measurer
    from cache_tool.models.measured import Measured
    from cache_tool.models.model import Model


@dataclass(frozen=True)
class PerImage(Step):
    """A subclass says in ``measurer`` what is computed, and adds to ``spec`` whatever decides that."""

    on_device = True
    by_column: ClassVar[bool] = False  # Whether its arrays are read along their second axis.

    network: Network
    images: ImageSet

    @property
    def title(self) -> str:
        return f"{self.images.name} {self.network.label}"

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.network.parents, self.images)

    @property
    def spec(self) -> dict[str, Any]:
        return {"input": self.network.spec}

    @property
    def cost(self) -> Cost:
        return Cost(3 + self.images.count * (self.network.seconds + 3e-3), 8e3 * self.images.count)

    def measurer(self, model: "Model") -> "Measurer":
        raise NotImplementedError

    def _open(self, job: Job) -> "Measurer":
        return self.measurer(self.network.open(job))

    def build(self, job: Job) -> Summary:
        from cache_tool.experiments.measurements import store_measurements

        images, network = self.images.open(job.workspace), [parent.key for parent in self.network.parents]

        def digests(other: PerImage) -> Digests | None:
            if ([parent.key for parent in other.network.parents], other.spec) != (network, self.spec):
                return None
            theirs = other.images.open(job.workspace)
            return {"": [file.digest for file in theirs.items]} if theirs.value_range == images.value_range else None

        earlier = find_earlier(job.workspace, self, digests)
        return store_measurements(self.network.label, self._open, images, earlier, self.by_column, job)

    def measured(self, workspace: Workspace) -> "Measured":
        from cache_tool.experiments.measurements import load_measurements

        return load_measurements(workspace.get(self))
