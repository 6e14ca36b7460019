"""Comparing all the models' RDMs with each other, and with the user's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.methods.classes.groups import GROUPS
from analysis.methods.rsa import METHODS, STIMULI, figures, reference_figures
from analysis.methods.rsa.distances import rdm
from analysis.methods.rsa.exchange import export_rsatoolbox, write_rdms
from analysis.methods.rsa.inference import compare
from analysis.methods.rsa.matching import match_references, repeated_layers
from analysis.methods.rsa.pooling import MAP, parts_of
from analysis.methods.rsa.references.reading import Subjects
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.exhibits import Exhibits, exhibiting
from cache_tool.system.store import ArrayReader
from cache_tool.tables import Row, distinct, write_csv

Layers = dict[tuple[str, str], np.ndarray]  # RDMs by source and layer.
Stored = Sequence[tuple[str, Artifact]]  # Each source's label with its RDMs, once for each seed.
POOLED = ("gap", "softmax")
CONTRAST_REPEATS, CONTRAST_PER_CLASS = 100, 20


class Contrast(NamedTuple):
    models: Stored  # The narrowest source's first.
    stimuli: Artifact


def _averaged(models: Stored) -> Layers:
    """Over seeds."""
    sums: Layers = {}
    seeds = Counter[tuple[str, str]]()
    for source, artifact in models:
        if layers := artifact.summary["layers"]:
            for layer, values in zip(layers, ArrayReader(artifact.path, "rdms.zarr/rdms")[...], strict=True):
                sums[source, layer] = sums.get((source, layer), 0) + values.astype(np.float64)
                seeds[source, layer] += 1
    return {key: total / seeds[key] for key, total in sums.items()}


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
            first, second = (one[drawn[:, None], drawn] for one in (narrow, wide))
            if len(drawn) < 3 or not all(np.ptp(one[np.triu_indices(len(drawn), 1)]) for one in (first, second)):
                break
            row[group] = compare(first, second, resamples=0).score ** 2
        else:
            rows.append(row | {"difference": row["sensitive"] - row["insensitive"]})
    return rows


def _second_order(layers: Layers, exhibits: Exhibits, folder: Path) -> None:
    """Between the whole maps and the vectors of each source, without its follow-up's."""
    own = [
        key
        for key in layers
        if "followup" not in key[1]
        and (parts_of(*key)["pooling"] in (MAP, None) or (key[1] == "gap" and (key[0], "softmax") in layers))
    ]
    repeats = repeated_layers({key: layers[key] for key in own})
    own = [key for place, key in enumerate(own) if place not in repeats]
    if len(own) < 3:
        return
    titles, count = [" ".join(key) for key in own], len(layers[own[0]])
    vectors = np.stack([layers[key][np.triu_indices(count, 1)] for key in own])
    second = rdm(vectors, names=titles, layer="the second-order RDM")
    write_rdms(folder / "second-order.zarr", second[None], {}, titles)
    points = [{"source": s, "layer": n, "x": x, "y": y} for (s, n), (x, y) in zip(own, embed(second), strict=True)]
    figures.trajectories(exhibits, points, second, count)


def summarise(
    models: Stored, networks: Stored, chosen: Artifact, reference: str, contrast: Contrast | None,
    references: dict[str, Subjects], method: str, cautions: list[str], folder: Path,
) -> Summary:  # fmt: skip
    """``reference`` is the one of the ``models`` that the others are compared with. ``references`` are the user's."""
    stimuli, trained = chosen.read_json(STIMULI), _averaged(models)
    names, layers = [row["image"] for row in stimuli], dict(trained)
    for (network, name), values in _averaged(networks).items():
        depth, _, layer = name.rpartition("/")
        layers[f"{network}/{depth}".rstrip("/"), layer] = values
    stack, labels = np.stack(list(layers.values())), {"source": [s for s, _ in layers], "layer": [n for _, n in layers]}
    write_rdms(folder / "rdms.zarr", stack, labels, names)
    images = {"image": names, "class": [row["class"] for row in stimuli]}
    unwritten = export_rsatoolbox(folder / "rdms.h5", stack, labels, images)
    write_csv(folder / "stimuli.csv", stimuli)
    summary: Summary = {"rows": [], "reference": reference, "images": len(names), "notes": []}
    with exhibiting(folder, cautions) as exhibits:
        _second_order(layers, exhibits, folder)
        if trained:
            summary["rows"] = _explained(trained, reference)
            figures.matrices(exhibits, {key: trained[key] for key in trained if key[1] in POOLED}, summary["rows"])
            figures.explained(exhibits, summary["rows"], reference)
        if contrast:
            groups, pooled, narrow = contrast.stimuli, _averaged(contrast.models), contrast.models[0][0]
            rows = [
                {"layer": layer} | row
                for layer in (POOLED if pooled else ())
                for row in class_contrast(pooled[narrow, layer], pooled[reference, layer], groups.read_json(STIMULI))
            ]
            summary["contrast"] = [figures.contrast_range(rows, layer) for layer in distinct(rows, "layer")]
            summary["notes"] = [] if rows else groups.summary["notes"]
            figures.contrast(exhibits, rows, narrow, reference, groups.summary)
        if references:
            scores, tests = match_references(layers, references, method)
            write_csv(folder / "tests.csv", tests)
            sentences = reference_figures.scores(exhibits, scores, tests, references)
            ceilings = {
                row["reference"]: [row["ceiling_low"], row["ceiling_high"]] for row in scores if row["subjects"] > 1
            }
            summary |= {
                "scores": scores,
                "noise_ceilings": ceilings,
                "noise_ceiling": next(iter(ceilings.values()), None) if len(references) == 1 else None,
                "subjects": {name: reference.names for name, reference in references.items()},
                "rows": summary["rows"] or scores,
                "notes": summary["notes"] + sentences,
            }
    return summary | {"notes": summary["notes"] + cautions + unwritten}
