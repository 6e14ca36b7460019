"""A network's answers for one set of images, beside the right ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cache_tool.errors import InputError, some_of
from cache_tool.images.images import Images
from cache_tool.models.classes import Classes
from cache_tool.models.measured import Measured, picture_notes
from cache_tool.tables import Row


@dataclass(frozen=True)
class Answers:
    """One row of an evaluation. Rows whose ``about`` differs only in its ``seed`` are averaged."""

    about: Row  # The source, with its readout, or with its seed and condition.
    images: Images
    classes: list[str]
    predicted: np.ndarray  # (repeats, images)
    truth: np.ndarray  # Each image's class, or -1 if it is not scored.
    notes: list[str] = field(default_factory=list)
    readout: str = ""  # In words, for captions.
    original: tuple[np.ndarray, np.ndarray] | None = None  # The same two arrays for its dataset's test split.
    seen: np.ndarray | None = None  # Which of the images it was trained on.

    @property
    def scored(self) -> np.ndarray:
        return self.truth >= 0

    @property
    def hits(self) -> np.ndarray:
        """Each scored image's share of right answers."""
        return (self.predicted == self.truth)[:, self.scored].mean(0)


def true_classes(source: str, facts: Mapping[str, Any], images: Images, grouped: bool) -> tuple[np.ndarray, list[str]]:
    """Each image's class among a model's, or -1, and notes. ``grouped`` says that its classes are categories."""
    classes, labels = Classes(*facts["classes"]), list(images.labels)
    if not any(labels):
        raise InputError(f"{images.name} has no class folders or --labels, so it can have no accuracy.")
    matches = {label: outputs[0] for label in set(labels) if len(outputs := classes.outputs(label)) == 1}
    chosen = grouped or (facts["readout"] != "head" and not classes.is_imagenet)
    if chosen and matches:  # The user chose these classes, so even a few matching names are no chance.
        return np.array([matches.get(label, -1) for label in labels]), unmatched_notes(
            f"those of {source}", labels, matches
        )
    truth, notes = classes.truth(labels, source, images.integer_labels)
    if (truth < 0).all():
        cure = "Label them alike" if chosen else "--classes names its outputs, and --categories groups them"
        raise InputError(
            f"The labels of {images.name} ({some_of(sorted(set(labels) - {''}), 3)}) are not the names of the "
            f"{'categories' if grouped else 'classes'} of {source} ({some_of(classes, 3)}). {cure}."
        )
    return truth, notes


def unmatched_notes(whose: str, labels: list[str], matches: Mapping[str, int]) -> list[str]:
    unmatched = sorted(set(labels) - {"", *matches})
    return [f"These classes match none of {whose}, and are in no accuracy: {some_of(unmatched, 20)}."] * bool(unmatched)


def without_examples(source: str, measured: Measured, images: Images) -> tuple[np.ndarray, list[str]]:
    """Which images are not among the examples of the model's read-out, and a note if some are."""
    examples = np.isin(measured.pictures, measured.facts["examples"])
    note = f"{examples.sum():,} images of {images.name} are --examples of {source}, and are not scored."
    return ~examples, [note] * bool(examples.any())


def model_answers(source: str, measured: Measured, images: Images, grouped: bool) -> Answers:
    """The answers of a whole model, from what ``predicting`` measured."""
    facts = measured.facts
    truth, label_notes = true_classes(source, facts, images, grouped)
    fresh, example_notes = without_examples(source, measured, images)
    if not (fresh & (truth >= 0)).any():
        raise InputError(f"The images of {images.name} are the --examples, which are never scored. Give others.")
    readout = facts["about"] + f", in {len(facts['classes'][0]):,} categories" * grouped
    notes = [f"The read-out of {source}: {readout}.", *label_notes, *example_notes]
    return Answers(
        {"source": source, "readout": facts["readout"]}, images, facts["classes"][0],
        measured.arrays["decisions"][:].T.astype(int), np.where(fresh, truth, -1),
        notes + picture_notes(images, measured.pictures), readout,
    )  # fmt: skip
