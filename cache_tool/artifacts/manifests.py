"""What a manifest says of its artifact, also when the step that made it has since changed or gone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.records import RecordError, from_record
from cache_tool.recipe import Recipe


def current_step(artifact: Artifact) -> Any:
    """The step that would build an artifact again, or None if today's code would build something else."""
    with suppress(RecordError):
        if (step := from_record(artifact.manifest["step"])).id == artifact.id:
            return step
    return None


def stored_step(artifact: Artifact) -> Any:
    """An artifact's step under the key in its manifest, so that it is found. None if its record fits no class.

    It is for reading. Never build it, because that would store today's result under an earlier key.
    """
    with suppress(RecordError):
        step = from_record(artifact.manifest["step"])
        vars(step)["key"] = artifact.manifest["key"]
        return step
    return None


def _records(value: Any, names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and value["type"] in names:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records(item, names)


def parts_of(artifact: Artifact, *names: str) -> list[Any]:
    """The outermost values of these stored types in an artifact's record, whatever types hold them."""
    parts = []
    for record in {str(record): record for record in _records(artifact.manifest["step"], names)}.values():
        with suppress(RecordError):
            parts.append(from_record(record))
    return parts


def dataset_of(artifact: Artifact) -> Any:
    """The ``Dataset`` that an artifact comes from, or None if it has none or several."""
    datasets = parts_of(artifact, "Dataset")
    return datasets[0] if len({dataset.key for dataset in datasets}) == 1 else None


def follows(artifact: Artifact, recipe: Recipe) -> bool:
    """Whether an artifact's images, bases, caches and trials are those that its dataset gives under this recipe."""
    return all(part.follows(recipe) for part in parts_of(artifact, "Images", "Base", "Cache", "Trial"))


def is_of_first_release(artifact: Artifact) -> bool:
    """Whether version 0.1.0 made it, whose follow-ups never saw shifted views."""
    return artifact.manifest["versions"]["cachetool"] == "0.1.0"
