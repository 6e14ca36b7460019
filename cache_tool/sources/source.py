"""Sources of feature maps. All that comes after training takes a source, and never asks what kind it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.steps import Dataset
from cache_tool.networks.architecture import WHOLE_IMAGE, Load
from cache_tool.recipe import Preprocessing, Recipe

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Source(Step):
    """A frozen network. Its artifact's manifest has the hash of its weights."""

    preprocessing: Preprocessing

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        raise NotImplementedError

    @property
    def field(self) -> int:
        """The side of a position's receptive field, in pixels."""
        raise NotImplementedError

    @property
    def load(self) -> Load:
        raise NotImplementedError

    def load_of(self, share: float) -> Load:
        """The load of computing only that share of the map's positions."""
        return self.load

    @property
    def stride(self) -> int:
        """The pixels from one position to the next."""
        return max(1, self.preprocessing.size // self.map_shape[1])

    @property
    def runnable(self) -> bool:
        """Whether ``features`` can make the network. A workspace does not store a user's code."""
        return True

    @property
    def has_head(self) -> bool:
        """Whether its artifact is also a scored classifier of the dataset, which ``head`` then gives."""
        return False

    @property
    def is_control(self) -> bool:
        """Whether it is only there for its accuracy, and gets no follow-ups beside other sources."""
        return False

    @property
    def parameters(self) -> int | None:
        """The size of its classifier of the dataset, if it has one."""
        return None

    @property
    def caveat(self) -> str:
        """Why scrambling this source's maps understates its use of position, if it does."""
        if self.field < WHOLE_IMAGE * self.preprocessing.size:
            return ""
        return (
            f"Each position of {self.label} sees about the whole image, so its vector can describe the arrangement, "
            "and scrambling understates the use of positions."
        )

    def follows(self, recipe: Recipe) -> bool:
        """Whether a dataset with this recipe gives the same source."""
        return True

    def density(self, dataset: Dataset) -> float:
        """For estimates: how little its maps compress. A wide field sees something even on blank paper."""
        return max(dataset.density, min(0.9, 1.5 * self.field / self.preprocessing.size))

    def followup_shape(self, width: float) -> tuple[int, int]:
        """The channels of its follow-ups at a recipe's width, and how many spatial units have a stride."""
        raise NotImplementedError

    def features(self, artifact: Artifact) -> "nn.Module":
        """The eval-mode network from (N, 3, size, size) RGB in [0, 1] to (N, channels, height, width)."""
        raise NotImplementedError

    @property
    def shared_pass(self) -> str:
        """Sources that agree in this come from one forward pass."""
        return self.key

    @classmethod
    def all_features(cls, sources: Sequence[Any], artifact: Artifact) -> "nn.Module":
        """``features`` of sources that share their pass, given the first's artifact. Several maps come as a tuple."""
        return sources[0].features(artifact)

    def describe_input(self, workspace: Workspace) -> str:
        """A line on the pixels that it gets, unless the recipe says that."""
        return ""

    def stages(self, artifact: Artifact) -> "dict[str, nn.Module]":
        """The same network as consecutive named stages, each with its full output."""
        return {"map": self.features(artifact)}

    def head(self, artifact: Artifact) -> "nn.Module":
        raise NotImplementedError
