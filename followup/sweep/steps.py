"""The artifact of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.experiments.trials import title_of
from followup.steps import FollowUp, fit_notes_of


@dataclass(frozen=True)
class Sweep(Step):
    """One table and figure of follow-ups that differ in their scramble, settings or seeds."""

    kind = "sweeps"
    revision = 2

    members: tuple[FollowUp, ...]

    @property
    def title(self) -> str:
        return f"{title_of([member.trial for member in self.members])} {len(self.members)} follow-ups"

    @property
    def parents(self) -> Sequence[Step]:
        return self.members

    @property
    def cost(self) -> Cost:
        return Cost(2, 2e5)

    def compute(self, job: Job) -> Summary:
        from cache_tool.training.predictions import load_predictions
        from followup.sweep.comparing import compare_followups

        rows, right, first = [], [], self.members[0]
        for member in self.members:
            artifact = job.parent(member)
            predicted, labels = load_predictions(artifact)
            rows.append(member.row(artifact) | {"folder": artifact.path.name})
            right.append(predicted[0] == labels)
        network = first.network if isinstance(first.network, str) else first.network.name
        shared = f"{network}, {first.options['epochs']} epochs" + ", fresh crops" * (not first.cached)
        return compare_followups(rows, right, shared, fit_notes_of(self.members, job.workspace)).save(job.folder)
