"""From the networks' and the people's decisions to the tables of ``shape``."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np

from analysis.methods.shape import figures
from analysis.methods.shape.categories import CATEGORIES, CONFLICT, HUMANS
from analysis.methods.shape.checkout import category_of, cue_pictures, read_answers
from analysis.methods.shape.measures import error_consistency, shape_bias, triplet_bias
from cache_tool.errors import InputError
from cache_tool.images.images import Images
from cache_tool.models.measured import Measured, picture_notes
from cache_tool.results.answers import one_answer_note
from cache_tool.results.intervals import Estimate, columns, share
from cache_tool.results.result import Result
from cache_tool.tables import Row
from followup.evaluation.answers import without_examples


class Experiment:
    """One test: its images, what each shows, and the people's (people, images) answers."""

    def __init__(self, name: str, images: Images, trials: Sequence[Path]) -> None:
        self.name, self.images = name, images
        self.pictures = np.array([cue_pictures(path) for path in images.paths]).T
        self.shapes, self.textures = (np.array(list(map(category_of, pictures))) for pictures in self.pictures)
        self.people = np.array([read_answers(file, images.paths) for file in trials])

    def bias(self, decided: np.ndarray, kept: np.ndarray) -> Estimate | None:
        """Of (observers, images) decisions, on the images that the mask keeps."""
        return shape_bias(decided[:, kept], self.shapes[kept], self.textures[kept])

    def triplets(self, embeddings: np.ndarray) -> Estimate | None:
        """Of (repeats, images, D) embeddings, among the images whose two cues conflict."""
        conflicting = self.shapes != self.textures
        return triplet_bias(embeddings[:, conflicting], *self.pictures[:, conflicting].tolist())

    def scores(self, decided: np.ndarray, kept: np.ndarray) -> Row:
        """A network is compared with each person, and people with each other. With no image kept, all is null."""
        right, people = (decided == self.shapes)[:, kept], (self.people == self.shapes)[:, kept]
        pairs = combinations(people, 2) if decided is self.people else product(right, people)
        row = columns(share(right.mean(0)) if kept.any() else None, "accuracy")
        row |= columns(error_consistency(*np.stack(list(pairs), 1)), "error_consistency")
        return row | (columns(self.bias(decided, kept), "shape_bias") if self.name == CONFLICT else {})

    def by_category(self, source: str, decided: np.ndarray, kept: np.ndarray) -> list[Row]:
        masks = {"all": kept} | {name: kept & (self.shapes == label) for label, name in enumerate(CATEGORIES)}
        biases = {name: self.bias(decided, mask) for name, mask in masks.items()}
        return [
            {"source": source, "category": name} | bias.columns("shape_bias") for name, bias in biases.items() if bias
        ]


def _decisions(source: str, measured: Measured, test: Experiment) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """A network's (passes, images) decisions, which images are scored, and notes. With no read-out, none is."""
    if not measured.facts["readout"]:
        note = (
            f"{source} has no read-out of the 16 categories, so only its triplet bias is measured. --examples, with a "
            "folder for each category, gives it one, and --classes names the outputs of its own head."
        )
        return np.full((1, len(test.images)), -1), np.zeros(len(test.images), bool), [note]
    kept, notes = without_examples(source, measured, test.images)
    notes.insert(0, f"The read-out of {source}: {measured.facts['about']}.")
    return measured.arrays["decisions"][:].T.astype(int), kept, notes


def _scrambled(intact: Row, measured: Measured, test: Experiment) -> list[Row]:
    """A row for each layer and grid. A network with no read-out has its triplet bias there."""
    (decided, kept, _), rows = _decisions(intact["source"], measured, test), []
    conflicting = kept & (test.shapes != test.textures)

    def bias(passes: list[int]) -> Estimate | None:
        if passes and not intact["readout"]:
            return test.triplets(np.stack([measured.arrays["embeddings"][:, column] for column in passes]))
        return test.bias(decided[passes], kept) if passes else None

    for condition in measured.facts["conditions"]:
        passes, control = condition["passes"], bias(condition["control"])
        row = {name: intact[name] for name in ("source", "readout", "one_answer")}
        row |= {name: condition[name] for name in ("layer", "grid", "change", "method", "depth")}
        row |= columns(None, "shape_bias") | columns(bias(passes), "shape_bias" if row["readout"] else "triplet_bias")
        for cue, values in (("shape", test.shapes), ("texture", test.textures)):
            scored = bool(passes) and conflicting.any()
            row[f"{cue}_decisions"] = float((decided[passes] == values)[:, conflicting].mean()) if scored else None
        rows.append(row | {"control": float(control.value) if control else None, "note": condition["note"]})
    return rows


def summarise(
    tests: Sequence[Experiment], networks: Mapping[str, Sequence[Measured]], changed: Mapping[str, Measured]
) -> Result:
    """``networks`` has what was measured for each test, and ``changed`` that for scrambled cue-conflict images."""
    if HUMANS in networks:
        raise InputError(f"The source {HUMANS} stands for the people. Give the network another name.")
    rows, categories, scrambled, notes = list[Row](), list[Row](), list[Row](), list[str]()
    for place, test in enumerate(tests):
        for source, measured in ((source, by_test[place]) for source, by_test in networks.items()):
            decided, kept, remarks = _decisions(source, measured, test)
            flag = one_answer_note(decided[0, kept], test.shapes[kept], CATEGORIES, source, f"the {test.name} test")
            notes += [*remarks, *picture_notes(test.images, measured.pictures), *filter(None, [flag])]
            row = {"source": source, "test": test.name, "readout": measured.facts["readout"]}
            rows.append(row := row | test.scores(decided, kept) | {"one_answer": bool(flag)})
            if test.name == CONFLICT:
                row |= columns(test.triplets(measured.arrays["embedding"][:][None]), "triplet_bias")
                categories += [line | {"readout": row["readout"]} for line in test.by_category(source, decided, kept)]
            if test.name == CONFLICT and changed:
                scrambled += _scrambled(row, changed[source], test)
                notes += changed[source].facts["notes"]
        every = np.ones(len(test.images), bool)
        rows.append({"source": HUMANS, "test": test.name, "readout": None} | test.scores(test.people, every))
        if test.name == CONFLICT:
            rows[-1] |= columns(None, "triplet_bias")
            observers = {f"person {number}": answers[None] for number, answers in enumerate(test.people, 1)}
            for source, decided in ({HUMANS: test.people} | observers).items():
                categories += test.by_category(source, decided, every)
    notes = list(dict.fromkeys(notes))
    readouts = {source: measured[0].facts["about"] for source, measured in networks.items()}
    exhibits = figures.exhibits(rows, categories, scrambled, readouts, notes)
    return Result({"rows": rows, "scrambled": scrambled, "notes": notes}, exhibits, {"results.csv": rows})
