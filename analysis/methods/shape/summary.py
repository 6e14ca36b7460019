"""The tables of ``shape``."""

import re
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.methods.reliance.deciding import load_decisions
from analysis.methods.reliance.summary import conditions, place_notes
from analysis.methods.shape import figures
from analysis.methods.shape.categories import CATEGORIES, CONFLICT, HUMANS
from analysis.methods.shape.measures import error_consistency, image_weights, shape_bias
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.errors import InputError
from cache_tool.exhibits import exhibiting
from cache_tool.tables import Row, readings, write_csv


class Test(NamedTuple):
    paths: Sequence[str]
    people: Sequence[Path]
    networks: dict[str, Artifact]  # Their decisions.


def _cues(paths: Sequence[str]) -> np.ndarray:
    """Each image's shape and texture, from names such as cat1-bird2.png. Without a texture, both are the shape."""
    words = [re.findall("[a-z]+", Path(path).stem) for path in paths]
    if strange := [path for path, own in zip(paths, words, strict=True) if not own or {*own} - {*CATEGORIES}]:
        raise InputError(f"{strange[0]} is among the stimuli, and is not named after the 16 categories.")
    return np.array([[CATEGORIES.index(own[0]), CATEGORIES.index(own[-1])] for own in words]).T


def _answers(file: Path, paths: Sequence[str]) -> list[int]:
    """One person's category for each image, or -1 where they gave none."""
    (_, header), *lines = max(readings(file), key=lambda lines: len(lines[-1][1]) if lines else 0) or [(0, [])]
    rows = [dict(zip(header, cells, strict=False)) for _, cells in lines]
    given = {row.get("imagename", "").rpartition("_")[2]: row.get("object_response") for row in rows}
    if absent := [path for path in paths if not given.get(Path(path).name)]:
        raise InputError(f"{file} has no imagename and object_response for {absent[0]}.")
    return [CATEGORIES.index(own) if (own := given[Path(path).name]) in CATEGORIES else -1 for path in paths]


def _estimate(name: str, values: np.ndarray) -> Row:
    """From the value for all images, followed by those of the resamples."""
    found = [values[0], *np.nanquantile(values[1:], [0.025, 0.975]).tolist()] if np.isfinite(values[0]) else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))


def _by_category(source: str, decided: np.ndarray, shapes: np.ndarray, textures: np.ndarray) -> list[Row]:
    weights = np.vstack([np.ones(len(shapes)), shapes == np.arange(len(CATEGORIES))[:, None]])
    biases = zip(["all", *CATEGORIES], shape_bias(decided, shapes, textures, weights).tolist(), strict=True)
    return [{"source": source, "category": name, "shape_bias": bias} for name, bias in biases if np.isfinite(bias)]


def summarise(tests: dict[str, Test], grids: Sequence[int], folder: Path) -> Summary:
    rows, categories, scrambled, notes = [], [], [], []
    for name, test in tests.items():
        (shapes, textures), weights = _cues(test.paths), image_weights(len(test.paths))
        people = np.array([_answers(file, test.paths) for file in test.people])
        observers = {source: load_decisions(one)[0][None] for source, one in test.networks.items()} | {HUMANS: people}
        for source, decided in observers.items():
            right = decided == shapes
            pairs = combinations(right, 2) if source == HUMANS else product(right, people == shapes)
            row = {"source": source, "test": name} | _estimate("accuracy", weights @ right.mean(0))
            row |= _estimate("error_consistency", np.mean([error_consistency(*pair, weights) for pair in pairs], 0))
            if name == CONFLICT:
                row |= _estimate("shape_bias", shape_bias(decided, shapes, textures, weights))
                categories += _by_category(source, decided, shapes, textures)
            rows.append(row)
        for number, own in enumerate(people if name == CONFLICT else (), 1):
            categories += _by_category(f"person {number}", own[None], shapes, textures)
        for source, decisions in test.networks.items() if name == CONFLICT and grids else ():
            notes += place_notes(source, decisions, grids)
            for about, own in conditions(decisions, grids):
                bias = np.array([np.nan]) if own is None else shape_bias(own, shapes, textures, weights)
                shares = {
                    f"{cue}_decisions": None if own is None else float((own == values)[:, shapes != textures].mean())
                    for cue, values in (("shape", shapes), ("texture", textures))
                }
                scrambled.append({"source": source} | about | _estimate("shape_bias", bias) | shares)
    write_csv(folder / "results.csv", rows)
    with exhibiting(folder) as exhibits:
        figures.bias(exhibits, categories, [row for row in rows if row["test"] == CONFLICT])
        figures.tests(exhibits, rows)
        if scrambled:
            figures.scrambled(exhibits, scrambled, notes)
    return {"rows": rows, "scrambled": scrambled, "notes": notes}
