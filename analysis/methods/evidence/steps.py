"""The artifact of ``evidence``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.data.scanning import INDEX
from cache_tool.data.steps import ImageSet
from cache_tool.experiments.networks import NetworksResult
from cache_tool.experiments.trials import title_of
from followup.steps import FollowUp, fit_notes_of


@dataclass(frozen=True)
class Evidence(NetworksResult):
    """Of whole networks, or else of follow-ups."""

    kind = "evidence"
    on_device = True

    followups: tuple[FollowUp, ...]
    image: ImageSet
    class_: str | None

    @property
    def title(self) -> str:
        return (
            f"{title_of([one.trial for one in self.followups]) if self.followups else super().title} {self.image.name}"
        )

    @property
    def parents(self) -> Sequence[Step]:
        trained = (step for one in self.followups for step in (one.trial.dataset, one.trial.source, one))
        return (self.image, *(network.weights for network in self.networks), *trained)

    @property
    def spec(self) -> dict[str, Any]:
        return {"inputs": [network.spec for network in self.networks], "class": self.class_}

    @property
    def cost(self) -> Cost:
        return Cost(4 + sum(50 * network.seconds for network in self.networks) + len(self.followups), 3e5)

    def compute(self, job: Job) -> Summary:
        from analysis.methods.evidence.summary import followup_heat, network_heat, summarise

        image = self.image.files(job.workspace)
        heats = [network_heat(network, image, self.class_, job) for network in self.networks]
        for step in self.followups:
            source, names = step.trial.source, job.parent(step.trial.dataset).read_json(INDEX)["classes"]
            parts = (source.features(job.parent(source)), step.head(job.parent(step)))
            label = f"{source.label} {step.variant}"
            heats.append(followup_heat(label, parts, source.preprocessing, names, image, self.class_, job))
        return summarise(heats, self.image.name, fit_notes_of(self.followups, job.workspace), job.folder)
