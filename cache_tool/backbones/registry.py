"""From the names that users give to backbone sources."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache_tool.artifacts.building import build
from cache_tool.artifacts.step import from_record
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.steps import Backbone, Pretrained, Survey
from cache_tool.cache.steps import bytes_per_map
from cache_tool.errors import InputError
from cache_tool.files import checksum
from cache_tool.recipe import PRESETS, Preprocessing
from cache_tool.sources import WHOLE_IMAGE, Source


def _open(
    workspace: Workspace, backbone: Any, weights: str | Path | None, default: Preprocessing
) -> tuple[Pretrained, Preprocessing]:
    """Weights are downloaded here, in the client, and only the first time."""
    file = Path(weights).expanduser().resolve() if weights else None
    if file and not file.is_file():
        raise InputError(f"--weights {file} is not a file.")
    library, _, name = backbone.partition(":") if isinstance(backbone, str) else ("", "", "own")
    if not name:
        raise InputError(f"--backbone {backbone} must be timm:NAME, torchvision:NAME or MODULE:FACTORY.")
    if library in ("timm", "torchvision"):
        step = Pretrained(library, name, checksum(file)[:16] if file else "", str(file or ""))
    else:
        from cache_tool.backbones.own import own_model

        step = own_model(workspace, backbone, file, default.size)
    (artifact,) = build(workspace, [step], quiet=True)
    own = artifact.summary["preprocessing"]
    return step, Preprocessing(**own) if own else default


def open_backbones(
    workspace: Workspace,
    backbones: Sequence[Any],
    layers: Sequence[str],
    weights: str | Path | None,
    default: Preprocessing,
) -> list[Backbone]:
    """Every layer of one backbone, one layer of every backbone, or backbones and layers in pairs."""
    if not layers:
        raise InputError("--backbone needs --layer. `cachetool layers --backbone NAME` lists them.")
    if weights and len(backbones) > 1:
        raise InputError("--weights belongs to one --backbone, and several are given.")
    if len(backbones) > 1 and len(layers) not in (1, len(backbones)):
        raise InputError("With several backbones, give one --layer for all of them, or one for each.")
    opened = [_open(workspace, backbone, weights, default) for backbone in backbones]
    steps = []
    for place in range(max(len(opened), len(layers))):
        pretrained, preprocessing = opened[place % len(opened)]
        steps.append(Backbone(preprocessing, pretrained, layers[place % len(layers)]))
    if len({step.label for step in steps}) < len({step.key for step in steps}):
        raise InputError("Two of the backbones have the same name. Run them apart.")
    measured = [artifact.summary for artifact in build(workspace, steps, quiet=True)]
    sources = [
        replace(step, **{name: from_record(value) for name, value in facts.items()})
        for step, facts in zip(steps, measured, strict=True)
    ]
    return list({source.key: source for source in sources}.values())


def with_module(workspace: Workspace, source: Source, backbone: Any) -> Source:
    """A stored source with the user's module put back, provided that it is the same one."""
    if isinstance(source, Backbone):
        (again,) = open_backbones(workspace, [backbone], [source.layer], source.pretrained.file, source.preprocessing)
        if again.key == source.key:
            return again
    raise InputError(f"backbone= is not the module that {source.label} came from.")


def list_layers(workspace: Workspace, backbone: Any, weights: str | Path | None = None) -> list[dict[str, Any]]:
    """The stages and blocks that can be cached, with map shape, measured receptive field and size."""
    pretrained, preprocessing = _open(workspace, backbone, weights, PRESETS["paper"].preprocessing)
    (survey,) = build(workspace, [Survey(pretrained, preprocessing.size)], quiet=True)
    return [
        {
            "layer": row["layer"],
            "shape": row["shape"],
            "receptive_field": row["receptive_field"],
            "whole_image": row["receptive_field"] >= WHOLE_IMAGE * preprocessing.size,
            "embeds_position": row["embeds_position"],
            "bytes_per_view": round(bytes_per_map(row["shape"], 8, density=0.9)),
        }
        for row in survey.rows
    ]
