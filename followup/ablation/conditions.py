"""An ablation's accuracies and their differences, from each condition's predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cache_tool.results.result import Result
from cache_tool.tables import Row
from cache_tool.training.predictions import accuracies
from followup.ablation.figures import SourceFacts, exhibits_of
from followup.statistics import describe_runs, independent_runs, learned_nothing

AGAINST = {
    "spatial": "base",
    "pointwise": "base",
    "scrambled": "base",
    "orderless": "spatial",
    "test-global": "spatial",
    "test-local": "spatial",
}


class ConditionRun(NamedTuple):
    """One network's answers under one condition."""

    source: str
    seed: int
    followup_seed: int
    condition: str
    predicted: np.ndarray  # (repeats, images)
    fit: Row  # The follow-up's ``train_accuracy`` and whether it is ``fitted``. Empty for a base.


class TileRun(NamedTuple):
    """One follow-up's answers at one point of the scramble-size curve."""

    source: str
    family: str
    tile: int
    pixels: float  # The tile's side in the image.
    predicted: np.ndarray  # (repeats, images)


def compare_conditions(
    runs: Sequence[ConditionRun],
    tiles: Sequence[TileRun],
    labels: np.ndarray,
    paths: Sequence[str],
    classes: Sequence[str],
    sources: Mapping[str, SourceFacts],
    cautions: Sequence[str] = (),
) -> Result:
    """Each condition's accuracy, and its change from the condition that it is a test of.

    ``labels`` and ``paths`` are the test images'. Every source has the same seeds, in the same order.
    """
    base_seeds = [run.seed for run in runs if (run.source, run.condition) == (runs[0].source, runs[0].condition)]
    several = len(base_seeds) > len(set(base_seeds))
    rows = [_row(run, labels) for run in runs]
    predictions = {"labels": labels, "paths": paths, "classes": classes}
    hits: dict[tuple[str, str], list[np.ndarray]] = {}
    for run in runs:
        hits.setdefault((run.source, run.condition), []).append((run.predicted == labels).mean(0))
        seeds = f"seed{run.seed}" + f" followup{run.followup_seed}" * several
        predictions[f"{run.source} {seeds} {run.condition}"] = run.predicted
    right = {key: independent_runs(by_seed, base_seeds) for key, by_seed in hits.items()}

    means, differences = [], []
    for (source, condition), values in right.items():
        about = {"source": source, "condition": condition}
        means.append(about | describe_runs(values))
        if "balanced_accuracy" in rows[0]:
            balanced = [row["balanced_accuracy"] for row in rows if about.items() <= row.items()]
            means[-1]["balanced_accuracy"] = float(np.mean(balanced))
        if (source, against := AGAINST.get(condition, "")) in right:
            differences.append(about | {"minus": against} | describe_runs(values, right[source, against]))
    unfitted = {(row["source"], row["condition"]) for row in rows if not row.get("fitted", True)}
    for row in (*means, *differences):
        row["fitted"] = unfitted.isdisjoint((row["source"], row.get(side)) for side in ("condition", "minus"))

    notes = [source.caveat for source in sources.values() if source.caveat]
    notes += [
        f"{row['source']} seed {row['seed']} learned nothing as {row['condition']}: it is no better than guessing."
        for row in rows
        if row["learned_nothing"]
    ]
    summary: dict[str, Any] = {"rows": rows, "means": means, "differences": differences}
    summary |= {"curve": _curve(tiles, labels, base_seeds), "notes": [*notes, *cautions], "chance": 1 / len(classes)}
    files = {"results.csv": rows, "differences.csv": differences, "results.json": summary}
    return Result(summary, exhibits_of(summary, sources), files | {"predictions.npz": predictions})


def _row(run: ConditionRun, labels: np.ndarray) -> Row:
    by_repeat = (run.predicted == labels).mean(1).tolist()
    guessing = not run.condition.startswith("test-") and learned_nothing(run.predicted[0], labels)
    return (
        {"source": run.source, "seed": run.seed, "condition": run.condition}
        | accuracies(run.predicted, labels)
        | {"repeats": len(by_repeat), "worst_repeat": min(by_repeat), "best_repeat": max(by_repeat)}
        | {"learned_nothing": guessing}
        | ({"followup_seed": run.followup_seed} | run.fit if run.fit else {})
    )


def _curve(tiles: Sequence[TileRun], labels: np.ndarray, base_seeds: list[int]) -> list[Row]:
    hits: dict[tuple[str, str, int, float], list[np.ndarray]] = {}
    for run in tiles:
        hits.setdefault(run[:4], []).append((run.predicted == labels).mean(0))
    return [
        dict(zip(TileRun._fields, key, strict=False)) | describe_runs(independent_runs(by_seed, base_seeds))
        for key, by_seed in hits.items()
    ]
