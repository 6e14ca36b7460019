"""The tables of ``reliance``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cache_tool.models.heads import Classes

from analysis.methods.reliance import figures
from analysis.methods.reliance.deciding import CLASSES, PIXELS, load_decisions
from analysis.methods.reliance.places import EXPLANATIONS, NO_EFFECT
from analysis.methods.reliance.tiles import fits, tile_orders
from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.errors import some_of
from cache_tool.exhibits import exhibiting
from cache_tool.results.intervals import columns, share
from cache_tool.tables import Row, write_csv


def conditions(decided: Artifact, grids: Sequence[int]) -> Iterator[tuple[Row, np.ndarray | None]]:
    """The intact images, then each layer and grid, with its (repeats, images) decisions if there are any."""
    intact, scrambled = load_decisions(decided)
    yield {"layer": PIXELS, "grid": 1, "note": None}, intact[None]
    for place in decided.summary["places"]:
        name, verdict = place["layer"], place["verdict"]
        for grid in (grid for grid in grids if verdict or fits(place["side"], grid)):
            own = intact[None] if verdict == NO_EFFECT else scrambled.get((name, grid))
            yield {"layer": name, "grid": grid, "note": verdict or None}, own


def place_notes(source: str, decided: Artifact, grids: Sequence[int]) -> list[str]:
    places, notes = decided.summary["places"], []
    for verdict, reason in EXPLANATIONS.items():
        if names := [place["layer"] for place in places if place["verdict"] == verdict]:
            notes.append(f"At {some_of(names)} of {source}, {reason}.")
    unfit = [
        f"{grid} at {place['layer']} ({place['side']} across)"
        for place in places
        for grid in grids
        if not place["verdict"] and not fits(place["side"], grid)
    ]
    return notes + [f"These grids do not fit in {source}: {some_of(unfit)}."] * bool(unfit)


def _add_intervals(name: str, rows: list[Row], hits: list[np.ndarray | None]) -> None:
    """``hits`` has each row's value for every image, if it has any."""
    for row, one in zip(rows, hits, strict=True):
        row |= columns(None if one is None else share(one), name)


def _truth(source: str, classes: Classes, labels: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each image's label, or -1. A few matching names are taken for chance, as ImageNet's mouse is no animal."""
    names = sorted(set(labels) - {""})
    known = classes.labels(names)
    known = known if 2 * len(known) >= len(names) else {}
    notes = []
    if unknown := [name for name in names if name not in known]:
        outcome = f"its accuracy leaves out {some_of(unknown)}" if known else "it has no accuracy here"
        notes.append(f"{source} does not have {'all' if known else 'most'} of these classes, so {outcome}.")
    return np.array([known.get(label, -1) for label in labels]), notes


def summarise(
    by_source: dict[str, Artifact], images: dict[str, Any], name: str, grids: Sequence[int], seed: int, folder: Path
) -> Summary:
    rows, by_class, notes = [], [], []
    arrays: dict[str, Any] = {"paths": np.array(images["paths"])}
    labels, members = np.unique(images["labels"], return_inverse=True)
    for source, decided in by_source.items():
        truth, remarks = _truth(source, Classes(*decided.read_json(CLASSES)), images["labels"])
        notes += place_notes(source, decided, grids) + remarks
        intact, known, found = load_decisions(decided)[0], truth >= 0, list(conditions(decided, grids))
        keys: list[Row] = [{"source": source, "layer": about["layer"], "grid": about["grid"]} for about, _ in found]
        same, hits = ([None if own is None else (own == goal).mean(0) for _, own in found] for goal in (intact, truth))
        scores = [dict(key) for key in keys]
        _add_intervals("agreement", scores, same)
        if known.any():
            _add_intervals("accuracy", scores, [None if one is None else one[known] for one in hits])
        rows += [row | about for row, (about, _) in zip(scores, found, strict=True)]
        for key, (about, own), agreeing, right in zip(keys, found, same, hits, strict=True):
            if agreeing is None or right is None or about["note"]:
                continue
            arrays[f"{source} {about['layer']} {about['grid']}"] = np.asarray(own)
            counts, agreed, correct, scored = (np.bincount(members, w) for w in (None, agreeing, right, known))
            by_class += [
                key
                | {"class": str(label), "images": int(counts[n]), "agreement": agreed[n] / counts[n]}
                | {"accuracy": correct[n] / counts[n] if scored[n] else None}
                for n, label in enumerate(labels)
                if label
            ]
    repeats = max(len(np.atleast_2d(values)) for values in arrays.values())
    for grid in (grid for grid in grids if grid**2 * repeats * len(members) < 5e7):
        orders = [tile_orders(images["digests"], grid, repeat, seed) for repeat in range(repeats)]
        arrays[f"tiles {grid}"] = np.array(orders, np.min_scalar_type(grid**2))
    np.savez_compressed(folder / "predictions.npz", **arrays)
    write_csv(folder / "results.csv", rows)
    with exhibiting(folder) as exhibits:
        figures.depth_and_scale(exhibits, rows, f"{len(members):,} images of {name}", notes)
        for place, source in enumerate(by_source if by_class else (), 1):
            figures.classes(exhibits, [row for row in by_class if row["source"] == source], str(place))
    return {"rows": rows, "classes": by_class, "notes": notes}
