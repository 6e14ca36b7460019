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

    from cache_tool.models.anatomy import Anatomy
    from cache_tool.models.taps import Tap


def _anatomy(pretrained: Pretrained, size: int, job: Job) -> "Anatomy":
    from cache_tool.models.anatomy import Anatomy

    return job.once("anatomy", lambda: Anatomy(pretrained.label, pretrained.network(job.workspace), size))


@dataclass(frozen=True)
class Survey(Step):
    kind = "surveys"
    revision = 3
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
        from cache_tool.models.survey import survey

        anatomy = _anatomy(self.pretrained, self.size, job)
        return {"rows": survey(anatomy, anatomy.layers())}


@dataclass(frozen=True)
class Backbone(Source):
    """Building it measures the layer. The fields after ``layer`` hold those measurements."""

    kind = "backbones"
    pretrained: Pretrained
    layer: str
    shape: tuple[int, int, int] = (0, 0, 0)
    receptive_field: int | None = 0  # None if it cannot be measured.
    macs: float = 0
    values: float = 0
    embeds_position: bool = False
    step: int = 1  # Which of the layer's runs, counted from 1.
    tokens: bool = True  # Whether it may give tokens whose order is yet to be measured.
    sequence_first: bool = False
    order: tuple[int, ...] = ()  # Each position's token, if they do not come row by row.
    channels_last: bool | None = None  # None until it is measured.
    tokens_last: bool = False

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
        return self.receptive_field or self.preprocessing.size

    @property
    def load(self) -> Load:
        return Load(self.macs, self.values)

    @property
    def runnable(self) -> bool:
        return self.pretrained.library != "own" or self.pretrained.module is not None

    @property
    def caveat(self) -> str:
        if not self.embeds_position and not self.receptive_field:
            return f"The field of {self.label} is unknown. If it is wide, scrambling understates the use of positions."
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
        from cache_tool.models.taps import Cut

        return Cut(*self._cuts([self], artifact)).eval()

    @classmethod
    def all_features(cls, sources: Sequence[Any], artifact: Artifact) -> "nn.Module":
        from cache_tool.models.taps import Cuts

        return Cuts(*cls._cuts(sources, artifact)).eval()

    def _tap(self) -> "Tap":
        from cache_tool.models.taps import Tap

        layout = self.shape[1], bool(self.channels_last), self.order, self.tokens_last
        return Tap(self.layer.partition("@")[0], self.step, self.sequence_first, *layout)

    @staticmethod
    def _cuts(sources: "Sequence[Backbone]", artifact: Artifact) -> tuple[Any, Any]:
        from cache_tool.models.anatomy import Anatomy

        first = sources[0]
        network = first.pretrained.network(Workspace.holding(artifact))
        taps = [source._tap() for source in sources]
        if any(source.channels_last is None for source in sources):
            layers = Anatomy(first.label, network, first.preprocessing.size).maps([source.layer for source in sources])
            taps = [
                tap._replace(channels_last=layer.tap.channels_last) for tap, layer in zip(taps, layers, strict=True)
            ]
        return network, taps

    def describe_input(self, workspace: Workspace) -> str:
        return self.pretrained.describe_input(workspace, self.preprocessing)

    @property
    def group(self) -> str:
        return f"{self.kind} {self.shared_pass}"

    @staticmethod
    def compute_together(steps: Sequence["Backbone"], jobs: Sequence[Job]) -> list[Summary]:
        from cache_tool.models.survey import survey

        anatomy = _anatomy(steps[0].pretrained, steps[0].preprocessing.size, jobs[0])
        layers = anatomy.maps([step.layer for step in steps])
        rows = {row["layer"]: row for row in survey(anatomy, layers)}
        return [
            {name: rows[layer.name][name] for name in ("shape", "receptive_field", "embeds_position")}
            | {name: value for name, value in layer.tap._asdict().items() if name not in ("layer", "side")}
            | {"macs": layer.macs, "values": layer.values, "tokens": False}
            for layer in layers
        ]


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
        backbone = self.backbone
        (layer,) = _anatomy(backbone.pretrained, backbone.preprocessing.size, job).maps([backbone.layer])
        return {"order": layer.tap.order}
