"""The artifact of a whole pretrained network."""

from dataclasses import asdict, dataclass
from dataclasses import field as attribute
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.building import build
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError
from cache_tool.loading.origin import Origin
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import checksum

if TYPE_CHECKING:
    from torch import nn

    from cache_tool.networks.normalised import Normalised


@dataclass(frozen=True)
class Pixels:
    """The input that the user has stated, or that was measured for their module. What is empty is the default."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    size: int = 0
    preprocessing: Preprocessing | None = None


UNSTATED = Pixels()


@dataclass(frozen=True)
class Pretrained(Step):
    """A whole network's weights and preprocessing. Workers read these, and download nothing."""

    kind = "pretrained"
    library: str  # timm, torchvision, hf, or "own" for the user's module.
    name: str
    identity: str = ""  # Of the user's checkpoint or module.
    file: str = ""
    module: "nn.Module | None" = attribute(default=None, compare=False)
    weights_key: str = ""
    pixels: Pixels = UNSTATED
    unloaded: tuple[str, ...] = ()  # The classifiers of the user's module that ``file`` has no weights for.

    @property
    def title(self) -> str:
        return self.name.rstrip("/").rpartition("/")[2] + (f"@{self.identity[:4]}" if self.identity else "")

    @property
    def spec(self) -> dict[str, Any]:
        given = {"weights_key": self.weights_key, "pixels": self.pixels != UNSTATED and asdict(self.pixels)}
        named = {"library": self.library, "name": self.name, "identity": self.identity}
        return named | {name: value for name, value in given.items() if value}

    @property
    def arguments(self) -> dict[str, Any]:
        named = {"backbone": f"{self.library}:{self.name}".removeprefix("own:"), "weights": Path(self.file).name}
        stated = {name: ",".join(map(str, getattr(self.pixels, name))) for name in ("mean", "std")}
        return named | stated | {"size": self.pixels.size or "", "weights_key": self.weights_key}

    @property
    def origin(self) -> Origin:
        return Origin(self.library, self.name, self.pixels.size, self.module)

    @property
    def label(self) -> str:
        return self.title

    def unloaded_parts(self, workspace: Workspace) -> tuple[str, ...]:
        return tuple(workspace.get(self).summary.get("unloaded", ()))

    def describe_input(self, workspace: Workspace, preprocessing: Preprocessing) -> str:
        settings = workspace.get(self).summary
        mean, std = (",".join(f"{value:g}" for value in settings[name]) for name in ("mean", "std"))
        return f"Input of {self.title}: {preprocessing}; mean {mean}; std {std}"

    def network(self, workspace: Workspace) -> "Normalised":
        from cache_tool.loading.libraries import load_model

        return load_model(self.origin, build(workspace, [self], quiet=True)[0])  # It may have been pruned.

    def compute(self, job: Job) -> Summary:
        from cache_tool.loading.libraries import store_model

        checkpoint = Path(self.file) if self.file and self.library != "own" else None
        if checkpoint and checksum(checkpoint)[:16] != self.identity:
            raise InputError(f"{self.file} has changed. Repeat the command.")
        found = store_model(self.origin, job.folder, checkpoint, self.weights_key)
        stated = asdict(self.pixels) | {"size": None, "unloaded": self.unloaded}
        return found | {name: value for name, value in stated.items() if value}
