"""The search for minimal recognisable configurations, on a ``Model`` or on any classifier."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from analysis.methods.single_image import has_source
from cache_tool.errors import InputError, in_range
from cache_tool.images.images import Images
from cache_tool.models.model import Model
from cache_tool.networks.base import BaseNet
from cache_tool.networks.devices import Shrinking, computing, inference_batch, to_images
from cache_tool.networks.float32 import true_float32
from cache_tool.networks.freezing import as_tuple, freeze, probe
from cache_tool.networks.layers import Trunk

LEVELS = 10
Box = tuple[int, int, int, int]  # Left, top, right, bottom.
Node = tuple[int, Box]  # Level and box.
Classifier = Callable[[Tensor], Tensor]
WRONG = -2.0  # It is added to the probability on a patch that is not recognised.
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")  # Private to torch. Without them, no model is frozen.
FREEZING_PIXELS = 24 * 224**2  # Freezing takes about as long as it would have saved on so many.


class Mirc(NamedTuple):
    """One minimal recognisable configuration.

    Args:
        level: How many times the image was cropped to 75%.
        box: Its left, top, right and bottom, in pixels.
        probability: That of the class, on this patch.

    Example:
        >>> analysis.Mirc(1, (0, 0, 168, 168), 0.9).box[2]
        168
    """

    level: int
    box: Box
    probability: float


class Leaves(list[Mirc]):
    """MIRCs, the deepest and most confident first. It is empty if the whole image is misclassified."""

    truncated = False  # Whether the bound on boxes ended the search.
    boxes = 0  # How many were classified.

    def __init__(self) -> None:
        self.failing: dict[Mirc, Mirc] = {}  # Each one's best child, except at the last level.


class Rule(NamedTuple):
    """When a patch is recognised. In the paper, its class must have the highest logit, and that is all."""

    min_probability: float = 0.0
    multi_label: bool = False  # Then the class's own sigmoid must reach a half, whatever the other classes get.

    def __str__(self) -> str:
        floor = f", with a probability of {self.min_probability:g} or more" * (self.min_probability > 0)
        return f"A crop is recognised if its class {'reaches a half' if self.multi_label else 'comes first'}{floor}."

    def judge(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each patch's probability of its label, plus ``WRONG`` unless it is recognised."""
        chances = (logits.sigmoid() if self.multi_label else logits.softmax(1)).gather(1, labels[:, None])[:, 0]
        chosen = chances >= 0.5 if self.multi_label else logits.argmax(1) == labels
        return chances.double() + WRONG * ~(chosen & (chances >= self.min_probability))


def _walk(
    width: int, height: int, levels: int, every_leaf: bool, bound: int | None
) -> Generator[list[Node], list[float], Leaves]:
    """Depth first over distinct boxes. Yields nodes, and is sent the class's probability on each."""
    sides = [(max(1, round(width * 0.75**n)), max(1, round(height * 0.75**n))) for n in range(levels + 1)]

    def children(level: int, box: Box) -> list[Node]:
        across, down = sides[level + 1]
        return [
            (level + 1, (x, y, x + across, y + down))
            for y in (box[1], box[3] - down)
            for x in (box[0], box[2] - across)
        ]

    known: dict[Node, float] = {}
    leaves, stack = Leaves(), list[Node]()
    asked, families = [(0, (0, 0, width, height))], dict[Node, list[Node]]()
    while True:
        known.update(zip(asked, (yield asked) if asked else [], strict=True))
        ended = [node for node, family in families.items() if all(known[child] < 0 for child in family)]
        right = sorted((node for node in asked if known[node] >= 0), key=lambda node: (node[0], known[node]))
        last = [node for node in right if node[0] == levels]
        leaves += [Mirc(*node, known[node]) for node in ended + last]
        for node in ended:
            child = max(families[node], key=known.__getitem__)
            leaves.failing[Mirc(*node, known[node])] = Mirc(*child, known[child] - WRONG)
        stack += [node for node in right if node[0] < levels]
        if not stack or (last and not every_leaf):
            break
        # A search that has lasted opens several nodes at once, so that it alone can fill a batch.
        at_once = 256 if every_leaf and bound is None else 1 + len(known) // 64  # Order matters only if it may stop.
        opened = [stack.pop() for _ in range(min(len(stack), at_once))]
        families = {node: children(*node) for node in opened}
        asked = list(dict.fromkeys(child for family in families.values() for child in family if child not in known))
        if bound is not None and len(known) + len(asked) > bound:
            leaves.truncated = True
            break
    leaves.sort(key=lambda leaf: (-leaf.level, -leaf.probability, leaf.box))
    leaves.boxes = len(known)
    return leaves


