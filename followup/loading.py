"""Trained follow-ups, back from the workspace."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.records import from_record
from cache_tool.artifacts.workspace import Workspace, open_current
from cache_tool.backbones.identity import remembered_identity
from cache_tool.backbones.steps import Backbone
from cache_tool.errors import InputError
from cache_tool.images.transform import Transform
from cache_tool.loading.own import make_model, probe_outputs
from cache_tool.public import public
from cache_tool.sources.source import Source
from followup.custom import identify_network
from followup.steps import FollowUp


@public
def load(path: str | Path | Artifact, *, network: Any = None, backbone: Any = None) -> nn.Module:
    """Load a trained follow-up, behind its source and its permutation.

    Args:
        path: What ``train_followup`` returned, or its folder.
        network: Your own follow-up, as you gave it in training. A workspace stores no code.
        backbone: Your own backbone, likewise.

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
        given = identify_network(workspace, network, step.trial)
        if isinstance(step.network, str) or given.identity != step.network.identity:
            raise InputError(f"network= is not the module that {artifact.path} was trained with.")
        step = replace(step, network=given)
    source = step.trial.source
    if backbone is not None:
        source = with_module(workspace, source, backbone)
    parts = OrderedDict(source=source.features(workspace.get(source)), followup=step.head(artifact))
    model: Any = nn.Sequential(parts).eval()
    model.transform = Transform(source.preprocessing, tuple(step.trial.dataset.value_range))
    return model


def with_module(workspace: Workspace, source: Source, backbone: Any) -> Source:
    """A stored source with the user's module put back, provided that it is the same one."""
    if isinstance(source, Backbone):
        model, _ = make_model(backbone, source.pretrained)
        outputs = probe_outputs(model, source.preprocessing.size, source.pretrained.colours)
        if remembered_identity(workspace, model, outputs) == source.pretrained.identity:
            return replace(source, pretrained=replace(source.pretrained, module=model))
    raise InputError(f"backbone= is not the module that {source.label} came from.")
