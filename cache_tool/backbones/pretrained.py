"""The artifact of a whole pretrained network."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.building import build
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.loading.origin import OPTIONAL_PARTS, UNSTATED, Origin
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import checksum

if TYPE_CHECKING:
    from cache_tool.networks.normalised import Normalised


@dataclass(frozen=True)
class Pretrained(Origin, Step):
    """A whole network's weights and preprocessing. Workers read these, and download nothing."""

    kind = "pretrained"

    @property
    def title(self) -> str:
        return self.label

    @property
    def spec(self) -> dict[str, Any]:
        given = {"weights_key": self.weights_key, "pixels": self.pixels != UNSTATED and asdict(self.pixels)}
        given["commit"] = self.commit
        named = {"library": self.library, "name": self.name, "identity": self.identity}
        return named | {name: value for name, value in given.items() if value}

    def lost_input(self, workspace: Workspace) -> str:
        return f"it needs your own module {self.name}, and a workspace stores no code" * (self.library == "own")

    def has_text(self, workspace: Workspace) -> bool:
        """Whether it has a text tower beside its image tower."""
        return self.library == "hf" and "text_config" in workspace.get(self).read_json("config.json")

    def describe_input(self, workspace: Workspace, preprocessing: Preprocessing) -> str:
        settings = workspace.get(self).summary
        mean, std = (",".join(f"{value:g}" for value in settings[name]) for name in ("mean", "std"))
        colours = {"bgr": "; as BGR", "grey": "; as one grey channel"}.get(settings.get("colours", ""), "")
        revision = f"; weights of revision {settings['commit'][:12]}" if settings.get("commit") else ""
        return f"Input of {self.title}: {preprocessing}; mean {mean}; std {std}{colours}{revision}"

    def network(self, workspace: Workspace) -> "Normalised":
        from cache_tool.loading.libraries import assemble, fetch, restore

        (artifact,) = build(workspace, [self], quiet=True)  # It may have been pruned.
        settings, checkpoint = artifact.summary, Path(self.file)
        # Version 0.2.0 left out a classifier with another number of classes. The checkpoint may still have it.
        lacking = "versions" not in settings and settings.get("unloaded") and self.library != "own"
        if lacking and checkpoint.is_file() and checksum(checkpoint)[:16] == self.identity:
            return assemble(self, *fetch(self))
        self.refuse_random_parts(artifact)
        return assemble(self, restore(self, settings, artifact.file), settings, artifact.path)

    def refuse_random_parts(self, artifact: Artifact) -> None:
        """Version 0.2.0 stored whatever transformers filled in. Loading the model again tells whether that matters."""
        settings = artifact.summary
        parts = [part for part in settings.get("unloaded", ()) if not OPTIONAL_PARTS.match(part)]
        if self.library == "hf" and "versions" not in settings and parts:
            from cache_tool.loading.libraries import fetch

            fetch(self)

    def compute(self, job: Job) -> Summary:
        from cache_tool.loading.libraries import store

        return store(self, job.folder)
