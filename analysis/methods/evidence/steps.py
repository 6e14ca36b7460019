"""The artifact of ``evidence``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import NetworksResult
from followup.steps import fit_notes_of


@dataclass(frozen=True)
class ImageResult(NetworksResult):
    """What some networks make of one image, for a given class or else for each one's own prediction."""

    on_device = True

    image: ImageSet
    class_: str | None

    @property
    def title(self) -> str:
        return f"{super().title} {self.image.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.image, *super().parents)

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"class": self.class_}


@dataclass(frozen=True)
class Evidence(ImageResult):
    """Each network's heat map of one image."""

    kind = "evidence"

    condition: str = "base"

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(50 * network.seconds for network in self.networks), 3e5)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.evidence.mapping import compare_evidence

        models, cautions = (network.open(job) for network in self.networks), fit_notes_of(self.parents, job.workspace)
        return compare_evidence(models, self.image.open(job.workspace), self.class_, cautions).save(job.folder)
