"""The search on a ``Model``, and ``find_mircs``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from analysis.methods.mirc.search import LEVELS, Classifier, Leaves, Rule, search
from cache_tool.errors import InputError, in_range
from cache_tool.models.model import Model
from cache_tool.networks.base import BaseNet
from cache_tool.networks.devices import Shrinking, computing, inference_batch, to_images
from cache_tool.networks.float32 import true_float32
from cache_tool.networks.freezing import freeze, probe
from cache_tool.networks.layers import Trunk

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")  # Private to torch. Without them, no model is frozen.
FREEZING_PIXELS = 24 * 224**2  # Freezing takes about as long as it would have saved on so many.


class Searcher:
    """Finds MIRCs under one model, which it freezes once, in float32. ``pixels`` are (N, size, size, 3) crops."""

    def __init__(self, model: Model, min_probability: float = 0.0, batch: int | None = None) -> None:
        self.model, self.rule = model, Rule(min_probability, model.classifier.multi_label)
        self.scorer = model.freeze(model.scorer()).exact
        with computing(model.device) as self.device:
            self.batch = batch or inference_batch(self.device, max(model.preprocessing.size, 64))
        self.logits = Shrinking(lambda images: self.scorer(images)[1], self.batch, model.paired)

    def leaves(self, pixels: np.ndarray, labels: Sequence[int], paths: Sequence[str], **options: Any) -> list[Leaves]:
        """Each image's MIRCs. The options are those of ``search``."""
        names = [f"{path} in {self.model.name}" for path in paths]
        pairs = zip((to_images(picture[None], self.device)[0] for picture in pixels), labels, strict=True)
        with computing(self.model.device):
            ended = dict(search(self.logits, pairs, self.batch, rule=self.rule, names=names, **options))
        return [ended[place] for place in range(len(pixels))]

    def blank_logits(self, pixels: np.ndarray) -> Tensor:
        """The logits of each image when it is replaced by its median colour, and so shows nothing."""
        colours = np.median(pixels, axis=(1, 2), keepdims=True).astype(pixels.dtype)
        with computing(self.model.device):
            return self.logits(to_images(np.broadcast_to(colours, pixels.shape).copy(), self.device)).cpu()


def _frozen_in_time(model: nn.Module) -> Classifier:
    """The model, with its base frozen once the search has lasted long enough to repay that.

    A model that is not ours, or that has hooks, may count on being the one that runs.
    """
    parts = list(model.children()) if type(model) in (BaseNet, nn.Sequential) else []
    hooked = any(getattr(layer, name, True) for layer in model.modules() for name in _HOOKS)
    if hooked or not parts or not isinstance(parts[0], Trunk):
        return model
    pixels, current = 0, model

    def classify(images: Tensor) -> Tensor:
        nonlocal pixels, current
        pixels += images[:, 0].numel()
        if current is model and pixels > FREEZING_PIXELS:
            current = nn.Sequential(freeze(parts[0], probe(images[:1].shape).to(images)), *parts[1:])
        return current(images)

    return classify


def find_mircs(
    model: nn.Module | Model, image: Any, label: int | str, *,
    levels: int = LEVELS, max_boxes: int | None = None, batch: int | None = None,
) -> Leaves:  # fmt: skip
    """Find every MIRC of one image: each patch that is classified rightly, and has no such child.

    Args:
        model: Any classifier, which runs in eval mode on its own device, or a ``Model`` from ``open_model``.
        image: For a module, a float (C, H, W) tensor or array as it takes it. A ``Model`` takes any one image, and
            the boxes are in the pixels of its preprocessed input.
        label: The class to recognise, by number. A ``Model`` also takes its name.
        levels: The deepest level. A right patch there counts as a MIRC.
        max_boxes: The most crops to try. Each distinct one is tried once, which at 224 px is under 80,000.
        batch: The crops in one forward pass.

    Returns:
        A list of ``Mirc``, the deepest and most confident first. It is empty if the whole image is misclassified.
        Its ``truncated`` says whether ``max_boxes`` ended the search, and its ``failing`` maps each MIRC to its
        most nearly recognised child.

    Example:
        >>> model, image = cache_tool.BaseNet(11, 3, 0.125).eval(), torch.rand(3, 32, 32)
        >>> leaves = analysis.find_mircs(model, image, int(model(image[None]).argmax()), levels=2)
        >>> leaves[0].level <= 2, leaves.truncated
        (True, False)
    """
    in_range("levels", levels, 0, 20)
    in_range("batch", batch or 1, 1, 10**5)
    in_range("max_boxes", 1 if max_boxes is None else max_boxes, 1, 10**9)
    label = label if isinstance(label, str) else int(label)
    if isinstance(model, Model):
        images, output = model.gather_one(image), model.classes.output(label, "--label")
        pixels = model.sees(images).crops(model.preprocessing)
        return Searcher(model, batch=batch).leaves(pixels, [output], images.paths, levels=levels, bound=max_boxes)[0]
    if not isinstance(model, nn.Module) or not isinstance(image, Tensor | np.ndarray):
        raise InputError("Give a module with a tensor or an array, or else a Model from `open_model` with any image.")
    in_range("label", label, 0, 10**6)
    image = torch.as_tensor(image)
    if image.ndim != 3 or not image.is_floating_point():
        raise InputError(
            f"The image must be a float (C, H, W) tensor in [0, 1], not {image.dtype} {tuple(image.shape)}."
        )
    modes = {layer: layer.training for layer in model.modules()}
    image = image.to(next((tensor for tensor in model.parameters()), image.float()))
    batch = batch or inference_batch(image.device, max(*image.shape[1:], 64))
    try:
        with true_float32():
            classifier = Shrinking(_frozen_in_time(model.eval()))
            ((_, leaves),) = search(classifier, [(image, int(label))], batch, levels=levels, bound=max_boxes)
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    return leaves
