"""The names of a model's classes, and which of them an image's label means."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from cache_tool.errors import InputError, one_of, some_of
from cache_tool.images.listing import class_name, loosely

IMAGENET_CLASSES = 1000


class Classes(list[str]):
    """The names of a model's outputs, in order. Those of outputs that nobody has named are their numbers."""

    def __init__(self, names: Sequence[str], synonyms: Sequence[Sequence[str]] = (), named: bool = True) -> None:
        super().__init__(names)
        self.synonyms = synonyms  # For each of ImageNet's, its WordNet ID and its words.
        self.named = named

    @property
    def is_imagenet(self) -> bool:
        """Whether they are ImageNet's 1,000 in their usual order, with nothing else."""
        return len(self.synonyms) == IMAGENET_CLASSES and [words[:1] for words in self.synonyms] == [
            words[:1] for words in imagenet().synonyms
        ]

    @cached_property
    def _meanings(self) -> dict[str, set[int]]:
        """The outputs that each spelling may mean: exact names under themselves, and loose ones after a space."""
        meanings = defaultdict[str, set[int]](set)
        for output, name in enumerate(self if self.named else ()):
            words = self.synonyms[output] if self.synonyms else ()
            meanings[class_name(name)].add(output)
            for word in (name, *words, ", ".join(words[1:])):
                meanings[f" {loosely(word)}"].add(output)
        return meanings

    def outputs(self, name: str) -> list[int]:
        """The outputs that a name may mean. An exact name counts before another spelling or a synonym."""
        return sorted(self._meanings.get(class_name(name)) or (name and self._meanings.get(f" {loosely(name)}")) or ())

    def output(self, name: str | int, option: str = "--class") -> int:
        """The one output that the user means, by its name, its WordNet ID or its number."""
        outputs = [] if isinstance(name, int) else self.outputs(name)
        if len(outputs) > 1:
            choices = " or ".join(f"{output} for {self[output]}" for output in outputs)
            raise InputError(f"{option} {name!r} names several classes. Give the number: {choices}.")
        if not outputs and str(name).isdecimal() and int(name) < len(self):
            return int(name)
        if not outputs:
            one_of(option, str(name), self)
        return outputs[0]

    def _numbered(self, names: Sequence[str], integers: bool) -> dict[str, int]:
        """Numbers as outputs, where no other reading is left.

        With the first and the last among them, they cannot count from 1. ImageFolder puts 10 before 2, so the names of
        folders must sort alike as text and as numbers, unless they are ImageNet's.
        """
        numbers = {name: int(name) for name in names if name.isdecimal()}
        if len(numbers) < len(names) or not {0, len(self) - 1} <= set(numbers.values()) <= set(range(len(self))):
            return {}
        sorts_alike = len(self) <= 10 or len(set(map(len, names))) == 1
        return numbers if self.is_imagenet or integers or (sorts_alike and not self.named) else {}

    def truth(self, labels: Sequence[str], model: str, integers: bool = False) -> tuple[np.ndarray, list[str]]:
        """Each image's output, or -1, and notes. A few matching names are chance, as ImageNet's mouse is no animal."""
        labels = list(labels)
        names = sorted(set(labels) - {""})
        known = {name: outputs[0] for name in names if len(outputs := self.outputs(name)) == 1}
        notes = []
        if not known and (known := self._numbered(names, integers)):
            notes.append(f"The labels run from 0 to {len(self) - 1}, and are taken for the outputs of {model}.")
        if all(map(str.isdecimal, names)) and len(known) < len(names):  # They may be counted from another start.
            known = {}
        known = known if 2 * len(known) >= len(names) else {}
        if unknown := [name for name in names if name not in known]:
            notes.append(
                f"The accuracy of {model} leaves out labels that name no one class of it: {some_of(unknown)}."
                if known
                else f"{model} has no accuracy here, because the labels ({some_of(names, 3)}) are not the names of its "
                "classes. --classes names its outputs, and --categories groups them."
            )
        return np.array([known.get(label, -1) for label in labels], int), notes

    def members(self, categories: Mapping[str, Sequence[str | int]]) -> list[list[int]]:
        """Each category's outputs. Where every category is itself a class, and its members are not, it is that one."""
        try:
            return [
                sorted({self.output(name, "--categories: the class") for name in names})
                for names in categories.values()
            ]
        except InputError:
            members = {str(name) for names in categories.values() for name in names} - set(categories)
            mistyped = self.is_imagenet or any(map(self.outputs, members))
            if not mistyped and all(len(self.outputs(category)) == 1 for category in categories):
                return list(map(self.outputs, categories))
            raise


@cache
def imagenet() -> Classes:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    synonyms = [[wnid, *info.label_name_to_description(wnid).split(", ")] for wnid in info.label_names()]
    firsts = [words[1] for words in synonyms]
    return Classes(
        [f"{words[1]} ({words[0]})" if firsts.count(words[1]) > 1 else words[1] for words in synonyms], synonyms
    )


def named_classes(names: Sequence[str]) -> Classes:
    """Classes of these names. ImageNet's also get their IDs and synonyms, behind a background class or in any order."""
    extra = len(names) - IMAGENET_CLASSES
    if extra not in (0, 1) and not any(re.match(r"n\d{8}\b", name) for name in names):
        return Classes(names)
    known = imagenet()
    by_id = {words[0]: words for words in known.synonyms}
    if extra in (0, 1):
        pairs = zip(names[extra:], known.synonyms, strict=True)
        alike = [name[:9] == words[0] or loosely(name.partition(",")[0]) == loosely(words[1]) for name, words in pairs]
        # A library may reword a few, but a name that belongs to another output shows another order.
        reworded = ((place, known.outputs(names[extra + place])) for place, same in enumerate(alike) if not same)
        if np.mean(alike) > 0.9 and all(place in outputs for place, outputs in reworded if outputs):
            return Classes([*names[:extra], *known], [*[()] * extra, *known.synonyms])
    return Classes(names, [by_id.get(name[:9], ()) for name in names])


def numbered_classes(count: int) -> Classes:
    """Outputs that nobody has named. 1,000 of them are ImageNet's."""
    return imagenet() if count == IMAGENET_CLASSES else Classes([str(output) for output in range(count)], named=False)
