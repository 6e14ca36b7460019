"""Tiny random models of timm, torchvision and transformers, and checks of a ``Model`` against their own pipelines."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import analysis
import cache_tool
from analysis.methods.reliance.measures import similarity
from cache_tool.models.measured import picture_ids
from cache_tool.models.taps import main_tensor
from followup.permutations import tile_orders
from tests.kit import hooked, relative_error

CLASSES = 7
_NOISE = np.random.default_rng(0).integers(0, 256, (10, 12, 12, 3), np.uint8)
PICTURES = [Image.fromarray(noise[: 3 + n, : 3 + n]).resize((90, 80), 3) for n, noise in enumerate(_NOISE)]


class Family(NamedTuple):
    model: cache_tool.Model
    network: nn.Module  # The library's own.
    pixels: torch.Tensor  # What its own preprocessing makes of the pictures.
    run: Callable[[torch.Tensor], Any]  # To its logits, or else to its embedding.
    classifies: bool = True
    prefix: str = ""  # Of the layers that are not its head.

    def path(self, layer):
        with suppress(AttributeError):
            return self.network.get_submodule(self.prefix + layer) and self.prefix + layer
        return layer


@torch.no_grad()
def enliven(network, run, pixels):
    """Give it weights and statistics with which the image matters in every layer, as after training."""
    for name, weight in network.named_parameters():
        if weight.ndim > 1 and name.endswith("weight") and weight[0].numel() > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        elif weight.ndim > 1 and re.search("pos|bias_table", name):
            weight.normal_()
        elif weight.is_floating_point() and (weight.abs() < 1e-3).all():
            weight.normal_(0, 0.2)
    network.train().eval()  # Some keep their attention biases until they are trained.
    norms = [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
        norm.reset_parameters()
    if norms:
        run(pixels)
    for norm in norms:
        norm.eval().running_var += 0.3 * norm.running_var.mean()


def of_module(network, transform, **options):
    pixels = torch.stack(list(map(transform, PICTURES)))
    enliven(network, network, pixels)
    return Family(cache_tool.open_model(network, **options), network, pixels, network)


def of_timm(network, size):
    network.pretrained_cfg = network.pretrained_cfg | {"input_size": (3, size, size)}
    return of_module(network, timm.data.create_transform(**timm.data.resolve_model_data_config(network)))


def of_torchvision(network, size):
    transform = transforms._presets.ImageClassification(crop_size=size, resize_size=round(size * 256 / 224))
    return of_module(network, transform, size=size)


def of_transformers(network, size, folder):
    import transformers

    classifies = "ForImageClassification" in type(network).__name__

    def run(pixels):
        output = getattr(network, "get_image_features", network)(pixel_values=pixels)
        pooled = getattr(output, "pooler_output", None)
        return (
            output[0]
            if classifies
            else pooled
            if isinstance(pooled, torch.Tensor) and pooled.squeeze().ndim <= 2
            else None
        )

    processor = transformers.ViTImageProcessor(size={"height": size, "width": size})
    pixels = processor(PICTURES, return_tensors="pt")["pixel_values"]
    enliven(network, run, pixels)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    prefix = f"{network.base_model_prefix}." * (network.base_model is not network)
    model = cache_tool.open_model(f"hf:{folder}")
    if model.network.declared.encode_text:  # It has no tokenizer here.
        model = model.changed(readout=None)
    return Family(model, network, pixels, run, classifies, prefix)


def as_grid(output, shape, tap):
    """A view of a layer's output as (N, C, H, W). Tokens come row by row after any others, as a rule."""
    channels, side, _ = shape
    if output.ndim == 4:
        return output if output.shape[1:] == tuple(shape) and not tap.channels_last else output.permute(0, 3, 1, 2)
    tokens = output.transpose(0, 1) if tap.sequence_first else output.mT if tap.tokens_last else output
    assert tokens.shape[2] == channels
    return (tokens[:, list(tap.order)] if tap.order else tokens[:, -(side**2) :]).mT.unflatten(2, (side, side))


