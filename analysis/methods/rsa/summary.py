"""Comparing all the models' RDMs with each other, and with the user's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from analysis.methods.classes.groups import GROUPS
from analysis.methods.rsa import GAP, MAP, METHODS, POOLED, SOFTMAX, figures
from analysis.methods.rsa.distances import rdm
from analysis.methods.rsa.exchange import Layers, write_rdms
from analysis.methods.rsa.inference import compare
from analysis.methods.rsa.matching import match_references, repeated_layers
from analysis.methods.rsa.pooling import parts_of
from analysis.methods.rsa.reference_figures import reference_scores
from analysis.methods.rsa.references.reading import Subjects
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Row, Rows, distinct

CONTRAST_REPEATS, CONTRAST_PER_CLASS = 100, 20


class GroupRdms(NamedTuple):
    """Two sources' RDMs on the images of the most and the least sensitive classes."""

    narrow: str
    layers: Layers
    stimuli: Rows
    groups: dict[str, Any]  # The number of classes, and notes on them.


def embed(distances: np.ndarray) -> np.ndarray:
    """Metric MDS in two dimensions. It starts from classical scaling, so that no seed is involved."""
    from sklearn.manifold import smacof

    squares = distances**2
    values, vectors = np.linalg.eigh(squares.mean(0) + squares.mean(1)[:, None] - squares.mean() - squares)
    start = (vectors * np.sqrt(np.maximum(values, 0) / 2))[:, :-3:-1]
    start *= np.where(start[0] > 0, -1, 1)
    return smacof(distances, init=start, n_init=1, eps=1e-9, max_iter=500, normalized_stress=False)[0]


def _explained(layers: Layers, reference: str) -> list[Row]:
    """R-squared of each source's GAP and softmax RDMs, with and without its follow-up, on the reference's."""
    rows = []
    for layer in POOLED:
        keys = [key for key in layers if key[1] in (layer, f"followup-{layer}")]
        stack, target = np.stack([layers[key] for key in keys]), layers[reference, layer]
        scores = {method: compare(stack, target, method, resamples=0).score for method in METHODS}
        r, low, high = compare(stack, target)
        for place, (source, name) in enumerate(keys):
            ends = low[place] ** 2, high[place] ** 2
            row = {"source": source, "layer": layer, "followup": name != layer, "r2": r[place] ** 2}
            row |= {"low": min(ends) if low[place] * high[place] > 0 else 0.0, "high": max(ends)}
            change = 100 * (r[place] ** 2 / r[keys.index((source, layer))] ** 2 - 1) if name != layer else None
            rows.append(row | {"change_percent": change} | {method: scores[method][place] for method in METHODS})
    return rows


