"""From the names that users give to backbone sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from cache_tool.artifacts.building import build
from cache_tool.artifacts.records import from_record
from cache_tool.artifacts.workspace import Workspace
from cache_tool.backbones.opening import InputOptions, open_all, open_pretrained
from cache_tool.backbones.steps import Backbone, Survey, TokenOrder
from cache_tool.cache.steps import bytes_per_map
from cache_tool.errors import InputError
from cache_tool.loading.origin import ALL
from cache_tool.public import public
from cache_tool.recipe import PRESETS, Preprocessing
from cache_tool.tables import Table


def open_backbones(
    workspace: Workspace,
    backbones: Sequence[Any],
    layers: Sequence[str],
    options: Mapping[str, Any],
    default: Preprocessing,
) -> list[Backbone]:
    """Every layer of one backbone, one layer of every backbone, or backbones and layers in pairs."""
    if not layers:
        raise InputError("--backbone needs --layer. `cachetool layers --backbone NAME` lists them.")
    count = len(backbones) * max(1, len(weights) if isinstance(weights := options.get("weights"), list | tuple) else 1)
    if count > 1 and len(layers) not in (1, count):
        raise InputError("With several backbones, give one --layer for all of them, or one for each.")
    opened = open_all(workspace, backbones, options, default)
    if len({step.label for step, _ in opened}) < len({step.key for step, _ in opened}):
        raise InputError("Two of the backbones have the same name. Run them apart.")
    steps = []
    for place in range(max(len(opened), len(layers))):
        pretrained, preprocessing = opened[place % len(opened)]
        names = [layers[place % len(layers)]]
        if names == [ALL]:
            (survey,) = build(workspace, [Survey(pretrained, preprocessing.size)], quiet=True)
            names = [row["layer"] for row in survey.rows]
        steps += [Backbone(preprocessing, pretrained, name) for name in names]
    measured = [artifact.summary for artifact in build(workspace, steps, quiet=True)]
    sources = [
        replace(step, **{name: from_record(value) for name, value in facts.items()})
        for step, facts in zip(steps, measured, strict=True)
    ]
    for place, source in enumerate(sources):
        if source.tokens:
            (order,) = build(workspace, [TokenOrder(source)], quiet=True)
            sources[place] = replace(source, order=tuple(order.summary["order"]))
    build(workspace, sources, quiet=True)
    return list({source.key: source for source in sources}.values())


@public
def list_layers(
    workspace: Workspace, backbone: Any, weights: str | Path | None = None, **options: Unpack[InputOptions]
) -> Table:
    """List a backbone's stages and blocks that give feature maps.

    Args:
        backbone: timm:NAME, torchvision:NAME, hf:NAME or MODULE:FACTORY. Python also takes a module.
        weights: Your own checkpoint for it.

    Returns:
        A row for each layer, with its map's shape, its measured receptive field, how well positions can be decoded
        from it, and the size of its cache.

    Example:
        >>> network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 5), torch.nn.Conv2d(8, 8, 3))
        >>> [(row["layer"], row["receptive_field"]) for row in cache_tool.list_layers(workspace, network)]
        [('0', 5), ('1', 7)]
    """
    pretrained, preprocessing = open_pretrained(
        workspace, backbone, {**options, "weights": weights}, PRESETS["paper"].preprocessing
    )
    (survey,) = build(workspace, [Survey(pretrained, preprocessing.size)], quiet=True)
    return Table(row | {"bytes_per_view": round(bytes_per_map(row["shape"], 8, density=0.9))} for row in survey.rows)
