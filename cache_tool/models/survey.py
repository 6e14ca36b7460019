"""What each layer knows of place: its receptive field, whether it embeds positions, and how well they decode."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cache_tool.models.anatomy import Anatomy, Layer
from cache_tool.models.taps import Cuts
from cache_tool.networks.architecture import WHOLE_IMAGE
from cache_tool.networks.devices import computing
from cache_tool.networks.freezing import probe
from cache_tool.tables import Row

DECODED_TOKENS, DECODING_DRAWS, LEAST_DECODED_SIDE = 38, 20, 14


def _maps(anatomy: Anatomy, layers: Sequence[Layer], images: Tensor) -> tuple[Tensor, ...]:
    """A single image is doubled if the network needs that."""
    images = images.expand(2, -1, -1, -1) if anatomy.trace.paired and len(images) == 1 else images
    return Cuts(anatomy.network, [layer.tap for layer in layers])(images) if layers else ()


def pixel_gradients(
    anatomy: Anatomy, layers: Sequence[Layer], places: Sequence[tuple[int, int]]
) -> list[Tensor | None]:
    """How much each layer's vector at its (y, x) place depends on each pixel: (size, size), or None if unknown."""
    images, gradients = probe((3, 3, anatomy.size, anatomy.size)).requires_grad_(), list[Tensor | None]()
    with computing("cpu", gradients=True):
        for maps, (y, x) in zip(_maps(anatomy, layers, images), places, strict=True):
            vectors, gradient = maps[:, :, y, x], torch.zeros(1, 1)
            with suppress(RuntimeError):  # Some networks have no gradient, for their in-place or custom operations.
                weights = probe(tuple(vectors.shape)) - 0.5
                gradient = torch.autograd.grad(vectors, images, weights, retain_graph=True)[0].abs().sum((0, 1))
            gradients.append(gradient if gradient.any() and gradient.isfinite().all() else None)
    return gradients


def _spans_image(anatomy: Anatomy, layers: Sequence[Layer]) -> list[bool]:
    """Whether each map's centre changes with the first row of pixels, and with the last. All share the passes."""
    spans, noise = [True] * len(layers), _maps(anatomy, layers, probe((1, 3, anatomy.size, anatomy.size)))
    for row in (0, -1):
        image = probe((1, 3, anatomy.size, anatomy.size))
        image[:, :, row] = (image[:, :, row] < 0.5).float()
        for place, (layer, maps) in enumerate(zip(layers, _maps(anatomy, layers, image), strict=True)):
            old, new = (both[0, :, layer.tap.side // 2, layer.tap.side // 2] for both in (noise[place], maps))
            spans[place] &= bool(torch.dist(new, old) > 1e-6 * old.norm())
    return spans


def receptive_fields(anatomy: Anatomy, layers: Sequence[Layer]) -> list[int | None]:
    """The side of the patch of pixels on which each map's central position depends."""
    with computing("cpu"):
        spans = _spans_image(anatomy, layers)
    local = list({layer.origin: layer for layer, whole in zip(layers, spans, strict=True) if not whole}.values())
    gradients = pixel_gradients(anatomy, local, [(layer.tap.side // 2,) * 2 for layer in local])
    fields = {
        layer.origin: None if gradient is None else int(np.ptp(gradient.nonzero().numpy(), axis=0).max()) + 1
        for layer, gradient in zip(local, gradients, strict=True)
    }
    return [fields.get(layer.origin, anatomy.size) for layer in layers]


class _WithoutPadding(TorchFunctionMode):
    """Continues a map's edge where a network would pad it, so that the edge betrays no position."""

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        made, name = function(*given, **named or {}), getattr(function, "__name__", "")
        source = given[0] if name in ("conv2d", "avg_pool2d", "pad") and given[0].ndim == 4 else None
        if source is None or source.shape[0] != made.shape[0]:
            return made
        if name == "pad":
            growth = [after - before for after, before in zip(made.shape, source.shape, strict=True)]
            corner = source[tuple(slice(1) if grown else slice(None) for grown in growth)]
            return corner.expand_as(made).clone() if (source == corner).all() else made
        if not torch.allclose(source, source[:, :, :1, :1], rtol=1e-5, atol=1e-7):
            return made
        wide = function(
            source[:, :, :1, :1].expand(-1, -1, *(n + 32 for n in source.shape[2:])), *given[1:], **named or {}
        )
        return wide[:, :, wide.shape[2] // 2, wide.shape[3] // 2, None, None].expand_as(made).clone()


def embeds_positions(anatomy: Anatomy, layers: Sequence[Layer]) -> list[bool]:
    """Whether each layer's vectors differ by place when all places of the image are alike, and nothing is padded."""
    image = torch.tensor([0.7, 0.4, 0.2]).view(1, 3, 1, 1).repeat(1, 1, anatomy.size, anatomy.size)
    with computing("cpu"), _WithoutPadding():
        outputs = _maps(anatomy, layers, image)
    return [bool(torch.dist(maps, maps[:, :, :1, :1]) > 1e-5 * maps.norm()) for maps in outputs]


def position_r2(maps: np.ndarray) -> float | None:
    """How well a ridge fit to a few of a (C, H, H) map's vectors gives the others' x and y (arXiv:2603.16840)."""
    side = maps.shape[1]
    if side < LEAST_DECODED_SIDE or not np.isfinite(maps).all():
        return None
    vectors, places = maps.reshape(len(maps), -1).T.astype(np.float64), np.indices((side, side)).reshape(2, -1).T
    vectors = (vectors - vectors.mean(0)) / np.maximum(vectors.std(0), 1e-12)
    rng, scores = np.random.default_rng(0), []
    for _ in range(DECODING_DRAWS):
        fitted, scored = np.split(rng.permutation(len(vectors)), [DECODED_TOKENS])
        mean, middle = vectors[fitted].mean(0), places[fitted].mean(0)
        known = vectors[fitted] - mean
        weights = known.T @ np.linalg.solve(known @ known.T + np.eye(len(known)), places[fitted] - middle)
        errors = (vectors @ weights)[scored] - mean @ weights + middle - places[scored]
        scores.append(1 - np.mean(np.square(errors).mean(0) / places[scored].var(0)))
    return float(np.mean(scores))


def survey(anatomy: Anatomy, layers: Sequence[Layer]) -> list[Row]:
    """A row of measurements for each of some layers that give maps."""
    with computing("cpu"):
        noise = _maps(anatomy, layers, probe((1, 3, anatomy.size, anatomy.size)))
    measured = zip(layers, receptive_fields(anatomy, layers), embeds_positions(anatomy, layers), noise, strict=True)
    return [
        {
            "layer": layer.name,
            "shape": list(layer.map_shape),
            "receptive_field": field,
            "whole_image": field and field >= WHOLE_IMAGE * anatomy.size,
            "embeds_position": embeds,
            "position_r2": position_r2(maps[0].float().numpy()),
            "steps": layer.tap.step,
        }
        for layer, field, embeds, maps in measured
    ]
