"""A whole network as a classifier, and the names of its classes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cache_tool.errors import blaming, one_of
from cache_tool.images.listing import find_class, loosely
from cache_tool.models.outputs import Tap, Tapped, main_tensor
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Normalised

IMAGENET_CLASSES = 1000


class Logits(Tapped):
    """Images to logits. Freezing leaves the outputs of its taps as they are."""

    def __init__(self, network: Normalised, taps: Sequence[Tap] = ()) -> None:
        super().__init__(network, taps)

    def forward(self, images: Tensor) -> Tensor | None:
        return main_tensor(self.network(images))


class Classes(NamedTuple):
    names: list[str]
    synonyms: list[list[str]]  # Only ImageNet's have any: the WordNet ID, and the other words.

    @property
    def is_imagenet(self) -> bool:
        return bool(self.synonyms)

    def labels(self, names: Sequence[str]) -> dict[str, int]:
        """The label of each name that means exactly one class."""
        meanings = defaultdict[str, set[int]](set)
        for label, words in enumerate(self.synonyms):
            for word in (*words, self.names[label], ", ".join(words[1:])):
                meanings[loosely(word)].add(label)
        found = {}
        for name in names:
            if len(own := meanings[loosely(name)]) == 1:
                found[name] = min(own)
            elif (exact := find_class(name, self.names)) is not None:
                found[name] = exact
        return found

    def label(self, name: str) -> int:
        """Of ``--class``, which may also be the label itself."""
        found = self.labels([name])
        if not found and name.isdecimal() and int(name) < len(self.names):
            return int(name)
        one_of("--class", name, list(found) or self.names)
        return found[name]


def _imagenet() -> Classes:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    words = [[wnid, *info.label_name_to_description(wnid).split(", ")] for wnid in info.label_names()]
    firsts = [own[1] for own in words]
    return Classes([own[1] if firsts.count(own[1]) == 1 else f"{own[1]} ({own[0]})" for own in words], words)


@torch.no_grad()
def classes_of(network: Normalised, size: int, unloaded: Sequence[str]) -> Classes | None:
    """None for a network that has no trained classifier. Unless it names them, 1,000 classes are ImageNet's."""
    model: nn.Module = network.model
    with blaming(f"The backbone fails on images of {size} px"):
        logits = Logits(network)(probe((2, 3, size, size)))
    if unloaded or logits is None or logits.ndim != 2 or getattr(model, "num_classes", None) == 0:
        return None
    names, count = list(getattr(model, "class_names", ())), logits.shape[1]
    if count == IMAGENET_CLASSES and (not names or names[0].startswith(("tench", "n01440764", "LABEL_0"))):
        return _imagenet()
    return Classes(names if len(names) == count else [str(label) for label in range(count)], [])
