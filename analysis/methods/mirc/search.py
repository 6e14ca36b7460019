"""The search for minimal recognisable configurations, on any classifier."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from cache_tool.errors import InputError

LEVELS = 10
Box = tuple[int, int, int, int]  # Left, top, right, bottom.
Node = tuple[int, Box]  # Level and box.
Classifier = Callable[[Tensor], Tensor]
WRONG = -2.0  # It is added to the probability on a patch that is not recognised.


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

    def judge(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each patch's probability of its label, plus ``WRONG`` unless it is recognised."""
        chances = (logits.sigmoid() if self.multi_label else logits.softmax(1)).gather(1, labels[:, None])[:, 0]
        chosen = chances >= 0.5 if self.multi_label else logits.argmax(1) == labels
        return chances.double() + WRONG * ~(chosen & (chances >= self.min_probability))


PAPER_RULE = Rule()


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
    rule: Rule = PAPER_RULE, names: Sequence[str] = (),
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
        answers = iter(_classify(model, [(s[1], s[2], node) for s in active for node in s[-1]], batch, rule))
        previous, active = active, []
        for place, image, label, walk, asked in previous:
            if any(map(math.isnan, chances := list(islice(answers, len(asked))))):
                raise InputError(f"The logits are not finite for a crop of {names[place] if names else 'the image'}.")
            try:
                active.append((place, image, label, walk, walk.send(chances)))
            except StopIteration as end:
                yield place, end.value