def enlarge(patches: Sequence[tuple[Tensor, Box]], size: Sequence[int]) -> Tensor:
    """Cut each box out of its (C, H, W) image, and resize it bilinearly. Runs of equal sizes go together."""
    crops = (image[:, top:bottom, left:right].permute(1, 2, 0) for image, (left, top, right, bottom) in patches)
    runs = (torch.stack(list(run)).permute(0, 3, 1, 2) for _, run in groupby(crops, key=lambda crop: crop.shape))
    return torch.cat([interpolate(run, tuple(size), mode="bilinear", align_corners=False) for run in runs])


@torch.no_grad()
def _classify(model: Classifier, asked: list[tuple[Tensor, int, Node]], batch: int, rule: Rule) -> list[float]:
    order = sorted(range(len(asked)), key=lambda place: asked[place][2][0])
    outputs: list[Tensor] = []
    for start in range(0, len(order), batch):
        some = [asked[place] for place in order[start : start + batch]]
        patches = enlarge([(image, box) for image, _, (_, box) in some], some[0][0].shape[1:])
        # Whole eights apart from the rest, because the convolution library prepares its kernels for each size.
        outputs += map(model, patches.split(len(some) // 8 * 8 or 8))
    logits = torch.cat(outputs).float().cpu()
    labels = torch.tensor([asked[place][1] for place in order])
    if logits.ndim != 2 or labels.max() >= logits.shape[1]:
        raise InputError(f"The model must give (N, classes) logits, among them the label {int(labels.max())}.")
    return rule.judge(logits, labels)[torch.tensor(order).argsort()].tolist()


def search(
    model: Classifier, images: Iterable[tuple[Tensor, int]], batch: int, *,
    every_leaf: bool = True, levels: int = LEVELS, bound: int | None = None,
    rule: Rule | None = None, names: Sequence[str] = (),
) -> Iterator[tuple[int, Leaves]]:  # fmt: skip
    """Search (image, label) pairs of one size together, and yield each one's place and leaves as it ends.

    Without ``every_leaf``, a search ends at its first leaf of the last level: the deepest level is right,
    and the leaves may be incomplete. Only as many images are open as fill two batches. ``names`` are for errors.
    """
    waiting = enumerate(images)
    active: list[tuple[int, Tensor, int, Generator[list[Node], list[float], Leaves], list[Node]]] = []
    while True:
        for place, (image, label) in islice(waiting, max(0, 2 * batch - sum(len(s[-1]) for s in active)) // 2):
            walk = _walk(image.shape[2], image.shape[1], levels, every_leaf, bound)
            active.append((place, image, label, walk, next(walk)))
        if not active:
            return
        answers = iter(_classify(model, [(s[1], s[2], node) for s in active for node in s[-1]], batch, rule or Rule()))
        previous, active = active, []
        for place, image, label, walk, asked in previous:
            if any(map(math.isnan, chances := list(islice(answers, len(asked))))):
                raise InputError(f"The logits are not finite for a crop of {names[place] if names else 'the image'}.")
            try:
                active.append((place, image, label, walk, walk.send(chances)))
            except StopIteration as end:
                yield place, end.value


class Searcher:
    """Finds MIRCs under one model, which it freezes once, in float32."""

    def __init__(self, model: Model, min_probability: float = 0.0, batch: int | None = None) -> None:
        self.model, self.rule = model, Rule(min_probability, model.classifier.multi_label)
        # A source's classifier gives logits already, and a scorer would pool its whole map a second time.
        self.network = model.freeze(model.network.model if has_source(model) else model.scorer()).exact
        with computing(model.device) as self.device:
            self.batch = batch or inference_batch(self.device, max(model.preprocessing.size, 64))
        self.logits = Shrinking(lambda images: as_tuple(self.network(images))[-1], self.batch, model.paired)

    def leaves(self, images: Images, labels: Sequence[int] = (), **options: Any) -> tuple[np.ndarray, list[Leaves]]:
        """The images' (N, size, size, 3) crops, and their MIRCs, by default for their own labels."""
        model, names = self.model, [f"{path} in {self.model.name}" for path in images.paths]
        pixels = model.sees(images).crops(model.preprocessing)
        wholes = (to_images(picture[None], self.device)[0] for picture in pixels)
        pairs = zip(wholes, labels or map(model.classes.index, images.labels), strict=True)
        with computing(model.device):
            ended = dict(search(self.logits, pairs, self.batch, rule=self.rule, names=names, **options))
        return pixels, [ended[place] for place in range(len(images))]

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
        images, labels = model.gather_one(image), [model.classes.output(label, "--label")]
        return Searcher(model, batch=batch).leaves(images, labels, levels=levels, bound=max_boxes)[1][0]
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