@torch.no_grad()
def check_layers_and_features(family):
    rows, pictures = family.model.layers.rows, PICTURES[:2]
    assert rows and all(row["receptive_field"] for row in rows)
    outputs = hooked(family.network, [family.path(row["layer"]) for row in rows], family.pixels[:2], family.run)
    features, maps = family.model.features(pictures, "all"), []
    for row, layer in zip(rows, family.model.anatomy.layers(), strict=True):
        maps.append(as_grid(outputs[family.path(layer.name)], row["shape"], layer.tap))
        assert list(maps[-1].shape[1:]) == row["shape"]
        assert relative_error(features[layer.name], maps[-1].mean((2, 3))) < 0.01, layer.name
    return maps


@torch.no_grad()
def check_timms_own_maps(family, maps):
    """Each map that timm itself gives, and that has the values of a listed one, has them in the same places."""
    for truth in family.network.forward_intermediates(family.pixels[:2], intermediates_only=True):
        alike = [ours for ours in maps if ours.shape == truth.shape and ours.sum().isclose(truth.sum(), 1e-5)]
        assert not alike or any(ours.allclose(truth, 1e-3, 1e-5) for ours in alike)


def _outcome(family, pixels):
    """What the classifier reads and what it decides, or else the embedding."""
    if not family.classifies:
        return family.run(pixels), None
    read = []
    heads = [layer for layer in family.network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    hooks = [
        layer.register_forward_pre_hook(lambda layer, given: read.append(given[0].clone()))
        for layer in heads
        if len(layer.weight) == CLASSES
    ]
    logits = family.run(pixels)
    for hook in hooks:
        hook.remove()
    vectors = read[-1].flatten(2).mT if read[-1].ndim == 4 else read[-1].view(len(pixels), -1, read[-1].shape[-1])
    return vectors.mean(1), logits.argmax(1)


def _shuffle(maps, orders):
    """Exchange the 2 x 2 tiles of each map, in place."""
    half = maps.shape[-1] // 2
    for image, order in zip(maps, orders, strict=True):
        tiles = [image[:, y : y + half, x : x + half] for y in (0, half) for x in (0, half)]
        for tile, moved in zip(tiles, [tiles[source].clone() for source in order], strict=True):
            tile.copy_(moved)
    return maps


@torch.no_grad()
def check_reliance(family):
    result = analysis.measure_reliance(family.model, PICTURES, grid=2)
    orders = tile_orders(picture_ids(family.model.gather(PICTURES).crops(family.model.preprocessing)).tolist(), 2, 0, 0)
    intact, decided = _outcome(family, family.pixels)
    for row in result.rows[1:]:
        if row["layer"] == "pixels":
            changed, answers = _outcome(family, _shuffle(family.pixels.clone(), orders))
        elif row["method"] == "tiles" or row["note"] == "cannot matter":
            (layer,) = family.model.anatomy.maps([row["layer"]])

            def shuffle(module, given, made, layer=layer):
                _shuffle(as_grid(main_tensor(made), layer.map_shape, layer.tap), orders)

            if layer.tap.order or layer.tap.step > 1:
                continue
            with family.network.get_submodule(family.path(layer.name)).register_forward_hook(shuffle):
                changed, answers = _outcome(family, family.pixels)
        else:
            continue
        if intact is not None:
            expected = similarity(intact.flatten(1).numpy(), changed.flatten(1).numpy()[None]).value
            assert row["similarity"] == pytest.approx(expected, abs=0.01), row["layer"]
        agreement = None if decided is None else pytest.approx((answers == decided).float().mean().item())
        assert row["agreement"] == agreement, row["layer"]
    return result.rows


@torch.no_grad()
def check_evidence(family):
    if not family.classifies:
        with pytest.raises(cache_tool.InputError, match="no trained classifier"):
            analysis.map_evidence(family.model, PICTURES[0])
        return None
    result, logits = analysis.map_evidence(family.model, PICTURES[0]), family.run(family.pixels[:1])[0]
    (row,), heat = result.rows, result.files["evidence.npz"][family.model.name]
    assert row["class"] == str(int(logits.argmax()))
    logit, chance = float(logits.max()), float(logits.softmax(0).max())
    assert (row["logit"], row["probability"]) == pytest.approx((logit, chance), 0.01, 1e-4)
    assert heat.mean() == pytest.approx(logit, 0.01, 1e-4) if row["method"] == "exact" else heat.any()
    return row["method"]