def class_contrast(narrow: np.ndarray, wide: np.ndarray, stimuli: Sequence[Row]) -> list[Row]:
    """R-squared between two RDMs on fresh samples of each group's images, cut from the RDMs of all of them.

    A sample on which an RDM is constant, as a confident softmax makes it inside one class, has none and is left out.
    """
    members: dict[str, dict[str, list[int]]] = {group: {} for group in GROUPS}
    for place, image in enumerate(stimuli):
        members[image["group"]].setdefault(image["class"], []).append(place)
    rng, rows = np.random.default_rng(0), []
    for repeat in range(CONTRAST_REPEATS):
        row: Row = {"repeat": repeat}
        for group, classes in members.items():
            sizes = [min(CONTRAST_PER_CLASS, max(3, len(pool) // 2)) for pool in classes.values()]
            drawn = np.concatenate([rng.permutation(p)[:n] for p, n in zip(classes.values(), sizes, strict=True)])
            first, second = (whole[drawn[:, None], drawn] for whole in (narrow, wide))
            if len(drawn) < 3 or not all(np.ptp(cut[np.triu_indices(len(drawn), 1)]) for cut in (first, second)):
                break
            row[group] = compare(first, second, resamples=0).score ** 2
        else:
            rows.append(row | {"difference": row["sensitive"] - row["insensitive"]})
    return rows


def _contrast(contrast: GroupRdms, wide: str) -> tuple[list[Row], Exhibit]:
    """The range of the class comparison at each pooled layer, and its exhibit."""
    narrow, layers, stimuli, groups = contrast
    rows, ranges = list[Row](), list[Row]()
    for layer in POOLED if layers else ():
        if repeats := class_contrast(layers[narrow, layer], layers[wide, layer], stimuli):
            gaps = [row["difference"] for row in repeats]
            low, high = np.quantile(gaps, [0.025, 0.975])
            ranges.append({"layer": layer, "difference": float(np.mean(gaps)), "low": low, "high": high})
            rows += [{"layer": layer} | row for row in repeats]
    return ranges, figures.contrast(rows, ranges, narrow, wide, groups)


def _main_layers(layers: Layers) -> Layers:
    """The whole maps and the vectors of each source, each once, and without its follow-up's."""
    main = {
        (source, layer): values
        for (source, layer), values in layers.items()
        if "followup" not in layer
        and (parts_of(source, layer)["pooling"] in (MAP, None) or (layer == GAP and (source, SOFTMAX) in layers))
    }
    repeats = repeated_layers(main)
    return {key: main[key] for place, key in enumerate(main) if place not in repeats}


def _reference_summary(scores: Rows, references: dict[str, Subjects]) -> dict[str, Any]:
    ceilings = {row["reference"]: [row["ceiling_low"], row["ceiling_high"]] for row in scores if row["subjects"] > 1}
    return {
        "scores": scores,
        "noise_ceilings": ceilings,
        "noise_ceiling": next(iter(ceilings.values()), None) if len(references) == 1 else None,
        "subjects": {name: reference.names for name, reference in references.items()},
    }


def summarise(
    layers: Layers, trained: Layers, stimuli: Rows, widest: str, contrast: GroupRdms | None,
    references: dict[str, Subjects], method: str, cautions: list[str],
) -> Result:  # fmt: skip
    """Compare ``layers`` with each other and with the user's ``references``.

    ``trained`` are those of them whose sources have classifiers, which are also compared with the ``widest`` source.
    """
    summary: dict[str, Any] = {"rows": [], "reference": widest, "images": len(stimuli), "notes": []}
    exhibits, files = list[Exhibit](), dict[str, Any]({"stimuli.csv": stimuli})
    if len(main := _main_layers(layers)) > 2:
        titles = [" ".join(key) for key in main]
        vectors = np.stack([values[np.triu_indices(len(stimuli), 1)] for values in main.values()])
        second = rdm(vectors, names=titles, layer="the second-order RDM")
        files["second-order.zarr"] = partial(write_rdms, rdms=second[None], labels={}, images=titles)
        points = [{"source": s, "layer": n, "x": x, "y": y} for (s, n), (x, y) in zip(main, embed(second), strict=True)]
        exhibits.append(figures.trajectories(points, second, len(stimuli)))
    if trained:
        summary["rows"] = rows = _explained(trained, widest)
        exhibits.append(figures.matrices(trained, sources := distinct(rows, "source")))
        if len(sources) > 1:
            exhibits.append(figures.explained(rows, widest))
    if contrast:
        summary["contrast"], exhibit = _contrast(contrast, widest)
        summary["notes"] += [] if exhibit.rows else contrast.groups["notes"]
        exhibits.append(exhibit)
    if references:
        scores, files["tests.csv"] = match_references(layers, references, method)
        exhibit, sentences = reference_scores(scores, files["tests.csv"], references)
        summary |= _reference_summary(scores, references) | {"rows": summary["rows"] or scores}
        summary["notes"] += sentences
        exhibits.insert(0, exhibit)
    summary["notes"] += cautions
    exhibits[:1] = [replace(first, caption=" ".join([first.caption, *cautions])) for first in exhibits[:1]]
    return Result(summary, exhibits, files)
