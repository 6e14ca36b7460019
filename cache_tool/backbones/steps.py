"""The artifacts of a backbone: its weights, the list of its layers, and one layer as a source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.networks.architecture import Load, fewest_strides, scaled
from cache_tool.sources.source import Source

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Survey(Step):
    kind = "surveys"
    revision = 2
    pretrained: Pretrained
    size: int

    @property
    def title(self) -> str:
        return self.pretrained.title

    @property
    def parents(self) -> Sequence[Step]:
        return (self.pretrained,)

    @property
    def spec(self) -> dict[str, Any]:
        return {"size": self.size}

    def compute(self, job: Job) -> Summary:
        from cache_tool.models.layers import measure_stages

        return {"rows": measure_stages(self.pretrained.network(job.workspace), self.size)}


@dataclass(frozen=True)
class Backbone(Source):
    """Building it measures the layer. The fields after ``layer`` hold those measurements."""

    kind = "backbones"
    pretrained: Pretrained
    layer: str
    shape: tuple[int, int, int] = (0, 0, 0)
    receptive_field: int = 0
    macs: float = 0
    values: float = 0
    embeds_position: bool = False
    step: int = 1  # Which of the layer's runs, counted from 1.
    tokens: bool = True  # Whether its output may be a sequence.
    sequence_first: bool = False
    order: tuple[int, ...] = ()  # Each position's token, if they do not come row by row.

    @property
    def label(self) -> str:
        return f"{self.pretrained.title}/{self.layer}"

    @property
    def title(self) -> str:
        return self.label

    @property
    def parents(self) -> Sequence[Step]:
        return (self.pretrained,)

    @property
    def spec(self) -> dict[str, Any]:
        return {"layer": self.layer, "size": self.preprocessing.size} | ({"order": self.order} if self.order else {})

    @property
    def map_shape(self) -> tuple[int, int, int]:
        return self.shape

    @property
    def field(self) -> int:
        return self.receptive_field

    @property
    def load(self) -> Load:
        return Load(self.macs, self.values)

    @property
    def runnable(self) -> bool:
        return self.pretrained.library != "own" or self.pretrained.module is not None

    @property
    def caveat(self) -> str:
        if not self.embeds_position:
            return super().caveat
        return (
            f"{self.label} carries position embeddings, so each vector says where it came from, and "
            "scrambling understates the use of positions."
        )

    def followup_shape(self, width: float) -> tuple[int, int]:
        """One width for every layer, and the fewest strides with which the last unit sees the whole map."""
        return scaled(1024, width), fewest_strides(max(self.shape[1:]))

    @property
    def shared_pass(self) -> str:
        return f"{self.pretrained.key} {self.preprocessing.size}"

    def features(self, artifact: Artifact) -> "nn.Module":
        from cache_tool.models.outputs import Cut

        return Cut(*self._cuts([self], artifact)).eval()

    @classmethod
    def all_features(cls, sources: Sequence[Any], artifact: Artifact) -> "nn.Module":
        from cache_tool.models.outputs import Cuts

        return Cuts(*cls._cuts(sources, artifact)).eval()

    @staticmethod
    def _cuts(sources: "Sequence[Backbone]", artifact: Artifact) -> tuple[Any, Any, Any]:
        from cache_tool.models.outputs import Tap

        taps = [Tap(one.layer.partition("@")[0], one.step, one.sequence_first) for one in sources]
        return sources[0].pretrained.network(Workspace.holding(artifact)), taps, [one.order for one in sources]

    def describe_input(self, workspace: Workspace) -> str:
        return self.pretrained.describe_input(workspace, self.preprocessing)

    @property
    def group(self) -> str:
        return f"{self.kind} {self.shared_pass}"

    @staticmethod
    def compute_together(steps: Sequence["Backbone"], jobs: Sequence[Job]) -> list[Summary]:
        from cache_tool.models.layers import measure_layers

        pretrained, size, workspace = steps[0].pretrained, steps[0].preprocessing.size, jobs[0].workspace
        names = [step.layer for step in steps]
        return measure_layers(pretrained.network(workspace), names, size, pretrained.unloaded_parts(workspace))


@dataclass(frozen=True)
class TokenOrder(Step):
    """Where in the image a layer's tokens lie."""

    kind = "surveys"
    backbone: Backbone

    @property
    def title(self) -> str:
        return f"{self.backbone.title} tokens"

    @property
    def parents(self) -> Sequence[Step]:
        return (self.backbone,)

    def compute(self, job: Job) -> Summary:
        from cache_tool.models.token_order import token_order

        cut: Any = self.backbone.features(job.parent(self.backbone))
        return {"order": token_order(cut, self.backbone.preprocessing.size, self.backbone.shape[1])}
