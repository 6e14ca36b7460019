"""From the options that name a pretrained network to its artifact."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypedDict

from cache_tool.artifacts.artifact import MANIFEST, read_sealed
from cache_tool.artifacts.building import build
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.errors import InputError
from cache_tool.loading.origin import choose_preprocessing, parse_origin
from cache_tool.recipe import Preprocessing


class InputOptions(TypedDict, total=False):
    weights_key: Annotated[str | None, "Which network of the checkpoint to load, such as teacher."]
    mean: Annotated[float | str | Sequence[float] | None, "What is subtracted from RGB in [0, 1]: 1 or 3 numbers."]
    std: Annotated[float | str | Sequence[float] | None, "What the backbone's input is then divided by."]
    size: Annotated[int | None, "The side of the images that the backbone expects."]
    fit: Annotated[str | None, "How a picture becomes square for the backbone: crop, pad or squash."]


OPTIONS = ("weights", *InputOptions.__annotations__)  # Each needs a backbone.


def _pinned(workspace: Workspace, step: Pretrained) -> Pretrained:
    """A model on the hub with its commit: the one that the workspace has under this name, or else the present one."""
    if workspace.weights(step.id):  # Version 0.2.0 stored it, and recorded none.
        return step
    manifests = filter(None, (read_sealed(folder / MANIFEST) for folder in workspace.folders(step.kind)))
    for manifest in sorted(manifests, key=lambda manifest: manifest["created"]):
        record = manifest["step"]
        if (record["library"], record["name"]) == (step.library, step.name) and record.get("commit"):
            return replace(step, commit=record["commit"])
    from cache_tool.loading.hugging_face import find_commit

    return replace(step, commit=find_commit(step))


def open_pretrained(
    workspace: Workspace, backbone: Any, options: Mapping[str, Any], default: Preprocessing
) -> tuple[Pretrained, Preprocessing]:
    """The artifact of a backbone, and its preprocessing. Weights are downloaded here, in the client, and once."""
    origin = parse_origin(backbone, options)
    if origin.library == "own":
        from cache_tool.backbones.identity import remembered_identity
        from cache_tool.loading.own import examine_module

        origin = examine_module(backbone, origin, default, partial(remembered_identity, workspace))
    step = Pretrained(**vars(origin))
    if step.library == "hf" and not step.in_folder:
        step = _pinned(workspace, step)
    if workspace.weights(step.id) is None:  # What a workspace already has keeps its meaning.
        from cache_tool.loading.libraries import require_known_transform

        require_known_transform(step)
    (artifact,) = build(workspace, [step], quiet=True)
    step.refuse_random_parts(artifact)
    return step, choose_preprocessing(step, artifact.summary, default, options.get("fit"))


def open_all(
    workspace: Workspace, backbones: Sequence[Any], options: Mapping[str, Any], default: Preprocessing
) -> list[tuple[Pretrained, Preprocessing]]:
    """Each of several backbones, or one backbone with each of several checkpoints."""
    weights = options.get("weights")
    checkpoints = weights if isinstance(weights, list | tuple) and weights else [weights or None]
    if len(backbones) > 1 and checkpoints != [None]:
        raise InputError("--weights belongs to one --backbone, and several are given.")
    return [
        open_pretrained(workspace, backbone, {**options, "weights": checkpoint}, default)
        for backbone in backbones
        for checkpoint in checkpoints
    ]
