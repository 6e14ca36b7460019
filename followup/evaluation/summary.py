"""The tables and figures of an evaluation."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.errors import some_of
from cache_tool.exhibits import exhibiting
from cache_tool.tables import Row, write_csv
from cache_tool.training.predictions import PREDICTIONS, accuracies, load_predictions
from followup.evaluation import figures
from followup.statistics import describe_runs


class Cell(NamedTuple):
    source: str
    seed: int
    condition: str
    other: Artifact  # The predictions for the other images.
    original: Artifact


def _described(keys: list[Row], other: list[Any], original: list[Any]) -> list[Row]:
    """From each key's (seeds, images) hits on the two sets."""
    before = [describe_runs(np.array(runs, float)) for runs in original]
    return [
        key
        | describe_runs(np.array(runs, float))
        | {"original": old["accuracy"], "original_low": old["low"], "original_high": old["high"]}
        for key, runs, old in zip(keys, other, before, strict=True)
    ]


def summarise(
    cells: list[Cell], index: dict[str, Any], images: dict[str, Any], name: str, matches: dict[str, int],
    cautions: list[str], folder: Path,
) -> Summary:  # fmt: skip
    """``index`` is the dataset's, and ``images`` that of the other set, which is called ``name``."""
    classes, labels = index["classes"], np.array([matches.get(label, -1) for label in images["labels"]])
    known, seen = labels >= 0, np.isin(images["digests"], index["splits"]["train"]["digests"])
    other, original, extras, table, confusions = [], [], [], [], dict[tuple[str, str], Counter[tuple[int, int]]]()
    for cell in cells:
        predicted, (before, truth) = np.load(cell.other.file(PREDICTIONS))["predicted"], load_predictions(cell.original)
        other.append((predicted == labels)[:, known].mean(0))
        original.append((before == truth).mean(0))
        extra: Row = accuracies(predicted[:, known], labels[known])
        if len(set(matches.values())) < len(classes):
            shared = original[-1][np.isin(truth, labels)]
            extra["original_same_classes"] = float(shared.mean()) if len(shared) else None
        if (known & seen).any():
            extra["unseen"] = float(other[-1][~seen[known]].mean()) if (known & ~seen).any() else None
        extras.append(extra)
        counts = confusions.setdefault((cell.source, cell.condition), Counter())
        for repeat, own in enumerate(predicted.tolist()):
            counts.update((true, given) for true, given in zip(labels.tolist(), own, strict=True) if true >= 0)
            about = {"source": cell.source, "seed": cell.seed, "condition": cell.condition, "repeat": repeat}
            table.append((about, own))
    keys: list[Row] = [{"source": cell.source, "seed": cell.seed, "condition": cell.condition} for cell in cells]
    rows = _described(keys, [[hits] for hits in other], [[hits] for hits in original])
    rows = [
        {k: v for k, v in row.items() if k not in ("sd", "seeds")} | extra
        for row, extra in zip(rows, extras, strict=True)
    ]
    runs = [[n for n, cell in enumerate(cells) if (cell.source, cell.condition) == key] for key in confusions]
    by_seed = ([[hits[n] for n in own] for own in runs] for hits in (other, original))
    means = _described([{"source": source, "condition": condition} for source, condition in confusions], *by_seed)

    unmatched, notes = sorted(set(images["labels"]) - {"", *matches}), []
    if unmatched:
        notes.append(f"These classes match none of the networks', and are in no accuracy: {some_of(unmatched, 20)}.")
    if bare := images["labels"].count(""):
        notes.append(f"{bare:,} images have no class, and are in no accuracy.")
    if (known & seen).any():
        notes.append(
            f"The networks were trained on {(known & seen).sum():,} of these images. The column unseen omits them."
        )
    write_csv(folder / "results.csv", rows)
    write_csv(
        folder / "predictions.csv",
        [
            about
            | {"path": path, "class": label, "predicted": classes[given], "right": given == true if true >= 0 else None}
            for about, own in table
            for path, label, true, given in zip(images["paths"], images["labels"], labels.tolist(), own, strict=True)
        ],
    )
    with exhibiting(folder, notes + cautions) as exhibits:
        figures.transfer(exhibits, means, name, int(known.sum()), len(classes))
        figures.confusions(exhibits, confusions, classes, name)
    return {"rows": rows, "means": means, "unmatched": unmatched, "notes": notes + cautions}
