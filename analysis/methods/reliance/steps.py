"""The artifact of ``reliance``."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from analysis.methods.reliance.changed import Changed
from analysis.methods.reliance.changes import Changes
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import NetworksResult


@dataclass(frozen=True)
class Reliance(NetworksResult):
    """The tables and figures of some networks on some sets of images."""

    kind = "reliance"
    revision = 2

    images: tuple[ImageSet, ...]
    names: tuple[str, ...]  # Of those sets.
    changes: Changes
    runs: tuple[Changed, ...]  # For each network, on each set.
    remarks: tuple[str, ...] = ()  # On how the images were chosen.
    limit: int | None = None  # This and the file of categories are only for the report's command.
    categories: str = ""

    @property
    def title(self) -> str:
        return f"{super().title} {self.names[0] if len(self.names) == 1 else f'{len(self.names)} sets'}"

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.images, *self.runs)

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"names": self.names, "remarks": self.remarks}

    @property
    def cost(self) -> Cost:
        return Cost(3 + 1e-3 * sum(run.images.count for run in self.runs), 5e5)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.reliance.summary import summarise

        sets = {name: images.open(job.workspace) for name, images in zip(self.names, self.images, strict=True)}
        measured = {}
        for (network, name), run in zip(product(self.networks, self.names), self.runs, strict=True):
            values = run.measured(job.workspace)
            notes = [note.replace(f" {run.network.label}", f" {network.label}", 1) for note in values.facts["notes"]]
            measured[network.label, name] = values._replace(facts={**values.facts, "notes": notes})
        return summarise(sets, measured, self.changes, self.remarks).save(job.folder)
