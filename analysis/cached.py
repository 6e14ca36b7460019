"""Storing what a plain function of a model and images gives, so that a new command needs no step of its own."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Cost, Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.image_sets import open_images
from cache_tool.data.steps import ImageSet
from cache_tool.errors import InputError
from cache_tool.experiments.networks import Network
from cache_tool.experiments.opening import build_for, open_classifiers
from cache_tool.system.files import checksum


@dataclass(frozen=True)
class CachedCall(Step):
    """One call of a plain function. Its key holds the code in its command's folder, in place of a revision."""

    kind = "analyses"
    on_device = True

    command: str  # This and the function are names that ``analysis`` exports.
    function: str
    arguments: str  # The function's keywords, as JSON.
    network: Network
    images: ImageSet
    labels: tuple[str, ...]  # Those that a text read-out chooses among.

    @property
    def title(self) -> str:
        return f"{self.command} {self.network.label} {self.images.name}"

    @property
    def parents(self) -> Sequence[Step]:
        return (*self.network.deciding(self.labels).parents, self.images)

    @property
    def spec(self) -> dict[str, Any]:
        folder = Path(inspect.getfile(inspect.unwrap(resolve_name(f"analysis:{self.command}")))).parent
        code = [checksum(file) for file in sorted(folder.glob("*.py"))]
        return {"call": [self.title, self.function, self.arguments], "input": self.network.spec, "code": code}

    @property
    def cost(self) -> Cost:
        return Cost(3 + self.images.count * self.network.seconds)

    def compute(self, job: Job) -> Summary:
        model, images = self.network.deciding(self.labels).open(job), self.images.open(job.workspace)
        return resolve_name(f"analysis:{self.function}")(model, images, **json.loads(self.arguments)).save(job.folder)


def cached_call(
    workspace: Workspace, command: str, function: str, images: Any, options: Mapping[str, Any], **arguments: Any
) -> Artifact:
    """The stored ``Result`` of ``function(model, images, **arguments)``, for the model that ``ModelOptions`` name."""
    network, *others = open_classifiers(workspace, options)
    if others:
        raise InputError(f"{command} takes one network, and {1 + len(others)} are given.")
    opened = open_images(workspace, images, trained_on=network.weights.dataset_key)
    labels = tuple(sorted(set(opened.labels(workspace))))
    step = CachedCall(command, function, json.dumps(arguments, sort_keys=True), network, opened, labels)
    return build_for(workspace, [network], step, options)
