"""The tables of an ablation, from stored predictions."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.cache.steps import Trial
from cache_tool.exhibits import exhibiting
from cache_tool.system.files import write_json
from cache_tool.tables import Row, write_csv
from cache_tool.training.predictions import accuracies, load_predictions
from followup.ablation import figures
from followup.fit import fitted
from followup.statistics import describe_runs, independent_runs, learned_nothing

AGAINST = {
    "spatial": "base",
    "pointwise": "base",
    "scrambled": "base",
    "orderless": "spatial",
    "test-global": "spatial",
    "test-local": "spatial",
}


class Cell(NamedTuple):
    trial: Trial
    condition: str
    scored: Artifact  # It holds the predictions.
    trained: Artifact | None  # The follow-up that made them.


class Point(NamedTuple):
    """Of the scramble-size curve."""

    trial: Trial
    family: str
    size: int
    scored: Artifact


def summarise(
    cells: list[Cell], points: list[Point], index: dict[str, Any], cautions: list[str], folder: Path
) -> Summary:
    trials = list(dict.fromkeys(cell.trial for cell in cells))
    base_seeds = [trial.seed for trial in trials if trial.source.label == trials[0].source.label]
    rows: list[Row] = []
    kept: dict[str, Any] = {}
    right: dict[tuple[str, str], list[np.ndarray]] = {}
    several = len(trials) > len({(trial.source.key, trial.seed) for trial in trials})
    for trial, condition, scored, trained in cells:
        predicted, labels = load_predictions(scored)
        hits = predicted == labels
        right.setdefault((trial.source.label, condition), []).append(hits.mean(0))
        seeds = f"seed{trial.seed}" + f" followup{trial.training.seed}" * several
        kept[f"{trial.source.label} {seeds} {condition}"] = predicted
        rows.append(
            {"source": trial.source.label, "seed": trial.seed, "condition": condition}
            | accuracies(predicted, labels)
            | {"repeats": len(hits), "worst_repeat": hits.mean(1).min(), "best_repeat": hits.mean(1).max()}
            | {"learned_nothing": not condition.startswith("test-") and learned_nothing(predicted[0], labels)}
        )
        if trained:
            fit = {"train_accuracy": trained.summary["train_accuracy"], "fitted": fitted(trained)}
            rows[-1] |= {"followup_seed": trial.training.seed} | fit
    names = {"paths": index["splits"]["test"]["paths"], "classes": index["classes"]}
    np.savez_compressed(folder / "predictions.npz", labels=labels, **names, **kept)

    runs = {key: independent_runs(own, base_seeds) for key, own in right.items()}
    means = describe_runs([{"source": s, "condition": c} for s, c in runs], list(runs.values()), "accuracy")
    for mean in means if "balanced_accuracy" in rows[0] else ():
        own = [row for row in rows if (row["source"], row["condition"]) == (mean["source"], mean["condition"])]
        mean["balanced_accuracy"] = float(np.mean([row["balanced_accuracy"] for row in own]))
    pairs = [(source, name) for source, name in right if (source, AGAINST.get(name)) in right]
    differences = describe_runs(
        [{"source": source, "condition": name, "minus": AGAINST[name]} for source, name in pairs],
        [runs[source, name] - runs[source, AGAINST[name]] for source, name in pairs],
        "difference",
    )
    unfitted = {(row["source"], row["condition"]) for row in rows if not row.get("fitted", True)}
    for row in (*means, *differences):
        row["fitted"] = unfitted.isdisjoint((row["source"], row.get(side)) for side in ("condition", "minus"))
    sources = {trial.source.label: trial.source for trial in trials}
    notes = [source.caveat for source in sources.values() if source.caveat]
    notes += [
        f"{row['source']} seed {row['seed']} learned nothing as {row['condition']}: it is no better than guessing."
        for row in rows
        if row["learned_nothing"]
    ]
    notes += cautions
    curve = _curve(points, base_seeds)
    summary: Summary = {"rows": rows, "means": means, "differences": differences, "curve": curve, "notes": notes}
    summary["chance"] = 1 / len(index["classes"])
    write_csv(folder / "results.csv", rows)
    write_csv(folder / "differences.csv", differences)
    write_json(folder / "results.json", summary, indent=1)
    with exhibiting(folder) as exhibits:
        figures.draw_all(exhibits, summary, sources, bool(cautions))
    return summary


def _curve(points: list[Point], base_seeds: list[int]) -> list[Row]:
    right: dict[tuple[str, str, int, float], list[np.ndarray]] = {}
    for trial, family, size, scored in points:
        predicted, labels = load_predictions(scored)
        pixels = size * trial.source.preprocessing.size / trial.source.map_shape[1]
        right.setdefault((trial.source.label, family, size, pixels), []).append((predicted == labels).mean(0))
    keys = [dict(zip(("source", "family", "tile", "pixels"), key, strict=True)) for key in right]
    return describe_runs(keys, [independent_runs(own, base_seeds) for own in right.values()], "accuracy")
