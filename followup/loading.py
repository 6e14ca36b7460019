"""Trained follow-ups, back from the workspace."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.records import from_record
from cache_tool.artifacts.workspace import Workspace, open_current
from cache_tool.backbones.identity import computes_as_recorded
from cache_tool.backbones.steps import Backbone
from cache_tool.errors import InputError
from cache_tool.images.transform import Transform
from cache_tool.loading.checkpoints import fit_classifiers
from cache_tool.loading.own import make_model, probe_outputs
from cache_tool.networks.renaming import accept_old_names, renamed_layer
from cache_tool.networks.weights import load_state
from cache_tool.public import public
from cache_tool.sources.source import Source
from cache_tool.system.files import WEIGHTS
from followup.custom import restore_network
from followup.steps import FollowUp


@public
def load(path: str | Path | Artifact, *, network: Any = None, backbone: Any = None, check: bool = True) -> nn.Module:
    """Load a trained follow-up, behind its source and its permutation.

    Args:
        path: What ``train_followup`` returned, or its folder.
        network: Your own follow-up, since a workspace stores no code. It may have been edited since training, as
            long as it computes the same.
        backbone: Your own backbone, likewise.
        check: False loads the stored weights into your modules even if those compute something else now.

    Returns:
        An eval-mode classifier of (N, 3, size, size) RGB in [0, 1]. Its ``transform`` makes such an image from a
        file or a PIL image.

    Example:
        >>> classifier = followup.load(followup.train_followup(workspace, "animals", erf=11))
        >>> classifier(classifier.transform("picture.jpg")[None]).shape
        torch.Size([1, 3])
    """
    artifact = open_current(path, "followups", "followup")
    workspace = Workspace.holding(artifact)
    step: FollowUp = from_record(artifact.manifest["step"])
    if network is not None:
        if isinstance(step.network, str):
            raise InputError(f"network= does not apply: {artifact.path} is a built-in follow-up.")
        custom, same = restore_network(artifact, step.network, network, step.trial)
        if check and not same:
            raise _not_the_module("network", artifact)
        step = replace(step, network=custom)
    source = step.trial.source
    if backbone is not None:
        source = _with_module(artifact, source, backbone, check)
    parts = OrderedDict(source=source.features(workspace.get(step.trial.source)), followup=step.head(artifact))
    model: Any = nn.Sequential(parts).eval()
    model.transform = Transform(source.preprocessing, tuple(step.trial.dataset.value_range))
    return model


def _not_the_module(keyword: str, artifact: Artifact) -> InputError:
    return InputError(
        f"{keyword}= is not the module that {artifact.path} was trained with, as far as its outputs show. "
        "To load the stored weights into it all the same, add check=False."
    )


def _with_module(artifact: Artifact, source: Source, backbone: Any, check: bool) -> Source:
    """A stored source with the user's module put back."""
    if not isinstance(source, Backbone) or source.pretrained.library != "own":
        raise InputError(f"backbone= does not apply: {source.label} is no module of yours.")
    origin, stored = source.pretrained, Workspace.holding(artifact).find(source.pretrained)
    # Stored weights stand in for the user's checkpoint, which may be gone.
    model, _ = make_model(backbone, replace(origin, file="") if stored else origin)
    origin, (layer, at, run) = replace(origin, module=model), source.layer.partition("@")
    if stored:
        state = load_file(stored.file(WEIGHTS))
        fit_classifiers(model, state)
        layer = renamed_layer(layer, accept_old_names(model, state, ordered=False))
        if origin.file:
            load_state(model, state)
    if layer not in dict(model.named_modules(remove_duplicate=False)):
        raise InputError(f"backbone= has no layer {layer}, whose maps the follow-up reads. Give that its old name.")
    outputs = probe_outputs(model, source.preprocessing.size, origin.colours)
    # Weights that were removed are stored again from this module, so it must then be the same.
    if (check or not stored) and not computes_as_recorded(artifact, origin.identity, model, outputs):
        if not stored:
            raise InputError(f"backbone= is not the module that {source.label} came from, whose weights were removed.")
        raise _not_the_module("backbone", artifact)
    return replace(source, pretrained=origin, layer=layer + at + run)
